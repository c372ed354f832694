import email.utils
import json
import math
import socket
import threading
import time

import httpx
import numpy as np
import pytest

from nrmjax import InputError, NrmjaxWarning, collect
from nrmjax.collectors import client

PROBE = "two plus three"


def error(status, message="no", code=None, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return status, headers, {"error": {"message": message, "code": code}}


def gateway(status, raw):
    inner = {"code": status, "message": "Provider returned error"}
    return status, {}, {"error": {**inner, "metadata": {"raw": json.dumps(raw)}}}


def numbered(rows, count):
    return [{**rows[0], "id": n, "question": f"Number {n}?"} for n in range(count)]


def test_letters_are_summed_normalised_and_leakage_kept(mock, rows):
    data = collect(rows, "m", url=mock.url)
    np.testing.assert_allclose(data.probs[0, 3], np.array([0.2, 0.6, 0.05, 0.05]) / 0.9, rtol=1e-6)
    np.testing.assert_allclose(data.letter_mass, 0.9, rtol=1e-6)
    assert data.unreported is None
    assert data.accuracy[0] == 0.5
    assert data.item_info["question"][2] == "Number 2?"
    expected = {"model": "m", "benchmark": "all", "shots": 0, "scoring": "letter"}
    assert expected.items() <= data.runs[0].items()
    path, headers, body = mock.requests[1]
    assert (path, headers["Authorization"]) == ("/v1/chat/completions", None)
    assert (body["temperature"], body["max_tokens"], body["top_logprobs"]) == (1, 1, 20)
    assert PROBE in mock.prompts[0]
    assert len(mock.requests) == 7


def test_options_outside_the_top_k_are_bounded_and_sentinels_ignored(mock, rows):
    mock.fail("Number 1", mock.logprobs({"A": 0.6, "C": 0.2, "So": 0.01, "B": 0, "E": 0.1}))
    data = collect(rows, "m", url=mock.url)
    np.testing.assert_allclose(data.probs[0, 1], [0.75, 0, 0.25, 0])
    assert data.unreported[0, 1].tolist() == [False, True, False, True]
    assert data.unreported.sum() == 2
    assert data.bound[0, 1] == pytest.approx(0.01)
    assert data.letter_mass[0, 1] == pytest.approx(0.8)


def test_completions_shape_and_an_appended_sample(mock, rows):
    top = {"ĠA": math.log(0.5), " B": math.log(0.25), "rare": -20.0}
    mock.reply = lambda *_: {"choices": [{"text": "rare", "logprobs": {"top_logprobs": [top]}}]}
    data = collect(rows, "m", url=mock.url + "/", chat=False, top_k=2)
    assert (mock.requests[0][0], mock.requests[0][2]["logprobs"]) == ("/v1/completions", 2)
    np.testing.assert_allclose(data.bound, 0.25 / 2)
    assert data.runs[0]["chat_template"] is False


def test_no_letter_is_unparsed(mock, rows):
    mock.fail("Number 0", mock.logprobs({"Sorry": 0.9, "No": 0.05}))
    with pytest.warns(NrmjaxWarning, match="1 of 6 replies name no option"):
        data = collect(rows, "m", url=mock.url)
    assert (data.choice[0, 0], data.letter_mass[0, 0]) == (-2, 0)


def test_choices_mode_and_a_custom_prompt(mock, rows):
    mock.reply = lambda *_: mock.text("The answer is (C).")
    template = '{"to": 1} {question} [{letters}]\n{options}'
    data = collect(rows[:1], "m", url=mock.url, mode="choices", prompt=template)
    assert mock.prompts[1] == '{"to": 1} Number 0? [A, B, C, D]\nA. w\nB. x\nC. y\nD. z'
    assert "logprobs" not in mock.requests[1][2]
    assert (data.probs, data.choice[0, 0], data.runs[0]["scoring"]) == (None, 2, "generated")


@pytest.mark.parametrize(
    "fault",
    [
        error(429),
        error(500),
        error(503),
        error(408),
        error(400, x_should_retry="true"),
        None,
        "<html>busy</html>",
        {"error": {"message": "upstream"}},
        {"error": {"message": "slow down", "code": 429}},
        {"choices": [{"message": {"content": ""}, "error": {"code": 502, "message": "lost"}}]},
        error(402, retry_after="0.01"),
        {"choices": []},
        {"choices": [{"logprobs": None}]},
        {"choices": [{"logprobs": {"content": []}}]},
        {"choices": [{"logprobs": {"content": [{"token": "A", "top_logprobs": []}]}}]},
    ],
)
def test_a_passing_fault_is_retried(mock, rows, fault):
    mock.fail("Number 2", fault, fault)
    assert collect(rows, "m", url=mock.url).has_probs.all()
    assert (mock.count("Number 2"), mock.count("Number 3")) == (3, 1)


@pytest.mark.parametrize(
    "fault",
    [
        error(429, retry_after="0.2"),
        error(402, retry_after="0.2"),
        (429, {}, [{"error": {"code": 429, "details": [{"retryDelay": "0.2s"}]}}]),
        gateway(429, {"error": {"details": [{"retryDelay": "0.2s"}]}}),
    ],
)
def test_a_stated_wait_holds_back_the_next_request(mock, rows, fault):
    times = []

    def reply(prompt, body):
        times.append(time.monotonic())
        return fault if len(times) == 2 else mock.logprobs()

    mock.reply = reply
    collect(rows, "m", url=mock.url, concurrency=1)
    assert times[2] - times[1] >= 0.19


def test_retry_after_in_each_form(monkeypatch):
    monkeypatch.setattr(client.time, "time", lambda: 1e9)

    def wait(**headers):
        return client.retry_after(httpx.Headers({k.replace("_", "-"): headers[k] for k in headers}))

    assert wait(Retry_After="7", retry_after_ms="250") == 0.25
    assert wait(Retry_After=email.utils.formatdate(1e9 + 30, usegmt=True)) == 30
    assert wait(Retry_After="soon") is wait(Retry_After="nan") is wait() is None


@pytest.mark.parametrize(
    ("fault", "tries", "message"),
    [
        (error(429, code="insufficient_quota"), 1, "quota is spent"),
        (error(429, retry_after="3600"), 1, "wait of 3,600 s"),
        (error(402), 1, "quota is spent"),
        (gateway(429, {"error": {"code": "insufficient_quota"}}), 1, "quota is spent"),
        (error(500, x_should_retry="false"), 1, "HTTP 500"),
        (error(502), 3, "failed 3 times"),
    ],
)
def test_a_lasting_fault_stops_the_run(mock, rows, fault, tries, message):
    mock.reply = lambda *_: fault if mock.count("Number 2") else mock.logprobs()
    with pytest.raises(ConnectionError, match=message):
        collect(rows, "m", url=mock.url, retries=2, concurrency=1)
    assert (mock.count("Number 2"), mock.count("Number 3")) == (tries, 0)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (error(400, "too long"), "too long"),
        (error(403, "input was flagged"), "flagged"),
        (error(500, "crashed"), "crashed"),
        (None, "disconnected"),
        ({"error": {"code": 400, "message": "too long"}}, "too long"),
        ({"choices": [{"message": {"content": "A"}, "error": {"message": "lost"}}]}, "lost"),
        ({"choices": [{"message": {"content": "A"}, "finish_reason": "abort"}]}, "'abort'"),
        (gateway(400, {"error": {"message": "the real cause"}}), "error: the real cause"),
        ({"choices": [{"logprobs": None}]}, "no log-probabilities"),
    ],
)
def test_one_failing_question_is_missing_and_asked_again(mock, rows, tmp_path, fault, cause):
    usual = mock.reply
    mock.fail("Number 2", *[fault] * 99)
    with pytest.warns(NrmjaxWarning, match=f"1 of 6 questions got no answer.*{cause}"):
        data = collect(rows, "m", url=mock.url, output=tmp_path / "a.npz")
    assert data.choice[0].tolist() == [1, 1, -1, 1, 1, 1]
    mock.reply, before = usual, len(mock.requests)
    assert collect(rows, "m", url=mock.url, output=tmp_path / "a.npz").answered.all()
    assert len(mock.requests) == before + 2


