"""One LLM's sheets become its row: options put in order, repeats settled."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Int

from nrmjax.data.checks import MISSING, UNPARSED, WRONG
from nrmjax.errors import InputError
from nrmjax.readers.account import count
from nrmjax.readers.context import Context
from nrmjax.readers.merge import protocol
from nrmjax.readers.merge.align import Alignment
from nrmjax.readers.record import NO_KEY, RIGHT
from nrmjax.readers.sheet import Answers, Sheet


def blank(name: str, like: np.ndarray, rows: tuple[int, ...], width: int) -> np.ndarray:
    """An array of cells that hold nothing."""
    fill = MISSING if name == "choice" else np.nan if like.dtype.kind == "f" else 0
    return np.full((*rows, width) if like.ndim == 2 else rows, fill, like.dtype)


def _stack(parts: Sequence[Answers], width: int) -> Answers:
    stacked: dict[str, np.ndarray] = {}
    total, start = sum(len(part.choice) for part in parts), 0
    for part in parts:
        rows = slice(start, start := start + len(part.choice))
        for name, values in part.arrays().items():
            if name not in stacked:
                stacked[name] = blank(name, values, (total,), width)
            if values.ndim == 1:
                stacked[name][rows] = values
            else:  # the padding is NaN only where the whole vector is
                stacked[name][rows] = values[:, :1] * values.dtype.type(0)
                stacked[name][rows, : values.shape[1]] = values[:, :width]
    return Answers(**stacked)


class Combiner:
    """`key` and `n_options` describe the aligned items; `key` is NO_KEY if no source has one."""

    def __init__(
        self, alignment: Alignment, key: np.ndarray, n_options: np.ndarray, context: Context
    ) -> None:
        self._alignment, self._key, self._n_options = alignment, key, n_options
        self._context, self._account = context, context.account
        self.width = int(n_options.max())
        self._move = np.full(len(alignment.column), -1)
        self._move[list(alignment.moves)] = np.arange(len(alignment.moves))
        self._places = np.tile(np.arange(self.width), (len(alignment.moves), 1))
        for row, move in zip(self._places, alignment.moves.values(), strict=True):
            row[: len(move)] = move
        self.shared = self.pooled = self.tied = self.lost = 0
        self._overlaps: dict[str, None] = {}

    def _in_order(self, answers: Answers, versions: np.ndarray, columns: np.ndarray) -> None:
        choice = answers.choice
        if (scored := self._alignment.scored[versions] & (choice >= 0)).any():
            choice[scored] = np.where(choice[scored] == 0, RIGHT, WRONG)
        choice[choice >= self._n_options[columns]] = UNPARSED
        if len(rows := np.flatnonzero(self._move[versions] >= 0)):
            places = self._places[self._move[versions[rows]]]
            moved = places[np.arange(len(rows)), np.maximum(choice[rows], 0)]
            choice[rows] = np.where(choice[rows] >= 0, moved, choice[rows])
            for values in (answers.probs, answers.unreported):
                if values is not None:
                    values[rows[:, None], places] = values[rows]
        key = self._key[columns]
        choice[(choice == WRONG) & (key == NO_KEY)] = 1
        choice[choice == RIGHT] = np.maximum(key, 0)[choice == RIGHT]
        if answers.partial is not None:  # 0 and 1 are in the choices already
            answers.partial[answers.partial % 1 == 0] = np.nan

    def row(
        self, sheets: Sequence[Sheet]
    ) -> tuple[Int[np.ndarray, " cells"], Answers, list[Int[np.ndarray, " used"]]]:
        """The LLM's columns, its answers there, and the columns that each sheet supplied.

        The sheets come best first. An answer under the item's own benchmark beats any other.
        """
        answers = _stack([sheet.answers for sheet in sheets], self.width)
        versions = np.concatenate([sheet.item for sheet in sheets])
        origin = np.repeat(np.arange(len(sheets)), [len(sheet.item) for sheet in sheets])
        if not (asked := answers.choice != MISSING).all():
            answers, versions, origin = answers.take(asked), versions[asked], origin[asked]
        columns = self._alignment.column[versions]
        self._in_order(answers, versions, columns)
        if len(columns) and np.bincount(columns).max() > 1:
            kept = self._winners(sheets, answers.choice, columns, versions, origin)
            answers, columns, origin = answers.take(kept), columns[kept], origin[kept]
        used = np.split(columns, np.searchsorted(origin, np.arange(1, len(sheets))))
        if len(columns) and (times := np.bincount(columns)).max() > 1:
            for s in np.unique(origin[times[columns] > 1]):
                if not sheets[s].run.sampled and self._context.repeats != "pool":
                    self._unexpected(sheets[s], used[s][times[used[s]] > 1])
            columns, answers = self._pool(answers, columns)
        return columns, answers, used

    def _unexpected(self, sheet: Sheet, columns: np.ndarray) -> None:
        item = self._alignment.items[columns[0]]
        if self._context.repeats == "error":
            raise InputError(
                f"{sheet.run.source}: {sheet.run.model!r} answers item {item.id!r} more than once. "
                "Remove the repeats, or give --repeats pool."
            )
        self._account.warn(
            "An LLM answers an item more than once in one file, which is read as repeated "
            "sampling. If these are different items or runs, give them different names",
            f"{sheet.run.source} ({sheet.run.model}, item {item.id})",
        )

    def _winners(
        self,
        sheets: Sequence[Sheet],
        choice: np.ndarray,
        columns: np.ndarray,
        versions: np.ndarray,
        origin: np.ndarray,
    ) -> Bool[np.ndarray, " rows"]:
        signatures = [protocol.signature(sheet.run) for sheet in sheets]
        alike = np.array([signatures.index(signature) for signature in signatures])
        renamed = self._alignment.renamed[versions]
        rank = renamed * len(sheets) + (
            alike[origin] if self._context.repeats == "pool" else origin
        )
        order = np.lexsort((rank, columns))[::-1]
        best = np.empty(len(self._key), np.int64)
        best[columns[order]] = order
        winner = best[columns]
        kept = rank == rank[winner]
        elsewhere = renamed != renamed[winner]
        tools = np.unique([sheet.run.tool for sheet in sheets], return_inverse=True)[1]
        shared = ~kept & elsewhere & (tools[origin] == tools[origin[winner]])
        self.shared += int(shared.sum())
        for pair in np.unique((origin * len(sheets) + origin[winner])[shared]):
            old, new = (sheets[s].run.benchmark for s in divmod(pair, len(sheets)))
            if old and new:
                self._overlaps[f"{old} (in {new})"] = None
        dropped = np.flatnonzero(~kept & ~shared)
        pairs = origin[dropped] * len(sheets) + origin[winner[dropped]]
        for pair in np.unique(pairs):
            rows = dropped[pairs == pair]
            old, new = (sheets[s].run for s in divmod(pair, len(sheets)))
            differ = int((choice[rows] != choice[winner[rows]]).sum())
            if self._context.repeats == "error":
                raise InputError(
                    f"{old.source}: {old.model!r} answers the same items in {new.source}. Leave "
                    "one out, name them apart with --rename, or give --repeats latest or pool."
                )
            case = f"{new.source} over {old.source} ({new.model}"
            if old.protocol and new.protocol and protocol.signature(old) != protocol.signature(new):
                text = "An LLM took a test under two protocols. The commoner one, else the later,"
                self._account.warn(f"{text} counts; --rename keeps both", f"{case})")
            elif differ:
                text = "An LLM answered items again. The later run counts (see --repeats)"
                self._account.warn(
                    text, f"{case}; {differ:,} of {count(len(rows), 'answer')} differ)"
                )
            else:
                self._account.note(
                    "Repeated runs with the same choices; the later counts", f"{case})"
                )
        return kept

    def _pool(self, answers: Answers, columns: np.ndarray) -> tuple[np.ndarray, Answers]:
        """Choices become frequencies; vectors and scores, their mean. Unparsed ones drop out."""
        cells, first, cell = np.unique(columns, return_index=True, return_inverse=True)
        times = np.bincount(cell)
        choice, vectors = answers.choice, answers.probs
        has_vector = np.zeros(len(choice), bool) if vectors is None else ~np.isnan(vectors[:, 0])
        drawn = np.zeros(len(choice)) if answers.n_samples is None else answers.n_samples
        exact = has_vector & (drawn == 0)
        any_exact = np.bincount(cell, exact) > 0
        weight = np.where(any_exact[cell], exact, np.where(has_vector, drawn, choice >= 0)) * 1.0
        shares = np.eye(self.width)[np.maximum(choice, 0)]
        if vectors is not None:
            shares[has_vector] = vectors[has_vector]
        total = np.bincount(cell, weight)
        sums = np.column_stack([np.bincount(cell, column * weight) for column in shares.T])
        # "Wrong, option unknown" has no place in a frequency: such a cell keeps its first answer.
        vague = np.bincount(cell, choice == WRONG) > 0
        pooled = (times > 1) & (total > 0) & ~vague
        if (vague & (times > 1)).any():
            self._account.warn("Of repeated right-or-wrong answers to one item, the first counts")
        self.pooled += int(pooled.sum())
        lost = np.bincount(cell, pooled[cell] & (choice == UNPARSED) & ~has_vector)
        self.lost += int(lost.sum())
        if (lost * ~any_exact).any():  # the letters' mass is the share of samples that named one
            parsed, rows = (total / np.maximum(total + lost, 1))[cell], (pooled & ~any_exact)[cell]
            mass = parsed * np.nan if answers.letter_mass is None else answers.letter_mass
            mass[rows] = (np.nan_to_num(mass, nan=1) * parsed)[rows]
            answers.letter_mass = mass.astype(np.float32)
        result = answers.take(first)
        if (scored := pooled & (self._key[cells] == NO_KEY)).any():
            credit = shares[:, 0]
            if answers.partial is not None:
                credit = np.where(np.isnan(answers.partial), credit, answers.partial)
            if result.partial is None:
                result.partial = np.full(len(cells), np.nan, np.float32)
            result.partial[scored] = np.bincount(cell, credit * weight)[scored] / total[scored]
            pooled &= ~scored
        if not pooled.any():
            return cells, result
        if result.probs is None:
            result.probs = np.full((len(cells), self.width), np.nan, np.float32)
        if result.n_samples is None:
            result.n_samples = np.zeros(len(cells), np.int16)
        result.probs[pooled] = sums[pooled] / total[pooled, None]
        result.choice[pooled] = sums[pooled].argmax(1)
        result.n_samples[pooled] = np.where(any_exact, 0, np.minimum(total, 32767))[pooled]
        for name in ("letter_mass", "bound"):
            if (values := getattr(answers, name)) is not None:
                known = np.bincount(cell, weight * ~np.isnan(values))
                mean = np.bincount(cell, weight * np.nan_to_num(values)) / np.where(
                    known, known, np.nan
                )
                getattr(result, name)[pooled] = mean[pooled]
        if answers.unreported is not None and result.unreported is not None:
            ever = np.column_stack([np.bincount(cell, k * weight) for k in answers.unreported.T])
            result.unreported[pooled] = ((ever > 0) & (sums == 0))[pooled]
            if result.bound is not None:
                result.bound[~result.unreported.any(1)] = np.nan
        self.tied += int((pooled & ((sums == sums.max(1, keepdims=True)).sum(1) > 1)).sum())
        return cells, result

    def report(self) -> None:
        account = self._account
        if self.shared:
            account.note(
                f"Removed {count(self.shared, 'answer')} to items that another benchmark has",
                *self._overlaps,
            )
        if self.pooled:
            account.note(f"Repeated answers were pooled in {count(self.pooled, 'cell')}")
        if self.tied:
            account.warn(
                f"Repeated answers tie in {count(self.tied, 'cell')}. The fit uses the "
                "frequencies, but its accuracy takes the first tied option."
            )
        if self.lost:
            account.warn(
                f"Left out of the frequencies: {count(self.lost, 'unparsed sample')}. `check` "
                "counts them as wrong, unless with --unparsed omit."
            )
