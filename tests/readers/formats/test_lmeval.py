import gzip
import json
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nrmjax import InputError
from tests.readers import logs
from tests.readers.logs import BANK, KEYS, SIZES, lmeval, put, read, scored_rows

SCORES = logs.scores_for(BANK, 0)
ROWS = scored_rows(BANK, SCORES)


def test_letter_scores(tmp_path):
    lmeval(tmp_path, "org/m", ROWS, shots=5, chat_template="{{x}}", versions={"quiz": 2.0})
    data = read(tmp_path)
    assert (data.models.tolist(), data.key.tolist()) == (["org/m"], KEYS)
    assert data.n_options.tolist() == SIZES
    np.testing.assert_allclose(data.probs[0], logs.padded(SCORES), rtol=1e-6)
    np.testing.assert_allclose(data.letter_mass, 0.9, rtol=1e-6)
    assert data.positional.all()
    assert data.item_info["source_id"] == (0, 1, 2, 3)
    assert data.item_info["source_task"] == ("quiz",) * 4
    assert data.item_info["options"][1] == BANK[1][1]
    (run,) = data.runs
    assert (run["shots"], run["chat_template"], run["task_version"]) == (5, True, 2.0)


def test_declined_text_leaves_the_hash(tmp_path):
    from nrmjax.data.content import content_hash

    info = read(lmeval(tmp_path, "m", ROWS), text=False).item_info
    assert sorted(info) == ["hash", "source_id", "source_task"]
    assert info["hash"] == tuple(content_hash(q, options) for q, options, _ in BANK)


@pytest.mark.parametrize("with_results", [True, False])
def test_old_array_layout(tmp_path, with_results):
    put(tmp_path / "pretrained__org__m_quiz_two.jsonl", scored_rows(BANK, SCORES, old=True))
    if with_results:
        config = {"model_args": "pretrained=org/m"}
        put(tmp_path / "results.json", {"results": {"two": {}, "quiz_two": {}}, "config": config})
    data = read(tmp_path)
    assert (data.models[0], data.benchmark[0]) == ("org/m", "quiz_two")
    np.testing.assert_allclose(data.probs[0], logs.padded(SCORES), rtol=1e-6)


def test_results_of_another_llm_are_not_borrowed(tmp_path):
    for name in "ab":
        put(tmp_path / f"pretrained__{name}_quiz.jsonl", scored_rows(BANK, SCORES, old=True))
    put(
        tmp_path / "results.json",
        {"results": {"quiz": {}}, "config": {"model_args": "pretrained=b"}},
    )
    assert read(tmp_path).models.tolist() == ["a", "b"]


def test_what_the_python_api_returns(tmp_path, capsys):
    free = [
        {**row, "doc": {"question": "?"}, "target": "12"}
        for row in logs.generated_rows(BANK, "AAAA")
    ]
    samples = {"sums": free, "quiz": scored_rows(BANK, SCORES, old=True)}
    whole = {"results": {"quiz": {}}, "samples": samples, "config": {"model_args": {"model": "m"}}}
    data = read(put(tmp_path / "out.json", whole))
    assert (data.models.tolist(), data.key.tolist()) == (["m"], KEYS)
    assert "sums" in capsys.readouterr().err


def test_packed_renamed_and_globbed(tmp_path):
    path = lmeval(tmp_path / "plain", "m", ROWS)
    clean = read(path)
    with zipfile.ZipFile(tmp_path / "runs.bin", "w") as archive:
        for file in path.parent.iterdir():
            packed = put(tmp_path / "gz" / f"{file.name}.gz", gzip.compress(file.read_bytes()))
            archive.write(packed, f"deep/m/{packed.name}")
            put(tmp_path / "wide" / file.name, file.read_text().encode("utf-16"))
    for source in ("runs.bin", "gz", "wide", "plain/*/samples_*"):
        logs.assert_same(read(tmp_path / source), clean, runs=False)
    logs.assert_same(read(path, path.parent, [str(path)]), clean)