def test_spending_stops_when_log_probabilities_vanish(mock, rows):
    many = numbered(rows, 50)
    mock.reply = lambda prompt, _: mock.logprobs() if PROBE in prompt else mock.text("A")
    with pytest.raises(ConnectionError, match="10 questions in a row"):
        collect(many, "m", url=mock.url, concurrency=1)
    assert mock.count("Number") == 30


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (lambda m: m.text("B"), "no log-probabilities.*--mode choices"),
        (lambda m: m.logprobs({"B": 1, "A": 0, "C": 0}), "one token only"),
        (lambda m: m.logprobs({"B": 1, "A": 1, "C": 1}), "more than 1"),
        (lambda m: m.logprobs({"<think>": 0.999, "A": 1e-4}), "mostly '<think>'"),
        (lambda m: error(400, "logprobs is not supported"), "refused a trial"),
        (lambda m: error(404, "no such model"), "no such model.*ends in /v1"),
        (lambda m: error(401), "access refused"),
        (lambda m: error(403, "not allowed to request logprobs"), r"logprobs\). Collect choices"),
        (lambda m: error(403, "wrong region"), "wrong region.*key may use"),
        (lambda m: error(307, location=m.url + "/moved"), "redirects"),
    ],
)
def test_the_probe_refuses_before_any_question(mock, rows, tmp_path, reply, message):
    mock.reply = lambda *_: reply(mock)
    with pytest.raises(InputError, match=message):
        collect(rows, "m", url=mock.url, output=tmp_path / "a.npz")
    assert mock.count("Number") == 0
    assert not list(tmp_path.iterdir())


