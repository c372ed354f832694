"""What every reader yields: a `Record` is one answer, to an `Item`, within a `Run`."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from nrmjax.data.checks import MISSING

RIGHT = -4  # known to be right, option not recorded; the assembler turns it into the key
NO_KEY = -1
NO_BENCHMARK = "all"
UNKNOWN = "not a log or a table of responses"

# How a run obtained its answers.
LETTER_SCORES = "letter log-likelihood"
TEXT_SCORES = "option-text log-likelihood"
GENERATED = "generated"


class Skip(Exception):
    """A file or task that is not read, and why. `loud` if the user may have wanted it read."""

    def __init__(self, reason: str, *, loud: bool = False) -> None:
        super().__init__(reason)
        self.loud = loud


class Item(NamedTuple):
    """An item as one source shows it. `n_options` is 0 if the source does not say.

    Attributes:
        category: The task's own category.
        cluster: Items of a benchmark with the same one, such as a passage's hash, are one unit.
        scored: It has no options. Give it key 0 and 2 options, and its answers choice 0 or RIGHT
            and 1 or WRONG. An item for which no source has a key comes out as scored too.
    """

    benchmark: str
    id: str
    key: int
    n_options: int
    positional: bool = True
    question: str | None = None
    options: tuple[str, ...] | None = None
    source_task: str | None = None
    source_id: int | str | None = None
    hash: str | None = None
    category: str | None = None
    cluster: str | None = None
    scored: bool = False


@dataclasses.dataclass(eq=False)
class Run:
    """One LLM's pass over one benchmark. A table or archive, which may hold several, has none.

    Attributes:
        source: The file, as the user would name it.
        path: The file's absolute path, continued inside any zip file.
        guessed: The log does not name its LLM, so `model` comes from a file or folder name.
        identity: What else tells this LLM from others of its name: weights' hash, precision.
        protocol: `shots`, `chat_template`, `task_version`, `scoring` and so on, where known.
        time: Sorts later runs after earlier ones.
        stated: The accuracy that the log gives for the whole run, and over how many answers.
        sampled: Several answers to one item are expected, as with epochs.
        has_mass: Letter scores are as the LLM gave them, not yet normalised over the options.
        carried: The `runs` that an archive already holds for this LLM.
    """

    model: str
    benchmark: str | None
    tool: str
    source: str
    path: str
    guessed: bool = False
    identity: dict[str, Any] = dataclasses.field(default_factory=dict)
    protocol: dict[str, Any] = dataclasses.field(default_factory=dict)
    time: str = ""
    stated: tuple[Any, Any] = (None, None)
    sampled: bool = True
    has_mass: bool = True
    carried: list[dict[str, Any]] | None = None


class Record(NamedTuple):
    """One answer: a choice, or one log score per option, or both.

    Attributes:
        scores: Natural logs. A sentinel such as -9999 marks an option that went unreported.
        stated: The log's own verdict on this answer, 1 or 0; NaN if it gives none.
        bound: What unlisted options can hold on average, if the scores came from a top-k list.
        partial: The score, from 0 to 1, of an answer to a scored item. It decides the choice.
    """

    run: Run
    item: Item
    choice: int = MISSING
    scores: Sequence[float] = ()
    stated: float = math.nan
    bound: float = math.nan
    partial: float = math.nan


def verdict(value: Any) -> float:
    """A log's score for one answer as `Record.stated`."""
    return float(value) if value in (0, 1) else math.nan
