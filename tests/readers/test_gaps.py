"""What was found but not read whole travels with the responses."""

import dataclasses

import numpy as np
import pytest

import nrmjax
from nrmjax.readers.tables.write import write
from tests.readers import logs
from tests.readers.formats.test_graded import open_rows
from tests.readers.logs import BANK, generated_rows, lmeval, put, read


def kinds(data):
    return [(gap["kind"], gap["model"], gap["benchmark"]) for gap in data.gaps]


def test_a_run_folder_may_start_with_a_dot(tmp_path):
    path = lmeval(tmp_path, "./llm-4bit", generated_rows(BANK, "BADC"))
    put(tmp_path / ".ipynb_checkpoints" / "m" / path.name, logs.lines(generated_rows(BANK, "AAAA")))
    put(path.with_name(f"._{path.name}"), b"\0\5\26\7")
    for source in (tmp_path, tmp_path / "*", tmp_path / "**" / "*samples*"):
        assert read(source).models.tolist() == ["./llm-4bit"]


@pytest.mark.parametrize("suffix", ["npz", "csv"])
def test_gaps_survive_files_merges_and_new_names(tmp_path, suffix):
    gaps = tuple(
        {"kind": "skipped", "model": model, "benchmark": None, "source": "s", "detail": "Why."}
        for model in ("llm-0", "llm-1", "absent", None)
    )
    data = nrmjax.Responses.from_arrays(choice=[[0, 1], [1, 1]], key=[0, 1])
    write(data := dataclasses.replace(data, gaps=gaps), path := tmp_path / f"a.{suffix}")
    assert read(path).gaps == gaps
    renamed = read(path, rename={"llm-1": "b"})
    assert [gap["model"] for gap in renamed.gaps] == ["llm-0", "b", "absent", None]
    assert data.subset(llms="llm-1").gaps == gaps[1:]


LATER = "2026-01-01T00-00-00.000000"


def seeded(folder, replies, seed, stamp):
    config = {"model": "hf", "model_args": "pretrained=m", "random_seed": seed}
    return lmeval(folder, "m", generated_rows(BANK, replies), stamp=stamp, config=config)


def test_a_whole_run_has_no_gaps(tmp_path):
    sizes = {"n-samples": {"quiz": {"original": 9, "effective": 4}}}
    config = {"model_args": "pretrained=m", "limit": 4}
    lmeval(tmp_path, "m", generated_rows(BANK, "BADC"), config=config, **sizes)
    put(tmp_path / "notes.txt", "Run on Monday.")
    data = read(tmp_path)
    assert data.gaps == ()
    assert [data.runs[0][name] for name in ("limit", "n_planned", "n_task")] == [4, 4, 9]


def test_results_without_samples_and_tasks_without_a_metric(tmp_path):
    lmeval(tmp_path, "a", generated_rows(BANK, "BADC"))
    lmeval(tmp_path, "a", open_rows(perplexity=[3, 4]), task="prose", stamp=LATER)
    lmeval(tmp_path / "q8", "a", generated_rows(BANK, "BADC")).unlink()
    data = read(tmp_path, tasks="all", rename={tmp_path / "q8": "q8"}, expect="no score")
    assert kinds(data) == [("skipped", "a", "prose"), ("skipped", "q8", "quiz")]


def test_a_table_of_another_llm_beside_logs(tmp_path):
    lmeval(tmp_path, "a", generated_rows(BANK, "BADC"))
    read(tmp_path).save(tmp_path / "copy.npz")
    put(tmp_path / "mine.csv", "model,item,key,choice\nb,x,A,B\n")
    assert kinds(read(tmp_path)) == [("skipped", "b", None)]


def test_runs_cut_short(tmp_path):
    sizes = {"n-samples": {"quiz": {"effective": 4}}}
    lmeval(tmp_path, "a", generated_rows(BANK[:3], "BAD"), **sizes)
    log = logs.inspect_log("b", BANK, "BADC") | {"status": "cancelled"}
    log["samples"][0] |= {"scores": None, "error": {"message": "HTTP 429"}}
    put(tmp_path / "b.json", log)
    data = read(tmp_path, expect=["did not finish", "differ in tool", "matched by text"])
    expected = [("truncated", "a", "quiz"), ("truncated", "b", "quiz"), ("skipped", "b", "quiz")]
    assert kinds(data) == expected
    assert "3 of the run's 4" in data.gaps[0]["detail"]


