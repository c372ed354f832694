"""Which column plays which role. Names propose, the cells decide, and real doubt is refused."""

import itertools
import re
import statistics
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from nrmjax.data.content import plain
from nrmjax.files.rows import number
from nrmjax.readers import columns
from nrmjax.readers.columns import simple
from nrmjax.readers.context import Context
from nrmjax.readers.tables import cells
from nrmjax.readers.tables.reshape import option_texts
from nrmjax.readers.tables.table import Table, combine, flags, joined
from nrmjax.replies import labels
from nrmjax.replies.answers import by_text

_VERDICT = re.compile(
    r"((is|was|model|llm|pred|answer|exact|judged?)_)*(correct|right|hit|match|matched|matches|ok)"
    r"(_(flag|bool|answer|pred|prediction))?|eval|evaluation|grade|graded"
)
_ENOUGH = 8  # rows, to tell by the options that a column never names


class Contents:
    """What the columns of a table hold, judged by a sample of its rows.

    `lists` is the one column that lists the options, or a column for each, if either is known.
    """

    def __init__(self, table: Table, lists: Sequence[int]) -> None:
        self.table, self._lists = table, lists
        self._options: Sequence[Sequence[str] | None] | None = None
        self._named: dict[int, list[labels.Label | None]] = {}

    def share(self, j: int, test: Callable[[str], object]) -> float:
        return cells.share(self.table.sample(j), test)

    def blank(self, j: int) -> bool:
        return all(map(cells.is_blank, self.table.sample(j))) and bool(
            self.table.column(j).blank().all()
        )

    def options(self) -> Sequence[Sequence[str] | None]:
        if self._options is None:
            series = self._lists if len(self._lists) > 1 else option_texts(self.table)[0]
            texts = zip(*map(self.table.sample, series), strict=True)
            one = self.table.sample(self._lists[0]) if len(self._lists) == 1 else ()
            lists = map(cells.option_list, one)
            self._options = [*lists] or [*texts] or [None] * len(self.table.sample(0))
        return self._options

    def named(self, j: int) -> list[labels.Label | None]:
        """The option that each cell names. An option's text counts as its letter."""
        if j not in self._named:
            found = [labels.label(text) for text in self.table.sample(j)]
            for row, text in enumerate(self.table.sample(j)):
                if text and not found[row] and (k := by_text(text, self.options()[row])) >= 0:
                    found[row] = (True, k)
            self._named[j] = found
        return self._named[j]

    def names_options(self, j: int) -> bool:
        pairs = zip(self.table.sample(j), self.named(j), strict=True)
        said = [bool(k) or cells.is_truth_word(t) for t, k in pairs if not cells.is_blank(t)]
        return 2 * sum(said) >= max(len(said), 1)

    def matches(self, a: int, b: int) -> list[bool | None]:
        """Row by row, whether two columns name one option, under the numbering that suits best."""
        pairs = list(zip(self.named(a), self.named(b), strict=True))
        texts = zip(self.table.sample(a), self.table.sample(b), strict=True)
        words = [
            x.lower() == y.lower() if cells.is_truth_word(x) and cells.is_truth_word(y) else None
            for x, y in texts
        ]
        ways = (
            [
                x[1] - base * (not x[0]) == y[1] - base * (not y[0]) if x and y else same
                for (x, y), same in zip(pairs, words, strict=True)
            ]
            for base in (0, 1)
        )
        return max(ways, key=lambda way: way.count(True))

    def agree(self, a: int, b: int, least: float = 0.95) -> bool:
        found = self.matches(a, b)
        return found.count(True) >= least * (found.count(True) + found.count(False))

    def binary(self, j: int) -> bool:
        return self.share(j, cells.is_verdict) == 1

    def beyond_two(self, j: int) -> float:
        """The share of cells that name an option after the second."""
        found = [k[1] > 1 for k in self.named(j) if k and k[1] < 10]
        return sum(found) / max(len(found), 1)

    def judges(self, j: int, key: int, choice: int) -> bool:
        """Whether a column says, in most rows, if two others match."""
        pairs = zip(self.table.sample(j), self.matches(key, choice), strict=True)
        found = [cells.credit(text) == same for text, same in pairs if same is not None]
        return sum(found) > 0.9 * len(found)

    def length(self, j: int) -> float:
        return statistics.median([len(text) for text in self.table.sample(j) if text] or [np.inf])


