"""The question and options in a row of a data set, whose field names vary by benchmark."""

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from nrmjax.text.fields import OPTION_LISTS, PASSAGES, QUESTIONS, option_columns
from nrmjax.text.labels import are_labels, split_options

Text = tuple[str | None, tuple[str, ...] | None]

_LONG = 60  # characters; shorter fields are subjects, ids and the like
_FRAME = re.compile(r"\A(?:Question|Q):\s*|\s*(?:Options|Choices):\Z")


def _listed(value: Any) -> tuple[str, ...] | None:
    if type(value) is dict:
        value = value.get("text") or value.get("choices") or [value[k] for k in sorted(value)]
    if type(value) is not list or len(value) < 2:
        return None
    return tuple(map(str, value))


def _option_reader(doc: Mapping[str, Any]) -> Callable[[Any], tuple[str, ...] | None]:
    # Numbered fields come first: gpqa keeps the order it showed there, and labels in `choices`.
    for series in option_columns(doc):
        names = list(itertools.takewhile(bool, series))
        return lambda row: tuple(str(row[name]) for name in names if row.get(name) is not None)
    for name in (*OPTION_LISTS, "mc1_targets"):
        if name == "answers" and "label" not in doc:  # then they are all right answers
            continue
        if (options := _listed(doc.get(name))) and not _bare_letters(options):
            return lambda row: _listed(row.get(name))
    return lambda row: None


def _bare_letters(options: Sequence[str]) -> bool:
    return are_labels(options) and not any(map(str.isdigit, options[0]))


def without_options(text: str) -> Text:
    """Split text that lists its own options, dropping the "Question:" around it."""
    question, options = split_options(text) or (text, None)
    return _FRAME.sub("", question) if options else question, options


def text_reader(doc: Any) -> Callable[[Any, str], Text]:
    """A function that reads any row which has the fields of this one, given the row's prompt."""
    if not isinstance(doc, dict):
        return lambda row, prompt: (None, None)
    texts = [name for name, value in doc.items() if isinstance(value, str)]
    named = {name.lower(): name for name in reversed(texts)}
    fields = [named[name] for name in (*QUESTIONS, "text") if name in named][:1]
    # With no known field, all of the row's text stands for the question.
    fields = [named[name] for name in PASSAGES if name in named] + fields if fields else texts
    others = [name for name in texts if name not in fields]
    options_of = _option_reader(doc)
    only = fields[0] if len(fields) == 1 else None

    def read(row: Any, prompt: str) -> Text:
        question, options = row.get(only), options_of(row)
        if type(question) is not str:
            question = "\n".join(str(row[name]) for name in fields if row.get(name))
        if not options:
            question, options = without_options(question)
        for name in others:  # a passage under a name of the task's own
            if type(text := row.get(name)) is str and len(text) > _LONG:
                text, known = text.strip(), "\n".join((question or "", *(options or ())))
                if text in prompt and text not in known and (question or "").strip() not in text:
                    question = f"{text}\n{question}"
        return question or None, options

    return read
