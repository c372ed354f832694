"""An item's text and groups, from a row of its data set or else from its prompt."""

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from nrmjax.data.content import digest, plain
from nrmjax.files.fields import OPTION_LISTS, PASSAGES, QUESTIONS, option_columns
from nrmjax.readers.record import NO_KEY, PASSAGE, Item
from nrmjax.replies.answers import by_text
from nrmjax.replies.labels import LISTED, are_labels, letter, split_options

Text = tuple[str | None, tuple[str, ...] | None]

_LONG = 60  # characters; shorter fields are subjects, ids and the like
_SHORTEST_PASSAGE = 16  # shorter ones are placeholders, such as "N/A"
_CATEGORIES = ("category", "subject", "subdomain", "domain", "topic")
_TURN = re.compile(
    r"(?:<[|｜][^<>]{1,40}[|｜]>|</?s>|<bos>|<(?:start|end)_of_turn>|\[/?INST\])"
    r"(?:(?:system|user|assistant|model)(?=[\n<]))?"
)
_FRAME = re.compile(r"\A(?:Question:|Q:|问题：)\s*|\s*(?:Options:|Choices:|选项：)\Z")


def _listed(value: Any) -> tuple[str, ...] | None:
    if type(value) is dict:
        value = value.get("text") or value.get("choices") or [value[k] for k in sorted(value)]
    return tuple(map(str, value)) if type(value) is list and len(value) > 1 else None


def _option_reader(doc: Mapping[str, Any]) -> Callable[[Any], tuple[str, ...] | None]:
    # Numbered fields come first: gpqa keeps the order it showed there, and labels in `choices`.
    for series in option_columns(doc):
        names = list(itertools.takewhile(bool, series))
        return lambda row: tuple(str(row[name]) for name in names if row.get(name) is not None)
    for name in (*OPTION_LISTS, "mc1_targets"):
        if name == "answers" and "label" not in doc:  # then they are all right answers
            continue
        options = _listed(doc.get(name))
        if options and not (are_labels(options) and letter(options[0]) == 0):
            return lambda row: _listed(row.get(name))
    return lambda row: None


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


def group_reader(doc: Any) -> Callable[[Any], tuple[str | None, str | None]]:
    """A function that gives the category and the cluster of any row with the fields of this one."""
    named = {str(name).lower(): name for name in doc} if isinstance(doc, dict) else {}
    field = next((named[name] for name in _CATEGORIES if name in named), None)
    passage = next((named[name] for name in PASSAGES if name in named), None)
    if field is None and passage is None:
        return lambda row: (None, None)

    def read(row: Any) -> tuple[str | None, str | None]:
        category, text = row.get(field), row.get(passage)
        shared = type(text) is str and len(text) >= _SHORTEST_PASSAGE
        cluster = PASSAGE + digest([plain(text)]) if shared else None
        return category or None if type(category) is str else None, cluster

    return read


def asked(prompt: Any) -> str:
    """The text of a prompt's last question: without earlier turns or a chat template's marks."""
    if isinstance(prompt, dict):
        return asked(prompt.get("content") or prompt.get("prompt") or prompt.get("text") or "")
    if isinstance(prompt, list):
        roles = [str(part.get("role")).lower() if isinstance(part, dict) else "" for part in prompt]
        turns = [prompt[k] for k, role in enumerate(roles) if role in ("user", "human")]
        return asked(turns[-1]) if turns else "\n".join(filter(None, map(asked, prompt)))
    turns = _TURN.split(text := str(prompt or ""))
    return next((turn for turn in reversed(turns) if len(turn.split()) > 2), text).strip()


def has_media(prompt: Any) -> bool:
    """Text that leans on a picture does not identify its item."""
    contents = (message.get("content") for message in prompt if isinstance(message, dict))
    parts = (part for content in contents if isinstance(content, list) for part in content)
    return any(part.get("type") not in ("text", "reasoning") for part in parts)


def field_of(row: Mapping[str, Any], *names: str) -> Any:
    """The first of these fields that a row has. A list of one stands for its element."""
    value = next((row[name] for name in names if name in row), None)
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def key_of(target: Any, options: Sequence[str] | None) -> int:
    """The option that a target names, by its letter or its text. A list must hold just one."""
    target = target[0] if isinstance(target, list) and len(target) == 1 else target
    index = letter(str(target))
    return max(by_text(str(target), options), NO_KEY) if index is None else index


def item_of_prompt(
    task: str, name: Any, prompt: Any, target: Any, n_options: int | None, about: Any = None
) -> Item:
    """The item of a log that has only its prompt. `about` is its metadata."""
    question, options = split_options(text := asked(prompt)) or (text, None)
    if (key := key_of(target, options)) == NO_KEY or not options:
        question, options = text, None
    elif split_options(question):  # worked examples, which end at a blank line
        after = question[list(LISTED.finditer(question))[-1].end() :]
        question = after.partition("\n\n")[2].strip() or question
    size = len(options) if options else n_options or 0
    question = _FRAME.sub("", question) or None
    groups = group_reader(about)(about)
    return Item(task, str(name), key, size, True, question, options, task, name, None, *groups)
