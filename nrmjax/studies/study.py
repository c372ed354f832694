"""One run of the studies: its responses, its settings, and the parts that are already done."""

import contextlib
import dataclasses
import functools
import hashlib
import json
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from nrmjax.compute.devices import n_workers
from nrmjax.data.responses import CELL_ARRAYS, UNPARSED, Responses
from nrmjax.errors import InputError, NrmjaxWarning
from nrmjax.files.npz import Arrays, as_json, open_npz, write_npz
from nrmjax.files.writing import atomic
from nrmjax.fitting.cautions import Cautions, check_calibratable
from nrmjax.fitting.result import Fit
from nrmjax.fitting.run import fit_checked
from nrmjax.fitting.settings import FitSettings
from nrmjax.fitting.stored import restore_model, store_model
from nrmjax.model.observation import ObservationRule
from nrmjax.studies.rows import HARD, SOFT, Method

FORMAT_VERSION = 1
_PART_VERSION = 2  # of a fit, whose prior holds the tether from version 2 on
_ENTRIES_IN_MEMORY = 120_000_000  # over the fits that run at once: about 2 GB
_UNCERTAINTY = ("theta_covariance", "item_variance")


class Unsupported(Exception):
    """The responses cannot support a study. The message is the reason."""


@dataclasses.dataclass(frozen=True)
class Study:
    """Fits are the costly parts, so they are what is kept, in `folder`/parts.

    Attributes:
        folds: The number of folds, over cells and over LLMs.
        max_folds: Run only this many of them.
        ratings: Arena ratings by rated name.
        names: The rated name of each LLM that is called otherwise.
        dates: Each benchmark's date of publication.
        items: The positions of the items that Figure 1 shows; by default it picks one.
        log: Is told of each fit before it starts.
        notes: Collects what went wrong with the fits in use.
    """

    data: Responses
    folder: Path
    seed: int = 0
    folds: int = 5
    max_folds: int | None = None
    ratings: pd.Series | None = None
    names: dict[str, str] | None = None
    dates: pd.Series | None = None
    items: tuple[int, ...] = ()
    log: Callable[[str], None] = lambda _: None
    notes: set[str] = dataclasses.field(default_factory=set)

    @property
    def fold_numbers(self) -> range:
        return range(min(self.folds, self.max_folds or self.folds))

    @functools.cached_property
    def parts(self) -> Path:
        """Unparsed answers and repeats were once marked otherwise, so their parts lie apart."""
        data = self.data
        remarked = (data.choice == UNPARSED).any() or data.n_samples is not None
        return self.folder / "parts" / ("marked" if remarked else "")

    def claim_folder(self) -> None:
        """Refuse to mix these results with those of other responses or settings."""
        digest = hashlib.sha256()
        for name in ("models", "items", "benchmark", "n_options", "key", "positional", "choice"):
            digest.update(np.ascontiguousarray(getattr(self.data, name)).data)
        for values in (getattr(self.data, name) for name in CELL_ARRAYS):
            digest.update(b"" if values is None else np.ascontiguousarray(values).data)
        ours = {
            "format_version": FORMAT_VERSION,
            "responses": digest.hexdigest(),
            "seed": self.seed,
            "number of folds": self.folds,
        }
        path = self.folder / "parts" / "study.json"
        if not path.exists():
            with atomic(path) as temporary:
                temporary.write_text(json.dumps(ours, indent=1))
            return
        try:
            theirs = json.loads(path.read_bytes())
            differing = [name for name, value in ours.items() if theirs[name] != value]
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f"{path}: it is damaged. Delete {path.parent} to start anew."
            ) from None
        if differing:
            raise InputError(
                f"{self.folder}: it holds a study that differs in its {' and '.join(differing)} "
                "(--quick changes the responses and folds). Choose another folder, or delete it."
            )

    def fits(self, rows: Sequence[Method], part: str, responses: Responses) -> dict[Method, Fit]:
        """The rows' fits of some of the responses: made now, unless an earlier run made them.

        A row whose model refuses these responses is left out, with a note.
        """
        same = {row: SOFT if row == HARD and self.data.probs is None else row for row in rows}
        paths = {row: self.parts / part / f"{row.name}.npz" for row in same.values()}
        if missing := {row: path for row, path in paths.items() if not path.exists()}:
            try:
                check_calibratable(responses, ObservationRule())
            except InputError as error:
                raise Unsupported(f"The part {part} cannot be fitted. {error}") from None
            self._make(missing, part, responses)
        fits = {row: _load(paths[x], responses) for row, x in same.items() if paths[x].exists()}
        for row, found in fits.items():
            if row.recipe == "default" and not found.converged:
                self.notes.add(f"NOT CONVERGED: {row.label} ({part}).")
        return fits

    def whole(self, rows: Sequence[Method]) -> dict[Method, Fit]:
        return self.fits(rows, "whole", self.data)

    def kept(self, part: str, name: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
        """Another costly array, worked out unless an earlier run did."""
        path = self.parts / part / f"{name}.npz"
        if not path.exists():
            write_npz(path, {"format_version": FORMAT_VERSION, "values": compute()})
        with _opened(path) as arrays:
            return arrays["values"]

    def _make(self, missing: dict[Method, Path], part: str, responses: Responses) -> None:
        """A run of Adam keeps one core busy, so several go side by side."""
        stop, x64 = threading.Event(), jax.config.read("jax_enable_x64")

        def tick(*_: Any) -> None:
            if stop.is_set():
                raise CancelledError

        def make(row: Method) -> None:
            tick()
            self.log(f"{part}: {row.model}, {row.variant} recipe")
            with jax.enable_x64(x64):  # the setting is per thread
                rule = ObservationRule(censored=row.recipe != "paper")
                settings = FitSettings(model=row.model, recipe=row.recipe, tether=row.tether)
                try:
                    found = fit_checked(responses, settings, rule, Cautions(responses.models), tick)
                except InputError as error:
                    return self.notes.add(f"{row.label} is left out. {error}")
            _save(found, missing[row])

        size = responses.choice.size * int(responses.n_options.max())
        workers = max(1, min(n_workers(), _ENTRIES_IN_MEMORY // size))
        with warnings.catch_warnings(), ThreadPoolExecutor(workers) as pool:
            warnings.simplefilter("ignore", NrmjaxWarning)
            try:
                list(pool.map(make, sorted(missing, key=lambda row: row.kind == "binary")))
            finally:
                stop.set()


def _save(found: Fit, path: Path) -> None:
    """Like `Fit.save`, without the responses, which would be most of every file."""
    about, parameters = store_model(found.model, found.prior)
    about |= {"converged": bool(found.converged), "settings": dict(found.settings)}
    rest: dict[str, Any] = {name: getattr(found, name) for name in _UNCERTAINTY}
    rest |= {"format_version": _PART_VERSION, "part": as_json(about)}
    write_npz(path, parameters | rest)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Arrays]:
    try:
        with open_npz(path) as arrays:
            arrays.check_version(_PART_VERSION)
            yield arrays
    except InputError as error:
        raise InputError(f"{error} To make this part again, delete the file.") from None


def _load(path: Path, responses: Responses) -> Fit:
    with _opened(path) as arrays:
        about = arrays.json("part")
        model, prior = restore_model(about, arrays, responses)
        uncertainty: dict[str, Any] = {name: arrays.get(name) for name in _UNCERTAINTY}
    return Fit(
        model=model,
        responses=responses,
        converged=about["converged"],
        prior=prior,
        settings=about.get("settings", {}),
        **uncertainty,
    )