def find_roles(table: Table, context: Context) -> dict[str, int]:
    """Each role's column. A column may be added to the table, for a benchmark's full name."""
    given = context.columns
    found = columns.candidates(table.header, given)
    for places in found.values():
        names = [simple(table.header[j]) for j in places]
        if names and names.count(names[0]) > 1:
            name = table.header[places[0]]
            raise table.error(None, f"two columns are named {name!r}. Rename or remove one.")
    # `convert` writes these beside `positional`. In other tables the names may mean anything.
    for role in {"runs", "gaps", "hash"} - given.keys():
        found[role] *= bool(found["positional"])
    if len(table.lines) and not (found["positional"] and found["key"] and found["choice"]):
        _settle_names(table, found, given)
        _settle_answers(Contents(table, found["options"][:1]), found, context)
    if len(table.lines):
        _settle_groups(table, found, given)
    return {role: places[0] for role, places in found.items() if places}


def _called(table: Table, names: Sequence[str], given: Mapping[str, str]) -> list[int]:
    places = {simple(title): j for j, title in enumerate(table.header) if simple(title) in names}
    return [
        j
        for name in names
        if (j := places.get(name, -1)) >= 0 and table.header[j] not in given.values()
    ]


def _settle_names(table: Table, found: dict[str, list[int]], given: Mapping[str, str]) -> None:
    """The columns that name the LLM and the item."""
    for j in {*_called(table, ["system"], given)} & {*found["model"]}:
        if cells.share(table.sample(j), lambda text: text.count(" ") > 3) > 0.5:  # a prompt
            found["model"].remove(j)
    if not found["model"] and not {"model", "revision"} & given.keys():
        found["model"], found["revision"] = found["revision"], []
    for j in [*found["choice"]] if "choice" not in given and "options" not in given else ():
        lists = cells.share(table.sample(j), cells.option_list) > 0.9
        if lists and simple(table.header[j]) == "choice":
            found["choice"].remove(j)
            found["options"].append(j)
    if not found["item"] and found["question"] and "question" not in given:
        values = table.column(found["question"][0]).values
        if all(len(value) <= 64 and " " not in value and value.isascii() for value in values):
            found["item"], found["question"] = found["question"], []
    if not found["item"] and not found["question"] and "question" not in given:
        found["question"] = _called(table, columns.PROMPTS, given)


def _settle_answers(contents: Contents, found: dict[str, list[int]], context: Context) -> None:
    """The key, the choice and the verdict, which go by one another's names."""
    table, given = contents.table, context.columns
    name = {j: simple(title) for j, title in enumerate(table.header)}
    keys, choices, marks = (
        [j for j in found[role] if role in given or not contents.blank(j)] or found[role][:kept]
        for role, kept in (("key", 0), ("choice", 1), ("correct", 0))
    )
    answer = next((j for j, title in name.items() if title == "answer"), None)
    answer = None if answer is None or table.header[answer] in given.values() else answer
    for j in [*marks] if "correct" not in given else ():
        valid = contents.share(j, lambda text: cells.credit(text) >= 0)
        if name[j] in ("correct", "right") and valid < 1:  # the correct answer, it may be
            if contents.share(j, labels.label) == 1 or (
                valid < 0.5 and (choices or contents.names_options(j))
            ):
                marks.remove(j)
                keys += [j] * ("key" not in given)
        elif name[j] in columns.VAGUE_VERDICTS:
            varied = len(set(table.sample(j))) > 1 or name[j] not in ("success", "passed", "result")
            amounts = contents.share(j, lambda t: cells.credit(t) < 0 and number(t) is not None)
            scores = valid >= 0.8 and amounts < 0.1
            if not scores or (choices and not varied):
                marks.remove(j)
    marks.sort(key=lambda j: name[j] in columns.VAGUE_VERDICTS and not contents.binary(j))
    choice = _choice(contents, choices, name) if choices else None

    # A `label` of 1 and 0 beside a column that names other options says who is right.
    for j in [*keys] if "key" not in given else ():
        others = [k for k in keys if k != j and contents.names_options(k)]
        if name[j] in columns.VAGUE_KEYS and j != answer and others and contents.binary(j):
            judged = choice is not None and not contents.agree(j, others[0])
            if contents.beyond_two(others[0]) or (judged and contents.judges(j, others[0], choice)):  # pyright: ignore
                keys.remove(j)
                marks += [j] * ("correct" not in given)
    if answer is not None and "choice" not in given and not contents.blank(answer):
        others = [j for j in keys if j != answer]
        if _answer_is_choice(contents, answer, others, choice, marks, context):
            keys, choice = others, answer
    found["key"] = [_key(contents, keys, choice, name)] if keys else []
    if not marks and keys and choice is not None and "correct" not in given:
        # To check our reading by, a likely name will do.
        marks = [
            j for j, title in name.items() if _VERDICT.fullmatch(title) and j not in (*keys, choice)
        ]
        marks = [j for j in marks if contents.binary(j)]
    found["choice"], found["correct"] = [] if choice is None else [choice], marks
    if found["key"] and choice is not None:
        _check_binary(contents, found["key"][0], choice, context)
    scores = any(columns.per_option(table.header, kind, given) for kind in ("p", "logprob"))
    if choice is None and not scores and len(marks) > 1 and not _VERDICT.fullmatch(name[marks[0]]):
        rivals = [j for j in marks[1:] if table.sample(j) != table.sample(marks[0])]
        rivals = [j for j in rivals if len({*table.sample(j)}) > 1]
        for j in rivals[:1]:
            text = f"Of several scores, {table.header[marks[0]]!r} counts; for another, give"
            context.account.warn(f"{text} {flags({}, '--metric', table.header[j])}", table.name)


