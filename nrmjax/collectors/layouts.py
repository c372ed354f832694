"""One row's question and options, which must be complete since they will be asked."""

from collections.abc import Mapping, Sequence
from typing import Any

from nrmjax.data.limits import MAX_OPTIONS
from nrmjax.data.responses import LETTERS
from nrmjax.errors import InputError, some
from nrmjax.files.fields import OPTION_LISTS, PASSAGES, QUESTIONS, option_columns, parse_list
from nrmjax.files.rows import cell_text


def as_text(value: Any) -> str:
    return cell_text(value).strip()


def first_filled(row: Mapping[str, Any], names: Sequence[str]) -> str:
    return next((text for name in names if (text := as_text(row.get(name)))), "")


def is_mmlu_pro(row: Mapping[str, Any]) -> bool:
    return {"question_id", "category", "options", "answer_index"} <= row.keys()


def question_and_options(row: Mapping[str, Any], place: str) -> tuple[str, list[str], list[str]]:
    """The question, its options, and the labels by which the row itself calls them."""
    if isinstance(inner := row.get("question"), Mapping):
        row = {**row, "question": None, **inner}
    question = first_filled(row, QUESTIONS)
    if not question:
        raise InputError(
            f"{place}: no question among the fields {some(row, 12)}. Put it in `question`."
        )
    passages = [name for name in PASSAGES if as_text(row.get(name))]
    if not all(isinstance(row[name], str | float) for name in passages):
        raise InputError(f"{place}: its context is not text. Join it into one string.")
    question = "\n\n".join([*(as_text(row[name]) for name in passages), question])
    options, labels = _options(row, place)
    padding = ("", "N/A") if is_mmlu_pro(row) else ("",)
    while options and options[-1] in padding:
        options.pop()
    if not 2 <= len(options) <= MAX_OPTIONS:
        raise InputError(
            f"{place}: found {len(options)} options; there must be 2 to {MAX_OPTIONS}. "
            "Give a list in `options`, or columns A, B, C, …"
        )
    if "" in options:
        raise InputError(f"{place}: option {LETTERS[options.index('')]} is empty. Fill it in.")
    return question, options, (labels or list(LETTERS))[: len(options)]


def _options(row: Mapping[str, Any], place: str) -> tuple[list[str], list[str] | None]:
    name = next((name for name in OPTION_LISTS if as_text(row.get(name))), None)
    if name is None:
        return _from_columns(row, place), None
    value = row[name]
    if isinstance(value, str) and (value := parse_list(value.strip())) is None:
        raise InputError(
            f"{place}, {name}: cannot read {row[name].strip()[:60]!r} as a list. "
            'Write it as JSON: ["one", "two"].'
        )
    if isinstance(value, Mapping):
        if "text" in value:
            labels = value.get("label")
            return _texts(value["text"], place), None if labels is None else _texts(labels, place)
        labels = [label for label in value if as_text(value[label])]
        if all(len(str(label)) == 1 for label in labels):
            labels.sort()
        return _texts([value[label] for label in labels], place), _texts(labels, place)
    if hasattr(value, "__iter__") and all(isinstance(x, Mapping) and "text" in x for x in value):
        labels = _texts([x.get("label") for x in value], place)
        return _texts([x["text"] for x in value], place), labels if all(labels) else None
    return _texts(value, place), None


def _texts(values: Any, place: str) -> list[str]:
    is_list = hasattr(values, "__len__") and not isinstance(values, str | set | Mapping)
    if not is_list or any(isinstance(value, list | Mapping) for value in values):
        raise InputError(f"{place}: the options are not a list of texts. Write them as one.")
    return [as_text(value) for value in values]


def _from_columns(row: Mapping[str, Any], place: str) -> list[str]:
    found = option_columns(row)
    if len(found) > 1:
        raise InputError(f"{place}: two sets of columns look like options. Remove one.")
    return [as_text(row[name]) if name else "" for name in (found[0] if found else ())]
