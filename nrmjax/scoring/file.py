"""A bank's file. docs/formats/bank.md has its layout."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.special import expit

from nrmjax.data import checks
from nrmjax.data.matching.find import without_text
from nrmjax.data.responses import MISSING, Responses
from nrmjax.errors import InputError, some
from nrmjax.files import migrations
from nrmjax.files.npz import Arrays, as_json, open_npz, write_npz
from nrmjax.files.writing import PathLike
from nrmjax.fitting.joining import Pressure
from nrmjax.fitting.placing import Seen
from nrmjax.model.base import Design
from nrmjax.model.llm_nrm import LLMNRM, OFFSETS, PARAMETERS
from nrmjax.model.observation import ObservationRule
from nrmjax.model.prior import Prior
from nrmjax.scoring.counting import as_level
from nrmjax.scoring.curves import KNOTS, LogOdds, PerItem, PerLLM, curves_of_model, fit_curves

FORMAT_VERSION = 3
SHIPPED = Path(__file__).resolve().parents[1] / "banks"
_LABELS = ("models", "items", "benchmark", "n_options", "key", "positional")
_PLAIN = ("about", "link", "spread", "converged", "fingerprints", "orders")
# Paths, addresses and seeds, which scoring does not need.
_PRIVATE = ("model", "source", "settings", "include_path", "seed")


class View(NamedTuple):
    """What is used of an answer: the observation, and whether probability vectors are kept."""

    observation: Seen
    vectors: bool


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BankContents:
    """What a bank's file holds: parameters and summaries, but no response or question.

    Attributes:
        data: The names of the items and of the fleet.
        log_odds: Each item's curve.
        coverage: The share of the fleet that answered each item.
        votes: Each LLM's share of a vote; 0 if it gave no answer.
        view: What the fleet's answers were.
        prior: The fit's; None for the paper's recipe, and for given parameters.
        link: The factor and the shift by which an anchor moved θ.
        pressure: Of the items' prior on a fleet that has no tether.
        outline: Each item's share of right answers and its slope, for aiming at one level.
        spread: The variance of an LLM's θ between benchmarks.
        board: The fleet's leaderboard; None for given parameters.
        fingerprints: A hash of each LLM's marks, by which it is known under any name.
        orders: For each greedy rule, the places of the items that it takes first.
    """

    model: LLMNRM
    about: str = ""
    data: Responses
    log_odds: LogOdds
    coverage: PerItem
    votes: PerLLM
    view: View
    rule: ObservationRule = ObservationRule()  # noqa: RUF009 - immutable
    prior: Prior | None = None
    link: Sequence[float] = (1.0, 0.0)
    pressure: Pressure | None = None
    outline: Float[np.ndarray, "2 items"] | None = None
    spread: float = 0.0
    converged: bool = True
    board: pd.DataFrame | None = None
    covariance: Float[np.ndarray, "llms llms"] | None = None
    fingerprints: Sequence[str] = ()
    orders: dict[str, list[int]] = dataclasses.field(default_factory=dict)


def fleet_levels(board: pd.DataFrame, data: Responses) -> PerLLM:
    accuracy = board.set_index("model").loc[data.models, "expected_accuracy"]
    return as_level(accuracy.to_numpy(float), data.n_items)


def write_bank(bank: BankContents, path: PathLike) -> None:
    data, board = bank.data, bank.board
    runs = [{k: v for k, v in run.items() if k not in _PRIVATE} for run in data.runs]
    about = {name: getattr(bank, name) for name in ("view", *_PLAIN)} | {
        "epsilon": bank.model.epsilon,
        "reading": bank.rule,
        "prior": bank.prior and dataclasses.asdict(bank.prior),
        "leaderboard": None if board is None else json.loads(board.to_json(orient="split") or ""),
        "item_info": without_text(data),
        "runs": list({repr(run): run for run in runs}.values()),
    }
    write_npz(
        path,
        {name: getattr(data, name) for name in (*_LABELS, "scored")}
        | {k: v for k, v in bank.model.parameters().items() if k not in OFFSETS.values()}
        | {
            "log_odds": bank.log_odds,
            "outline": bank.outline,
            "coverage": bank.coverage.astype(np.float32),
        }
        | {"votes": bank.votes, "theta_covariance": bank.covariance, "pressure": bank.pressure}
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
            return _fields(
                arrays, migrations.bank(arrays.json("bank"), int(arrays["format_version"]))
            )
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
    fields = {name: about[name] for name in _PLAIN} | {
        "model": model,
        "data": data,
        "coverage": _finite(arrays, "coverage", data.n_items),
        "view": View(*about["view"]),
        "rule": ObservationRule(*about["reading"]).check(),
        "prior": about["prior"] and Prior.from_json(about["prior"]),
        "board": board,
        "covariance": covariance,
        "outline": _finite(arrays, "outline", 2, data.n_items) if "outline" in arrays else None,
    }
    if "pressure" in arrays and about["prior"]:
        width = arrays.shape("pressure")[1]  # before version 3, it had more columns
        fields["pressure"] = _finite(arrays, "pressure", data.n_items, width)[:, :3]
    if "log_odds" not in arrays:
        return fields | _curves_of_version_1(arrays, model, data, board)
    votes = _finite(arrays, "votes", len(model.theta))
    return fields | {"votes": votes, "log_odds": _finite(arrays, "log_odds", KNOTS, data.n_items)}


def _finite(arrays: Arrays, name: str, *shape: int) -> np.ndarray:
    values = checks.array(name, arrays[name], shape or None)
    if not np.isfinite(values).all():
        raise InputError("some of its numbers are not finite. Save it again.")
    return values.astype(float)


def _curves_of_version_1(
    arrays: Arrays, model: LLMNRM, data: Responses, board: pd.DataFrame | None
) -> dict[str, Any]:
    """It holds each item's linear regression on θ, which is all that a logistic one needs."""
    if board is None:
        return {"log_odds": curves_of_model(model), "votes": np.zeros(0)}
    votes = 1.0 * (_finite(arrays, "worth", len(model.theta)) > 0)
    ease, rise = (_finite(arrays, name, data.n_items) for name in ("ease", "rise"))
    accuracy = expit(levels := fleet_levels(board, data)[votes > 0])
    credit = ease + np.outer(accuracy - accuracy.mean(), rise / max(rise.mean(), 1e-3))
    answers = np.clip(credit, 0, 1), np.ones_like(credit), np.zeros(data.n_items, int)
    return {"log_odds": fit_curves(levels, *answers), "votes": votes}
