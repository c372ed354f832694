"""What a fleet of LLMs answered on a bank of items."""

import dataclasses
from collections.abc import Mapping, Sequence, Set
from typing import IO, TYPE_CHECKING, Any, Self

import numpy as np
from jaxtyping import Bool, Float, Float32, Int, Int8, Int16, Shaped

from nrmjax.data import archive, checks, long_table
from nrmjax.data.archive import CELL_ARRAYS, ITEM_ARRAYS
from nrmjax.data.checks import MISSING, UNPARSED, WRONG
from nrmjax.data.credit import marks, repeated
from nrmjax.data.limits import check_size
from nrmjax.errors import InputError, position, warn
from nrmjax.files.npz import open_npz, write_npz
from nrmjax.files.writing import PathLike

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["CELL_ARRAYS", "LETTERS", "MISSING", "UNPARSED", "WRONG", "Responses", "load_archive"]

LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Responses:
    """The answers of LLMs to multiple-choice items. Make one with `read` or `from_arrays`.

    Attributes:
        models: The LLMs' names.
        items: The items' ids. An item is identified by its benchmark and id together.
        benchmark: Each item's benchmark.
        n_options: Each item's number of options.
        key: Each item's right option, from 0.
        choice: The top option, from 0; -1 if missing, -2 if answered but unparsed, -3 if
            known only to be wrong.
        positional: False for items whose options the LLMs did not see in this order.
        probs: Probabilities that sum to 1 over an item's options; NaN where a cell has none.
        letter_mass: The probability that the reported options held before normalising. For
            repeats, it is the share of them that were parsed.
        unreported: Options that fell outside an API's top-k. They are 0 in `probs`.
        bound: The most probability that the unreported options can have held, on average.
        n_samples: Where a cell is a mean of repeated answers, their number; otherwise 0.
        item_info: Lists with one entry per item, None where unknown: `question`, `options`,
            `hash` (of the content), `source_task`, `source_id`, `category` (the task's own) and
            `cluster` (items with the same one, such as a shared passage, count as one unit).
        runs: One dictionary per evaluation run: `model`, `benchmark` and its protocol.
        scored: True for items that have no options, and whose answers are only scored. They are
            held as two options with key 0: choice 0 is right, and 1 is wrong.
        partial: The credit of answers whose score, or mean over right-or-wrong repeats, lies
            between 0 and 1; NaN elsewhere.
        gaps: One dictionary for each thing that was found but not read whole, such as a skipped
            task or a run cut short: its `kind`, `model`, `benchmark`, `source` and `detail`.
    """

    models: Shaped[np.ndarray, " llms"]
    items: Shaped[np.ndarray, " items"]
    benchmark: Shaped[np.ndarray, " items"]
    n_options: Int16[np.ndarray, " items"]
    key: Int16[np.ndarray, " items"]
    choice: Int8[np.ndarray, "llms items"]
    positional: Bool[np.ndarray, " items"]
    probs: Float32[np.ndarray, "llms items options"] | None = None
    letter_mass: Float32[np.ndarray, "llms items"] | None = None
    unreported: Bool[np.ndarray, "llms items options"] | None = None
    bound: Float32[np.ndarray, "llms items"] | None = None
    n_samples: Int16[np.ndarray, "llms items"] | None = None
    item_info: Mapping[str, Sequence[Any]] = dataclasses.field(default_factory=dict)
    runs: tuple[Mapping[str, Any], ...] = ()
    scored: Bool[np.ndarray, " items"] = dataclasses.field(
        default_factory=lambda: np.zeros(0, bool)
    )
    partial: Float32[np.ndarray, "llms items"] | None = None
    gaps: tuple[Mapping[str, Any], ...] = ()

    def __post_init__(self) -> None:
        if not self.scored.size:
            object.__setattr__(self, "scored", np.zeros(len(self.items), bool))

    @classmethod
    def from_arrays(
        cls,
        *,
        key: Any,
        probs: Any = None,
        choice: Any = None,
        n_options: Any = None,
        models: Any = None,
        items: Any = None,
        benchmark: Any = None,
        positional: Any = None,
        letter_mass: Any = None,
        unreported: Any = None,
        bound: Any = None,
        n_samples: Any = None,
        item_info: Mapping[str, Sequence[Any]] | None = None,
        runs: Sequence[Mapping[str, Any]] = (),
        scored: Any = None,
        partial: Any = None,
        gaps: Sequence[Mapping[str, Any]] = (),
        copy: bool = True,
    ) -> Self:
        """Check arrays and build `Responses` from them. The arguments are the attributes.

        Give `probs` (LLMs × items × options), `choice` (LLMs × items), or both: `choice` then
        serves the cells whose probabilities are all NaN. Probabilities are normalised. With
        `copy=False`, a float32 `probs` is normalised in place, which halves the memory needed.
        """
        probs = None if probs is None else checks.array("probs", probs)
        choice = None if choice is None else checks.array("choice", choice)
        n_llms, n_items = shape = _matrix_shape(probs, choice)
        if models is None:
            models = [f"llm-{j}" for j in range(n_llms)]
        if items is None:
            items = [f"item-{i}" for i in range(n_items)]
        models = checks.names("models", models, n_llms)
        items = checks.names("items", items, n_items)
        benchmark = checks.names("benchmark", "all" if benchmark is None else benchmark, n_items)
        checks.distinct("LLMs", models.tolist())
        checks.distinct("items", list(map("{} › {}".format, benchmark.tolist(), items.tolist())))

        def place(i: int, j: int | None = None) -> str:
            item = f"item {str(items[i])!r} (index {i})"
            return item if j is None else f"LLM {str(models[j])!r} on {item}"

        key = checks.whole("key", checks.array("key", key, (n_items,)), place)
        n_options = checks.option_counts(n_options, key, probs, choice)
        n_options = checks.whole("n_options", n_options, place)
        checks.keys(key, n_options, place)
        if choice is None:
            choice = np.full(shape, MISSING, np.int8)
        else:
            choice = checks.choices(choice, n_options, place)
        if probs is not None:
            probs, empty = checks.probabilities(probs, n_options, place, reuse=not copy)
            choice[empty & (choice == MISSING)] = UNPARSED
            if empty.any():
                warn(f"{empty.sum():,} cells give every option probability 0: counted as unparsed.")
            has_vector = ~np.isnan(probs[:, :, 0])
            for j in range(n_llms):
                np.copyto(choice[j], probs[j].argmax(1), "unsafe", where=has_vector[j])
            probs = probs if has_vector.any() else None

        def optional(name: str, value: Any, dtype: type, shape: tuple[int, ...]) -> Any:
            return None if value is None else checks.array(name, value, shape).astype(dtype)

        scored = optional(
            "scored", np.zeros(n_items) if scored is None else scored, bool, key.shape
        )
        partial = optional("partial", partial, np.float32, shape)
        partial = checks.scores(scored, partial, choice, key, n_options, place)
        if positional is None:
            positional = np.ones(n_items, bool)
        for name, column in (item_info or {}).items():
            checks.same_shape(f"item_info[{name!r}]", (len(column),), (n_items,))
        return cls(
            models=models,
            items=items,
            benchmark=benchmark,
            n_options=n_options.astype(np.int16),
            key=key.astype(np.int16),
            choice=choice,
            positional=optional("positional", positional, bool, (n_items,)) & ~scored,
            probs=probs,
            letter_mass=optional("letter_mass", letter_mass, np.float32, shape),
            unreported=optional("unreported", unreported, bool, (*shape, int(n_options.max()))),
            bound=optional("bound", bound, np.float32, shape),
            n_samples=optional("n_samples", n_samples, np.int16, shape),
            item_info={name: tuple(column) for name, column in (item_info or {}).items()},
            runs=tuple(dict(run) for run in runs),
            scored=scored,
            partial=partial,
            gaps=tuple(dict(gap) for gap in gaps),
        )

    @property
    def n_llms(self) -> int:
        return len(self.models)

    @property
    def n_items(self) -> int:
        return len(self.items)

    @property
    def answered(self) -> Bool[np.ndarray, "llms items"]:
        """Cells with a usable answer: neither missing nor unparsed."""
        return (self.choice >= 0) | (self.choice == WRONG)

    @property
    def correct(self) -> Bool[np.ndarray, "llms items"]:
        """Cells whose top option is the key."""
        return self.choice == self.key.astype(np.int8)

    @property
    def credit(self) -> Float32[np.ndarray, "llms items"]:
        """Each answer's score: 1 if right, 0 if not, and for repeats or partial scores the mean."""
        return marks(self).credit

    @property
    def clusters(self) -> Int[np.ndarray, " items"]:
        """Each item's independent unit, numbered from 0 in order of appearance."""
        if "cluster" not in self.item_info:
            return np.arange(self.n_items)
        numbers: dict[Any, int] = {}
        names = zip(self.benchmark.tolist(), self.item_info["cluster"], strict=True)
        units = (i if name is None else (task, str(name)) for i, (task, name) in enumerate(names))
        return np.array([numbers.setdefault(unit, len(numbers)) for unit in units])

    @property
    def has_probs(self) -> Bool[np.ndarray, "llms items"]:
        """Cells that hold a probability vector."""
        if self.probs is None:
            return np.zeros(self.choice.shape, bool)
        return ~np.isnan(self.probs[:, :, 0])

    @property
    def accuracy(self) -> Float[np.ndarray, " llms"]:
        """Each LLM's mean `credit`, with unparsed answers as wrong; NaN if it gave no answer."""
        return marks(self).accuracy()

    def subset(self, *, llms: Any = None, items: Any = None, cells: Any = None) -> Self:
        """Keep some LLMs and items, in the order given: positions, a slice or a boolean mask.

        LLMs may also be given by name, and items by id. `cells` is a boolean mask over the whole
        matrix; cells outside it become missing. The runs and gaps of the LLMs left out go too.
        """
        rows, columns = _chosen(self.models, llms, "LLM"), _chosen(self.items, items, "item")
        if rows.size == 0 or columns.size == 0:
            raise InputError("The subset is empty. Keep at least one LLM and one item.")
        grid, width = np.ix_(rows, columns), int(self.n_options[columns].max())
        arrays: dict[str, Any] = {"choice": self.choice[grid]}
        for name in CELL_ARRAYS:
            if (whole := getattr(self, name)) is not None:
                arrays[name] = (whole[:, :, :width] if whole.ndim == 3 else whole)[grid]
        if cells is not None:
            hidden = ~checks.array("cells", cells, self.choice.shape).astype(bool)[grid]
            for name, values in arrays.items():
                blank = np.nan if values.dtype.kind == "f" else 0
                values[hidden] = MISSING if name == "choice" else blank
        if "probs" in arrays and np.isnan(arrays["probs"][:, :, 0]).all():
            arrays["probs"] = None
        for name in ITEM_ARRAYS:
            arrays[name] = getattr(self, name)[columns]
        kept = set(self.models[rows].tolist())
        dropped = set(self.models.tolist()) - kept
        return dataclasses.replace(
            self,
            models=self.models[rows],
            item_info={k: tuple(v[i] for i in columns) for k, v in self.item_info.items()},
            runs=tuple(run for run in self.runs if run.get("model") in kept),
            gaps=tuple(gap for gap in self.gaps if gap.get("model") not in dropped),
            **arrays,
        )

    def as_choices(self) -> Self:
        """The same responses with every probability vector reduced to its top option.

        Repeats keep their mean credit, in `partial`.
        """
        arrays: dict[str, Any] = dict.fromkeys(CELL_ARRAYS) | {"partial": self.partial}
        if (repeats := repeated(self)).any():
            credit = marks(self, "omit").credit
            between = (credit > 0) & (credit < 1)
            if between.any():
                arrays["partial"] = np.where(between, credit, np.float32("nan"))
            arrays["n_samples"] = self.n_samples
            if self.letter_mass is not None:
                arrays["letter_mass"] = np.where(repeats, self.letter_mass, np.float32("nan"))
        return dataclasses.replace(self, **arrays)

    def to_frame(self) -> "pd.DataFrame":
        """The long table, one row per LLM and item. `nrmjax.read` takes it back."""
        return long_table.to_frame(self)

    def save(self, path: PathLike) -> None:
        """Write a responses archive (`.npz`), atomically. `nrmjax.read` opens it."""
        write_npz(path, archive.to_arrays(vars(self)))

    def __repr__(self) -> str:
        vectors, answered = self.has_probs.sum(), self.answered.sum()
        kind = "choices" if vectors == 0 else "probabilities"
        if 0 < vectors < answered:
            kind = "probabilities and choices"
        return (
            f"Responses({self.n_llms:,} LLMs × {self.n_items:,} items, {kind}, "
            f"{answered / self.choice.size:.1%} answered)"
        )


