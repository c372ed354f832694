"""Where the usual benchmark layouts keep a question's text and options. Names are in lower case."""

import ast
import re
import warnings
from collections.abc import Iterable
from typing import Any

from nrmjax.files import jsonio

# Of several question fields or lists, the earliest here counts. Every passage does.
QUESTIONS = (
    *("question", "question_stem", "stem", "input", "prompt", "query", "ctx", "goal"),
    *("sentence", "problem", "sent1", "hypothesis"),
)
PASSAGES = (
    *("context", "passage", "article", "flores_passage", "paragraph", "story", "narrative"),
    "premise",
)
OPTION_LISTS = ("options", "choices", "endings", "answers", "candidates")

_COLUMN = re.compile(r"(|op|(?:option|choice|answer|mc_answer|ending|sol)_?)([a-z]|[0-9]{1,2})")
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""


def field_name(name: object) -> str:
    """ "Model Name", "**model name**" and "model-name" all become "model_name"."""
    return re.sub(r"[\W_]+", "_", str(name).lower()).strip("_")


def option_columns(names: Iterable[str]) -> list[list[str | None]]:
    """Each series of fields such as A, B…, option_a…, choice1… or ending0…; None for a gap.

    A series of bare letters or numbers comes last.
    """
    families: dict[tuple[str, bool], dict[int, str]] = {}
    for name in names:
        if match := _COLUMN.fullmatch(name.lower()):
            digit = match[2].isdigit()
            number = int(match[2]) if digit else ord(match[2]) - ord("a")
            families.setdefault((match[1], digit), {})[number] = name
    found = []
    for (_, digit), columns in sorted(families.items(), key=lambda family: not family[0][0]):
        start = int(digit and 0 not in columns)
        if {start, start + 1} <= columns.keys():
            found.append([columns.get(n) for n in range(start, max(columns) + 1)])
    return found


def parse_list(text: str) -> Any:
    """A list or mapping in a cell: JSON, or as Python or NumPy prints it. None if it is neither."""
    if (found := jsonio.value(text)) is not None:
        return found
    try:
        with warnings.catch_warnings(action="error"):  # an unknown escape is not Python's printing
            if re.fullmatch(r"\[[\s,]*\]", re.sub(_QUOTED, "", text)):  # NumPy's has no commas
                return [ast.literal_eval(piece) for piece in re.findall(_QUOTED, text)]
            return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
