import dataclasses

import numpy as np
import pandas as pd
import pytest

import nrmjax
from nrmjax import InputError, NrmjaxWarning, Responses
from nrmjax.data.content import content_hash
from nrmjax.data.matching.find import match, without_text
from nrmjax.data.matching.mmlu_pro import SIZES
from nrmjax.data.matching.protocol import protocol_gaps


def quiz(questions=range(10), order=(0, 1, 2), **labels):
    """Question n's key is the option "y"; the one LLM answers "z"."""
    options = ["xyz"[k] for k in order]
    texts = [f"Question {n}?" for n in questions]
    info = {"question": texts, "options": [options] * len(texts)}
    info["hash"] = [content_hash(text, options) for text in texts]
    given = {"key": [options.index("y")] * len(texts), "items": list(map(str, questions))}
    given |= {"benchmark": "quiz", "item_info": info, "n_options": 3} | labels
    return Responses.from_arrays(
        probs=[[np.array([0.1, 0.2, 0.7])[list(order)]] * len(texts)], **given
    )


def test_text_finds_items_under_any_name():
    found = match(quiz(), quiz([7, 2], items=["0", "1"], benchmark="other"))
    assert found.index.tolist() == [2, 7] and found.data.items.tolist() == ["2", "7"]


@pytest.mark.parametrize("saved", [False, True])
def test_shuffled_options_go_back_in_place(saved):
    new, bank = quiz([4], order=(2, 0, 1)), quiz()
    bank = quiz(item_info=without_text(bank)) if saved else bank
    with pytest.warns(NrmjaxWarning, match="shuffled"):
        found = match(bank, new).data
    np.testing.assert_allclose(found.probs[0, 0], [0.1, 0.2, 0.7], atol=1e-6)
    assert (found.choice[0, 0], found.key[0], found.positional[0]) == (2, 1, False)
    assert new.choice[0, 0] == 0 and new.positional[0]


@pytest.mark.parametrize(
    ("new", "message"),
    [
        (quiz([1, 2, 99]), "1 of the 3 items are not in the bank"),
        (quiz([1, 2, 99], items=["1", "2", "3"]), "another text"),
        (quiz([1, 2, 3], key=[1, 1, 0]), "another key"),
        (quiz([1, 2, 3], key=[1, 1, 0], item_info={}), "another key"),
    ],
)
def test_what_does_not_fit_is_named_and_left_out(new, message):
    with pytest.warns(NrmjaxWarning, match=message):
        assert match(quiz(), new).index.tolist() == [1, 2]


def test_names_that_mean_other_items_are_refused():
    with pytest.raises(InputError, match="must mean other questions"):
        match(quiz(), quiz(key=[0, 1] * 5, item_info={}))
    with pytest.raises(InputError, match=r"No answer can be scored.*quiz › 0"):
        match(quiz(), quiz(benchmark="another", item_info={}))


def test_a_run_that_is_largely_of_other_questions_is_refused():
    hashed = quiz(item_info={"hash": quiz().item_info["hash"]})
    for bank, new in ((quiz(), quiz([1, 2, 3, 98, 99])), (hashed, quiz(order=(2, 1, 0)))):
        with pytest.raises(InputError, match=r"cannot be matched|No answer can be scored"):
            match(bank, new)
    with pytest.warns(NrmjaxWarning, match="90 of the 100 items are not in the bank"):
        assert len(match(quiz(), quiz(range(100))).index) == 10


def test_an_id_counts_only_in_its_own_benchmark():
    def tests(ids, *benchmarks):
        choice = [np.repeat(range(len(benchmarks)), len(ids))]
        names = {"items": ids * len(benchmarks), "benchmark": np.repeat(benchmarks, len(ids))}
        return Responses.from_arrays(choice=choice, key=0 * choice[0], n_options=2, **names)

    ids = ["test-0", "test-1", "test-2"]
    with pytest.warns(NrmjaxWarning, match="'aime › test-0'"):
        assert match(tests(ids, "gsm8k"), tests(ids, "aime", "GSM8K")).data.choice.all()
    with pytest.raises(InputError, match="No answer can be scored"):
        match(tests(ids, "gsm8k"), tests(ids, "aime"))
    with pytest.raises(InputError, match="in both 'aime' and 'gsm8k'"):
        match(tests(ids, "all"), tests(ids, "aime", "gsm8k"))
    for bank, new in (("all", "gsm8k"), ("gsm8k", "all")):
        assert len(match(tests(ids, bank), tests(ids, new)).index) == 3
    assert len(match(tests(["mmlu-law-7"], "law"), tests(["mmlu-law-7"], "mmlu")).index) == 1