def test_the_probe_learns_the_endpoint_s_limits(mock, rows):
    def reply(prompt, body):
        if "max_tokens" in body:
            return gateway(400, {"error": {"message": "Use 'max_completion_tokens' instead."}})
        return error(400, "top_logprobs > 5") if body["top_logprobs"] > 5 else mock.logprobs()

    mock.reply = reply
    with pytest.warns(NrmjaxWarning, match="so 5 is used"):
        data = collect(rows, "m", url=mock.url)
    assert data.has_probs.all()
    assert mock.count("Number") == 6


def test_requests_overlap_and_answers_keep_their_questions(mock, rows):
    together = threading.Barrier(3, timeout=20)

    def reply(prompt, body):
        if PROBE in prompt:
            return mock.text("B")
        together.wait()
        return mock.text("ABCD"[int(prompt.split("Number ")[1][0]) % 4])

    mock.reply = reply
    data = collect(rows, "m", url=mock.url, mode="choices", concurrency=3, retries=0)
    assert data.choice[0].tolist() == [0, 1, 2, 3, 0, 1]


def test_a_change_of_served_llm_is_named(mock, rows):
    mock.fail("Number 4", mock.logprobs(model="mock-2"))
    with pytest.warns(NrmjaxWarning, match="'mock-1', 'mock-2'"):
        collect(rows, "m", url=mock.url)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"url": "localhost/v1"}, "not valid"),
        ({"mode": "logits"}, "mode is"),
        ({"prompt": "{question}"}, "no {options}"),
        ({"spelling": "B"}, "spelling is"),
        ({"concurrency": 0}, "concurrency is 0"),
        ({"output": "out.csv"}, "FILE.npz"),
        ({"extra_body": {"stream": True}}, "'stream'"),
        ({"api_key_env": "NRMJAX_NO_SUCH_VARIABLE"}, "is empty"),
        ({"dtype": "float32"}, "for local models"),
        ({"batch_size": 2}, "for local models"),
        ({"url": None, "retries": 0}, "for endpoints"),
        ({"mode": "choices", "spelling": "A"}, "for logprobs mode"),
    ],
)
def test_bad_settings_cost_nothing(mock, rows, settings, message):
    with pytest.raises(InputError, match=message):
        collect(rows, "m", **{"url": mock.url, **settings})
    assert not mock.requests


def test_a_server_that_is_not_running_is_not_waited_for(mock, rows):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="cannot connect"):
            collect(rows, "m", url=f"http://127.0.0.1:{closed.getsockname()[1]}/v1", timeout=2)


def test_a_reply_that_never_comes_is_asked_for_again(mock, rows):
    retried = threading.Event()

    def reply(prompt, body):
        if mock.count("Number 0") == 1:
            retried.wait(30)
        elif "Number 0" in prompt:
            retried.set()
        return mock.logprobs()

    mock.reply = reply
    assert collect(rows[:1], "m", url=mock.url, timeout=0.3).has_probs.all()
    assert retried.is_set()


