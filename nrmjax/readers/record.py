"""What every reader yields: a `Record` is one answer, to an `Item`, within a `Run`."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from nrmjax.data.checks import MISSING

RIGHT = -4  # known to be right, option not recorded; the assembler turns it into the key
NO_KEY = -1
NO_BENCHMARK = "all"
PASSAGE = "passage "  # opens the name of a cluster that was inferred, not given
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


class NotChoice(Skip):
    """A task that is not single-key multiple choice, and is read only with `tasks="all"`."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"not multiple choice: {reason}; --tasks all reads its scores")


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


def as_scored(item: Item) -> Item:
    """The item without its options, which become part of its question."""
    question = item.question and "\n".join((item.question, *(item.options or ())))
    return item._replace(
        key=0, n_options=2, positional=False, question=question, options=None, scored=True
    )


@dataclasses.dataclass(eq=False)
class Run:
    """One LLM's pass over one benchmark. A table or archive, which may hold several, has none.

    Attributes:
        source: The file, as the user would name it.
        path: The file's absolute path, continued inside any zip file.
        guessed: The log does not name its LLM, so `model` comes from a file or folder name.
        identity: Groups of settings that tell this LLM from others of its name. A setting that
            a group lacks is at its default; a group that a run lacks is unknown.
        task_settings: Likewise, but one LLM may have other values on other benchmarks.
        protocol: `shots`, `chat_template`, `task_version`, `scoring` and so on, where known.
        time: Sorts later runs after earlier ones.
        stated: The accuracy that the log gives for the whole run, and over how many answers.
        sampled: Several answers to one item are expected, as with epochs.
        has_mass: Letter scores are as the LLM gave them, not yet normalised over the options.
        carried: The `runs` that an archive already holds for this LLM.
        unparsed: The ends of the first few replies in which no answer was found.
    """

    model: str
    benchmark: str | None
    tool: str
    source: str
    path: str
    guessed: bool = False
    identity: dict[str, dict[str, str]] = dataclasses.field(default_factory=dict)
    task_settings: dict[str, dict[str, str]] = dataclasses.field(default_factory=dict)
    protocol: dict[str, Any] = dataclasses.field(default_factory=dict)
    time: str = ""
    stated: tuple[Any, Any] = (None, None)
    sampled: bool = True
    has_mass: bool = True
    carried: list[dict[str, Any]] | None = None
    unparsed: list[str] = dataclasses.field(default_factory=list)

    def __post_init__(self) -> None:
        self.logged = self.model  # before any renaming

    def keep_unparsed(self, reply: str) -> None:
        if len(self.unparsed) < 2:
            self.unparsed.append(reply.strip()[-40:])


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


class Format(NamedTuple):
    """A tool whose logs are JSON. A module of `formats` that sets `FORMAT` to one is found.

    Attributes:
        recognises: Whether to `read` a file with this first record, or this first member.
        accompanies: Likewise, whether it is another of the tool's files, and not read alone.
        files: The files to give instead of such a one.
    """

    tool: str
    recognises: Callable[[dict[str, Any]], bool]
    read: Callable[[Any, Any], Iterator[Record]]
    accompanies: Callable[[dict[str, Any]], bool] = lambda row: False
    files: str = ""


def verdict(value: Any) -> float:
    """A log's score for one answer as `Record.stated`."""
    return float(value) if value in (0, 1) else math.nan
