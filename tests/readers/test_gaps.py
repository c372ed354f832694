"""What was found but not read whole travels with the responses."""

import dataclasses

import pytest

import nrmjax
from nrmjax.readers.tables.write import write
from tests.readers import logs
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
