"""Time and memory beside the naive JAX baseline, R mirt and Python mirt.

python -m benchmarks.speed [PART ...]; scripts/compare-peers.sh installs the peers first.
python -m benchmarks.speed against CHECKOUT times this checkout's default fit beside another's,
and python -m benchmarks.speed recipe CHECKOUT a step of the paper's recipe on the real sets.
"""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.common import DATA, SETS, header, row, run_parts

ROOT = Path(__file__).resolve().parents[1]
PEER_CAP = 300  # seconds
# Recovery varies more between data sets than between programs.
PEER_DRAWS = int(os.environ.get("NRMJAX_DRAWS", 5))
PEERS = {
    "nrmjax": [sys.executable, ROOT / "benchmarks/peers/ours.py"],
    "Python mirt": [ROOT / ".tools/peers/bin/python", ROOT / "benchmarks/peers/python_mirt.py"],
    "R mirt": [ROOT / ".tools/r/bin/Rscript", ROOT / "benchmarks/peers/r_mirt.R"],
}


class Run(NamedTuple):
    seconds: float
    megabytes: int
    output: str
    finished: bool


def run(*command, cap=3600, cache=None, cwd=ROOT):
    """A fresh process, with an empty compilation cache unless one is given.

    A child's peak memory is at least its parent's, so this process must not load JAX or data.
    """
    with tempfile.TemporaryDirectory() as empty, tempfile.TemporaryFile("w+") as output:
        env = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
        env["XDG_CACHE_HOME"], start = str(cache or empty), time.perf_counter()
        process = subprocess.Popen(command, stdout=output, stderr=output, env=env, cwd=cwd)
        timer = threading.Timer(cap, process.kill)
        timer.start()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        timer.cancel()
        seconds = time.perf_counter() - start
        output.seek(0)
        text = output.read()
    if process.returncode not in (0, 3, 4) and seconds < cap:  # 3 and 4 are verdicts
        sys.exit(f"{command} failed:\n{text}")
    megabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) // 10**6
    return Run(seconds, megabytes, text, process.returncode == 0)


def job(*words):
    done = run(sys.executable, "-m", "benchmarks.jobs", *map(str, words))
    return json.loads(done.output.splitlines()[-1]) | {"MB": done.megabytes}


def paper():
    header("At 189 × 31,554", "Seconds", "Peak MB", "Faster than naive")
    with tempfile.TemporaryDirectory() as folder:
        path, command = Path(folder, "in.npz"), [sys.executable, "-m", "nrmjax"]
        found = job("passes", path)
        row("Naive gradient pass", found["naive"], found["MB"], "")
        step = job("recipe_step", path)["step"]
        row("Naive step of the paper's recipe", found["naive step"], "", "")
        row("Our step of it", step, "", f"{found['naive step'] / step:.0f}×")
        for label in ("nothing compiled", "compilation cached"):
            done = run(*command, "fit", path, "-o", folder, cache=Path(folder, "cache"))
            assert "NOT CONVERGED" not in done.output
            ratio = f"{2500 * found['naive'] / done.seconds:.0f}× 2,500 steps"
            row(f"`nrmjax fit`, {label}", f"{done.seconds:.1f}", done.megabytes, ratio)
        done = run(*command, "demo", "-o", folder)
        row("(`nrmjax demo`, nothing compiled)", f"{done.seconds:.1f}", done.megabytes, "")


def against(checkout, repeats=3):
    """`nrmjax fit` at the paper's size, by turns, on a file that the other checkout wrote."""
    header("`nrmjax fit` at 189 × 31,554", "Cold, s", "Compilation cached, s", "Peak MB")
    runs = {Path(checkout).resolve(): [], ROOT: []}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "in.npz")
        write = f"from benchmarks.jobs import *; paper_size().responses.save({str(path)!r})"
        run(sys.executable, "-c", write, cwd=checkout)
        for _, root in itertools.product(range(repeats), runs):
            with tempfile.TemporaryDirectory() as scratch:
                command = sys.executable, "-m", "nrmjax", "fit", path, "-o", Path(scratch, "out")
                cold, cached = (run(*command, cache=scratch, cwd=root) for _ in range(2))
            runs[root].append((cold.seconds, cached.seconds, cold.megabytes))
    for label, found in zip(("The other checkout", "This one"), runs.values(), strict=False):
        cold, cached, megabytes = np.median(found, 0)
        row(label, f"{cold:.1f}", f"{cached:.1f}", round(megabytes))


def recipe(checkout, repeats=3):
    """CPU time of a step: the least by turns, without compiling or setting up."""
    header("Set", "The other checkout, ms", "This one, ms", "Ratio")
    code = (
        "import sys, time, nrmjax\n"
        "data, times = nrmjax.read(sys.argv[1]), []\n"
        "for steps in (100, 100, 600):\n"
        "    start = time.process_time()\n"
        "    nrmjax.fit(data, recipe='paper', max_steps=steps)\n"
        "    times.append(time.process_time() - start)\n"
        "print(1000 * (times[2] - times[1]) / 500)"
    )
    for name in SETS:
        roots = [checkout, ROOT] * repeats
        runs = [run(sys.executable, "-c", code, DATA / f"{name}.npz", cwd=root) for root in roots]
        other, ours = np.reshape([float(x.output.split()[-1]) for x in runs], (-1, 2)).min(0)
        row(name, f"{other:.2f}", f"{ours:.2f}", f"{ours / other:.1f}")


