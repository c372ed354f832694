"""The arguments of `fit`, checked once. Each is honoured or refused."""

import dataclasses
import difflib
import math
import numbers
from typing import Any

import numpy as np
import optax

from nrmjax.data.responses import Responses
from nrmjax.errors import InputError
from nrmjax.fitting.descent import Descent
from nrmjax.fitting.mode import TOLERANCE
from nrmjax.fitting.result import Fit
from nrmjax.model.base import Model
from nrmjax.model.llm_nrm import EPSILON, LLMNRM, VARIANTS, Switches
from nrmjax.model.prior import Prior
from nrmjax.progress import Tick

LOGISTIC = {"1pl": 1, "2pl": 2, "3pl": 3, "4pl": 4}
TOWERS = ("deep-irt", "deep-irt-bounded", "psn-irt")
BINARY = (*LOGISTIC, *TOWERS, "beta3-irt")
NAMES = (*VARIANTS, "bock-hard", *BINARY, "sd-ir")

_OPTIMIZER_TOLERANCE = 0.1  # a first-order method closes the last of the distance slowly


@dataclasses.dataclass(kw_only=True)
class FitSettings:
    """See `fit`. Once made, `prior` has `tether` in it."""

    model: str | Model
    recipe: str = "default"
    prior: Prior | None = None
    tether: float | None = None
    gate: Any = None
    abilities: Any = None
    start: Fit | None = None
    anchor: Fit | None = None
    optimizer: optax.GradientTransformation | None = None
    tolerance: Any = None
    max_steps: int | None = None

    def __post_init__(self) -> None:
        check_model(self.model)
        fits, steps = (self.start, self.anchor), self.max_steps
        for fine, problem in (
            (self.recipe in ("default", "paper"), "recipe is 'default' or 'paper'"),
            (isinstance(self.prior, Prior | None), "prior is a nrmjax.Prior"),
            (self.tether is None or _number(self.tether) >= 0, "tether is 0 or more"),
            (isinstance(self.gate, bool | np.bool_ | None), "gate is True, False or None"),
            (
                all(isinstance(x, Fit | None) for x in fits),
                "start and anchor are Fits; see nrmjax.load",
            ),
            (
                isinstance(self.optimizer, optax.GradientTransformation | None),
                "optimizer is one of Optax's, such as optax.adam(0.05)",
            ),
            (self.tolerance is None or _number(self.tolerance) > 0, "tolerance is above 0"),
            (steps is None or _number(steps) >= 0, "max_steps is 0 or more"),
        ):
            if not fine:
                raise InputError(f"Cannot fit with these settings: {problem}.")
        self._refuse_what_cannot_be_honoured()
        self.tolerance = self.tolerance or (_OPTIMIZER_TOLERANCE if self.optimizer else TOLERANCE)
        if self.prior and self.tether is not None:
            self.prior = dataclasses.replace(self.prior, tether=self.tether)

    def descent(self, data: Responses, tick: Tick) -> Descent:
        return Descent.of(data, self.optimizer, self.max_steps, self.recipe == "default", tick)

    @property
    def switches(self) -> Switches | None:
        """None unless the model is the LLM-NRM or a variant."""
        if type(self.model) is LLMNRM and self.recipe == "default":
            return self.model.switches
        return VARIANTS.get(self.name.removesuffix("-hard")) if self.is_named else None

    @property
    def is_named(self) -> bool:
        return isinstance(self.model, str)

    @property
    def name(self) -> str:
        if isinstance(self.model, str):
            return self.model
        named = {switches: name for name, switches in VARIANTS.items()}
        return named.get(self.switches, type(self.model).__name__)  # pyright: ignore

    def _refuse_what_cannot_be_honoured(self) -> None:
        default, family = self.recipe == "default", self.switches is not None
        what = f"the model {self.name!r}" if default or not family else "the paper's recipe"
        full = default and family
        for name, given, honoured in (
            ("prior", self.prior is not None, full),
            ("tether", bool(self.tether), full),
            ("start", self.start is not None, full and self.is_named),
            ("anchor", self.anchor is not None, family),
            (
                "tolerance",
                self.tolerance is not None,
                full or (default and self.name in LOGISTIC),
            ),
        ):
            if given and not honoured:
                raise InputError(
                    f"Cannot fit with these settings: {what} takes no {name}. Leave it out, or "
                    "use the default recipe and 'llm-nrm' or a variant of it."
                )
        if self.gate and not (self.switches and self.switches.gate):
            raise InputError(f"The model {self.name!r} has no gate to open. Use 'llm-nrm'.")
        if self.abilities is not None and not (full and self.anchor is self.optimizer is None):
            raise InputError(
                "Cannot fit with these settings: several abilities need the default recipe, an "
                "LLM-NRM model, no anchor and no optimizer."
            )
        model = self.model
        if (
            full
            and isinstance(model, LLMNRM)
            and (model.offsets is not None or model.epsilon != EPSILON)
        ):
            raise InputError(
                f"The default recipe starts from an LLMNRM with one ability and epsilon={EPSILON}. "
                "Give such a model, or a model's name."
            )


def check_model(model: object) -> None:
    if isinstance(model, Model) or (isinstance(model, str) and model in NAMES):
        return
    if not isinstance(model, str):
        raise InputError(
            f"model is {model!r:.60}. Give a name, or an instance of a subclass of nrmjax.Model."
        )
    near = difflib.get_close_matches(model.casefold(), NAMES, n=1)
    hint = f" Did you mean {near[0]!r}?" if near else ""
    raise InputError(f"There is no model named {model!r}.{hint} The names are {', '.join(NAMES)}.")


def _number(value: object) -> float:
    """NaN, which fails every comparison, for anything but a finite number."""
    return float(value) if isinstance(value, numbers.Real) and math.isfinite(value) else math.nan
