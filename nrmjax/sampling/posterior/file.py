"""The groups of a posterior, to and from ArviZ's objects and NetCDF."""

import contextlib
import importlib.metadata
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from nrmjax.errors import InputError
from nrmjax.files import migrations
from nrmjax.files.writing import PathLike, atomic
from nrmjax.sampling.posterior.groups import (
    FORMAT_VERSION,
    ITEM_DIMS,
    Datasets,
    item_draws,
    settings_of,
)

_NEEDED = {
    "posterior": ("theta",),
    "sample_stats": ("diverging",),
    "item_summary": tuple(ITEM_DIMS),
    "constant_data": (
        *("accuracy", "expected_accuracy", "n_items", "n_unparsed", "fit_theta_se", "flags"),
        *("item_id", "benchmark", "key", "scored", "n_options", "disputed"),
    ),
    "item_posterior": (),
    "raw_posterior": (),
}
_SETTINGS = {"recipe", "probability_weight", "link", "other_modes", "warmup", "max_tree_depth"}
_FIX = "Give the result of `nrmjax.sample`, or the file that `nrmjax sample` wrote."


def for_arviz(groups: Datasets) -> Any:
    """What the installed ArviZ takes. From 1.0 that is xarray's own tree, which needs no ArviZ."""
    try:
        old = importlib.metadata.version("arviz").startswith("0.")
    except importlib.metadata.PackageNotFoundError:
        old = False
    if not old:
        return xr.DataTree.from_dict(groups)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # it announces 1.0 when imported
        arviz: Any = importlib.import_module("arviz")
    return arviz.InferenceData(**groups)


def groups_of(posterior: Any) -> Datasets:
    if isinstance(posterior, xr.DataTree):
        return {name: node.to_dataset() for name, node in posterior.children.items()}
    if type(posterior).__name__ == "InferenceData":
        return {name: posterior[name] for name in posterior.groups()}
    raise InputError(f"Expected a posterior, not {type(posterior).__name__}. {_FIX}")


def write(posterior: Any, path: PathLike) -> None:
    """Write NetCDF atomically, and without the compression that draws gain nothing from."""
    with atomic(path) as temporary:
        for n, (name, group) in enumerate(groups_of(posterior).items()):
            group.to_netcdf(temporary, mode="a" if n else "w", group=name, engine="h5netcdf")


@contextlib.contextmanager
def opened(path: Path) -> Iterator[xr.DataTree]:
    """The file as it is now. Given a path, xarray may reuse a handle on one since replaced."""
    with path.open("rb") as file, xr.open_datatree(file, engine="h5netcdf") as tree:
        yield tree


def read(source: Any) -> Datasets:
    """The groups that a summary needs: of a result of `sample`, a file, or the folder of one."""
    if not isinstance(source, str | os.PathLike):
        return _checked(groups_of(source))
    path = Path(source) / "posterior.nc" if Path(source).is_dir() else Path(source)
    try:
        with opened(path) as tree:
            return {name: group.load() for name, group in _checked(groups_of(tree)).items()}
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (FileNotFoundError, PermissionError):
        raise InputError(f"{path}: this file cannot be opened. Check the path.") from None
    except (OSError, KeyError, RuntimeError, ValueError) as error:
        raise InputError(
            f"{path}: the file is truncated, damaged or not NetCDF ({error}). {_FIX}"
        ) from None


def _checked(groups: Datasets) -> Datasets:
    attrs = groups["posterior"].attrs if "posterior" in groups else {}
    version = attrs.get("format_version")
    if not isinstance(version, int | np.integer) or version < 1:
        raise InputError(f"this posterior was not made by nrmjax. {_FIX}")
    if version > FORMAT_VERSION:
        raise InputError(
            f"its format version is {version}, newer than this release reads "
            f"(up to {FORMAT_VERSION}). Upgrade nrmjax."
        )
    try:
        groups = migrations.posterior(groups, int(version))
        lacking = sorted(_SETTINGS - settings_of(groups).keys())
    except (AttributeError, KeyError, TypeError, ValueError):
        lacking = ["its settings"]
    lacking += [
        f"{group}/{name}"
        for group, names in _NEEDED.items()
        for name in names
        if name not in groups.get(group, ())
    ]
    lacking += [name for name in ITEM_DIMS if name not in item_draws(groups)]
    if lacking:
        raise InputError(f"this posterior lacks {', '.join(lacking)}. {_FIX}")
    theta, bank, facts = groups["posterior"]["theta"], item_draws(groups), groups["constant_data"]
    if (
        theta.dims != ("chain", "draw", "llm")
        or theta.sizes["draw"] < 10
        or theta.sizes["chain"] != bank.sizes.get("chain")
        or theta.shape != groups.get("raw_posterior", groups["posterior"])["theta"].shape
        or not np.array_equal(theta["llm"], facts["llm"])
        or not np.array_equal(bank["item"], facts["item"])
    ):
        raise InputError(f"this posterior has been cut or rearranged. {_FIX}")
    return {name: groups[name] for name in _NEEDED if name in groups}
