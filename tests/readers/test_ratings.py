import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nrmjax import InputError, NrmjaxWarning
from nrmjax.readers.ratings import read_leaderboard, read_name_map, read_ratings

EXPECTED = {"alpha-2": 1509, "Beta 1.5 (thinking)": 998}
ENTRIES = {name: {"rating": value, "rating_q975": value + 5} for name, value in EXPECTED.items()}
TABLES = {
    "early": "Rank* (UB),🤖 Model,⭐ Arena Elo,📊 95% CI,🗳️ Votes\n"
    '1,alpha-2,1509,+5/-4,"26,385"\n1,Beta 1.5 (thinking),998,+3/-3,12\n',
    "2023": "| Model | MT-bench (score) | Arena Elo rating |\n|:--|--:|--:|\n"
    "| [alpha-2](https://example.org/a_(b)) | 8.1 | **1509** |\n| old | 7 | - |\n"
    '| <a href="https://example.org">Beta 1.5 (thinking)</a> | 9 | 998 |\n',
    "german": "Text Arena\n\nModel;Arena Score\nalpha-2;1.509\n;\nBeta 1.5 (thinking);998,0\n",
    "glued": "Rank\tRank Spread\tModel\tScore\tVotes\n"
    "1\t1◄─►4\tAcme alpha-2 Acme · Proprietary\t1509±6Preliminary\t26,385\n"
    "2\t312\tBeta 1.5 (thinking) Zeta AI · MIT\t998+10/-10\t1,204\nN/A\t\tgamma\tN/A\t0\n",
    "broken into lines": "Rank\nRank Spread\nModel\nScore\nVotes\n1\t\n1◄─►4\nAcme\nalpha-2\n"
    "Acme · Proprietary\n1509±6\t26,385\n2\t\n312\nBeta 1.5 (thinking)\nZeta · MIT\n998\n±12\n"
    "1,204\n",
    "partly broken": "Rank (UB)\tModel\tScore\t95% CI (±)\tVotes\n1\t\nAcme\nalpha-2\n"
    "1509\t±6\t26,385\n2\t\nBeta 1.5 (thinking)\n998\t±12\t1,204\n",
    "lines in a cell": 'Model,Score\n"Acme\nalpha-2\nAcme · Proprietary","1,509\n±6"\n'
    "Beta 1.5 (thinking),998\n",
    "categories": "model_name,rating,category\nalpha-2,1400,coding\nalpha-2,1509,overall\n"
    "Beta 1.5 (thinking),998,overall\n",
    "history": ",alpha-2,gone,Beta 1.5 (thinking)\n20250102,1509,0.0,998\n20240101,0.0,1100,990\n",
    "json": json.dumps({"coding": {"alpha-2": {"rating": 1}}, "full": ENTRIES}),
    "records": json.dumps([{"model": name, **entry} for name, entry in ENTRIES.items()]),
    "columns": json.dumps({"text": {"full": {"rating": EXPECTED}}}),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("layout", TABLES)
def test_layouts(tmp_path, layout, encoding):
    (path := tmp_path / "arena.txt").write_text(TABLES[layout], encoding, newline="\r\n")
    assert read_ratings(path).to_dict() == EXPECTED


@given(
    st.lists(st.floats(500, 2000), min_size=1, max_size=5),
    st.sampled_from(["{!r}", "{:.3f}", "{:.6E}", "{:,.2f}", "{:,.0f}", "{:.1f}±4.5"]),
    st.booleans(),
)
def test_numbers_in_any_format(tmp_path, values, form, european):
    marks = str.maketrans(".,", ",.") if european else {}
    lines = [f"m{j};{form.format(value).translate(marks)}" for j, value in enumerate(values)]
    (path := tmp_path / "a.csv").write_text("\n".join(["model;rating", *lines]), "utf-8")
    assert read_ratings(path).tolist() == pytest.approx(values, abs=0.5)


def test_a_workbook(tmp_path):
    pd.Series(EXPECTED, name="Score").rename_axis("Model").to_excel(tmp_path / "arena.xlsx")
    assert read_ratings(tmp_path / "arena.xlsx").to_dict() == EXPECTED


def test_automatic_ratings_are_left_out(tmp_path):
    (path := tmp_path / "a.csv").write_text("Rank,Model,Score\n1,a,1300\nAutoEval,b,1290\n")
    with pytest.warns(NrmjaxWarning, match="'b'"):
        assert read_ratings(path).to_dict() == {"a": 1300}


def test_real_exports(shared):
    expected = pd.read_csv(shared / "logs/arena-1/expected.csv")
    assert expected["board"].nunique() == 3
    for board, rows in expected.groupby("board"):
        (path,) = (shared / "logs/arena-1" / board).iterdir()
        assert read_ratings(path).to_dict() == rows.set_index("model")["rating"].to_dict()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no table"),
        ("rank,model,votes\n1,a,5\n", "no table"),
        ("model,score\na,1300\nb,high\n", "line 3.*'high'"),
        ("model,score\na,1300\nb,13006Preliminary\n", "line 3.*run together"),
        ("model,score\na,N/A\n", "no ratings"),
        ("model,score\na,1,300\n", "line 2.*3 cells"),
        ("model,score,category\na,1,math\nb,2,coding\n", "several categories"),
        ('{"coding": {"a": {"rating": 1}}, "math": {"a": {"rating": 2}}}', "several categories"),
        ('{"full": ', "JSON"),
    ],
)
def test_refusals(tmp_path, text, message):
    (path := tmp_path / "arena.csv").write_text(text)
    with pytest.raises(InputError, match=rf"arena\.csv.*{message}"):
        read_ratings(path)


def test_name_maps(tmp_path):
    (path := tmp_path / "names.csv").write_text("match;Arena model;Model\nexact;A;'=a\n;;b\n")
    assert read_name_map(path) == {"=a": "A", "b": ""}
    path.write_text("model,arena_model\na,A\na,B\n")
    with pytest.raises(InputError, match=r"line 3.*twice"):
        read_name_map(path)


def test_a_leaderboard_saved_with_decimal_commas(tmp_path):
    (path := tmp_path / "l.csv").write_text("model;theta;accuracy\n007;-1,250;45,5%\nNA;1e-3;0,5\n")
    board = read_leaderboard(path)
    assert board.values.tolist() == [["007", -1.25, 0.455], ["NA", 0.001, 0.5]]
