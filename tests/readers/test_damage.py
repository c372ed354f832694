"""Damaged and hostile files give an error that names the file, never a crash."""

import copy
import gzip
import io
import json
import warnings
import zipfile

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nrmjax
from nrmjax import InputError
from nrmjax.files import jsonio, limits
from nrmjax.files.sources import Disk
from tests.readers import logs
from tests.readers.formats.test_other_tools import lighteval_rows
from tests.readers.logs import BANK, lines, put, read
from tests.readers.tables.test_tables import LONG, PROBS, WIDE

ROWS = logs.scored_rows(BANK, logs.scores_for(BANK, 0))
KEYS = pd.DataFrame({"item": ["x"], "key": ["A"], "n_options": [4]})
DOCUMENTS = {
    "lm-eval scored": ROWS,
    "lm-eval generated": logs.generated_rows(BANK, "BADC"),
    "Inspect": logs.inspect_log("m", BANK, "BADC"),
    "HELM": logs.helm_state(BANK, "BADC"),
    "MMLU-Pro": [
        {"question_id": 1, "question": "?", "options": ["a", "b"], "answer": "A", "pred": "B"}
    ],
    "chat": [{"custom_id": "x", "response": {"body": logs.completion(["A"], [("A", -0.1)])}}],
    "table": [{"model": "m", "item": 1, "key": "A", "probs": [0.5, 0.5]}],
}
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3)
    ),
    max_leaves=8,
)


def saved(frame, method):
    getattr(frame, method)(buffer := io.BytesIO(), index=False)
    return buffer.getvalue()


def zipped(content, name="inner"):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, content)
    return buffer.getvalue()


FILES = {
    **{name: json.dumps(value, indent=1).encode() for name, value in DOCUMENTS.items()},
    "JSON Lines": lines(ROWS).encode(),
    "gzip": gzip.compress(lines(ROWS).encode(), mtime=0),
    "zip": zipped(lines(ROWS)),
    "eval": logs.eval_file(DOCUMENTS["Inspect"]),
    "lighteval": saved(pd.DataFrame(lighteval_rows("flat")), "to_parquet"),
    "Parquet": saved(pd.read_csv(io.StringIO(PROBS)), "to_parquet"),
    "xlsx": saved(pd.read_csv(io.StringIO(PROBS)), "to_excel"),
    "MMLU": b"0,1,2,3,4,5,m_correct\nq,a,b,c,d,A,True\n",
    **{name: t.encode() for name, t in (("long", LONG), ("probs", PROBS), ("wide", WIDE))},
}


def survives(path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", nrmjax.NrmjaxWarning)
        warnings.simplefilter("ignore", UserWarning)
        try:
            keys = KEYS if b"custom_id" in path.read_bytes() else None
            data = nrmjax.read(path, key_file=keys, quiet=True)
        except InputError as error:
            return path.name in str(error)
    return bool((data.key < data.n_options).all() and (data.choice < data.n_options).all())


@pytest.mark.parametrize("name", FILES)
@given(st.floats(0, 1), st.binary(max_size=3), st.booleans())
def test_damaged_bytes(tmp_path, name, where, noise, cut):
    at = int(where * len(content := FILES[name]))
    rest = b"" if cut else content[at + len(noise) :]
    assert survives(put(tmp_path / "damaged.dat", content[:at] + noise + rest))


@pytest.mark.parametrize("name", DOCUMENTS)
@settings(max_examples=50)
@given(st.randoms(use_true_random=False), JSON)
def test_any_value_in_any_field(tmp_path, name, rng, value):
    parent = document = copy.deepcopy(DOCUMENTS[name])
    while True:
        field = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        if not (isinstance(parent[field], dict | list) and parent[field]) or rng.random() < 0.15:
            break
        parent = parent[field]
    parent[field] = value
    assert survives(put(tmp_path / "odd.json", document))


@given(st.lists(JSON, max_size=5), st.sampled_from(["array", "lines", "documents"]))
def test_records_are_those_of_json_loads(tmp_path, values, layout):
    rows = [{"id": 2**70 + k, "value": value} for k, value in enumerate([None, *values])]
    texts = [json.dumps(row, indent=None if layout == "lines" else 2) for row in rows]
    text = json.dumps(rows) if layout == "array" else "\n".join(texts)
    found = list(jsonio.records(Disk().file(put(tmp_path / "a.json", text))))
    assert json.dumps(found) == json.dumps(rows)


DEEP = "[" * 200_000 + "]" * 200_000


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lines(ROWS)[:-40], "line 4: the JSON is cut short"),
        (lines(ROWS)[:40], "line 1: the JSON is cut short"),
        (lines(ROWS[:2]) + "oops\n" + lines(ROWS[2:]), "line 3: the JSON is cut short or invalid"),
        (lines([*ROWS[:2], {"doc_id": 9}]), "line 3: .*no field 'arguments'"),
        ("[\n" + ",\n".join(map(json.dumps, ROWS))[:-9], "line 5: the JSON is cut short"),
        ("", "line 1: the file is empty"),
        ("<html><body>Not found</body></html>", "line 1: not a log"),
        ('{"name": "x"}', "line 1: not a log"),
        (DEEP, "line 1: .*recursion limit"),
        (lines(ROWS) + DEEP, "line 5: .*recursion limit"),
        (FILES["gzip"][:-30], "truncated or damaged"),
        (FILES["eval"][:-30], "truncated or damaged"),
        (FILES["Parquet"][:-30], "truncated or damaged"),
        (zipped(zipped(zipped(zipped("x")))), "nested past the limit"),
    ],
    ids=lambda value: value if len(value) < 45 else "",
)
def test_errors_name_file_and_line(tmp_path, content, message):
    with pytest.raises(InputError, match=rf"bad\.jsonl.*{message}"):
        read(put(tmp_path / "bad.jsonl", content))


def test_size_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ALLOWANCE_BYTES", 1000)
    for pack in (gzip.compress, zipped):
        with pytest.raises(InputError, match=r"bomb.*unpacks to more than the limit"):
            read(put(tmp_path / "bomb", pack(b" " * 4_000_000)))
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 1000)
    with pytest.raises(InputError, match="long: it is past the limit of 1,000 bytes"):
        read(put(tmp_path / "long", lines(ROWS)))


def test_nesting_within_the_limit_is_read(tmp_path):
    nested = "[" * 198 + "]" * 198
    text = lines(ROWS).replace('"acc"', f'"extra": {nested}, "acc"')
    assert read(put(tmp_path / "a.jsonl", text)).n_items == 4


@pytest.mark.parametrize(
    ("sources", "options", "message"),
    [
        (["nowhere/*.jsonl"], {}, "no such file"),
        ([], {}, "nothing to read"),
        ([3], {}, "Cannot read"),
        (["."], {"reading": "best"}, "Use one of 'auto'"),
        (["."], {"columns": {"llm": "x"}}, "no column role 'llm'"),
    ],
)
def test_bad_arguments(sources, options, message):
    with pytest.raises(InputError, match=message):
        read(*sources, **options)
