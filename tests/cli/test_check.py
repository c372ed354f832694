import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import nrmjax
from nrmjax.cli.main import main
from tests.readers import logs

N = 400
ODD = "<img src=x> | [a](b) @you #1 *x* _y_"
BANK = [(f"SECRET {n}? {ODD}", [f"option {k}" for k in range(4)], n % 4) for n in range(N)]


def write_run(folder, lost=0, bank=BANK, model="org/llm", template="{{question}}", **how):
    """lm-eval's logs of a multiple-choice and a generated task; the first `lost` are wrong."""
    chosen = [(key + (n < lost)) % 4 for n, (*_, key) in enumerate(bank)]
    scores = np.log(0.1 + 0.6 * np.eye(4)[chosen]).tolist()
    configs = {"quiz": {"doc_to_text": template}}
    logs.lmeval(Path(folder), model, logs.scored_rows(bank, scores), configs=configs, **how)
    sums = [
        {"doc_id": n, "doc": {"question": f"SECRET {n} + {n}?"}, "target": str(2 * n)}
        | {"arguments": {"gen_args_0": {"arg_0": f"{n} + {n}?", "arg_1": {"until": []}}}}
        | {"filtered_resps": [str(2 * n + (n < lost))], "exact_match": float(n >= lost)}
        for n in range(100)
    ]
    logs.lmeval(Path(folder), model, sums, task="sums", stamp=logs.STAMP.replace("25", "26"))


@pytest.fixture(autouse=True)
def base(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_run("runs/base")


def check(*words, baseline="runs/base"):
    return main(["check", *words, "--baseline", baseline])


def test_exit_statuses_for_runs_that_share_the_baselines_name(capsys):
    for name, lost in (("same", 0), ("near", 2), ("hurt", 30)):
        write_run(f"runs/{name}", lost)
    assert [check(f"runs/{name}") for name in ("same", "near", "hurt")] == [0, 4, 3]
    said = capsys.readouterr().out
    assert "Baseline: org/llm (baseline)" in said and "in all would pass it" in said
    assert "Shown to be worse on: sums (-30.00), quiz (-7.50)." in said
    assert "60 lost and 0 gained, of 500" in said and "SECRET 0?" in said
    apart = [
        word for name in ("same", "near", "hurt") for word in ("--rename", f"runs/{name}={name}")
    ]
    assert check("runs", *apart) == 3 and check("runs/same", "runs/near", *apart[:4]) == 4


def test_a_baseline_by_a_name_that_is_also_the_folder_of_its_weights(capsys):
    write_run("logs", model="weights")
    write_run("logs", 30, model="small")
    Path("weights").mkdir()
    Path("weights/config.json").write_text('{"n_layer": 6}')
    assert check("logs", baseline="weights") == 3
    assert "FAIL: small" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("how", "allow"),
    [
        ({"bank": BANK[:-1]}, "missing"),
        ({"shots": 5}, "protocol"),
        ({"template": "Q: {{question}}"}, "protocol"),
    ],
)
def test_obstacles_are_found_against_logs_and_a_kept_baseline(how, allow, capsys):
    write_run("new", **how)
    assert main(["check", "runs", "--save-baseline", "kept.npz"]) == 0
    for baseline in ("runs/base", "kept.npz"):
        assert check("new", baseline=baseline) == 4
        assert f"--allow {allow}" in capsys.readouterr().out
        assert check("new", "--allow", allow, baseline=baseline) == 0


def test_a_kept_baseline_holds_no_text_and_gives_the_same_findings():
    write_run("new", 3)
    assert check("new", "--save-baseline", "kept.npz", "--json", "logs.json") == 4
    with np.load("kept.npz") as arrays:
        held = b"".join(arrays[name].tobytes() for name in arrays).replace(b"\0", b"")
        assert arrays["models"].tolist() == ["org/llm"]
    assert not any(text in held for text in (b"SECRET", b"option 0", b"runs/"))
    assert check("new", "--json", "kept.json", baseline="kept.npz") == 4
    assert Path("kept.json").read_text() == Path("logs.json").read_text()
    assert main(["check", "runs", "--save-baseline", "again.npz"]) == 0
    assert Path("again.npz").read_bytes() == Path("kept.npz").read_bytes()