def _choice(contents: Contents, choices: list[int], name: Mapping[int, str]) -> int:
    """A script's own reading of a reply goes before the reply."""
    bare = [j for j in choices if contents.names_options(j)] if len(choices) > 1 else []
    if not bare:
        return choices[0]
    if name[bare[0]] not in ("choice", *columns.EXTRACTED):
        for j in bare[1:]:
            if name[j] not in columns.REPLIES and not contents.agree(bare[0], j):
                a, b = (contents.table.header[k] for k in (bare[0], j))
                doubt = f"{a!r} and {b!r} differ, and either could be the LLM's choice"
                raise contents.table.ambiguous(doubt, {"choice": a}, {"choice": b})
    return bare[0]


def _answer_is_choice(
    contents: Contents,
    answer: int,
    keys: list[int],
    choice: int | None,
    marks: list[int],
    context: Context,
) -> bool:
    table, title = contents.table, contents.table.header[answer]
    named = [j for j in keys if contents.names_options(j)]
    firm = [j for j in keys if simple(table.header[j]) not in columns.VAGUE_KEYS]
    if not named and not firm and (contents.names_options(answer) or not keys):
        bare = option_texts(table)[0][:1]
        scores = any(columns.per_option(table.header, k, context.columns) for k in ("p", "logprob"))
        if choice is not None or scores or (bare and contents.share(bare[0], cells.is_float) > 0.9):
            return False
        if context.keys is not None:
            return not other_answers(contents, {answer, *keys})
        if marks and contents.names_options(answer) and contents.binary(marks[0]):
            doubt = f"column {title!r} could be the key or the LLM's choice"
            mark = table.header[marks[0]]
            also = {"correct": mark} if simple(mark) in columns.VAGUE_KEYS else {}
            raise table.ambiguous(doubt, {"key": title} | also, {"choice": title} | also)
        return False
    copies = [
        j for j in named if contents.agree(j, answer, 1) and True in contents.matches(j, answer)
    ]
    if choice is None:
        indexed = any(simple(table.header[j]).endswith(("_index", "_idx")) for j in copies)
        return not (indexed or (copies and (marks or other_answers(contents, {answer, *keys}))))
    # Beside a key, "answer" is the extracted label and "response" the whole reply.
    whole = simple(table.header[choice]) in columns.REPLIES
    return whole and not copies and (contents.names_options(answer) or bool(firm and not named))


def other_answers(contents: Contents, used: set[int]) -> list[int]:
    """The columns beside `used` whose letters or options' text could be an LLM's answers."""
    table = contents.table
    used = used | {*option_texts(table)[0]} if len(used) < len(table.header) else used
    return [
        j
        for j in range(min(len(table.header), 200))
        if j not in used
        and columns.role_of(table.header[j], {}) in (None, "key", "choice")
        and len(set(table.sample(j))) > 1
        and contents.length(j) < 200
        and sum(bool(k and k[0] and k[1] < 10) for k in contents.named(j))
        > len(table.sample(j)) / 2
    ]


