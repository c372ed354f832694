"""Does every signal stop a fit? Run: python -m benchmarks.signals [N [SECONDS]]

N signals (30), Ctrl-C and SIGTERM in turn, each go to a fit of its own, at moments spread evenly
from 0.2 s to SECONDS (6). The compilation cache is off, so that they meet compiling as well as
JAX's start.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import nrmjax
from benchmarks.common import header, row


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def start(folder):
    command = [sys.executable, "-m", "nrmjax", "fit", folder / "in.npz", "-o", folder / "out"]
    environment = {**os.environ, "JAX_ENABLE_COMPILATION_CACHE": "0"}
    return subprocess.Popen(
        command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    )


def interrupt(folder, number, delay):
    """What happened to one fit, or None if it ended before the signal."""
    for name in ("fit.npz", "leaderboard.csv", "items.csv", "report.html"):
        (folder / "out" / name).write_text("earlier")
    before = contents(folder / "out")
    with start(folder) as run:
        time.sleep(delay)
        if run.poll() is not None:
            return None
        run.send_signal(number)
        sent = time.monotonic()
        printed = run.communicate()[1]
    after = contents(folder / "out")
    return run.returncode == 1, "Traceback" in printed, after == before, time.monotonic() - sent


def main(count=30, seconds=6):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        nrmjax.simulate(60, 5000, seed=0).responses.save(folder / "in.npz")
        (folder / "out").mkdir()
        delays = np.linspace(0.2, seconds, count)
        numbers = (signal.SIGINT, signal.SIGTERM)
        results = [interrupt(folder, numbers[n % 2], delay) for n, delay in enumerate(delays)]
    stopped, tracebacks, intact, waits = zip(*filter(None, results), strict=True)
    header("signals", "sent at (s)", "status 1", "tracebacks", "results intact", "slowest stop (s)")
    span = f"{delays[0]:.1f} to {delays[-1]:.1f}"
    row(len(waits), span, sum(stopped), sum(tracebacks), sum(intact), f"{max(waits):.2f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
