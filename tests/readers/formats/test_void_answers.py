"""Answers that do not count, and answers that a tool lost."""

import contextlib
import math

import numpy as np
import pandas as pd
import pytest

from nrmjax import InputError
from tests.readers import logs
from tests.readers.logs import BANK, KEYS, completion, inspect_log, lmeval, put, read

MUSING = "If the answer is B, then it would"
KEY_FILE = pd.DataFrame({"item": list("wxyz"), "key": "B", "n_options": 4})


def said(text, reason="stop"):
    body = completion(text)
    body["choices"][0]["finish_reason"] = reason
    return body


def test_chat_replies_that_were_cut_off_or_failed(tmp_path):
    bodies = [said(MUSING, "length"), said("B", "length"), said("B", "error"), said(MUSING)]
    path = put(tmp_path / "out.jsonl", logs.batch(dict(zip("wxyz", bodies, strict=True))))
    data = read(path, key_file=KEY_FILE, expect="cut off before a clear answer")
    assert (data.items.tolist(), data.choice.tolist()) == (list("wxz"), [[-2, 1, 1]])


def test_anthropic_batches(tmp_path):
    def message(text, reason):
        content = [{"type": "thinking", "thinking": "The answer is D"}]
        content += [{"type": "text", "text": text}]
        body = {"type": "message", "model": "m", "content": content, "stop_reason": reason}
        return {"type": "succeeded", "message": body}

    results = [{"type": "expired"}, message("C", "end_turn"), message(MUSING, "max_tokens")]
    rows = [{"custom_id": name, "result": r} for name, r in zip("wxy", results, strict=True)]
    data = read(put(tmp_path / "r.jsonl", logs.lines(rows)), key_file=KEY_FILE, expect="cut off")
    assert (data.models.tolist(), data.items.tolist()) == (["m"], ["x", "y"])
    assert data.choice.tolist() == [[2, -2]]


def test_batches_of_the_responses_api(tmp_path):
    def body(text, status="completed", effort="low"):
        top = [{"token": t, "logprob": math.log(p)} for t, p in (("B", 0.6), ("A", 0.2))]
        part = {"type": "output_text", "text": text}
        part["logprobs"] = [{"token": "B", "top_logprobs": top}] * (text == "B")
        output = [{"type": "reasoning", "summary": []}, {"type": "message", "content": [part]}]
        known = {"object": "response", "model": "m", "reasoning": {"effort": effort}}
        return known | {"status": status, "output": output}

    bodies = {"w": body("B"), "x": body(MUSING, "incomplete"), "y": body("", "failed")}
    low = put(tmp_path / "low.jsonl", logs.batch(bodies))
    data = read(low, key_file=KEY_FILE, expect="cut off")
    assert data.choice.tolist() == [[1, -2]]
    np.testing.assert_allclose(data.probs[0, 0], [0.25, 0.75, 0, 0])
    put(tmp_path / "high.jsonl", logs.batch({"w": body("C", effort="high")}))
    assert read(tmp_path, key_file=KEY_FILE, expect=["cut off", "effort=high"]).n_llms == 2


def test_inspect_marks(tmp_path):
    log = inspect_log("m", BANK, "AAAC")
    first, second, third, _ = log["samples"]
    first["invalidation"] = {"author": "me"}
    second["scores"]["choice"] |= {"value": math.nan, "reason": "excluded"}
    third["model_fallbacks"] = [{"model": "m", "fallback_model": "n", "count": 1}]
    data = read(put(tmp_path / "a.json", log))
    assert (data.items.tolist(), data.accuracy.tolist()) == (["4"], [1])


def test_inspect_replies_overrule_a_scorer_that_misread_them(tmp_path):
    log = inspect_log("m", BANK, ["B", "", "", "C"])
    replies = [(MUSING, "max_tokens"), ("ANSWER: $A$", "stop"), ("A bird", "stop"), ("C", "stop")]
    for sample, (text, reason) in zip(log["samples"], replies, strict=True):
        sample["output"] = {"choices": [{"message": {"content": text}, "stop_reason": reason}]}
    data = read(put(tmp_path / "a.json", log), expect=["cut off", "'ANSWER: $A$'"])
    assert data.choice.tolist() == [[-2, 0, -2, 2]]


