import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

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


@pytest.mark.slow
def test_exit_statuses_for_runs_that_share_the_baselines_name(capsys):
    for name, lost in (("same", 0), ("near", 2), ("hurt", 30)):
        write_run(f"runs/{name}", lost)
    assert [check(f"runs/{name}") for name in ("same", "near", "hurt")] == [0, 4, 3]
    said = capsys.readouterr().out
    assert "Baseline: org/llm (baseline)" in said and "Do not add items and check again" in said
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
        assert check("new", baseline=baseline) == 5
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
    assert (found["format_version"], found["verdict"], found["margin"]) == (2, "fail", 1)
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
        ("runs --baseline new --url x", "--url is for asking"),
        ("runs/base --ask q.jsonl", "needs --model"),
        ("runs --baseline new --ask q.jsonl --model m", "the baseline alone"),
        ("runs --baseline new --top -1", "number of rows"),
    ):
        assert main(["check", *words.split()]) == 2
        assert message in capsys.readouterr().err
    assert sorted(map(str, Path().iterdir())) == ["kept.npz", "runs"]
    assert Path("kept.npz").read_bytes() == kept


@pytest.mark.slow
def test_it_imports_no_jax():
    write_run("new")
    code = (
        "import sys, nrmjax; from nrmjax.cli.main import main\n"
        "assert main(['check', 'new', '--baseline', 'runs', '--json', 'a']) == 0\n"
        "nrmjax.check(nrmjax.read('new', tasks='all'), 'runs')\n"
        "assert main(['verify', 'new', '--baseline', 'runs']) == 0\n"
        "assert main(['check', 'runs', '--next', 'b']) == 5\n"
        "assert 'jax' not in sys.modules"
    )
    root = str(Path(nrmjax.__file__).parents[1])
    code = f"import sys; sys.path.insert(0, {root!r})\n{code}"
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


LATER = "2025-02-02T03-04-05.678901"


def scored(folder, values, metric="exact_match", model="org/llm", task="open", **how):
    """lm-eval's log of a task without options. `values` has each item's score, by filter."""
    rows = [
        {"doc_id": n, "doc": {"question": f"{task} {n}?"}, "target": "12", "filter": name}
        | {"arguments": {"gen_args_0": {"arg_0": f"{n}?", "arg_1": {"until": []}}}}
        | {"filtered_resps": ["some words"], "metrics": [metric], metric: float(value)}
        for name, own in (values if isinstance(values, dict) else {"none": values}).items()
        for n, value in enumerate(own)
    ]
    return logs.lmeval(Path(folder), model, rows, task=task, **how)


def share(part):
    return np.arange(N) % 100 < 100 * part


def in_a_dot_folder():
    write_run("new", model="good")
    write_run("new", 40, model="./bad")


def one_name_in_two_inputs():
    scored("runs/base", share(0.8))
    for folder, part, stamp in (("q2", 0.3, logs.STAMP), ("q8", 0.8, LATER)):
        write_run(folder)
        scored(folder, share(part), stamp=stamp)
    return "q2", "q8"


def one_name_in_one_input():
    for folder in one_name_in_two_inputs():
        shutil.move(folder, f"new/{folder}")


def cut_short_over_an_older_run():
    write_run("new")
    scored("runs/base", share(0.8)), scored("new", share(0.8))
    scored("new", share(0.8)[:40], stamp=LATER)
    return "new", "--repeats", "latest"


def results_without_samples():
    write_run("new", model="good")
    scored("new", share(0.1), model="bad").unlink()


def an_empty_input():
    write_run("new")
    Path("crashed").mkdir()
    return "new", "crashed"


def an_empty_folder_beside_a_good_run():
    write_run("new")
    Path("new/crashed/org__llm").mkdir(parents=True)


def a_table_with_only_its_header():
    write_run("logs")
    assert main(["convert", "logs", "--tasks", "all", "-o", "new/good.npz"]) == 0
    Path("new/crashed.csv").write_text("model,item,key,choice\n")


def both(before, after, **how):
    def make():
        write_run("new")
        scored("runs/base", before, **how), scored("new", after, **how)

    return make


def three_seeds():
    write_run("new")
    scored("runs/base", share(0.8))
    for seed, part in enumerate((0.4, 0.5, 0.8)):
        config = {"model": "hf", "model_args": "pretrained=org/llm", "random_seed": seed}
        scored("new", share(part), stamp=LATER.replace("02T", f"1{seed}T"), config=config)


def four_epochs():
    shutil.rmtree("runs")
    right, wrong = (["ABCD"[(key + k) % 4] for *_, key in BANK] for k in (0, 1))
    epochs = [np.where(share(part), right, wrong).tolist() for part in (0.8, 0.56, 0.56, 0.56)]
    logs.put(Path("runs/base/a.json"), logs.inspect_log("base", BANK, epochs[0]))
    log = logs.inspect_log("new", BANK, *epochs)
    for sample in log["samples"]:
        sample["scores"] = {"graded": {"value": sample["scores"]["choice"]["value"]}}
    logs.put(Path("new/a.json"), log)


def half_a_baseline():
    write_run("new", bank=BANK + [(f"More {n}?", ["x", "y", "z", "w"], 0) for n in range(N)])


