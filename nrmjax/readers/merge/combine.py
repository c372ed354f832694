"""One LLM's sheets become its row: options put in order, repeats settled."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from nrmjax.data.checks import MISSING, UNPARSED, WRONG
from nrmjax.errors import InputError
from nrmjax.readers.account import count
from nrmjax.readers.context import Context
from nrmjax.readers.merge import protocol
from nrmjax.readers.merge.align import Alignment
from nrmjax.readers.record import RIGHT, Run
from nrmjax.readers.sheet import Answers, Sheet

Rows = Int[np.ndarray, " rows"]
Kept = Bool[np.ndarray, " rows"]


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
        self._moved = np.isin(np.arange(len(alignment.column)), list(alignment.moves))
        self.shared = self.pooled = 0
        self._overlaps: dict[str, None] = {}

    def _in_order(self, answers: Answers, versions: np.ndarray, columns: np.ndarray) -> None:
        choice = answers.choice
        if (scored := self._alignment.scored[versions] & (choice >= 0)).any():
            choice[scored] = np.where(choice[scored] == 0, RIGHT, WRONG)
        choice[choice >= self._n_options[columns]] = UNPARSED
        for row in np.flatnonzero(self._moved[versions]).tolist():
            places = self._alignment.moves[int(versions[row])]
            choice[row] = places[choice[row]] if choice[row] >= 0 else choice[row]
            for values in (v for v in (answers.probs, answers.unreported) if v is not None):
                values[row, places] = values[row, : len(places)].copy()
        if answers.partial is not None:  # 0 and 1 are in the choices already
            answers.partial[answers.partial % 1 == 0] = np.nan

    def row(self, sheets: Sequence[Sheet]) -> tuple[Rows, Answers, list[Rows]]:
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
            kept = self._winners([sheet.run for sheet in sheets], answers, versions, origin)
            answers, columns, origin = answers.take(kept), columns[kept], origin[kept]
        used = np.split(columns, np.searchsorted(origin, np.arange(1, len(sheets))))
        if len(columns) and (times := np.bincount(columns)).max() > 1:
            for s in np.unique(origin[times[columns] > 1]):
                own = np.bincount(used[s])
                if not sheets[s].run.sampled and own.max() > 1:
                    self._unexpected(sheets[s].run, int(own.argmax()))
            columns, answers = self._pool(answers, columns)
        right = answers.choice == RIGHT
        answers.choice[right] = np.maximum(self._key[columns[right]], 0)
        return columns, answers, used

    def _unexpected(self, run: Run, column: int) -> None:
        name = self._alignment.items[column].id
        again = f"{run.model!r} answers item {name!r} more than once"
        if self._context.repeats == "error":
            raise InputError(f"{run.source}: {again}. Remove the repeats, or give --repeats pool.")
        self._account.gap("merged", run, f"{again} in one file, and the answers are pooled.")
        if self._context.repeats != "pool":
            self._account.warn(
                "An LLM answers an item more than once in one file, which is read as repeated "
                "sampling. If these are different items or runs, give them different names",
                f"{run.source} ({run.model}, item {name})",
            )

    def _ranks(self, runs: Sequence[Run]) -> tuple[np.ndarray, np.ndarray]:
        """Each run's place, shared with its other seeds; and that shared with all its pool."""
        families = list(map(protocol.family, runs))
        draws = list(zip(families, (run.protocol.get("seed") for run in runs), strict=True))
        seeds = [families.index(d[0]) if draws.index(d) == s else s for s, d in enumerate(draws)]
        signatures = list(map(protocol.signature, runs))
        pooled = map(signatures.index, signatures) if self._context.repeats == "pool" else seeds
        return np.array(seeds), np.array(list(pooled))

    def _winners(self, runs: list[Run], answers: Answers, versions: Rows, origin: Rows) -> Kept:
        columns = self._alignment.column[versions]
        renamed, (seeds, pooled) = self._alignment.renamed[versions], self._ranks(runs)
        rank = renamed * len(runs) + pooled[origin]
        order = np.lexsort((rank, columns))[::-1]
        best = np.empty(len(self._key), np.int64)
        best[columns[order]] = order
        winner = best[columns]
        kept = rank == rank[winner]
        tools = np.unique([run.tool for run in runs], return_inverse=True)[1]
        shared = (renamed != renamed[winner]) & (tools[origin] == tools[origin[winner]])
        self.shared += int(shared.sum())
        pairs = origin * len(runs) + origin[winner]
        for pair in np.unique(pairs[origin != origin[winner]]).tolist():
            rows, (old, new) = np.flatnonzero(pairs == pair), divmod(pair, len(runs))
            if shared[rows].all():
                if runs[old].benchmark and runs[new].benchmark:
                    self._overlaps[f"{runs[old].benchmark} (in {runs[new].benchmark})"] = None
            elif not kept[rows].all():
                mine, theirs = (answers.take(k).arrays() for k in (rows, winner[rows]))
                same = all(np.array_equal(mine[k], theirs[k], equal_nan=True) for k in mine)
                differ = int((mine["choice"] != theirs["choice"]).sum())
                filled = int(kept[origin == old].sum())
                self._superseded(runs[old], runs[new], len(rows), None if same else differ, filled)
            elif seeds[old] != seeds[new]:
                detail = f"Its answers are pooled with those in {runs[new].source}."
                self._account.gap("merged", runs[old], detail)
        return kept

    def _superseded(self, old: Run, new: Run, lost: int, differ: int | None, filled: int) -> None:
        """`old` lost answers to `new`, and `filled` others in. `differ` is None for a mere copy."""
        if self._context.repeats == "error":
            raise InputError(
                f"{old.source}: {old.model!r} answers the same items in {new.source}. Leave "
                "one out, name them apart with --rename, or give --repeats latest or pool."
            )
        if filled or differ is not None:
            detail = f"{count(lost, 'answer')} gave way to those in {new.source}"
            more = f", and {filled:,} fill in for those that it lacks." if filled else "."
            self._account.gap("superseded", old, detail + more)
        case = f"{new.source} over {old.source} ({new.model}"
        if old.protocol and new.protocol and protocol.signature(old) != protocol.signature(new):
            text = "An LLM took a test under two protocols. The commoner one, else the later,"
            self._account.warn(f"{text} counts; --rename keeps both", f"{case})")
        elif differ:
            text = "An LLM answered items again. The later run counts (see --repeats)"
            self._account.warn(text, f"{case}; {differ:,} of {count(lost, 'answer')} differ)")
        else:
            self._account.note("Repeated runs with the same choices; the later counts", f"{case})")

    def _pool(self, answers: Answers, columns: np.ndarray) -> tuple[np.ndarray, Answers]:
        """Repeats earn their mean credit. Choices become frequencies, and vectors their mean."""
        cells, first, cell = np.unique(columns, return_index=True, return_inverse=True)
        none = np.empty(0, np.float32)  # no answers, with each array that pooling may fill
        wanted = Answers(none, none[:, None], none, n_samples=none.astype(np.int16), partial=none)
        given: Any = _stack([answers, wanted], self.width)
        choice, key, drawn = given.choice, np.maximum(self._key[columns], 0), given.n_samples
        has_vector = ~np.isnan(given.probs[:, 0])
        exact, usable = has_vector & (drawn == 0), np.nan_to_num(given.letter_mass, nan=1)
        # A row may be a pool already. With frequencies, `n_samples` counts only the parsed.
        parsed = np.where(drawn, drawn * np.where(has_vector, 1, usable), choice != UNPARSED)
        asked = np.where(drawn, parsed / np.maximum(usable, 1e-9), 1)
        shares = np.where(has_vector[:, None], given.probs, np.eye(self.width)[choice.clip(0)])
        right = (choice == key) | (choice == RIGHT)
        credit = np.where(has_vector & ~exact, shares[np.arange(len(cell)), key], right)
        credit = np.where(np.isnan(given.partial), credit, given.partial)

        def total(values: np.ndarray) -> np.ndarray:
            return np.bincount(cell, values)

        def mean(values: np.ndarray, weight: np.ndarray) -> np.ndarray:
            known = total(weight * ~np.isnan(values))
            return total(weight * np.nan_to_num(values)) / np.where(known, known, np.nan)

        pooled = (np.bincount(cell) > 1) & (total(parsed) > 0)
        self.pooled += int(pooled.sum())
        vectors = pooled & (total(exact) > 0)
        unnamed = (choice == RIGHT) | (choice == WRONG) | (~np.isnan(given.partial) & ~has_vector)
        marks = pooled & ~vectors & (total(unnamed) > 0)
        frequencies = pooled & ~vectors & ~marks
        weight = np.where(vectors[cell], exact, parsed)
        probs = np.column_stack([mean(column, weight) for column in shares.T])
        credit, share = mean(credit, parsed), total(parsed) / total(asked)

        result: Any = given.take(first)
        result.probs[pooled] = np.where(marks[:, None], np.nan, probs)[pooled]
        marked = np.where(credit >= 0.5, RIGHT, WRONG)
        result.choice[pooled] = np.where(marks, marked, probs.argmax(1))[pooled]
        result.partial[pooled] = np.where(frequencies | (credit % 1 == 0), np.nan, credit)[pooled]
        n_samples = np.select([frequencies, marks], [total(parsed), total(asked)])
        result.n_samples[pooled] = np.minimum(n_samples.round(), 32767)[pooled]
        share = np.where(share < 1 - 1e-6, share, np.nan)
        mass = np.where(vectors, mean(given.letter_mass, weight), share)
        result.letter_mass[pooled] = mass[pooled]
        if given.unreported is not None:
            ever = np.column_stack([total(k * weight) for k in given.unreported.T])
            result.unreported[pooled] = ((ever > 0) & (probs == 0))[pooled]
        if given.unreported is not None and given.bound is not None:
            result.bound[pooled] = mean(given.bound, weight)[pooled]
            result.bound[~result.unreported.any(1)] = np.nan
        for name in ("probs", "letter_mass", "partial"):
            if np.isnan(getattr(result, name)).all():
                setattr(result, name, None)
        result.n_samples = result.n_samples if result.n_samples.any() else None
        return cells, result

    def report(self) -> None:
        if self.shared:
            text = f"Removed {count(self.shared, 'answer')} to items that another benchmark has"
            self._account.note(text, *self._overlaps)
        if self.pooled:
            self._account.note(f"Repeated answers were pooled in {count(self.pooled, 'cell')}")
