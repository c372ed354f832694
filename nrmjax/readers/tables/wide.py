"""The wide table: LLMs by items with a key row, or its transpose with a key column."""

import enum
import itertools
import re
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from nrmjax.data.checks import MISSING
from nrmjax.errors import InputError, some
from nrmjax.files.rows import number
from nrmjax.files.writing import unguard
from nrmjax.readers import columns
from nrmjax.readers.context import Context
from nrmjax.readers.record import UNKNOWN, Skip
from nrmjax.readers.sheet import Answers, Sheet
from nrmjax.readers.tables import answers, cells
from nrmjax.readers.tables.fields import Fields
from nrmjax.readers.tables.items import read_items
from nrmjax.readers.tables.reshape import option_texts
from nrmjax.readers.tables.sheets import split
from nrmjax.readers.tables.table import Column, Table, flags
from nrmjax.replies import labels
from nrmjax.replies.answers import choice_of_text

_ABOUT_ITEMS = ("key", "benchmark", "n_options", "question", "options", "category", "cluster")
_SUMMARY = re.compile(
    r"((grand|sub)_?)?(total|sum|mean|average|avg|median|accuracy|acc|score|overall|rank)"
    r"(_(score|accuracy|correct|acc|marks?|points))?|(n|no|num|number|pct|percent)_(correct|right)"
)
# Columns about the items or the LLMs, whose small numbers or ticks would pass for answers.
_DESCRIPTION = re.compile(
    r"(is|has|n|num)_.*|.*_(index|idx|id|count|length|len|type|level|year|flag)"
    r"|difficulty|level|year|grade|fold|split|round|turn|points|marks|weight|length|count|version"
    r"|size|params|parameters|temperature|seed|shots|open_source|open_weights|index|idx|id"
    r"|flag|flagged|checked|verified|valid|reviewed|majority|majority_vote|consensus"
    r"|(.*_)?(confidence|conf|certainty|tokens|time|ms|seconds|latency|cost|prob|logprob|rank)"
)
# What tells one LLM's variants apart, and so is no kind of column.
_VARIANT = re.compile(
    r"base|chat|instruct|it|cot|direct|zero|few|.*shot|mini|small|medium|large|pro|turbo|flash|lite"
    r"|think|thinking|low|high|old|new|tuned|sft|dpo|rag|awq|gptq|.*\d.*"
)
_SAMPLE = 30  # items, on which to judge a column of text


class Kind(enum.IntEnum):
    """What a cell holds."""

    BLANK = 0
    BIT = 1
    TRUTH = 2
    LETTER = 3
    NUMBER = 4  # that could be an option's
    FRACTION = 5
    AMOUNT = 6
    TEXT = 7


def is_description(title: str) -> bool:
    return bool(
        _DESCRIPTION.fullmatch(name := columns.simple(title)) or columns.FAILURE.search(name)
    )


def _kind(text: str) -> Kind:
    if cells.is_blank(text) or (text.lower() in answers.CODES and text.lower() != "wrong"):
        return Kind.BLANK
    label, value = labels.label(text), number(text)
    if value in (0, 1):
        return Kind.BIT
    if label:
        return Kind.LETTER if label[0] else Kind.NUMBER
    if value is None:
        return Kind.TRUTH if cells.is_verdict(text) else Kind.TEXT
    return Kind.FRACTION if 0 < value < 1 else Kind.AMOUNT


class Grid(NamedTuple):
    """LLMs by items. `rows` and `kept` are the places of the LLMs and items still in it."""

    cells: Column
    kinds: Int[np.ndarray, "llms items"]
    rows: Int[np.ndarray, " llms"]
    kept: Int[np.ndarray, " items"]

    def share(self, axis: int, *kinds: Kind) -> np.ndarray:
        """For each LLM (axis 0) or item (1), the share of its filled cells of these kinds."""
        chosen = np.array([kind in kinds for kind in Kind])[self.kinds]
        return chosen.sum(1 - axis) / np.maximum((self.kinds != Kind.BLANK).sum(1 - axis), 1)

    def filled(self, axis: int) -> np.ndarray:
        return (self.kinds != Kind.BLANK).any(1 - axis)

    def without(self, axis: int, odd: Bool[np.ndarray, " lines"]) -> "Grid":
        if odd.all():
            raise Skip(UNKNOWN)
        if not odd.any():
            return self
        index = (slice(None), ~odd) if axis else ~odd
        rows, kept = (self.rows, self.kept[~odd]) if axis else (self.rows[~odd], self.kept)
        return Grid(
            Column(self.cells.codes[index], self.cells.values), self.kinds[index], rows, kept
        )


