"""The models that the studies compare, under the paper's labels."""

from typing import Literal, NamedTuple

from nrmjax.fitting.settings import BINARY


class Method(NamedTuple):
    label: str
    model: str
    recipe: Literal["default", "paper"] = "paper"
    tether: float | None = None

    @property
    def name(self) -> str:
        """That of its parts' files. An estimator that changes gets a new one: see study.md."""
        tethered = self.model == "llm-nrm" and self.recipe == "default" and self.tether is None
        return f"{self.model}-{'linked' if tethered else self.recipe}"

    @property
    def variant(self) -> str:
        """For the tables' `recipe` column."""
        return "untethered" if self.tether == 0 else self.recipe

    @property
    def kind(self) -> str:
        return "binary" if self.model in BINARY else "option"


TWO_PL = Method("2PL", "2pl")
FOUR_PL = Method("4PL", "4pl")
PSN = Method("PSN-IRT", "psn-irt")
SOFT = Method("NRM, soft channel", "bock")
HARD = Method("NRM, hard channel", "bock-hard")
PAPER = Method("LLM-NRM, paper's recipe", "llm-nrm")
PRIOR_TWO_PL = Method("2PL with item priors", "2pl", "default")
UNTETHERED = Method("LLM-NRM, priors but no tether", "llm-nrm", "default", 0)
DEFAULT = Method("LLM-NRM, nrmjax default", "llm-nrm", "default")

TABLE = (
    Method("1PL", "1pl"),
    TWO_PL,
    Method("3PL", "3pl"),
    FOUR_PL,
    Method("Deep-IRT", "deep-irt"),
    Method("β³-IRT", "beta3-irt"),
    PSN,
    Method("SD-IR (reconstructed)", "sd-ir"),
    SOFT,
    HARD,
    PAPER,
    Method("… without fallback", "no-gate"),
    Method("… without sharpness", "no-sharpness"),
    Method("… without position bias", "no-bias"),
    PRIOR_TWO_PL,
    UNTETHERED,
    DEFAULT,
)
RECIPES = (PAPER, UNTETHERED, DEFAULT)
COMPETITORS = (TWO_PL, FOUR_PL, PSN, SOFT, PAPER, PRIOR_TWO_PL, UNTETHERED, DEFAULT)

# Figure 3a's two other ways to a short test.
GREEDY = "Default with nrmjax select"
RANDOM = "Accuracy on random items"
