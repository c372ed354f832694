"""What a reader finds: each `Record` is one answer, to an `Item`, within a `Run`."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from nrmjax.data.checks import MISSING

Fields = dict[str, Any]  # a record as a log holds it

RIGHT = -4  # known to be right, option not recorded; the assembler turns it into the key
NO_KEY = -1
NO_BENCHMARK = "all"
PASSAGE = "passage "  # opens the name of a cluster that was inferred, not given
UNKNOWN = "not a log or a table of responses"
FAILED = "the request failed"


class Scoring:
    """How a run obtained its answers."""

    LETTERS = "letter log-likelihood"
    TEXT = "option-text log-likelihood"
    GENERATED = "generated"


class Skip(Exception):
    """A file that is not read, and why. It is `loud` if it may hold answers.

    A file that a log's reader opens for itself has `runs`: those that it sums up, if any.
    """

    def __init__(self, reason: str, *, loud: bool = False, runs: list["Run"] | None = None) -> None:
        super().__init__(reason)
        self.loud, self.runs = loud, runs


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


class Metric(NamedTuple):
    """What a log says of one metric. `total` is its mean over the run."""

    total: Any = None
    higher_is_better: bool | None = None
    range: tuple[float, float] | None = None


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
        protocol: The run's fields in `Responses.runs`, such as `shots`, where known.
        time: Sorts later runs after earlier ones.
        metrics: The metrics that the log declares, the headline first.
        size: How many answers the log says that the run has.
        left_out: How many of those the reader passed over.
        sampled: Several answers to one item are expected, as with epochs.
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
    metrics: dict[str, Metric] = dataclasses.field(default_factory=dict)
    size: Any = None
    left_out: int = 0
    sampled: bool = True
    carried: list[dict[str, Any]] | None = None
    unparsed: list[str] = dataclasses.field(default_factory=list)

    def __post_init__(self) -> None:
        self.logged = self.model  # before any renaming


class Record(NamedTuple):
    """One answer as a tool logs it. The item's key is not among its options if it has none.

    Attributes:
        metrics: The tool's scores for the answer, by name.
        extracted: The answer that the tool found in the reply; None if the log does not say.
        reply: None if the log does not hold it.
        choice: The option, where the reader knows it already.
        scores: A natural log for each option. A sentinel such as -9999 marks an unreported one.
        listed: The reply's tokens and their top-k lists.
        cut: The reply ran into a limit.
        guessed: The tool's extraction was a guess, and so its verdict is one too.
        judged: The verdict is a judge's, or is all that the log holds, so it counts.
        base: What replies that are numbers count from.
    """

    item: Item
    metrics: Mapping[str, Any]
    extracted: str | None = None
    reply: str | None = None
    choice: int = MISSING
    scores: Sequence[float] = ()
    listed: Any = None
    cut: bool = False
    guessed: bool = False
    judged: bool = False
    base: int | None = None
