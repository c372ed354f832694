"""Which option is right. A column is read in one way throughout, and never by a guess."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from nrmjax.collectors.layouts import as_text
from nrmjax.data.responses import LETTERS
from nrmjax.errors import InputError, some, warn
from nrmjax.files.records import Records

_FIELDS = ("key", "answer", "answerkey", "answer_key", "correct_answer", "correct_option",
           "answer_index", "answer_idx", "label", "target", "gold", "correct", "cop")  # fmt: skip

Options = tuple[list[str], list[str]]  # the texts and their labels


def _find(value: str, among: Sequence[str]) -> int | None:
    return among.index(value) if among.count(value) == 1 else None


def _by_label(value: str, options: Options) -> int | None:
    return _find(value.strip("().").upper(), [label.upper() for label in options[1]])


def _counting_from(start: int) -> Callable[[str, Options], int | None]:
    def read(value: str, options: Options) -> int | None:
        numbers = [str(start + k) for k in range(len(options[0]))]
        return _find(value.removesuffix(".0"), numbers)

    return read


KEY_FORMATS: dict[str, Callable[[str, Options], int | None]] = {
    "letter": _by_label,
    "text": lambda value, options: _find(value, options[0]),
    "from0": _counting_from(0),
    "from1": _counting_from(1),
}


def check_key(row: Mapping[str, Any], place: str, options: Options) -> None:
    """Refuse a row whose key names no option, however the column is read."""
    values = [value for name in _FIELDS if (value := as_text(row.get(name)))]
    if all(read(value, options) is None for value in values for read in KEY_FORMATS.values()):
        problem = f"{values[0][:60]!r} is none of its options" if values else "is empty"
        raise InputError(f"{place}: the key {problem}. Write the right option's letter.")


def read_keys(
    records: Records, options: list[Options], key_format: str | None, from_zero: Sequence[str]
) -> list[int]:
    """Each row's key, from 0, out of the first field that can be read in only one way.

    `from_zero` names the fields whose declared type counts from 0.
    """
    if key_format is not None and key_format not in KEY_FORMATS:
        raise InputError(f"key_format is {key_format!r}. Use one of {some(KEY_FORMATS)}.")
    fields = [name for name in _FIELDS if any(as_text(row.get(name)) for _, row in records.rows)]
    if not fields:
        raise InputError(
            f"{records.source}: no key among the fields {some(records.rows[0][1], 12)}. "
            "Put the right option's letter in `answer`."
        )
    readings, errors = [], []
    for name in fields:
        declared = "from0" if name in from_zero else None
        try:
            readings.append((name, _read_field(records, name, options, key_format or declared)))
        except InputError as error:
            errors.append(error)
    if not readings:
        raise errors[0]
    (name, keys), *others = readings
    for other, other_keys in others:
        if differ := [i for i, key in enumerate(keys) if key != other_keys[i]]:
            problem = f"{records.rows[differ[0]][0]}: `{name}` and `{other}` give different keys"
            if len(differ) > len(keys) / 2:
                raise InputError(f"{problem}, as in most rows. Remove the one that is not the key.")
            warn(f"{problem} ({len(differ):,} such rows). Using `{name}`.")
    return keys


def _read_field(records: Records, name: str, options: list[Options], only: str | None) -> list[int]:
    values = [as_text(row.get(name)) for _, row in records.rows]
    readings = {
        form: [read(value, row) for value, row in zip(values, options, strict=True)]
        for form, read in KEY_FORMATS.items()
        if only in (None, form)
    }
    complete = {
        form: [key for key in keys if key is not None]
        for form, keys in readings.items()
        if None not in keys
    }
    if not complete:
        form, nearest = min(readings.items(), key=lambda pair: pair[1].count(None))
        i = nearest.index(None)
        raise InputError(
            f"{records.rows[i][0]}: `{name}` is {values[i][:60]!r}, which is not one of its "
            f"{len(options[i][0])} options (read as: {form}). "
            f"Write every key as a letter, here A to {LETTERS[len(options[i][0]) - 1]}."
        )
    keys = next(iter(complete.values()))
    if "letter" not in complete and any(other != keys for other in complete.values()):
        raise InputError(
            f"{records.source}: the keys in `{name}` can be read as {' or '.join(complete)}, and "
            "the data cannot tell which. Say so with --key-format (key_format= in Python)."
        )
    return keys