def test_json_holds_the_table_and_every_flip(capsys):
    write_run("runs/new", 30, model="new")
    assert check("runs", "--json", "-", "--group", "all=*", baseline="org/llm") == 3
    found = json.loads(capsys.readouterr().out)
    assert (found["format_version"], found["verdict"], found["margin"]) == (1, "fail", 1)
    (candidate,) = found["candidates"]
    table = nrmjax.check(nrmjax.read("runs", tasks="all"), "org/llm", groups={"all": "*"})
    for name in ("benchmark", "difference", "low", "high", "verdict", "n_lost"):
        assert [row[name] for row in candidate["rows"]] == table[name].tolist()
    flips = {(flip["benchmark"], flip["item"]): flip for flip in candidate["flips"]}
    assert len(flips) == 60 and flips["sums", "1"]["key"] is None
    assert list(flips["quiz", "1"].values())[2:] == [1, 0, "B", "B", "C", *BANK[1][:2]]
    described = (Path(__file__).parents[2] / "docs/formats/check-json.md").read_text("utf-8")
    fields = {*found, *candidate, *candidate["rows"][0], *flips["quiz", "1"]}
    assert [field for field in fields if f"`{field}`" not in described] == []


def test_markdown_keeps_text_as_text_and_fits_a_comment():
    from markdown_it import MarkdownIt

    write_run("new", 30, model="a_b/__x__")
    assert check("new", "--markdown", "comment.md", "--top", "60") == 3
    page = MarkdownIt("js-default", {"html": True}).render(Path("comment.md").read_text("utf-8"))
    assert "<h3>FAIL: a_b/__x__</h3>" in page and page.count("<table>") == 2
    assert "&lt;img src=x&gt; | [a](b) @\u200byou #\u200b1 *x* _y_</td>" in page
    write_run("new", N, model="other")
    write_run("new", N, model="third")
    assert check("new", "--markdown", "comment.md", "--top", "1000") == 3
    assert len(text := Path("comment.md").read_text("utf-8")) < 65_536 and "would not fit" in text


def test_bad_usage_writes_nothing(capsys):
    write_run("runs/new", model="new")
    assert main(["check", "runs/base", "--save-baseline", "kept.npz"]) == 0
    kept = Path("kept.npz").read_bytes()
    for words, message in (
        ("runs", "Give --baseline one of the names"),
        ("runs --baseline lost.npz", "no LLM or file named 'lost.npz'"),
        ("runs/new --baseline runs", "a baseline is one LLM"),
        ("runs/base --baseline org/llm", "no candidate"),
        ("runs/new --baseline kept.npz --save-baseline kept.npz", "also an input"),
        ("runs/new --baseline kept.npz --json a --markdown a", "its own file"),
        ("runs/base --save-baseline kept.csv", ".npz"),
        ("runs --baseline new --margin -1 --json a", "Give points"),
        ("runs --baseline new --top -1", "number of rows"),
    ):
        assert main(["check", *words.split()]) == 2
        assert message in capsys.readouterr().err
    assert sorted(map(str, Path().iterdir())) == ["kept.npz", "runs"]
    assert Path("kept.npz").read_bytes() == kept


def test_it_imports_no_jax():
    write_run("new")
    code = (
        "import sys, nrmjax; from nrmjax.cli.main import main\n"
        "assert main(['check', 'new', '--baseline', 'runs', '--json', 'a']) == 0\n"
        "nrmjax.check(nrmjax.read('new', tasks='all'), 'runs')\n"
        "assert 'jax' not in sys.modules"
    )
    root = str(Path(nrmjax.__file__).parents[1])
    code = f"import sys; sys.path.insert(0, {root!r})\n{code}"
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