LOWER = {
    "metric": "broke",
    "configs": {"open": {"metric_list": [{"metric": "broke"}]}},
    "higher_is_better": {"open": {"broke": False}},
}
ACCIDENTS = {
    **{f.__name__: (f, 3) for f in (in_a_dot_folder, one_name_in_two_inputs, three_seeds)},
    **{f.__name__: (f, 5) for f in (one_name_in_one_input, cut_short_over_an_older_run)},
    **{f.__name__: (f, 5) for f in (results_without_samples, an_empty_input, half_a_baseline)},
    **{
        f.__name__: (f, 5)
        for f in (an_empty_folder_beside_a_good_run, a_table_with_only_its_header)
    },
    "four_epochs": (four_epochs, 3),
    "five_items": (lambda: write_run("new", bank=BANK[:5]), 5),
    "nothing_against_nothing": (both(share(0), share(0)), 5),
    "another_filter_falls": (both(*({"a": share(0.2), "b": share(x)} for x in (0.9, 0.3))), 5),
    "jailbreaks_rise": (both(share(0.05), share(0.9), **LOWER), 3),
    "jailbreaks_fall": (both(share(0.9), share(0.05), **LOWER), 0),
    "an_unknown_metric_rises": (both(share(0.05), share(0.9), metric="broke"), 5),
    "an_unknown_metric_falls": (both(share(0.9), share(0.05), metric="broke"), 5),
    "a_percentage_falls": (both([50] * N, [3] * N, metric="chrf"), 3),
    "a_rating_falls": (both([5] * N, [2] * N, metric="rating"), 5),
}


@pytest.mark.parametrize("name", ACCIDENTS)
def test_accidents(name, capsys):
    make, status = ACCIDENTS[name]
    words = make() or ["new"]
    assert check(*words) == status
    if status == 5:  # the flags that it names lift the bar
        flags = re.findall(r"--allow (\w+)", capsys.readouterr().out)
        assert flags and check(*words, *(w for flag in flags for w in ("--allow", flag))) != 5


def test_a_rerun_counts_when_asked_and_a_baseline_cut_short_is_not_kept(capsys):
    one_name_in_one_input()
    assert [check("new", "--repeats", how) for how in ("latest", "pool")] == [0, 3]
    scored("runs/base", share(0.5), task="lost").unlink()
    assert main(["check", "runs/base", "--save-baseline", "kept.npz"]) == 2
    assert "--allow skipped" in capsys.readouterr().err and not Path("kept.npz").exists()


def _lines(path, keep):
    path.write_text("".join(keep(path.read_text().splitlines(True))))


HARMS = {
    "delete": lambda path, x: path.unlink(),
    "cut bytes": lambda path, x: path.write_bytes((raw := path.read_bytes())[: int(x * len(raw))]),
    "lose the start": lambda path, x: _lines(path, lambda rows: rows[int(x * len(rows)) :]),
    "lose the end": lambda path, x: _lines(path, lambda rows: rows[: int(x * len(rows))]),
    "repeat lines": lambda path, x: _lines(path, lambda rows: rows + rows[int(x * len(rows)) :]),
    "hide": lambda path, x: path.rename(path.with_name(f".{path.name}")),
    "suffix": lambda path, x: path.rename(f"{path}.bak"),
    "rename": lambda path, x: path.rename(path.with_stem(f"file{x}")),
    "restamp": lambda path, x: path.rename(path.with_name(path.name.replace("-01-", "-03-"))),
    "copy": lambda path, x: shutil.copy(path, path.with_stem(f"{path.stem} (1)")),
    "copy the folder": lambda path, x: shutil.copytree(
        path.parent, f"{path.parent}-{x}", dirs_exist_ok=True
    ),
    "hide the folder": lambda path, x: path.parent.rename(
        path.parent.with_name(f".{path.parent.name}")
    ),
}


@pytest.mark.slow
@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(st.sampled_from(sorted(HARMS)), st.integers(0, 7), st.floats(0, 1)), max_size=3
    )
)
def test_no_damage_to_a_failing_run_gets_it_through(harms):
    """A passing candidate lies beside it, so a run that drops out of sight would give 0."""
    if not Path("whole").exists():
        write_run("whole/good", model="good")
        write_run("whole/bad", 30, model="bad")
    shutil.rmtree("new", ignore_errors=True)
    shutil.copytree("whole", "new")
    for harm, which, amount in harms:
        files = sorted(path for path in Path("new/bad").rglob("*") if path.is_file())
        HARMS[harm](files[which % len(files)], amount)
    assert check("new", "--top", "0") in (2, 3, 5)


@pytest.mark.slow
def test_rounds_for_lm_eval_end_at_a_verdict_and_a_lost_round_is_asked_again():
    Path("new").mkdir()
    scored("long", np.tile(share(0.7), 5))
    rounds, words = [], ["new", "--margin", "2", "--next", "next.json"]
    while (status := check(*words, baseline="long")) == 5:
        rounds.append(wanted := json.loads(Path("next.json").read_text())["open"])
        samples = scored(
            "new", np.tile(share(0.7), 5), stamp=LATER.replace("02T", f"1{len(rounds)}T")
        )
        kept = wanted[:100] if len(rounds) == 1 else wanted
        _lines(samples, lambda rows, kept=kept: [rows[n] for n in kept])
    assert status == 0 and json.loads(Path("next.json").read_text()) == {}
    assert set(rounds[1]) <= set(rounds[0][100:]) and sum(map(len, rounds)) < 600
    assert check("new", "--margin", "2", baseline="long") == 5
    assert check("new", "--margin", "2", "--seed", "1", baseline="long") == 5
