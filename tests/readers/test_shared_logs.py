"""Real logs from public repositories, against their known reading."""

import csv
import json
import re
import warnings

import numpy as np
import pandas as pd
import pytest

import nrmjax

FOLDERS = [
    *(f"lmeval-{n}" for n in range(2, 13)),
    *(f"inspect-{n}" for n in (1, 2, 3)),
    *("lighteval-1", "helm-2", "mmlupro-1", "mmlupro-2", "batch-1"),
]
WARNINGS = {
    "The option letters": ["lmeval-5"],
    "Many answers are u": ["lmeval-7", "lmeval-8", "lmeval-10", "mmlupro-1"],
    "These groups of LL": ["inspect-2", "helm-2"],
}


def batch_keys(folder):
    """Its owner wrote each request's key into the request's id."""
    rows = []
    for line in next(folder.glob("*.jsonl")).read_text().splitlines():
        name = json.loads(line)["custom_id"]
        benchmark, item, key = re.fullmatch(r".*-on-(.+)-(\d+)-answer-(\w)", name).groups()
        rows.append((name, benchmark, item, key, 2 if "winogrande" in name else 4))
    return pd.DataFrame(rows, columns=["custom_id", "benchmark", "item", "key", "n_options"])


def read(folder, **options):
    if folder.name == "batch-1":  # every numbered key is 1, which alone cannot tell
        options |= {"key_file": batch_keys(folder), "count_from": 1}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", nrmjax.NrmjaxWarning)
        data = nrmjax.read(folder, **options)
    expected = [text for text, folders in WARNINGS.items() if folder.name in folders]
    assert [str(w.message)[:18] for w in caught] == expected
    return data


@pytest.mark.parametrize("name", FOLDERS)
def test_raw_reading_is_as_expected(shared, name):
    folder = shared / "logs" / name
    data = read(folder, reading="raw")
    with (folder / "expected.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert (data.choice != -1).sum() == len(rows)
    columns = list(zip(data.benchmark, data.items, strict=True))
    for row in rows:
        j = data.models.tolist().index(row["model"] or name)
        i = columns.index((row["benchmark"], row["item"]))
        assert (data.key[i], data.n_options[i]) == (int(row["key"]), int(row["n_options"]))
        assert data.choice[j, i] == int(row["choice"] or -2)
        probs = [float(row[f"p{k}"]) for k in range(10) if row[f"p{k}"]]
        assert data.has_probs[j, i] == bool(probs)
        if probs:
            np.testing.assert_allclose(data.probs[j, i, : len(probs)], probs, 1e-5, 1e-12)


def test_default_reading_gives_the_headline_metric(shared):
    folder = shared / "logs" / "lmeval-4"
    rows = map(json.loads, next(folder.rglob("samples*")).read_text().splitlines())
    assert read(folder).correct[0].tolist() == [row["acc_norm"] == 1 for row in rows]
    folder = shared / "logs" / "lighteval-1"
    metrics = pd.read_parquet(next(folder.rglob("*.parquet")))["metrics"]
    assert read(folder).correct[0].tolist() == [row["acc_norm"] == 1 for row in metrics]


@pytest.mark.parametrize("name", ["chat-1", "arena-1"])
def test_folders_without_responses(shared, name):
    with pytest.raises(nrmjax.InputError, match="Found no multiple-choice responses"):
        nrmjax.read(shared / "logs" / name)
