"""The CSV files of the original MMLU script: `results_<model>/<subject>.csv`."""

import math
import re
from collections.abc import Iterator

from nrmjax.data.checks import UNPARSED
from nrmjax.files import rows
from nrmjax.files.sources import Source
from nrmjax.readers.context import Context
from nrmjax.readers.formats.documents import key_of
from nrmjax.readers.formats.grading import Format, grade
from nrmjax.readers.record import Item, Record, Run, Scoring
from nrmjax.readers.sheet import Sheet

_VERDICTS = {"true": 1, "1": 1, "false": 0, "0": 0}


def is_results(head: bytes) -> bool:
    """The question, four options and key come before the results, numbered or renamed."""
    header = head.partition(b"\n")[0]
    numbered = re.search(rb"0\W1\W2\W3\W4\W5\W[^,;\t]+_correct", header)
    return bool(numbered or re.match(rb"(?:[^,]*,){6,7}([^,]+)_correct,\1_choiceA_probs", header))


def read_results(source: Source, context: Context) -> Iterator[Sheet]:
    (_, header), *lines = rows.text_rows(source, lambda row: len(row) > 6)
    task = f"mmlu_{source.path.stem.removesuffix('_test')}"
    models = [title.removesuffix("_correct") for title in header if title.endswith("_correct")]
    start = header.index(f"{models[0]}_correct") - 6

    def records(model: str) -> Iterator[Record]:
        for number, (source.place, cells) in enumerate(rows.under(header, iter(lines))):
            row = dict(zip(header, cells, strict=True))
            question, *options, key = cells[start:][:6]
            text = (question, tuple(options), task, number)
            item = Item(task, str(number), key_of(key, ()), len(options), True, *text)
            verdict = {"correct": _VERDICTS.get(row[f"{model}_correct"].lower())}
            if f"{model}_choiceA_probs" not in row:
                yield Record(item, verdict, judged=True)
                continue
            probs = [rows.number(row[f"{model}_choice{letter}_probs"]) for letter in "ABCD"]
            if not all(p is not None and 0 <= p <= 1 for p in probs):
                raise source.error("a probability is not from 0 to 1. Correct it.")
            if len(set(probs)) == 1:  # no letter was among the top 100 tokens
                yield Record(item, verdict, choice=UNPARSED, guessed=True)
            else:
                yield Record(item, verdict, scores=[math.log(p) if p else -math.inf for p in probs])

    for model in models:
        run = Run(model, task, "MMLU", source.name, str(source.path))
        if f"{model}_choiceA_probs" in header:
            run.protocol = {"scoring": Scoring.LETTERS, "reading": "raw"}
        yield from grade(run, records(model), context)


FORMAT = Format("MMLU", lambda row: False, read_results)