def test_readings_of_option_text(tmp_path):
    scores = [[-4.0 - k / 10 for k in range(n)] for n in SIZES]
    path = lmeval(tmp_path, "m", scored_rows(BANK, scores, cloze=True))
    per_character = [
        [s / len(o) for s, o in zip(r, b[1], strict=True)]
        for r, b in zip(scores, BANK, strict=True)
    ]
    auto, raw, choice = (read(path, reading=name) for name in ("auto", "raw", "choice"))
    np.testing.assert_allclose(auto.probs[0], logs.padded(per_character), rtol=1e-6)
    np.testing.assert_allclose(raw.probs[0], logs.padded(scores), rtol=1e-6)
    assert choice.probs is None
    assert choice.choice.tolist() == auto.choice.tolist() != raw.choice.tolist()
    assert not auto.positional.any()
    assert auto.letter_mass is None


def test_digit_options_are_settled_by_the_log_s_accuracy(tmp_path):
    bank = [(f"Sum {n}?", ["3", "0", "1", "2"], n % 4) for n in range(8)]
    rows = scored_rows(
        bank, [np.log(np.eye(4)[key] + 0.01).tolist() for *_, key in bank], cloze=True
    )
    assert read(lmeval(tmp_path, "index", rows)).key.tolist() == [0, 1, 2, 3] * 2
    for row, (_, options, key) in zip(rows, bank, strict=True):
        row["target"] = options[key]
    assert read(lmeval(tmp_path, "text", rows)).key.tolist() == [0, 1, 2, 3] * 2


def test_ambiguous_numbers_are_not_guessed(tmp_path):
    rows = [{**row, "target": "2"} for row in logs.generated_rows(BANK, "1212")]
    for row in rows:
        del row["exact_match"]
    path = lmeval(tmp_path, "m", rows)
    with pytest.raises(InputError, match="--count-from"):
        read(path)
    assert read(path, count_from=1).choice.tolist() == [[0, 1, 0, 1]]


def test_a_passage_under_any_name_is_part_of_the_question(tmp_path):
    for task in ("north", "south"):
        rows = scored_rows(BANK, SCORES)
        for row in rows:
            row["doc"]["briefing"] = text = f"Everything here concerns the {task}. " * 3
            row["arguments"]["gen_args_0"]["arg_0"] = text + row["doc"]["question"]
        lmeval(tmp_path, "m", rows, task=task)
    assert read(tmp_path).n_items == 8


def test_filters_and_unparsed_answers(tmp_path):
    rows = logs.generated_rows(BANK, ["B", "[invalid]", "T", "(a)"], "strict")
    path = lmeval(tmp_path, "m", rows + logs.generated_rows(BANK, "BADC", "loose"))
    assert read(path, expect="--filter loose").choice.tolist() == [[1, -2, -2, 0]]
    assert read(path, filter="loose").choice.tolist() == [KEYS]
    with pytest.raises(InputError, match=r"no filter is named 'other'.*'strict', 'loose'"):
        read(path, filter="other")


def test_other_tasks_are_skipped_by_name(tmp_path, capsys):
    lmeval(tmp_path, "m", ROWS)
    lmeval(tmp_path, "m", [{**row, "acc": 0.37} for row in ROWS], task="several")
    lmeval(tmp_path, "m", [{**row, "target": "[0, 2]"} for row in ROWS], task="lists")
    single = [(question, options[:1], 0) for question, options, _ in BANK]
    lmeval(tmp_path, "m", scored_rows(single, [[-1.0]] * 4), task="lambada")
    assert set(read(tmp_path).benchmark) == {"quiz"}
    account = capsys.readouterr().err
    assert all(f"samples_{task}_" in account for task in ("several", "lists", "lambada"))


def test_a_log_that_contradicts_our_reading_is_refused(tmp_path):
    rows = scored_rows(BANK * 50, SCORES * 50)
    rows[2]["acc"] = 1 - rows[2]["acc"]
    assert read(lmeval(tmp_path, "slip", rows), expect="1 of 200 answers").has_probs.all()
    path = lmeval(tmp_path, "a", rows[:12])
    with pytest.raises(InputError, match=r"1 of 12 answers.*item 2 .*--trust verdicts"):
        read(path)
    assert read(path, trust="verdicts").credit[0].tolist() == [row["acc"] for row in rows[:12]]
    assert read(path, trust="answers").credit[0, 2] != rows[2]["acc"]
    totals = {"results": {"quiz": {"acc,none": 0.99}}, "n-samples": {"quiz": {"effective": 4}}}
    with pytest.raises(InputError, match=r"stated total is 0\.9900.*--trust answers"):
        read(path := lmeval(tmp_path, "b", ROWS, **totals))
    assert read(path, trust="answers", expect="do not match its total").n_items == 4