@pytest.mark.filterwarnings("ignore::nrmjax.NrmjaxWarning")
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
def test_a_banks_corrections_mark_a_new_run(order):
    decisions = pd.DataFrame({"item": list("0123"), "decision": ["C", "B or C", "A or C", "A"]})
    bank = nrmjax.correct(quiz(), decisions)
    bank = dataclasses.replace(bank, item_info=without_text(bank))
    found = match(bank, quiz(order=order)).data
    assert found.correct[0].tolist() == [True] * 3 + [False] * 7
    np.testing.assert_allclose(found.probs, bank.probs, atol=1e-6)
    np.testing.assert_allclose(match(bank, bank).data.probs, bank.probs, atol=1e-6)


def test_llms_that_took_an_item_under_two_names_are_merged():
    new = quiz([3, 3], items=["a", "b"]).as_choices()
    new = dataclasses.replace(new, models=np.array(["p", "q"]), choice=np.int8([[0, -1], [-1, 2]]))
    assert match(quiz(), new).data.choice.tolist() == [[0], [2]]


def test_another_protocol_is_named():
    run = {"model": "llm-0", "benchmark": "quiz", "shots": 5, "scoring": "letter log-likelihood"}
    bank, new = quiz(runs=[run]), quiz(runs=[{**run, "shots": 0, "scoring": "letter"}])
    assert protocol_gaps(bank, new, match(bank, new)) == {"llm-0": {"shots": "shots 0, not 5"}}


@pytest.mark.filterwarnings("ignore::nrmjax.NrmjaxWarning")
@pytest.mark.parametrize(
    ("task", "start"), [("mmlu_pro_psychology", 0), ("leaderboard_mmlu_pro", 1890)]
)
def test_lm_eval_positions_find_mmlu_pro_items_despite_gaps(task, start):
    size = SIZES["psychology"]
    key, docs = np.random.default_rng(0).integers(10, size=size), np.arange(size)
    kept = np.delete(docs, [100, 500])

    def responses(which, items, benchmark):
        labels = {"items": items, "benchmark": benchmark, "n_options": 10}
        return Responses.from_arrays(choice=[key[which]], key=key[which], **labels)

    bank = responses(kept, [f"mmlupro-{2000 + 2 * k}" for k in kept], "psychology")
    found = match(bank, responses(docs, (start + docs).astype(str), task))
    assert (kept[found.index] == found.source).all() and len(found.index) > size - 8


@pytest.mark.filterwarnings("ignore::nrmjax.NrmjaxWarning")
@pytest.mark.parametrize(("folder", "least"), [("mmlupro-1", 27), ("lmeval-7", 28)])
def test_real_logs_score_against_the_shipped_bank(shared, folder, least):
    files = [p for p in (shared / "logs" / folder).rglob("*.json*") if "results" not in p.name]
    new, bank = nrmjax.read(files), nrmjax.Bank.load("mmlu-pro")
    found = match(bank.data, new)
    assert len(found.index) >= least
    if folder == "lmeval-7":
        import json

        rows = map(json.loads, files[0].read_text(encoding="utf-8").splitlines())
        ids = {str(row["doc_id"]): f"mmlupro-{row['doc']['question_id']}" for row in rows}
        assert [ids[item] for item in new.items[found.source]] == found.data.items.tolist()
    row, fleet = nrmjax.score(bank, new).iloc[0], bank.leaderboard()["theta"]
    assert row["theta_high"] > fleet.min() and row["theta"] < 1.5
