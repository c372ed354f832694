"""The CSV files of the original MMLU script: `results_<model>/<subject>.csv`."""

from collections.abc import Iterator
from pathlib import PurePath

import numpy as np

from nrmjax.data.checks import MISSING, UNPARSED, WRONG
from nrmjax.readers.record import LETTER_SCORES, NO_KEY, RIGHT, Item, Record, Run
from nrmjax.readers.tables import answers, cells
from nrmjax.readers.tables.fields import Fields
from nrmjax.readers.tables.table import Table
from nrmjax.replies import labels


def _question_columns(table: Table) -> list[int]:
    """The question, four options and key: numbered, or renamed but still before the results."""
    header, numbered = table.header, [str(k) for k in range(6)]
    first = next((j for j, title in enumerate(header) if title.endswith("_correct")), None)
    if first is None:
        return []
    if set(numbered) <= set(header):
        return [header.index(title) for title in numbered]
    scripted = header[first].removesuffix("correct") + "choiceA_probs" in header
    return list(range(first - 6, first)) if scripted and first in (6, 7) else []


def is_mmlu(table: Table) -> bool:
    return bool(_question_columns(table))


def name_columns(table: Table) -> None:
    """Other scripts keep the numbered header of MMLU's questions, and add columns of their own."""
    numbered = [str(k) for k in range(6)]
    if set(numbered) <= set(table.header):
        places = [table.header.index(title) for title in numbered]
        asks = cells.share(table.sample(places[0]), lambda text: len(text) > 8) > 0.5
        if asks and cells.share(table.sample(places[5]), cells.is_letter) > 0.9:
            for j, title in zip(places, ("question", *"ABCD", "key"), strict=True):
                table.header[j] = title


def read_mmlu(table: Table) -> Iterator[Record]:
    subject = PurePath(table.path).stem.removesuffix("_test")
    task = f"mmlu_{subject}"
    question, *options, key = map(table.column, _question_columns(table))
    items = []
    for row in range(len(table.lines)):
        index = labels.letter(key.at(row))
        texts = tuple(column.at(row) for column in options)
        index = NO_KEY if index is None else index
        items.append(Item(task, str(row), index, 4, True, question.at(row), texts, task, row))
    for j, title in enumerate(table.header):
        if not title.endswith("_correct"):
            continue
        model = title.removesuffix("_correct")
        run = Run(model, task, "MMLU", table.name, table.path)
        stated = answers.credits(Fields({"correct": table.column(j)}, table.error), strict=True)
        stated[stated < 0] = np.nan
        titles = [f"{model}_choice{letter}_probs" for letter in "ABCD"]
        if not set(titles) <= set(table.header):
            for item, right in zip(items, stated, strict=True):
                yield Record(run, item, {1: RIGHT, 0: WRONG}.get(right, MISSING))
            continue
        run.protocol = {"scoring": LETTER_SCORES, "reading": "raw"}
        run.has_mass = False
        probs = np.column_stack([table.numbers(table.header.index(name)) for name in titles])
        if (bad := ~((probs >= 0) & (probs <= 1)).all(1)).any():
            raise table.error(bad.argmax(), "a probability is not from 0 to 1. Correct it.")
        with np.errstate(divide="ignore"):
            scores = np.log(probs)
        for item, row, right in zip(items, scores.tolist(), stated.tolist(), strict=True):
            if min(row) == max(row):  # no letter was among the top 100 tokens
                yield Record(run, item, UNPARSED)
            else:
                yield Record(run, item, MISSING, row, right)