def _key(contents: Contents, keys: list[int], choice: int | None, name: Mapping[int, str]) -> int:
    named = [j for j in keys if contents.names_options(j)] if len(keys) > 1 else keys
    if not named:  # text: the shortest is an answer, and the others explain it
        firm = [j for j in keys if name[j] not in columns.VAGUE_KEYS]
        return firm[0] if firm else min(keys, key=contents.length)
    firm = [j for j in named if name[j] not in columns.VAGUE_KEYS]
    rivals = [j for j in firm or named if not contents.agree(named[0], j)]
    if rivals and name[named[0]] != "key":
        a, b = (contents.table.header[j] for j in (named[0], rivals[0]))
        readings = [{"key": a}, {"key": b}]
        if choice is None:
            readings = [{"key": a, "choice": b}, {"key": b, "choice": a}]
        raise contents.table.ambiguous(
            f"{a!r} and {b!r} differ, and either could be the key", *readings
        )
    # Letters leave no doubt of what options count from, but numbered choices need numbered keys.
    numbered = choice is not None and contents.share(choice, str.isdecimal) > 0.5
    alike = [
        j for j in named if contents.agree(named[0], j, 1) and True in contents.matches(named[0], j)
    ]
    lettered = [j for j in alike if contents.share(j, cells.is_letter) == 1]
    return lettered[0] if lettered and not numbered else named[0]


def _check_binary(contents: Contents, key: int, choice: int, context: Context) -> None:
    """Nothing but 1 and 0, where the items have more options, is right and wrong."""
    table = contents.table
    a, b = table.header[key], table.header[choice]
    many = len(table.lines) >= _ENOUGH
    vague = simple(a) in columns.VAGUE_KEYS and "key" not in context.columns
    if vague and contents.binary(key) and len(set(table.sample(key))) > 1:
        numbered = contents.share(choice, str.isdecimal) > 0.5
        wide = len({k for k in contents.named(choice) if k}) > 2 and many
        if contents.beyond_two(choice) > 0.2 and (wide or not numbered):
            doubt = f"{a!r} holds only 1 and 0, so it could say who is right or be the key"
            raise table.ambiguous(doubt, {"correct": a}, {"key": a})
    if many and "choice" not in context.columns and contents.beyond_two(key) > 0.2:
        words = contents.share(choice, cells.is_letter) == 0
        if words and contents.binary(choice) and len(set(table.sample(choice))) > 1:
            doubt = f"{b!r} holds only 1 and 0, so it could say who is right or be the choice"
            raise table.ambiguous(doubt, {"correct": b}, {"choice": b})


def _varies(table: Table, j: int, within: Sequence[int]) -> bool:
    """Whether a column has two values, blanks aside, for one value of some others."""
    column = table.column(j).recode(plain)
    if len(column.values) < 2 or not len(rows := np.flatnonzero(~column.blank())):
        return False
    groups, first = combine([table.column(k).codes[rows] for k in within])
    return bool((column.codes[rows] != column.codes[rows][first][groups]).any())


def _settle_groups(table: Table, found: dict[str, list[int]], given: Mapping[str, str]) -> None:
    """The benchmark, the category within it, and the cluster."""
    item = found["item"][:1]
    if "benchmark" not in given:
        parts, finer = found["benchmark"][:1], found["benchmark"][1:]
        for j in itertools.chain(finer, _called(table, columns.PARTS, given)) if item else ():
            if _varies(table, j, parts + item):  # the ids start again in each
                parts.append(j)
        if len(parts) > 1:
            title = ",".join(table.header[j] for j in parts)
            table.unlisted |= {table.header[j] for j in parts}
            parts.insert(0, table.add(title, joined([table.column(j) for j in parts])))
        finer = [j for j in finer[::-1] if j not in parts and len(table.column(j).values) > 1]
        own = [j for j in _called(table, ["category"], given) if found["positional"]]
        found["benchmark"] = parts
        found["category"] = found["category"] if "category" in given else own or finer
    for j in [*found["cluster"]] if "cluster" not in given else ():
        if simple(table.header[j]) == "cluster":
            continue
        # What every item shares, or each LLM has its own of, is part of the prompt.
        within = found["benchmark"][:1] + item
        short = simple(table.header[j]) == "context" and max(map(len, table.sample(j))) < 40
        if short or len(table.column(j).values) < 2 or (item and _varies(table, j, within)):
            found["cluster"].remove(j)
