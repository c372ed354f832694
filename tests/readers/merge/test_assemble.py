"""Aligning items, naming LLMs and settling repeats."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nrmjax
from nrmjax import InputError
from tests.readers import logs
from tests.readers.logs import BANK, KEYS, generated_rows, inspect_log, lmeval, put, read

LATER = "2026-01-01T00-00-00.000000"


def letters(folder, model, replies="BADC", bank=BANK, **options):
    return lmeval(folder, model, generated_rows(bank, replies), **options)


def test_tools_align_by_text_whatever_their_ids(tmp_path):
    letters(tmp_path, "z", "AAAA")
    spaced = [(q.replace(" ", "  ") + "\n", options, key) for q, options, key in BANK[::-1]]
    put(tmp_path / "a.json", inspect_log("a", spaced, "DCBA", task="other"))
    data = read(tmp_path, expect="Runs differ in tool")
    order = np.argsort(data.items)
    assert (data.items[order].tolist(), set(data.benchmark)) == (list("0123"), {"quiz"})
    assert data.choice[:, order].tolist() == [[0, 1, 2, 3], [0, 0, 0, 0]]


@given(st.randoms(use_true_random=False))
def test_shuffled_options_are_matched_by_text(tmp_path_factory, rng):
    folder, scores = tmp_path_factory.mktemp("shuffle"), logs.scores_for(BANK, 2)
    orders = [rng.sample(range(len(options)), len(options)) for _, options, _ in BANK]
    bank = [
        (q, [o[k] for k in p], p.index(key)) for (q, o, key), p in zip(BANK, orders, strict=True)
    ]
    moved = [[row[k] for k in p] for row, p in zip(scores, orders, strict=True)]
    lmeval(folder, "a", logs.scored_rows(BANK, scores))
    lmeval(folder, "b", logs.scored_rows(bank, moved))
    unmoved = [p == sorted(p) for p in orders]
    data = read(folder, expect=["shuffled"] * (not all(unmoved)), quiet=True)
    assert (data.key.tolist(), data.positional.tolist()) == (KEYS, unmoved)
    np.testing.assert_allclose(data.probs[1], logs.padded(scores), rtol=1e-6)


def test_one_id_with_two_questions_or_keys_is_never_merged(tmp_path):
    letters(tmp_path, "a")
    changed = [("Another question?", *BANK[0][1:]), (*BANK[1][:2], 2), *BANK[2:]]
    letters(tmp_path, "b", bank=changed)
    data = read(tmp_path, expect=["held different questions", "different keys"])
    assert (data.choice != -1).sum(0).tolist() == [1, 1, 2, 2, 1, 1]
    assert [name.partition("#")[0] for name in data.items] == list("012301")
    table = pd.DataFrame({"model": "c", "benchmark": "quiz", "item": [0], "correct": 1})
    with pytest.raises(InputError, match="has no text here"):
        read(tmp_path, table)


def test_tables_join_logs_by_id(tmp_path):
    letters(tmp_path, "a")
    table = pd.DataFrame({"model": "b", "benchmark": "quiz", "item": [3, 0], "correct": [1, 0]})
    assert read(table, tmp_path).choice.tolist() == [[2, -3, -1, -1], [2, 1, 0, 3]]
    with pytest.raises(InputError, match=r"has key A .* but key C"):
        read(tmp_path, table.assign(key="A"))


def test_the_benchmark_with_more_options_keeps_a_shared_item(tmp_path, capsys):
    letters(tmp_path, "m")
    question, options, key = BANK[2]
    generic = ("Which is true?", ["All", "x", "y"], 0)
    letters(tmp_path, "m", "EA", [(question, ["Rhine", *options], key + 1), generic], task="pro")
    letters(tmp_path, "m", "A", [("Which is true?", ["All", "u", "v"], 0)], task="more")
    data = read(tmp_path)
    assert data.items[data.benchmark == "quiz"].tolist() == ["0", "1", "3"]
    assert data.n_items == 6
    assert "1 of quiz (in pro)" in capsys.readouterr().err
    assert read(tmp_path, keep_shared=True).n_items == 7


def test_an_identical_item_in_two_benchmarks_counts_once(tmp_path):
    letters(tmp_path, "m")
    letters(tmp_path, "m", "A", BANK[:1], task="diamond", stamp=LATER)
    data = read(tmp_path)
    assert (data.choice.tolist(), set(data.benchmark)) == ([KEYS], {"quiz"})


def test_repeated_runs(tmp_path):
    letters(tmp_path, "m", "AAA", BANK[:3], stamp=LATER)
    letters(tmp_path, "m", "BADC")
    letters(tmp_path, "m", "BADC", stamp="2024-01-01T00-00-00")
    assert read(tmp_path, expect="2 of 3 answers differ").choice.tolist() == [[0, 0, 0, 2]]
    pooled = read(tmp_path, repeats="pool")
    assert pooled.n_samples.tolist() == [[3, 3, 3, 2]]
    np.testing.assert_allclose(pooled.probs[0, 0], [1 / 3, 2 / 3, 0, 0])
    with pytest.raises(InputError, match="answers the same items"):
        read(tmp_path, repeats="error")


def test_protocols_are_not_mixed_unnoticed(tmp_path):
    letters(tmp_path, "a", shots=5)
    letters(tmp_path, "b", shots=5)
    odd = letters(tmp_path, "b", "AAAA", shots=0, stamp=LATER)
    assert read(tmp_path, expect="two protocols").choice.tolist() == [KEYS, KEYS]
    data = read(tmp_path, rename={odd: "b0", "a": "A"}, expect="shots (0 for b0; 5 for A, b)")
    assert data.models.tolist() == ["A", "b", "b0"]
    with pytest.raises(InputError, match="'c' is neither"):
        read(tmp_path, rename={"c": "d"})


def test_checkpoints_stay_distinct(tmp_path):
    letters(tmp_path / "1", "m", extra=",revision=step1")
    letters(tmp_path / "2", "m", extra=",revision=main")
    letters(tmp_path / "3", "m", extra=",load_in_4bit=True")
    data = read(tmp_path, expect="kept apart")
    assert data.models.tolist() == ["m@step1", "m", "m [load_in_4bit=True]"]


def test_unnamed_runs_of_one_test_stay_distinct(tmp_path):
    for name in ("small", "large"):
        put(tmp_path / "out" / f"quiz-{name}.jsonl", logs.lines(generated_rows(BANK, "BADC")))
    data = read(tmp_path)
    assert (data.n_llms, data.n_items) == (2, 4)


def test_strays_and_tables_beside_logs_are_named(tmp_path, capsys):
    letters(tmp_path, "m")
    table = put(tmp_path / "mine.csv", "model,item,key,choice\nother,x,A,B\n")
    put(tmp_path / "README.md", "# Runs\n")
    put(tmp_path / "notes.txt", '[INFO] started, "ok\nand, then, more\n')
    put(tmp_path / "plot.png", b"\x89PNG\r\n\x1a\n\0\0")
    np.savez(tmp_path / "fit.npz", fit=1)
    assert read(tmp_path).models.tolist() == ["m"]
    account = capsys.readouterr().err
    assert all(n in account for n in ("mine.csv", "README.md", "notes.txt", "plot.png", "fit.npz"))
    assert read(tmp_path, table, quiet=True).models.tolist() == ["m", "other"]
    assert capsys.readouterr().err == ""


def test_archives_merge_with_archives_and_logs(tmp_path):
    scores = [logs.scores_for(BANK, seed) for seed in range(3)]
    paths = [
        lmeval(tmp_path / "runs", f"m{j}", logs.scored_rows(BANK, s)) for j, s in enumerate(scores)
    ]
    read(paths[0]).save(tmp_path / "0.npz")
    read(paths[1], text=False).subset(items=[3, 2, 1, 0]).save(tmp_path / "1.npz")
    logs.assert_same(read(tmp_path / "0.npz", tmp_path / "1.npz", paths[2]), read(paths))


def test_one_archive_passes_straight_through(tmp_path):
    data = nrmjax.Responses.from_arrays(choice=[[0, 1], [-1, -1]], key=[1, 0], models=["z", "a"])
    assert read(data) is data
    data.save(tmp_path / "a.npz")
    logs.assert_same(read(tmp_path / "a.npz"), data)
    code = (
        "import sys, nrmjax; nrmjax.read(sys.argv[1]); print({'pandas', 'jax'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", code, tmp_path / "a.npz"], capture_output=True)
    assert done.stdout.strip() == b"set()"


def test_of_one_item_under_two_styles_the_letters_count(tmp_path, capsys):
    letters, text = (logs.scores_for(BANK, seed) for seed in (1, 2))
    logs.lmeval(tmp_path, "m", logs.scored_rows(BANK, text, cloze=True), task="a_text")
    logs.lmeval(tmp_path, "m", logs.scored_rows(BANK, letters), task="b_letters")
    np.testing.assert_allclose(read(tmp_path).probs[0], logs.padded(letters), rtol=1e-6)
    assert "a_text (in b_letters)" in capsys.readouterr().err


def test_scored_items_survive_a_merge_and_their_repeats_average(tmp_path):
    def run(model, partial):
        return nrmjax.Responses.from_arrays(
            models=[model],
            key=[0, 0, 2],
            n_options=[2, 2, 4],
            choice=[[0, 0, 1]],
            scored=[True, True, False],
            partial=[[*partial, np.nan]],
            item_info={"cluster": ["p", "p", None], "category": ["x", "y", None]},
        )

    run("a", [1, 0.25]).save(tmp_path / "a.npz")
    data = read(tmp_path / "a.npz", run("a", [0, 0.75]), run("b", [0, 0.2]), repeats="pool")
    assert (data.scored.tolist(), data.clusters.tolist()) == ([True, True, False], [0, 0, 1])
    assert data.item_info["category"] == ("x", "y", None)
    np.testing.assert_allclose(data.credit, [[0.5, 0.5, 0], [0, 0.2, 0]])
    assert not data.has_probs[:, :2].any()