COMMANDS = (
    "convert runs -o fleet.npz",
    "fit fleet.npz -o out",
    "report out",
    "audit out -o audit.csv",
    "compare out --models llm-0 llm-1",
    "arena out ratings.csv",
    "select out -n 100 -o test.csv",
    "score out steps",
    "track steps -o curve",
    "check steps/step-2.csv --baseline steps/step-1.csv",
    "verify steps/step-2.csv --baseline steps/step-1.csv",
)
SIZES = (12, 300), (60, 12_000)


def commands():
    """Every command that needs no LLM and draws no posterior, on tables of probabilities."""
    found = {command: [] for command in COMMANDS}
    for size in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            job("examples", folder, *size)
            for command, cells in found.items():
                with tempfile.TemporaryDirectory() as cache:
                    words = sys.executable, "-m", "nrmjax", *command.split()
                    cold, cached = (run(*words, cache=cache, cwd=folder) for _ in range(2))
                cells.append(f"{cold.seconds:.1f} / {cached.seconds:.1f}")
    header("Seconds, cold / cached", *("{:,} × {:,}".format(*size) for size in SIZES))
    for command, cells in found.items():
        row(f"`{command.split()[0]}`", *cells)


def functions():
    found = [job("functions", *size) for size in SIZES]
    header("Seconds, first call / second", *("{:,} × {:,}".format(*size) for size in SIZES))
    for name in found[0]:
        if name != "MB":
            row(f"`{name}`", *("{:.2f} / {:.2f}".format(*x[name]) for x in found))


def one_more():
    header("Bank", "From scratch, s", "From the earlier fit, s", "Ratio")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "189 × 31,554.npz")
        run(
            sys.executable,
            "-c",
            f"from benchmarks.jobs import *; paper_size().responses.save({str(path)!r})",
        )
        for bank in filter(Path.exists, (path, DATA / "mmlu-pro.npz")):
            found = job("one_more", bank)
            row(
                bank.stem, found["again"], found["start"], f"{found['again'] / found['start']:.1f}×"
            )


def scaling(cases=((50, 3000), (50, 30_000), (500, 3000), (500, 30_000), (500, 30_000, 10))):
    header("Choices", "Cold, s", "Warm, s", "Peak MB", "θ against truth")
    for n_llms, n_items, *blocks in cases:
        found = job("choices", n_llms, n_items, *blocks)
        label = f"{n_llms:,} × {n_items:,}" + "".join(f", in {n} blocks" for n in blocks)
        warm = "" if found["warm"] == found["cold"] else f"{found['warm']:.2f}"
        row(label, f"{found['cold']:.1f}", warm, found["MB"], found["recovery"])


def groups():
    header("12 × 10,000 choices", "Warm, s", "Ratio")
    found = job("groups")
    for count, seconds in found.items():
        if count != "MB":
            row(f"{count} ability groups", f"{seconds:.2f}", f"{seconds / found['50']:.1f}×")


def metabench():
    scaling([(5000, 28_000)])


def peer(command, drawn, smooth):
    """Cold and warm seconds, memory, recovery and log-loss; None if it reached the cap."""
    y, test = np.array(drawn["choice"]), np.array(drawn["test"])
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(Path(folder, "choices.csv"), np.where(test, -1, y), "%d", ",")
        done = run(*command, folder, cap=PEER_CAP)
        if not done.finished:
            return None
        times, theta, probs = (
            np.loadtxt(Path(folder, f"{x}.txt"), ndmin=1) for x in ("seconds", "theta", "probs")
        )
    chosen = probs.reshape(*y.shape, 4)[test, y[test]]
    # Peers give unseen options no probability, so they get their best smoothing.
    shares = np.geomspace(1e-4, 0.5, 30) if smooth else [0]
    loss = min(-np.log((1 - share) * chosen + share / 4).mean() for share in shares)
    return times[0], times[-1], done.megabytes, abs(np.corrcoef(theta, drawn["theta"])[0, 1]), loss


def peers():
    header("Choices", "Program", "Cold, s", "Warm, s", "Peak MB", "θ against truth", "Log-loss")
    for size in ((100, 300), (30, 3000)):
        draws = [job("bock", *size, seed) for seed in range(PEER_DRAWS)]
        label = "{:,} × {:,}".format(*size)
        for name, command in PEERS.items():
            if not Path(command[0]).exists():
                row(label, name, "skipped: not installed", *[""] * 4)
                continue
            results = [peer(command, drawn, smooth=name != "nrmjax") for drawn in draws]
            if None in results:
                row(label, name, f"stopped at {PEER_CAP}", *[""] * 4)
                continue
            cold, warm, megabytes, recovery, loss = np.mean(results, 0)
            row(label, name, f"{cold:.1f}", f"{warm:.2f}", round(megabytes), recovery, loss)


if __name__ == "__main__":
    if len(sys.argv) == 3 and sys.argv[1] in ("against", "recipe"):
        if not Path(sys.argv[2], "nrmjax", "__main__.py").exists():
            sys.exit(f"{sys.argv[2]} is no checkout of nrmjax.")
        {"against": against, "recipe": recipe}[sys.argv[1]](sys.argv[2])
    else:
        run_parts(paper, commands, functions, peers, scaling, groups, one_more, metabench)