def test_a_tie_may_be_broken_either_way(tmp_path):
    rows = scored_rows(BANK[:1], [[-1.0, -1.0, -3.0, -3.0]])
    assert read(lmeval(tmp_path, "m", [rows[0] | {"acc": 1.0}])).has_probs.all()


def test_an_exact_match_that_fails_on_a_decorated_letter(tmp_path):
    path = lmeval(tmp_path, "m", logs.generated_rows(BANK, ["B.", "(a)", "D", "A"]))
    assert read(path, expect="tool missed answers").choice.tolist() == [[1, 0, 3, 0]]


def test_responses_nested_one_deeper(tmp_path):
    rows = [row | {"filtered_resps": [[pair] for pair in row["filtered_resps"]]} for row in ROWS]
    np.testing.assert_allclose(
        read(lmeval(tmp_path, "m", rows)).probs[0], logs.padded(SCORES), 1e-6
    )


def test_leakage_sentinels_and_nan(tmp_path):
    scores = [[-9999.0, -7.0, -8.0, -9.0], [float("nan")] * 3, [-8.0, -9.0, -9.0, -7.0], [-7.0] * 4]
    rows = scored_rows(BANK, scores, old=True)
    rows[1]["acc"] = 0.0
    data = read(lmeval(tmp_path, "m", rows), expect="option letters hold under half")
    assert data.choice.tolist() == [[1, -2, 3, 0]]
    assert data.unreported[0, 0].tolist() == [True, False, False, False]
    assert data.bound[0, 0] == pytest.approx(np.exp(-9))


@given(
    st.lists(st.lists(st.floats(-300, -3), min_size=2, max_size=13), min_size=1, max_size=6),
    st.booleans(),
)
def test_any_scores_come_back(tmp_path_factory, scores, old):
    bank = [(f"q{i}", [f"o{k}" for k in range(len(row))], 0) for i, row in enumerate(scores)]
    folder = tmp_path_factory.mktemp("any")
    path = lmeval(folder, "m", rows := scored_rows(bank, scores, old=old))
    if old:
        path.write_text(json.dumps(rows, indent=2))
    leaks = np.mean([np.exp(row).sum() for row in scores]) < 0.5
    data = read(folder, expect=["option letters"] * bool(leaks), quiet=True)
    np.testing.assert_allclose(data.probs[0], logs.padded(scores), rtol=1e-5, atol=1e-30)
    assert data.choice[0].tolist() == [int(np.argmax(row)) for row in scores]


def test_a_filter_that_finds_few_answers_is_pointed_out(tmp_path):
    rows = logs.generated_rows(BANK, ["[invalid]"] * 4, "strict")
    rows += logs.generated_rows(BANK, "BADC", "loose")
    configs = {"quiz": {"filter_list": [{"name": "strict"}, {"name": "loose"}]}}
    lmeval(tmp_path, "m", rows, configs=configs)
    assert not read(tmp_path, expect="than --filter loose").answered.any()
    lmeval(tmp_path, "n", logs.generated_rows(BANK, "BADC"), configs={"quiz": {"task": "quiz"}})
    assert read(tmp_path, filter="loose", expect="differ in filter").correct.all()


def test_counts_are_option_text_not_labels(tmp_path):
    bank = [(f"How many in box {i}?", list(map(str, range(12))), 11) for i in range(3)]
    rows = scored_rows(bank, [[-2.0] * 10 + [-5.0, -3.0]] * 3, cloze=True)
    data = read(lmeval(tmp_path, "m", rows))
    assert (data.correct.all(), data.positional.any()) == (True, False)


def test_a_premise_does_not_stand_for_its_hypotheses(tmp_path):
    rows = scored_rows(BANK[:1], SCORES[:1])
    rows[0]["doc"] = {"premise": "It rains.", "hypothesis": "It is wet.", "label": 1}
    assert read(lmeval(tmp_path, "m", rows)).item_info["question"] == ("It rains.\nIt is wet.",)


def test_write_out_files_of_version_0_3_are_not_taken_for_tables(tmp_path):
    row = {"doc_id": 0, "prompt_0": "Q A", "logit_0": -1.0, "truth": 0, "acc": "1.0"}
    with pytest.raises(InputError, match=r"before 0\.4"):
        read(put(tmp_path / "arc_write_out_info.json", [row]))