def load_archive(source: PathLike | IO[bytes], name: str | None = None) -> Responses:
    with open_npz(source, name) as arrays:
        if "fit" in arrays:
            raise InputError("this is a saved fit, not responses. Give the logs it was made from.")
        arrays.check_version(archive.FORMAT_VERSION)
        return Responses.from_arrays(**archive.to_fields(arrays), copy=False)


def _chosen(names: np.ndarray, wanted: Any, what: str) -> np.ndarray:
    """The positions that an argument of `subset` stands for."""
    everything = np.arange(len(names))
    if wanted is None or isinstance(wanted, slice):
        return everything[wanted or slice(None)]
    wanted = np.atleast_1d(list(wanted) if isinstance(wanted, Set) else wanted)
    if wanted.size == 0:
        return everything[:0]
    if all(isinstance(x, str) for x in wanted.flat):
        places: dict[str, list[int]] = {}
        for place, name in enumerate(names.tolist()):
            places.setdefault(name, []).append(place)
        for name in set(wanted.tolist()) - set(places):
            position(list(places), name, what)
        return np.concatenate([places[name] for name in wanted.tolist()])
    try:
        return everything[wanted]
    except IndexError as error:
        raise InputError(
            f"Cannot choose these {what}s ({error}). Give names, positions from 0 to "
            f"{len(names) - 1}, or one boolean for each."
        ) from None


def _matrix_shape(probs: np.ndarray | None, choice: np.ndarray | None) -> tuple[int, int]:
    first = choice if probs is None else probs
    if first is None:
        raise InputError("There are no responses. Give probs or choice.")
    name, axes = ("choice", "LLMs, items") if probs is None else ("probs", "LLMs, items, options")
    if first.ndim != axes.count(",") + 1 or first.size == 0:
        raise InputError(
            f"{name} has shape {first.shape}. Its axes must be ({axes}), none of them empty."
        )
    check_size(*first.shape)
    if choice is not None:
        checks.same_shape("choice", choice.shape, first.shape[:2])
    return first.shape[0], first.shape[1]