def test_an_older_run_that_is_dropped_or_fills_in(tmp_path):
    old = lmeval(tmp_path, "m", generated_rows(BANK, "BADC"))
    lmeval(tmp_path, "m", generated_rows(BANK, "BADC"), stamp=LATER)
    assert read(tmp_path).gaps == ()  # a copy loses nothing
    lmeval(tmp_path, "m", generated_rows(BANK[:1], "B"), stamp=LATER)
    (gap,) = read(tmp_path).gaps
    assert (gap["kind"], gap["source"], "3 fill in" in gap["detail"]) == (
        "superseded",
        str(old),
        True,
    )
    assert kinds(read(tmp_path, repeats="pool")) == [("merged", "m", "quiz")]


def test_runs_that_differ_only_by_seed_are_pooled(tmp_path):
    for seed, replies in enumerate(["BADC", "AADC", "AAAC"]):
        seeded(tmp_path, replies, seed, f"202{seed}-01-01T00-00-00")
    data = read(tmp_path)
    assert (data.gaps, len(data.runs), data.n_samples.tolist()) == ((), 3, [[3] * 4])
    assert data.accuracy.tolist() == pytest.approx([9 / 12])
    seeded(tmp_path, "BADC", 2, LATER)  # the same seed again
    data = read(tmp_path, expect="answered items again")
    assert kinds(data) == [("superseded", "m", "quiz")]
    assert data.accuracy.tolist() == pytest.approx([11 / 12])


def test_seeds_with_probabilities_earn_their_mean_accuracy(tmp_path):
    right = []
    for seed in range(3):
        rows = logs.scored_rows(BANK, logs.scores_for(BANK, seed))
        config = {"model_args": "pretrained=m", "fewshot_seed": seed}
        lmeval(tmp_path, "m", rows, stamp=f"202{seed}-01-01T00-00-00", config=config)
        right.append([row["acc"] for row in rows])
    assert read(tmp_path).credit[0].tolist() == pytest.approx(np.mean(right, 0).tolist())


def test_right_or_wrong_epochs_are_pooled(tmp_path):
    log = logs.inspect_log("m", BANK, *["BADC"] * 4)
    for sample, value in zip(log["samples"], "CCICCIICCINCICIC", strict=True):
        sample["scores"] = {"judge": {"value": value}}
    data = read(put(tmp_path / "a.json", log))
    assert (data.credit.tolist(), data.scored.any()) == ([[0.75, 0.5, 0, 1]], False)
    assert (data.n_samples.tolist(), data.letter_mass[0, 2]) == ([[4] * 4], 0.75)
    logs.assert_same(again := read(data.to_frame()), data)
    assert again.credit.tolist() == data.credit.tolist()


def test_another_filter_or_scorer_with_other_verdicts(tmp_path):
    rows = open_rows("strict", exact_match=[0, 0, 1, 1]) + open_rows(
        "loose", exact_match=[0, 1, 1, 1]
    )
    path = lmeval(tmp_path, "a", rows)
    (gap,) = read(path, tasks="all").gaps
    assert (gap["kind"], "75.0% by 'loose'" in gap["detail"]) == ("other_filter", True)
    assert read(path, tasks="all", filter="strict").gaps == ()
    log = logs.inspect_log("b", BANK, "BADC")
    for sample, value in zip(log["samples"], "CCCI", strict=True):
        sample["scores"]["judge"] = {"value": value}
    assert kinds(read(put(tmp_path / "b.json", log))) == [("other_filter", "b", "quiz")]


def test_a_folder_without_answers_is_a_gap_and_a_temperature_is_recorded(tmp_path):
    (tmp_path / "crashed").mkdir()
    for model, decoding in (("cold", "temperature=0.0"), ("warm", "temperature=0.7")):
        config = {"model": "hf", "model_args": f"pretrained={model}", "gen_kwargs": decoding}
        lmeval(tmp_path / "runs", model, generated_rows(BANK, "BADC"), config=config)
    data = read(tmp_path / "runs", tmp_path / "runs/cold", tmp_path / "crashed")
    assert kinds(data) == [("skipped", None, None)] and "crashed" in data.gaps[0]["source"]
    assert [run.get("sampled") for run in data.runs] == [None, True]
