import csv
import dataclasses

import numpy as np
import pandas as pd
import pytest

import nrmjax
from nrmjax.cli.main import main

NAMES = ["</script>", "$x$", "[/bold]", '"it\'s"', "=1+1"]


@pytest.fixture
def miskeyed(choice_fit, tmp_path):
    """Responses in which the five easiest items have odd names and wrong keys."""
    data = choice_fit[0].responses
    easiest = np.argsort(-data.correct.sum(0), kind="stable")[:5]
    key, items = data.key.copy(), data.items.astype(object)
    key[easiest], items[easiest] = (key[easiest] + 1) % 4, NAMES
    models = np.array([*NAMES, *data.models[5:]])
    wrong = dataclasses.replace(data, key=key, items=items.astype(str), models=models)
    wrong.save(tmp_path / "responses.npz")
    return str(tmp_path / "responses.npz")


@pytest.mark.slow
def test_audit_then_correct(miskeyed, choice_fit, tmp_path, capsys):
    sheet, out = tmp_path / "audit.csv", tmp_path / "out"
    assert main(["audit", miskeyed, "-o", str(sheet)]) == 0
    table = pd.read_csv(sheet, keep_default_na=False)
    assert table["miskey_score"].is_monotonic_decreasing
    ours = table["item"].isin([*NAMES[:4], "'=1+1"])
    assert ours[:15].sum() == 5 and table["flags"][ours].str.contains("suspect key").all()

    table["decision"] = table["suggested_key"].where(ours, "")
    table.to_csv(sheet, index=False)
    assert main(["fit", miskeyed, "-o", str(out), "--corrections", str(sheet)]) == 0
    printed = capsys.readouterr().out
    assert "5 re-keyed, 0 dropped" in printed and all(name in printed for name in NAMES)
    np.testing.assert_allclose(nrmjax.load(out).theta, choice_fit[1].theta, atol=1e-3)
    moves = pd.read_csv(out / "changes.csv")
    assert (moves["accuracy_after"] > moves["accuracy_before"]).all()
    for path in [sheet, *out.glob("*.csv")]:
        with path.open(encoding="utf-8", newline="") as stream:
            assert not any(cell.startswith("=") for row in csv.reader(stream) for cell in row)

    # A second audit keeps the decisions, and a plain fit leaves no stale table of changes.
    assert main(["audit", str(out), "-o", str(sheet)]) == 0
    assert pd.read_csv(sheet)["decision"].notna().sum() == 5
    assert main(["fit", miskeyed, "-o", str(out), "--public"]) == 0
    assert {path.name for path in out.iterdir()} == {
        "fit.npz",
        "leaderboard.csv",
        "items.csv",
        "report.html",
    }
    assert "item-17" not in (out / "report.html").read_text("utf-8")


@pytest.mark.parametrize("content", ["item,decision\ngone,drop\n", "my,own\n1,2\n"])
def test_a_file_that_would_lose_something_is_not_replaced(miskeyed, tmp_path, capsys, content):
    sheet = tmp_path / "audit.csv"
    sheet.write_text(content)
    assert main(["audit", miskeyed, "-o", str(sheet)]) == 2
    assert "is not replaced" in capsys.readouterr().err and sheet.read_text() == content


def test_bad_corrections_write_nothing(miskeyed, tmp_path, capsys):
    (tmp_path / "audit.csv").write_text("item,decision\n$x$,Z\n")
    flags = ["-o", str(tmp_path / "out"), "--corrections", str(tmp_path / "audit.csv")]
    assert main(["fit", miskeyed, *flags]) == 2
    assert "audit.csv, line 2" in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_corrections_apply_wherever_responses_are_read(miskeyed, tmp_path, capsys):
    (tmp_path / "audit.csv").write_text("item,decision\n$x$,drop\n</script>,A or B\n")
    flags = ["--corrections", str(tmp_path / "audit.csv")]
    assert main(["convert", miskeyed, "-o", str(tmp_path / "new.npz"), *flags]) == 0
    assert "1 dropped, 0 kept, 1 with several right options" in capsys.readouterr().err
    old, new = (nrmjax.read(path) for path in (miskeyed, tmp_path / "new.npz"))
    assert set(old.items) - set(new.items) == {"$x$"}
    picked = old.subset(items=["</script>"]).choice
    np.testing.assert_array_equal(new.subset(items=["</script>"]).correct, np.isin(picked, [0, 1]))


def test_a_saved_fit_is_found_among_other_files_and_refuses_reading_flags(
    choice_fit, tmp_path, capsys
):
    choice_fit[1].save(tmp_path / "fit.npz")
    (tmp_path / "notes.txt").write_text("mine")
    command = ["audit", str(tmp_path), "-o", str(tmp_path / "audit.csv")]
    assert main([*command, "--rename", "llm-0=x"]) == 2
    assert "--rename cannot apply" in capsys.readouterr().err
    assert main(command) == 0


def worded(data, order, text=True):
    """The responses with each item's options in this order, and their text."""
    place = np.argsort(order)
    options = [[f"{item} says {'wxyz'[k]}" for k in order] for item in data.items]
    info = {"question": [f"{item}?" for item in data.items], "options": options}
    choice = np.where(data.choice >= 0, place[data.choice], data.choice).astype(np.int8)
    key = place[data.key].astype(data.key.dtype)
    return dataclasses.replace(data, choice=choice, key=key, item_info=info if text else {})


@pytest.mark.slow
def test_a_review_survives_an_audit_of_a_shuffled_run(choice_fit, tmp_path, capsys):
    data, sheet, runs = choice_fit[0].responses, tmp_path / "audit.csv", tmp_path / "runs.npz"
    worded(data, [0, 1, 2, 3]).save(runs)
    assert main(["audit", str(runs), "-o", str(sheet)]) == 0
    before = pd.read_csv(sheet, dtype=str, keep_default_na=False)
    before.loc[:11, "decision"] = [*before["suggested_key"][:10], "drop", "ask Sam"]
    before["My Notes"] = np.where(before.index % 7 == 0, "see " + before["item"], "")
    before.to_csv(sheet, index=False)

    worded(data, [2, 0, 3, 1], text=False).save(runs)
    assert main(["audit", str(runs), "-o", str(sheet)]) == 2
    assert "is not replaced" in capsys.readouterr().err
    worded(data, [2, 0, 3, 1]).save(runs)
    assert main(["audit", str(runs), "-o", str(sheet)]) == 0
    after = pd.read_csv(sheet, dtype=str, keep_default_na=False).set_index("item")
    after = after.loc[before["item"]]
    assert after["My Notes"].tolist() == before["My Notes"].tolist()
    moved = [dict(zip("CADB", "ABCD", strict=True))[x] for x in before["decision"][:10]]
    assert after["decision"][:12].tolist() == [*moved, "drop", "ask Sam"]