def _row_role(name: str, context: Context) -> str | None:
    """A row named "correct" can only be the key: right and wrong need a row per LLM."""
    if "%" in name or "#" in name:  # "% correct"
        return None
    role = "key" if columns.simple(name) == "correct" else columns.role_of(name, context.columns)
    return "key" if columns.simple(name) in ("answers", "correct_answers", "solutions") else role


def _layout(table: Table, side: Column, roles: dict[str, int], context: Context) -> str | None:
    if context.layout in ("llm-rows", "item-rows"):
        return context.layout
    if any(_row_role(name, context) == "key" for name in side.values if len(name) < 80):
        return "llm-rows"
    if "key" in roles or (roles.keys() & {"item", "question"} and "model" not in roles):
        # "id" alone may as well number the LLMs.
        plain_id = "item" in roles and table.header[roles["item"]].lower() in ("id", "index")
        doubt = (
            plain_id and not roles.keys() & {"key", "question"} and "item" not in context.columns
        )
        return None if doubt else "item-rows"
    return "llm-rows" if "model" in roles and "item" not in roles else None


class _Wide:
    """A table as a grid of LLMs by items, from which lines that hold no answers are dropped."""

    def __init__(self, table: Table, roles: dict[str, int], context: Context) -> None:
        self.table, self.context = table, context
        unnamed = [j for j, title in enumerate(table.header) if title in ("", "Unnamed: 0")]
        label = roles.get("model", roles.get("item", roles.get("question", next(iter(unnamed), 0))))
        side = table.column(label)
        self.layout = _layout(table, side, roles, context)
        self.by_item = by_item = self.layout == "item-rows"
        if by_item and label == roles.get("key"):
            raise Skip("the items have no ids", loud=True)
        texts = (
            option_texts(table)[0] if by_item and ("question" in roles or "key" in roles) else []
        )
        bare = bool(texts) and len(table.header[texts[0]]) == 1
        self.texts = texts = [] if bare and "question" not in roles else texts
        aside = {label, *unnamed, *texts}
        aside |= {j for role, j in roles.items() if role in (*_ABOUT_ITEMS, "item")}
        if by_item:
            found = columns.candidates(table.header, {})
            aside |= {j for role in ("key", "item", "benchmark") for j in found[role]}
        if not (others := [j for j in range(len(table.header)) if j not in aside]):
            raise Skip(UNKNOWN)
        block = table.column(*others)
        codes = block.codes.reshape(len(others), -1)
        top = [unguard(table.header[j]) if table.guarded else table.header[j] for j in others]
        left = [side.values[code] for code in side.codes]
        codes, self.llms, self.ids = (codes, top, left) if by_item else (codes.T, left, top)

        self.about = {"item": Column(np.arange(len(self.ids)), self.ids).recode(str)}
        named = [None if by_item else _row_role(name, context) for name in self.llms]
        for role in _ABOUT_ITEMS:
            if by_item and role in roles:
                self.about[role] = table.column(roles[role])
            elif named.count(role) > 1:
                raise table.error(None, f"two rows could be the {role}. Rename or remove one.")
            elif role in named:
                self.about[role] = Column(codes[named.index(role)], block.values)
        if by_item and label == roles.get("question") and max(map(len, self.ids)) > 200:
            del self.about["item"]
        kinds = np.array([_kind(text) for text in block.values], np.int8)
        letters = {text.upper() for text in block.values if len(text) == 1 and text.isalpha()}
        if letters <= {*"TFYN"} and (letters & {*"TY"} or "key" not in self.about):
            kinds[[text.upper() in letters for text in block.values]] = Kind.TRUTH
        grid = Grid(Column(codes, block.values), kinds[codes], *map(np.arange, codes.shape))
        self.grid = grid.without(0, np.array([role in _ABOUT_ITEMS for role in named]))
        self.left_out: list[tuple[int, str, bool]] = []

    def drop(self, axis: int, odd: np.ndarray, *, loud: bool) -> None:
        names, places = (self.ids, self.grid.kept) if axis else (self.llms, self.grid.rows)
        self.left_out += [(axis, names[k], loud) for k in places[odd]]
        self.grid = self.grid.without(axis, odd)

    def report(self) -> None:
        for axis in (0, 1):
            lines = "columns" if self.by_item != bool(axis) else "rows"
            if names := [name for a, name, loud in self.left_out if a == axis and loud]:
                text = f"{self.table.name}: these {lines} hold no answers and are left out"
                self.context.account.warn(text, some(names))
            if names := [name for a, name, loud in self.left_out if a == axis and not loud]:
                self.context.account.note(f"Not {'items' if axis else 'LLMs'}, so left out", *names)

    def keys(self) -> list[str]:
        key = self.about.get("key")
        return [key.at(i) for i in self.grid.kept] if key else [""] * len(self.grid.kept)

    def drop_named(self) -> int:
        """Totals, and columns whose names say what they are. Returns how many of the latter."""
        described = 0
        for axis in (0, 1):
            names, places = (self.ids, self.grid.kept) if axis else (self.llms, self.grid.rows)
            simple = [columns.simple(re.sub("[%#]", "n ", names[k][:60])) for k in places]
            unkeyed = ~np.array([*map(cells.is_option, self.keys())]) if axis else True
            total = np.array([bool(_SUMMARY.fullmatch(name)) for name in simple]) & unkeyed
            about = np.zeros(len(simple), bool)
            if self.by_item and not axis:
                about = np.array([*map(is_description, simple)])
            elif axis and not self.by_item:  # only before or after the items, which have any names
                for order in (range(len(simple)), range(len(simple))[::-1]):
                    edge = itertools.takewhile(
                        lambda k, s=simple, t=total: t[k] or is_description(s[k]), order
                    )
                    about[list(edge)] = True
                about &= ~total & unkeyed & (about.mean() < 1)
            # One that could as well hold answers is not left out in silence.
            kinds = (Kind.BIT, Kind.TRUTH) if axis else (Kind.LETTER,)
            doubt = about & ~total & (self.grid.share(axis, *kinds) == 1)
            described += int(about.sum())
            self.drop(axis, doubt, loud=True)
            self.drop(axis, (total | about)[~doubt], loud=False)
        return described

    def spelled(self) -> np.ndarray:
        """For each LLM, the share of its cells that give an option's text or state one."""
        grid, found = self.grid, np.zeros(len(self.grid.rows))
        classes = {key.casefold() for key in self.keys()} - {""}
        texts = [self.table.column(j) for j in self.texts]
        for j in np.flatnonzero(grid.share(0, Kind.TEXT, Kind.AMOUNT, Kind.FRACTION) > 0.2):
            filled, hits = np.flatnonzero(grid.kinds[j] != Kind.BLANK), []
            for k in filled[:: len(filled) // _SAMPLE + 1]:
                i, text = int(grid.kept[k]), grid.cells.values[grid.cells.codes[j, k]]
                listed = self.about["options"].at(i) if "options" in self.about else ""
                options = cells.option_list(listed) or [column.at(i) for column in texts]
                is_class = text.casefold() in classes and len(classes) <= 10
                hits.append(is_class or choice_of_text(text, 26, options) >= 0)
            found[j] = np.mean(hits)
        return found

    def holds_choices(self) -> bool:
        """Whether the cells are options, not right and wrong. If so, other lines are dropped."""
        if "key" not in self.about and self.context.keys is None:
            return False
        if "key" in self.about and not self.by_item:  # a column about the LLMs: family, remarks
            unkeyed = np.array([not cells.is_option(key) for key in self.keys()])
            labelled = self.grid.share(1, Kind.BIT, Kind.TRUTH, Kind.LETTER, Kind.NUMBER) > 0
            if unkeyed.mean() <= 0.5 or not self.spelled().any():
                self.drop(1, unkeyed & ~labelled, loud=False)
        grid, keys = self.grid, {key for key in self.keys() if key}
        top = max((k[1] for k in map(labels.label, keys) if k and k[1] < 26), default=26)
        within = grid.cells.map(lambda text: cells.option_number(text) <= max(top + 1, 5), bool)
        in_range = (within & (grid.kinds == Kind.NUMBER)).sum(1) + (grid.kinds == Kind.BIT).sum(1)
        numbers = in_range / np.maximum((grid.kinds != Kind.BLANK).sum(1), 1)
        worded = grid.share(0, Kind.LETTER) + self.spelled()
        marks = grid.share(0, Kind.BIT) == grid.share(0, Kind.BIT, Kind.NUMBER)
        truths = (
            cells.share(list(keys), lambda key: cells.is_truth_word(key) or key in "TFYN") > 0.5
        )
        if truths and keys & {*"TFYN"} != {"F"}:
            worded += grid.share(0, Kind.TRUTH)
        if not (worded > 0.2).any() and not ((numbers > 0.5) & ~marks).any():
            if not self._bits_are_choices(keys, truths):
                return False
            marks[:] = False
        amounts = grid.share(0, Kind.BIT, Kind.NUMBER, Kind.FRACTION, Kind.AMOUNT) > 0.5
        odd = amounts & (numbers <= 0.5) & (worded <= 0.5)
        # Beside letters, numbers are marks or counts, unless the user says that they are options.
        told = self.context.count_from is not None or self.context.choices_from is not None
        if (worded > 0.5).any() and not told:
            odd |= amounts & (worded <= 0.5)
        if self.by_item:
            odd |= grid.filled(0) & (worded + numbers < 0.2)
            odd |= amounts & marks & (worded <= 0.5) & (top > 2) & (len(grid.kept) > 20)
        self.drop(0, odd, loud=True)
        if {key.lower() for key in keys} == {"true", "false"}:
            way = flags({"correct": "{model}" if self.by_item else "{item}"})
            text = f"True and false are read as answers. If they say who is right, give {way}"
            self.context.account.warn(f"{text}. In", self.table.name)
        return True

    def _bits_are_choices(self, keys: set[str], truths: bool) -> bool:
        """Cells of 0 and 1 may be options, not verdicts, if the keys are 0 and 1 as well."""
        binary = truths or {labels.label(key) for key in keys} <= {(False, 0), (False, 1)}
        if not keys or not binary or not (self.grid.share(0, Kind.BIT) > 0.5).any():
            return False
        if self.context.count_from is None:
            raise self.table.error(
                None,
                "its cells and keys are all 0 or 1, so the cells could be options or right and "
                "wrong. Give `--count-from 0` if they are options; otherwise "
                f"{flags({'correct': '{model}' if self.by_item else '{item}'})}.",
            )
        return True

    def keep_scores(self, described: int) -> None:
        """Leave the lines of right and wrong, or of scores from 0 to 1."""
        for axis in (0, 1) if (self.grid.kinds >= Kind.NUMBER).any() else ():
            self.drop(axis, self._summaries(axis), loud=True)
        columns_axis, grid = int(not self.by_item), self.grid
        digits, words = (Kind.BIT, Kind.FRACTION), (Kind.TRUTH,)
        shares = [grid.share(columns_axis, *kinds) for kinds in (digits, words)]
        numeric = (shares[0] > 0.5).sum() >= (shares[1] > 0.5).sum()
        stray = grid.share(columns_axis, Kind.NUMBER, Kind.AMOUNT, Kind.LETTER)
        good = (shares[0] + shares[1] > 0.5) & (stray <= 0.05)
        # One column of yes and no beside many of 1 and 0 is a remark.
        unlike = good & (shares[int(numeric)] == 1)
        good &= ~unlike | (4 * unlike.sum() > good.sum()) | self.by_item
        odd = ~good & grid.filled(columns_axis)
        options = odd & (grid.share(columns_axis, Kind.BIT, Kind.NUMBER, Kind.LETTER) > 0.8)
        if options.sum() > max(1, good.sum() / 5) or (options.any() and good.sum() < 2):
            lettered = grid.share(columns_axis, Kind.LETTER).mean() > 0.8
            if (self.layout or lettered) and len(grid.kept) > 2 and options.mean() > 0.3:
                raise Skip(
                    "a wide table of choices needs a row or column named key, or --key-file",
                    loud=True,
                )
            raise Skip(UNKNOWN)
        if (odd.any() or described) and good.sum() < max(2, odd.sum() + described - 1):
            raise Skip(UNKNOWN)
        texts = grid.share(columns_axis, Kind.TEXT, Kind.TRUTH) > 0.5
        self.drop(columns_axis, odd & ~texts, loud=True)
        self.drop(columns_axis, (odd & texts)[~(odd & ~texts)], loud=False)
        scores = self.grid.share(1 - columns_axis, *digits, *words)
        amounts = self.grid.share(1 - columns_axis, Kind.NUMBER, Kind.AMOUNT) > 0
        self.drop(1 - columns_axis, (scores < 0.5) & amounts, loud=True)
        fractions = self.grid.share(0, Kind.FRACTION)
        if (fractions == 0).mean() >= 0.5:  # LLMs are scored alike
            self.drop(0, fractions > 0.5, loud=True)
        exact = self.grid.share(0, Kind.BIT, Kind.TRUTH).mean()
        if exact < 0.1 and not self.context.layout:  # statistics of items, or a leaderboard
            if (
                "key" in self.about
                or len(self.grid.rows) < 2
                or (not self.by_item and len(self.grid.kept) < 20)
            ):
                raise Skip(UNKNOWN)
            raise Skip(
                "its cells could be statistics or the scores of answers; for scores give "
                f"`--tasks all --layout {self.layout or 'llm-rows'}`",
                loud=self.context.tasks == "all",
            )

    def _summaries(self, axis: int) -> np.ndarray:
        """The first or last line, if it is the sum, the mean or the percentage of the others."""
        cells_ = self.grid.cells
        values = np.moveaxis(cells_.map(cells.credit, np.float32), axis, 0)
        values, found = np.where(values < 0, np.nan, values), np.zeros(len(values), bool)
        for k in (0, len(values) - 1) if len(values) > 2 else ():
            line = np.array([number(cells_.values[c]) for c in cells_.codes.take(k, axis)], float)
            total = np.nansum(rest := np.delete(values, k, 0), 0)
            mean = total / np.maximum((rest >= 0).sum(0), 1)
            ways = ((total, 0.006), (mean, 0.006), (100 * mean, 0.6))
            fits = any((abs(line - way) < near).all() for way, near in ways)
            found[k] = fits and not np.isin(line, (0, 1)).all()
        return found

    def check_sets(self) -> None:
        """Warn if each LLM seems to have several columns, whose names we do not know."""
        names = [self.llms[j] for j in self.grid.rows]
        parts = [
            match.groups() for name in names if (match := re.fullmatch(r"(.+)([_ .][^_ .]+)", name))
        ]
        stems, ends = ({part[k] for part in parts} for k in (0, 1))
        bare = stems & {*names}
        whole = (
            len(stems) > 1 and len(parts) == len(stems) * len(ends) and len(ends) + bool(bare) > 1
        )
        if self.by_item and whole and not any(_VARIANT.fullmatch(end[1:].lower()) for end in ends):
            way = ",".join(name for name in names if name in bare) or f"{{model}}{parts[0][1]}"
            role = "correct" if (self.grid.share(0, Kind.BIT, Kind.TRUTH) == 1).all() else "choice"
            self.context.account.warn(
                f"Each column is read as an LLM, but their names come in sets ({some(names, 4)}). "
                f"If each set is one LLM, give the column that counts, as in {flags({role: way})}",
                self.table.name,
            )


def read_wide(table: Table, roles: dict[str, int], context: Context) -> list[Sheet]:
    wide = _Wide(table, roles, context)
    described = wide.drop_named()
    if not (chosen := wide.holds_choices()):
        wide.keep_scores(described)
    if not wide.grid.filled(0).any():
        raise Skip(UNKNOWN)
    if wide.layout is None:
        ways = ["`--layout llm-rows`", "`--layout item-rows`"]
        raise Skip(
            "its rows could be LLMs or items; name the first column model or item, or give "
            + " or ".join(ways[:: 1 if len(wide.llms) <= len(wide.ids) else -1]),
            loud=True,
        )
    grid, llms, ids = wide.grid, wide.llms, wide.ids
    rows, kept = grid.rows, grid.kept

    def error(cell: Any, message: str) -> InputError:
        j, i = rows[cell // len(kept)], kept[cell % len(kept)]
        row, title = (i, llms[j]) if wide.by_item else (j, ids[i])
        return table.error(int(row), f"column {title!r}: {message}")

    item_of = np.tile(kept, len(rows))
    fields = Fields({role: column.take(item_of) for role, column in wide.about.items()}, error)
    fields.option_texts = [table.column(j).take(item_of) for j in wide.texts]
    _check_distinct([llms[j] for j in rows], "model")
    if "benchmark" not in wide.about and "question" not in wide.about:
        _check_distinct([ids[i] for i in kept if ids[i]], "item")
    fields.columns["model"] = Column(np.repeat(rows, len(kept)), llms)
    flat = Column(grid.cells.codes.ravel(), grid.cells.values)
    fields.columns["choice" if chosen else "correct"] = flat
    found = read_items(fields.named(table.benchmark), context)
    choice, credit = np.full(len(flat.codes), MISSING, np.int8), None
    if chosen:
        choice = answers.choices(flat, found, worded=True)
        choice[flat.blank()] = MISSING
    else:
        credit = answers.credits(fields, strict=False)
    sheets = split(table, fields, found, Answers(choice), credit, context)
    wide.report()
    wide.check_sets()
    for sheet in sheets:  # a lone column may be named for what it holds, as "guess" is
        sheet.run.guessed = wide.by_item and len(rows) == 1
    return sheets


def _check_distinct(names: list[str], role: str) -> None:
    if len(set(names)) < len(names):
        seen: set[str] = set()
        twice = next(name for name in names if name in seen or seen.add(name))
        raise Skip(f"the {role} {twice!r} appears twice", loud=True)
