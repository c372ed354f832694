"""A bank as one `.npz` file: parameters, summaries and calibration, but no response or question."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nrmjax.data import checks
from nrmjax.data.errors import InputError, some
from nrmjax.data.files import PathLike
from nrmjax.data.npz import Arrays, as_json, open_npz, write_npz
from nrmjax.data.responses import MISSING, Responses
from nrmjax.models.base import Design
from nrmjax.models.llm_nrm import LLMNRM, OFFSETS, PARAMETERS
from nrmjax.models.observation import ObservationRule
from nrmjax.models.prior import Prior
from nrmjax.results.fit import load
from nrmjax.scoring.bank.bank import Bank, build_reference
from nrmjax.scoring.terms import OBSERVATIONS, View

FORMAT_VERSION = 1
SHIPPED = Path(__file__).resolve().parents[2] / "banks"
_LABELS = ("models", "items", "benchmark", "n_options", "key", "positional")
_SUMMARY = ("coverage", "ease", "rise", "pressure")
_IDENTITY = ("hash", "source_task", "source_id")
_PRIVATE = ("model", "source")  # a run's path says nothing that scoring needs


def save_bank(bank: Bank, path: PathLike) -> None:
    data, whole = bank._data, bank._reference
    views = [View(seen, False) for seen in OBSERVATIONS]
    views += [View(seen, True) for seen in ("full", "wrong") if whole.view.vectors]
    for view in [whole.view] if whole.view.observation == "correctness" else views:
        bank._selected(view)
    runs = [{k: v for k, v in run.items() if k not in _PRIVATE} for run in data.runs]
    worth = np.zeros(len(bank.model.theta))
    worth[bank._active] = whole.worth
    about = {
        "about": bank.about,
        "epsilon": bank.model.epsilon,
        "prior": whole.prior and whole.prior.to_json(),
        "view": whole.view,
        "link": whole.link,
        "reading": bank._reading,
        "converged": bank._converged,
        "learned": {**bank._learned, "spread": bank._spread},
        "leaderboard": bank._board and json.loads(bank._board().to_json(orient="split") or ""),
        "item_info": {k: v for k, v in data.item_info.items() if k in _IDENTITY},
        "runs": list({repr(run): run for run in runs}.values()),
    }
    write_npz(
        path,
        {name: getattr(data, name) for name in _LABELS}
        | {k: v for k, v in bank.model.parameters().items() if k not in OFFSETS.values()}
        | {name: getattr(whole.facts, name).astype(np.float32) for name in _SUMMARY}
        | {"worth": worth, "theta_covariance": bank._covariance}
        | {"format_version": FORMAT_VERSION, "bank": as_json(about)},
    )


def load_bank(source: PathLike) -> Bank:
    """A path that exists comes before a shipped bank of the same name."""
    path, shipped = Path(source), {file.stem: file for file in SHIPPED.glob("*.npz")}
    if not (path.is_file() or (path / "fit.npz").is_file()):
        if str(source) not in shipped:
            raise InputError(
                f"{source}: there is no fit or bank here. Give what `nrmjax fit` wrote, or a bank "
                f"that ships with nrmjax: {some(shipped)}."
            )
        path = shipped[str(source)]
    if path.is_file():
        with open_npz(path) as arrays:
            if "bank" in arrays:
                arrays.check_version(FORMAT_VERSION)
                try:
                    return _read(arrays)
                except (KeyError, TypeError, AttributeError) as error:
                    raise InputError(
                        f"its description is malformed ({error}). Save it again."
                    ) from None
    return Bank.from_fit(load(path))


def _read(arrays: Arrays) -> Bank:
    about = arrays.json("bank")
    labels: dict[str, Any] = {name: arrays[name] for name in _LABELS}
    blank = np.full((len(labels["models"]), len(labels["items"])), MISSING, np.int8)
    data = Responses.from_arrays(
        choice=blank, item_info=about["item_info"], runs=about["runs"], **labels
    )
    values = {name: arrays.get(name) for name in PARAMETERS}
    model = LLMNRM.from_parameters(Design.of(data), values, about["epsilon"])
    n_llms, (n_items, width) = len(model.theta), model.slopes.shape
    shapes = [(n_llms,), (n_items,), (n_items,), (n_items,), (n_items, 3 + width)]
    worth, *summary = (
        checks.array(name, arrays[name], shape).astype(float)
        for name, shape in zip(("worth", *_SUMMARY), shapes, strict=True)
    )
    if not all(np.isfinite(x).all() for x in (worth, *summary, *model.parameters().values())):
        raise InputError("some of its numbers are not finite. Save it again.")
    covariance, board = arrays.get("theta_covariance"), about["leaderboard"]
    if covariance is not None:
        checks.same_shape("theta_covariance", covariance.shape, (n_llms, n_llms))
    prior, view = about["prior"] and Prior.from_json(about["prior"]), View(*about["view"])
    return Bank(
        model=model,
        about=about["about"],
        _data=data,
        _reference=build_reference(
            model, data, prior, view, worth, *summary, link=tuple(about["link"])
        ),
        _active=np.flatnonzero(worth),
        _reading=ObservationRule(*about["reading"]).check(),
        _board=None if board is None else lambda: _table(board),
        _covariance=covariance,
        _converged=about["converged"],
        _learned=about["learned"],
    )


def _table(split: dict[str, Any]) -> pd.DataFrame:
    table = pd.DataFrame(split["data"], columns=split["columns"])
    return table.astype({name: float for name in table if table[name].isna().to_numpy().all()})
