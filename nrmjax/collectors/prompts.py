"""The text put to an LLM."""

import dataclasses
import re

from nrmjax.collectors.questions import Question
from nrmjax.data.responses import LETTERS
from nrmjax.errors import InputError

DEFAULT_TEMPLATE = (
    "Answer the multiple-choice question with the letter of the right option and nothing else.\n"
    "\n{question}\n{options}\nAnswer:"
)
_FIELD = re.compile(r"\{(question|options|letters|benchmark)\}")

PROBE = Question(
    benchmark="arithmetic",
    item="probe",
    text="What is two plus three?",
    options=("Four", "Five", "Six", "Seven"),
    key=1,
    hash="",
    source_task="",
    source_id="",
)


@dataclasses.dataclass(frozen=True)
class Prompt:
    """`repeat` counts the times that it was asked before, on purpose."""

    text: str
    n_options: int
    repeat: int = 0


def check_template(template: str) -> None:
    for field in ("{question}", "{options}"):
        if field not in template:
            raise InputError(f"The prompt has no {field}. Put it where that text belongs.")


def render(template: str, question: Question, repeat: int = 0) -> Prompt:
    """Fill the four fields. Other braces, in the template or the question, stay as they are."""
    letters = LETTERS[: len(question.options)]
    values = {
        "question": question.text,
        "options": "\n".join(map("{}. {}".format, letters, question.options)),
        "letters": ", ".join(letters),
        "benchmark": question.benchmark.replace("_", " "),
    }
    return Prompt(_FIELD.sub(lambda match: values[match[1]], template), len(letters), repeat)