@pytest.mark.parametrize("bad", [range(25), range(15, 40), range(5, 35), range(0, 40, 2)])
def test_many_bad_questions_block_neither_a_run_nor_its_resumption(mock, rows, tmp_path, bad):
    for n in bad:
        mock.fail(f"Number {n}?", *[error(403, "flagged")] * 9)
    for _ in range(2):
        with pytest.warns(NrmjaxWarning) as caught:
            data = collect(numbered(rows, 40), "m", url=mock.url, output=tmp_path / "a.npz")
        assert np.flatnonzero(~data.answered[0]).tolist() == list(bad)
        assert f"{len(bad)} of 40 questions got no answer" in str(caught[-1].message)


def test_a_key_that_is_revoked_midway_stops_the_run(mock, rows):
    mock.reply = lambda *_: error(403, "revoked") if mock.count("Number") > 3 else mock.logprobs()
    with pytest.raises(ConnectionError, match=r"10 questions in a row.*revoked"):
        collect(numbered(rows, 50), "m", url=mock.url, concurrency=1)


def test_a_reply_that_looped_is_unparsed_and_a_temperature_is_recorded(mock, rows):
    mock.reply = lambda *_: mock.text("B")
    mock.fail("Number 1", {"choices": [{"text": "B\nso so so", "finish_reason": "repetition"}]})
    with pytest.warns(NrmjaxWarning, match="1 of 6 replies name no option"):
        data = collect(rows, "m", url=mock.url, mode="choices")
    assert data.choice[0].tolist() == [1, -2, 1, 1, 1, 1] and "sampled" not in data.runs[0]
    warm = collect(rows, "m", url=mock.url, mode="choices", extra_body={"temperature": 0.7})
    assert warm.runs[0]["sampled"]


def test_a_cut_reply_is_unparsed_in_the_run_and_from_the_journal(mock, rows, tmp_path):
    cut = {"message": {"content": "Maybe the answer is A, but"}, "finish_reason": "length"}
    mock.reply = lambda *_: mock.text("B")
    mock.fail("Number 1", {"choices": [cut]})
    for _ in range(2):
        with pytest.warns(NrmjaxWarning) as caught:
            data = collect(rows, "m", url=mock.url, mode="choices", output=tmp_path / "a.npz")
        assert "1 of 6 replies were cut off" in str(caught[-1].message)
        assert data.choice[0].tolist() == [1, -2, 1, 1, 1, 1]
    mock.reply = lambda *_: {"choices": [cut]}
    with pytest.raises(InputError, match=r"was cut off\. Raise --max-tokens"):
        collect(rows, "m", url=mock.url, mode="choices")


def test_providers_are_recorded_and_a_mixture_named(mock, rows):
    mock.reply = lambda p, _: {**mock.logprobs(), "provider": "Y" if "Number 4" in p else "X"}
    assert collect(rows[:4], "m", url=mock.url).runs[0]["provider"] == "X"
    with pytest.warns(NrmjaxWarning, match="5 from 'X', 1 from 'Y'"):
        assert collect(rows, "m", url=mock.url).runs[0]["provider"] == "X, Y"


def test_truncated_prompts_are_noticed(mock, rows):
    def count_with(tokens):
        usage = lambda prompt: {"prompt_tokens": tokens(len(prompt.split()) * 4 // 3)}  # noqa: E731
        mock.reply = lambda prompt, _: {**mock.logprobs(), "usage": usage(prompt)}

    for row, words in zip(rows, (400, 420, 440, 900), strict=False):
        row["question"] += " word" * words
    for honest_or_constant in (lambda n: n, lambda n: 0, lambda n: 600):
        count_with(honest_or_constant)
        assert collect(rows, "m", url=mock.url).answered.all()
    count_with(lambda n: min(n, 512))
    with pytest.warns(NrmjaxWarning) as caught:
        assert collect(rows, "m", url=mock.url).choice[0].tolist() == [1, 1, 1, -1, 1, 1]
    assert "words to 512 tokens" in str(caught[0].message)
    assert "exactly 512 tokens in the 3 longest" in str(caught[1].message)


def test_a_query_reaches_the_server_but_no_log_and_loopback_meets_no_proxy(
    mock, rows, monkeypatch, caplog
):
    monkeypatch.setenv("HTTP_PROXY", mock.url)  # a proxy is sent the whole URL as its path
    monkeypatch.setenv("NO_PROXY", "")
    with caplog.at_level("DEBUG"):
        collect(rows, "m", url=f"{mock.url}/chat/completions?code=top%2Bsecret#part")
    assert {path for path, *_ in mock.requests} == {"/v1/chat/completions?code=top%2Bsecret"}
    assert caplog.text and "secret" not in caplog.text