def test_inspect_samples_in_chunks(tmp_path):
    log = inspect_log("m", BANK, "BADC")
    members = [("header.json", {name: v for name, v in log.items() if name != "samples"})]
    for sample in log["samples"]:
        home = f"samples/{sample['id']}_epoch_1"
        members += [
            (f"{home}/sample.json", sample | {"input": "attachment://3"}),
            (f"{home}/attachments/2.json", ["other", sample["input"]]),
            (f"{home}/metadata.json", {"subject": "lore"}),
            (f"{home}/events/0.json", []),
        ]
    data = read(put(tmp_path / "a.eval", logs.zstd_zip(members)))
    assert data.item_info["question"] == tuple(question for question, *_ in BANK)
    assert (data.choice.tolist(), set(data.item_info["category"])) == ([KEYS], {"lore"})


def test_lmeval_reasoning_that_never_ended(tmp_path):
    rows = logs.generated_rows(BANK, "BADC")
    rows[0]["resps"], rows[1]["resps"] = [[f"<think>{MUSING}"]], [["<think>Hm</think>A"]]
    assert read(lmeval(tmp_path, "m", rows), expect="cut off").choice.tolist() == [[-2, 0, 3, 2]]


def test_lmeval_broken_back_end_and_stale_cache(tmp_path):
    scores = logs.scores_for(BANK, 0)
    rows = logs.scored_rows(BANK, [[0.0] * 4, *scores[1:]])
    assert read(lmeval(tmp_path, "zero", rows), expect="log-likelihood 0").choice[0, 0] == -2
    rows = logs.scored_rows(BANK, scores)
    rows[1]["arguments"]["gen_args_0"]["arg_0"] = f"Q: {BANK[1][0].replace('?', ' in all?')} A:"
    rows[2]["arguments"] = rows[3]["arguments"]
    read(lmeval(tmp_path, "stale", rows), expect="1 in ")
    read(tmp_path / "stale", expect="such as item 2")


def lighteval_row(i, metric, **response):
    question, options, key = BANK[i]
    doc = {"id": str(i), "query": question, "choices": options, "gold_index": key}
    return {"doc": doc, "model_response": {"logprobs": [], "text": []} | response, "metric": metric}


def test_lighteval_with_a_row_per_sampling_method(tmp_path):
    scores = logs.scores_for(BANK, 3)
    rows = [lighteval_row(i, {"em": 0}, text=["Pass"]) for i in range(4)]
    for i, values in enumerate(scores):
        rows.insert(
            2 * i + 1, lighteval_row(i, {"acc": int(np.argmax(values) == KEYS[i])}, logprobs=values)
        )
    pd.DataFrame(rows).to_parquet(tmp_path / "details_quiz|0.parquet")
    np.testing.assert_allclose(read(tmp_path, reading="raw").probs[0], logs.padded(scores), 1e-6)


@pytest.mark.parametrize(("name", "warned"), [("well_formed", False), ("acc", True)])
def test_only_an_accuracy_is_checked_against(tmp_path, name, warned):
    rows = [lighteval_row(i, {name: 1}, text=["A"]) for i in range(4)]
    pd.DataFrame(rows).to_parquet(tmp_path / "details_quiz|0.parquet")
    with pytest.raises(InputError, match="3 of 4") if warned else contextlib.nullcontext():
        read(tmp_path)


def test_an_unknown_format_blames_no_tool(tmp_path):
    path = put(tmp_path / "results.json", {"results": {"version": 3, "stats": {"passed": 1}}})
    with pytest.raises(InputError) as refusal:
        read(path)
    assert not any(word in str(refusal.value) for word in ("lm-eval", "log_samples", "totals"))


@pytest.mark.parametrize("stripped", [False, True])
def test_lmeval_reasoning_that_the_template_opened(tmp_path, stripped):
    rows = logs.generated_rows(BANK[:2], "BA")
    for row, reply in zip(rows, [MUSING, "Hm.</think>A"], strict=True):
        row["arguments"]["gen_args_0"]["arg_0"] += "<|assistant|><think>\n"
        row["resps"] = [[reply]]
    path = lmeval(tmp_path, "m", rows, extra=",think_end_token=</think>" * stripped)
    data = read(path, expect=[] if stripped else "cut off")
    assert data.choice.tolist() == [[1 if stripped else -2, 0]]
