"""Signals, a full disk and the compilation cache, which need a process of their own."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# `nrmjax demo`, with its work replaced by a script that says when it has got somewhere.
PROGRAM = """
import sys
from nrmjax.cli import demo, main
def run(args):
    exec(sys.stdin.read(), {"out": args.output, "ready": lambda: print(flush=True)})
demo.run = run
sys.exit(main.main())
"""
PLACES = {
    "loading JAX": "ready(); import jax; import time; time.sleep(600)",
    "a callback that drops exceptions": """
import gc, time
gc.callbacks.append(lambda *_: (ready(), time.sleep(600)))
gc.collect()
""",
    "an endless XLA call": """
import jax
def step(x):
    jax.lax.cond(x == 0, lambda: jax.debug.callback(ready), lambda: None)
    return x + 1.0
jax.lax.while_loop(lambda x: x >= 0, step, 0.0).block_until_ready()
""",
    "writing": """
import time
from nrmjax.files.writing import atomic
with atomic(out + "/fit.npz") as first, atomic(out + "/items.csv") as second:
    first.write_text("new"), ready(), time.sleep(600)
""",
}


def start(script, folder, **environment):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("JAX_")}
    run = subprocess.Popen(
        [sys.executable, "-c", PROGRAM, "demo", "-o", folder],
        cwd=ROOT,
        env=inherited | environment,
        text=True,
        **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
    )
    run.stdin.write(script)
    run.stdin.close()
    return run


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
@pytest.mark.parametrize(
    ("place", "number"), list(zip(PLACES, [signal.SIGINT, signal.SIGTERM] * 2, strict=True))
)
def test_a_signal_stops_a_run_wherever_it_is(tmp_path, place, number):
    (tmp_path / "fit.npz").write_text("earlier")
    with start(PLACES[place], tmp_path) as run:
        try:
            run.stdout.readline()
            run.send_signal(number)
            assert run.wait(60) == 1
        finally:
            run.kill()
        assert run.stderr.read() == "interrupted; earlier results are untouched\n"
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="the cache is not under XDG_CACHE_HOME")
def test_a_damaged_cache_heals_in_silence(tmp_path):
    script = """
import pathlib, jax, numpy as np
from nrmjax.cli.runtime import start_jax
start_jax()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
hits = []
jax.monitoring.register_event_listener(lambda event, **_: hits.append("cache_hits" in event))
def twice(x):
    return 2 * x
for damage in (True, False, False):
    hits.clear(), jax.clear_caches()
    print(jax.jit(twice)(np.float32(3)), sum(hits))
    for entry in pathlib.Path(out, "nrmjax").iterdir() if damage else ():
        entry.write_bytes(entry.read_bytes()[:100])
"""
    with start(script, tmp_path, XDG_CACHE_HOME=str(tmp_path)) as run:
        assert (run.stdout.read(), run.stderr.read()) == ("6.0 0\n6.0 0\n6.0 1\n", "")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="POSIX limits")
def test_a_full_disk_under_hdf5_is_an_error_and_no_crash(tmp_path):
    script = """
import resource, numpy as np, xarray as xr
from nrmjax.sampling.posterior.file import write
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
draws = xr.Dataset({"theta": ("draw", np.arange(1e5))})
write(xr.DataTree.from_dict({"posterior": draws}), out + "/posterior.nc")
"""
    with start(script, tmp_path) as run:
        (line,) = run.stderr.readlines()
    assert line.startswith(f"error: {tmp_path}/posterior.nc: File too large")
    assert (run.returncode, list(tmp_path.iterdir())) == (1, [])
