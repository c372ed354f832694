import csv
import gzip
import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nrmjax
from nrmjax.files.records import read_records, read_text

ROWS = [{"item": "007", "the_note": "café – 5 €"}, {"item": "NA", "the_note": "a, b\nc"}]
FRAME = pd.DataFrame(ROWS).rename(columns={"the_note": "The Note"})
CSV = FRAME.to_csv(index=False)
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-32"]


def fields(path, content):
    path.write_bytes(content)
    return [row for _, row in read_records(path, ["item"]).rows]


@pytest.mark.parametrize("encoding", [*ENCODINGS, "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        CSV,
        "Notes;May\n\n" + FRAME.to_csv(index=False, sep=";").replace("\n", "\r\n"),
        json.dumps(ROWS, ensure_ascii=False, indent=1),
        "\n".join(json.dumps(row, ensure_ascii=False) for row in ROWS),
    ],
    ids=["csv", "titled", "json", "lines"],
)
def test_any_encoding(tmp_path, text, encoding):
    assert fields(tmp_path / "a", text.encode(encoding)) == ROWS


def test_any_container(tmp_path):
    FRAME.to_parquet(tmp_path / "a.parquet")
    FRAME.to_excel(tmp_path / "a.xlsx", startrow=2, index=False)
    (tmp_path / "a.gz").write_bytes(gzip.compress(CSV.encode()))
    for source in (FRAME, FRAME.set_index("item"), ROWS, *tmp_path.iterdir()):
        assert [row for _, row in read_records(source, ["item"]).rows] == ROWS
    assert read_records(tmp_path / "a.gz", ["item"]).rows[1][0].endswith("a.gz, line 3")


def test_markdown(tmp_path):
    text = "Results\n\n| **Item** | n |\n|:-|--:|\n| a, b | 1 |\n"
    assert fields(tmp_path / "a.md", text.encode()) == [{"item": "a, b", "n": "1"}]


@given(st.text(st.characters(codec="utf-8", categories="LMNPS")), st.sampled_from(ENCODINGS[:3]))
def test_unicode_is_never_taken_for_another_encoding(tmp_path, text, encoding):
    (path := tmp_path / "a").write_text(text, encoding)
    assert read_text(path) == text


def test_one_bad_byte_never_garbles_the_rest_in_silence(tmp_path):
    (path := tmp_path / "a.csv").write_bytes(
        "model,item,correct\ncafé,1,1\n".encode() + b"\xff,1,1"
    )
    with pytest.warns(nrmjax.NrmjaxWarning, match=r"Not UTF-8.*a\.csv"):
        nrmjax.read(path)


@pytest.mark.slow
def test_a_first_accent_far_into_a_windows_file(tmp_path):
    text = "item,n\n" + "a,1\n" * 100_000 + "é,2\n"
    assert fields(tmp_path / "a.csv", text.encode("cp1252"))[-1] == {"item": "é", "n": "2"}


def test_a_long_cell_leaves_python_s_limit_alone(tmp_path):
    limit, cell = csv.field_size_limit(), "é" * 300_001
    assert fields(tmp_path / "a.csv", f"item,n\n{cell},1\n".encode())[0]["item"] == cell
    assert csv.field_size_limit() == limit < len(cell)
