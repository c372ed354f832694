"""What can be checked of the GPU and TPU path without such a device."""

import os
import subprocess
import sys

import equinox as eqx
import jax
import numpy as np
import pytest

import nrmjax
from nrmjax.compute.compiling import Kernel
from nrmjax.fitting import descent
from nrmjax.fitting.blocks import layout
from nrmjax.studies.arena import bootstrap
from tests.manual import ROOT

pytestmark = pytest.mark.filterwarnings("ignore::nrmjax.NrmjaxWarning")


@pytest.fixture(autouse=True)
def on_a_gpu(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")


@pytest.fixture
def log(monkeypatch):
    """Each call to the device as (function, arguments), and each wait for it as None."""
    events = []

    def record(owner, name, event):
        original = getattr(owner, name)

        def spy(*arguments):
            events.append(event(*arguments))
            return original(*arguments)

        monkeypatch.setattr(owner, name, spy)

    def compiled(function, original=descent._compiled):
        return lambda *x: events.append((function, x)) or original(function)(*x)

    record(Kernel, "__call__", lambda kernel, *arguments: (kernel.function, arguments))
    record(jax, "block_until_ready", lambda _: None)
    record(jax, "device_get", lambda _: None)
    monkeypatch.setattr(descent, "_compiled", compiled)
    return events


def round_trips(events):
    """The times that the host stops calling, to wait. It must wait before it reads a result."""
    waits = np.array([event is None for event in events])
    assert waits[-1]
    return int((~waits[:-1] & waits[1:]).sum())


def check_lowers(function, *arguments):
    """For CUDA and TPU, with no float64, no host callback and no low-precision product."""
    arrays, rest = eqx.partition(arguments, eqx.is_array)
    traced = jax.jit(lambda *x: function(*eqx.combine(jax.tree.unflatten(shape, x), rest)))
    leaves, shape = jax.tree.flatten(arrays)
    text = jax.export.export(traced, platforms=["cuda", "tpu"])(*leaves).mlir_module()
    assert "f64" not in text and "callback" not in text
    assert all("HIGHEST" in line for line in text.splitlines() if "stablehlo.dot_general" in line)


def check_calls_lower(events, at_least):
    calls = dict(event for event in events if event)
    assert len(calls) >= at_least
    for function, arguments in calls.items():
        check_lowers(function, *arguments)


@pytest.mark.slow
def test_the_default_fit_is_the_same_in_few_round_trips(choice_fit, log, monkeypatch):
    monkeypatch.setattr(layout, "_ACCELERATOR_SHAPE", (8000, 2))  # three chunks, as at full size
    fit = nrmjax.fit(choice_fit[0].responses)
    np.testing.assert_allclose(fit.theta, choice_fit[1].theta, atol=2e-3)
    np.testing.assert_allclose(fit.theta_covariance, choice_fit[1].theta_covariance, atol=1e-4)
    assert round_trips(log) <= 2 * fit.settings["steps"] + 5
    check_calls_lower(log, 5)


@pytest.mark.slow
def test_the_papers_recipe_takes_two_round_trips(log):
    fit = nrmjax.fit(nrmjax.simulate(12, 40).responses, recipe="paper")
    assert (fit.settings["steps"], round_trips(log)) == (2500, 2)
    check_calls_lower(log, 2)


def test_the_bootstrap_lowers():
    check_lowers(
        bootstrap._block_moments, np.ones((3, 9), "i"), np.ones((5, 3), "i"), np.ones((5, 9), "i")
    )


@pytest.mark.slow
def test_the_benchmark_agrees_with_the_cpu_on_the_numerical_packages_alone(tmp_path):
    absent = "arviz xarray h5py h5netcdf pyarrow matplotlib openpyxl rich orjson zstandard"
    for name in [*absent.split(), "charset_normalizer", "platformdirs", "filelock"]:
        (tmp_path / f"{name}.py").write_text(f"raise ModuleNotFoundError(name={name!r})")
    small = "--llms 12 --items 100 --steps 20 --draws 40 --choices"
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.device", *small.split()],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 0 and done.stdout.count("agrees") == 4, done.stdout + done.stderr
