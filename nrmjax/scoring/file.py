"""A bank's file. docs/formats/bank.md has its layout."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.special import logit

from nrmjax.data import checks
from nrmjax.data.matching.find import without_text
from nrmjax.data.responses import MISSING, Responses
from nrmjax.errors import InputError, some
from nrmjax.files import migrations
from nrmjax.files.npz import Arrays, as_json, open_npz, write_npz
from nrmjax.files.writing import PathLike
from nrmjax.model.base import Design
from nrmjax.model.llm_nrm import LLMNRM, OFFSETS, PARAMETERS
from nrmjax.model.observation import ObservationRule
from nrmjax.model.prior import Prior
from nrmjax.scoring.calibration import Calibration
from nrmjax.scoring.curves import KNOTS, STANDARD, KeyCurves, PerItem, PerLLM
from nrmjax.scoring.likelihood import View
from nrmjax.scoring.untethered import Joining

FORMAT_VERSION = 2
SHIPPED = Path(__file__).resolve().parents[1] / "banks"
_LABELS = ("models", "items", "benchmark", "n_options", "key", "positional")
# Paths, addresses and seeds, which scoring does not need.
_PRIVATE = ("model", "source", "settings", "include_path", "seed")


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BankContents:
    """What a bank's file holds: parameters and summaries, but no response or question.

    Attributes:
        data: The names of the items and of the fleet.
        coverage: The share of the fleet that answered each item.
        ability: Each LLM's t.
        votes: Its share of a vote; 0 if it gave no answer.
        view: What the fleet's answers were.
        weight: The number of choices that a probability vector counts as.
        precision: The prior's, for an option's slope and intercept.
        joining: For a fit without a tether.
        has_errors: False for a fit by the paper's recipe.
        board: The fleet's leaderboard; None for given parameters.
        calibrations: For each view.
        orders: For each greedy rule, the places of the items that it takes first.
    """

    model: LLMNRM
    about: str = ""
    data: Responses
    curves: KeyCurves
    coverage: PerItem
    ability: PerLLM
    votes: PerLLM
    view: View
    rule: ObservationRule = ObservationRule()  # noqa: RUF009 - immutable
    tether: float = 0.0
    weight: float = 1.0
    precision: Sequence[Sequence[float]] = ((1, 0), (0, 1))
    joining: Joining | None = None
    has_errors: bool = True
    converged: bool = True
    board: pd.DataFrame | None = None
    covariance: Float[np.ndarray, "llms llms"] | None = None
    calibrations: dict[View, Calibration] = dataclasses.field(default_factory=dict)
    orders: dict[str, list[int]] = dataclasses.field(default_factory=dict)


def prior_terms(prior: Prior, scale: float, shift: float) -> dict[str, Any]:
    """The fields that a prior gives. It speaks of θ before an anchor scaled and shifted that."""
    back = np.array([[scale, 0], [shift, 1]])
    precision = back.T @ np.diag(prior.for_items().precision.ravel()) @ back
    weight = prior.probability_weight
    return {"tether": prior.tether, "weight": weight, "precision": precision.tolist()}


def write_bank(bank: BankContents, path: PathLike) -> None:
    data, board = bank.data, bank.board
    runs = [{k: v for k, v in run.items() if k not in _PRIVATE} for run in data.runs]
    plain = ("about", "view", "tether", "weight", "precision", "has_errors", "converged", "orders")
    about = {name: getattr(bank, name) for name in plain} | {
        "epsilon": bank.model.epsilon,
        "reading": bank.rule,
        "joining": bank.joining and bank.joining[2:],
        "calibrations": [[view, x._asdict()] for view, x in bank.calibrations.items()],
        "leaderboard": None if board is None else json.loads(board.to_json(orient="split") or ""),
        "item_info": without_text(data),
        "runs": list({repr(run): run for run in runs}.values()),
    }
    write_npz(
        path,
        {name: getattr(data, name) for name in (*_LABELS, "scored")}
        | {k: v for k, v in bank.model.parameters().items() if k not in OFFSETS.values()}
        | {"easiness": bank.curves.easiness, "log_odds": bank.curves.log_odds}
        | {"coverage": bank.coverage.astype(np.float32)}
        | {"ability": bank.ability, "votes": bank.votes, "theta_covariance": bank.covariance}
        | {k: v.astype(np.float32) for k, v in _joining_arrays(bank.joining).items()}
        | {"format_version": FORMAT_VERSION, "bank": as_json(about)},
    )


def locate(source: PathLike) -> Path:
    """A path that exists comes before a shipped bank of the same name."""
    path, shipped = Path(source), {file.stem: file for file in SHIPPED.glob("*.npz")}
    if path.is_file() or (path / "fit.npz").is_file():
        return path
    if str(source) not in shipped:
        raise InputError(
            f"{source}: there is no fit or bank here. Give what `nrmjax fit` wrote, or a bank "
            f"that ships with nrmjax: {some(shipped)}."
        )
    return shipped[str(source)]


def read_bank(path: Path) -> dict[str, Any] | None:
    """The fields of `BankContents`; None if the file is no bank."""
    if not path.is_file():
        return None
    with open_npz(path) as arrays:
        if "bank" not in arrays:
            return None
        arrays.check_version(FORMAT_VERSION)
        try:
            return _fields(arrays, arrays.json("bank"))
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(f"its description is malformed ({error}). Save it again.") from None


def _fields(arrays: Arrays, about: Mapping[str, Any]) -> dict[str, Any]:
    labels: dict[str, Any] = {name: arrays[name] for name in _LABELS}
    blank = np.full((len(labels["models"]), len(labels["items"])), MISSING, np.int8)
    labels |= {"item_info": about["item_info"], "runs": about["runs"]}
    data = Responses.from_arrays(choice=blank, scored=arrays.get("scored"), **labels)
    values = {name: _finite(arrays, name) for name in PARAMETERS if name in arrays}
    model = LLMNRM.from_parameters(Design.of(data), values, about["epsilon"])
    board, covariance = about["leaderboard"], arrays.get("theta_covariance")
    if covariance is not None:
        checks.same_shape("theta_covariance", covariance.shape, (len(model.theta),) * 2)
    if board is not None:
        board = pd.DataFrame(board["data"], columns=board["columns"])
        board = board.astype({name: float for name in board if board[name].isna().to_numpy().all()})
    fields = {name: about[name] for name in ("about", "converged")} | {
        "model": model,
        "data": data,
        "coverage": _finite(arrays, "coverage", data.n_items),
        "view": View(*about["view"]),
        "rule": ObservationRule(*about["reading"]).check(),
        "board": board,
        "covariance": covariance,
    }
    if arrays.get("format_version") != FORMAT_VERSION:
        return fields | _from_version_1(arrays, about, model, data, board)
    fields["joining"] = about["joining"] and _joining(arrays, model, *about["joining"])
    ability, votes = (_finite(arrays, name, len(model.theta)) for name in ("ability", "votes"))
    easiness = _finite(arrays, "easiness", data.n_items)
    log_odds = _finite(arrays, "log_odds", KNOTS, data.n_items)
    return fields | {
        **{name: about[name] for name in ("tether", "weight", "precision", "has_errors", "orders")},
        "curves": KeyCurves.of(easiness, log_odds, ability[votes > 0] if votes.size else STANDARD),
        "ability": ability,
        "votes": votes,
        "calibrations": {View(*view): Calibration(**x) for view, x in about["calibrations"]},
    }


def _joining(arrays: Arrays, model: LLMNRM, pull: float, floor: float) -> Joining:
    n_items, width = model.slopes.shape
    regression = np.stack([_finite(arrays, name, n_items) for name in ("ease", "rise")])
    return Joining(_finite(arrays, "pressure", n_items, 3 + width), regression, pull, floor)


def _joining_arrays(terms: Joining | None) -> dict[str, np.ndarray]:
    if terms is None:
        return {}
    return {"pressure": terms.multipliers, "ease": terms.regression[0], "rise": terms.regression[1]}


def _finite(arrays: Arrays, name: str, *shape: int) -> np.ndarray:
    values = checks.array(name, arrays[name], shape or None)
    if not np.isfinite(values).all():
        raise InputError("some of its numbers are not finite. Save it again.")
    return values.astype(float)


def _from_version_1(
    arrays: Arrays, about: Mapping[str, Any], model: LLMNRM, data: Responses, board: Any
) -> dict[str, Any]:
    """It holds each item's linear regression on θ, which is all that a logistic one needs."""
    if board is None:
        return {"curves": KeyCurves.of_model(model), "ability": np.zeros(0), "votes": np.zeros(0)}
    votes = 1.0 * (_finite(arrays, "worth", len(model.theta)) > 0)
    ease, rise = (_finite(arrays, name, data.n_items) for name in ("ease", "rise"))
    accuracy = board.set_index("model").loc[data.models, "expected_accuracy"].to_numpy(float)
    ability, accuracy = logit(np.clip(accuracy, 0.01, 0.99)), accuracy[votes > 0]
    credit = ease + np.outer(accuracy - accuracy.mean(), rise / max(rise.mean(), 1e-3))
    learned, prior, calibrations = (
        about["learned"],
        about["prior"] and Prior.from_json(migrations.prior(about["prior"])),
        {},
    )
    for name, found in learned.items():
        if name.startswith("broad"):
            view = View(name.split()[1], name.endswith("True"))
            calibrations[view] = Calibration(*found[0][:4])._replace(spread=learned["spread"])
    found = {
        "curves": KeyCurves.fit(ability[votes > 0], np.clip(credit, 0, 1), np.ones_like(credit)),
        "ability": ability,
        "votes": votes,
        "has_errors": prior is not None,
        "calibrations": calibrations,
        "orders": {"ranking": learned.get("order", [])},
    }
    if prior is not None:
        found["joining"] = _joining(arrays, model, prior.accuracy_pull, prior.sharpness_floor)
        found |= prior_terms(prior, *about["link"])
    return found
