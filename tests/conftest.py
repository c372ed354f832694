import importlib
import os
import warnings
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Compiling is most of the suite's time, so its processes share what they compile.
os.environ.setdefault(
    "JAX_COMPILATION_CACHE_DIR", str(Path(__file__).resolve().parents[1] / ".pytest_cache" / "jax")
)
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")

settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=25,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("quick")


def pytest_configure(config):
    # On its first import of the day ArviZ 0.x renames a file, which fails if two workers race.
    if getattr(config.option, "numprocesses", None) and not hasattr(config, "workerinput"):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            importlib.import_module("arviz")


@pytest.fixture(scope="session")
def choice_fit():
    """A simulation of 14 LLMs giving choices on four-option items, and its default fit."""
    return _fitted(kind="choice", missing=0.05)


@pytest.fixture(scope="session")
def probs_fit():
    """The same, with probabilities and the gate open."""
    return _fitted(kind="probs")


def _fitted(**how):
    import nrmjax

    simulation = nrmjax.simulate(14, 600, seed=1, **how)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", nrmjax.NrmjaxWarning)
        return simulation, nrmjax.fit(simulation.responses)


@pytest.fixture(scope="session")
def shared():
    """The folder of real data beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("needs the real data in ../shared")
    return folder
