"""One lm-eval task's records: log-likelihoods of its options, or generated answers."""

import functools
import itertools
import json
import math
import operator
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import orjson

from nrmjax.data.checks import MISSING, UNPARSED
from nrmjax.files.sources import Source
from nrmjax.readers.context import Context
from nrmjax.readers.formats.documents import group_reader, text_reader
from nrmjax.readers.formats.graded import Graded, read_reply
from nrmjax.readers.formats.lmeval.keys import RULES, KeyEvidence, choose_rule
from nrmjax.readers.record import (
    LETTER_SCORES,
    NO_KEY,
    TEXT_SCORES,
    Item,
    NotChoice,
    Record,
    Run,
    verdict,
)
from nrmjax.replies import labels
from nrmjax.replies.answers import by_text, is_unfinished

Fields = dict[str, Any]

_NOT_METRICS = ("doc_id", "doc", "target", "arguments", "resps", "filtered_resps", "filter")
_WORD = re.compile(r"\w{3,}")


def _requests(row: Fields) -> Sequence[Any]:
    """A record's requests, each a list or a mapping of context and continuation."""
    given = row["arguments"]
    return _in_order(len(given))(given) if type(given) is dict else given


@functools.lru_cache(64)
def _in_order(n: int) -> Callable[[Fields], Sequence[Any]]:
    if n == 1:
        return lambda given: [given["gen_args_0"]]
    return operator.itemgetter(*(f"gen_args_{k}" for k in range(n)))


def _context(request: Any) -> Any:
    return request["arg_0" if type(request) is dict else 0]


def has_likelihoods(row: Fields) -> bool:
    """Whether a record holds log-likelihoods of continuations, and not generated text."""
    response = row["filtered_resps"][0]
    if not (isinstance(response, list) and len(response) == 2):
        return False
    request = _requests(row)[0]
    _, *rest = request.values() if type(request) is dict else request
    return str(response[1]) in ("True", "False") and bool(rest) and isinstance(rest[0], str)


def _check_prompt(
    run: Run, row: Fields, question: str | None, prompt: str, context: Context
) -> None:
    """Warn of a prompt that asks another item's question. Templates may reword a little."""
    if not question or len(prompt) < 24 or question[-24:] in prompt:
        return
    texts = (text for text in row["doc"].values() if type(text) is str and len(text) >= 20)
    if any(text[:24] in prompt or text[-24:] in prompt for text in texts):
        return
    words = _WORD.findall(question)
    if 2 * sum(word in prompt for word in words) < len(words) > 2:
        text = (
            "Prompts lack their item's question, so the answers may be to other questions. "
            "Run again without --cache_requests"
        )
        context.account.tally(text, run.source, f"item {row['doc_id']}")


def _candidates(row: Fields) -> tuple[list[str], list[str], list[float]]:
    """The context, the continuation and the score of each request that scores an option."""
    requests = _requests(row)
    context, ending = ("arg_0", "arg_1") if type(requests[0]) is dict else (0, 1)
    prompts, endings = [], []
    for request in requests:
        prompts.append(request[context])
        endings.append(request[ending])
    given = [pair[0] for pair in row["filtered_resps"]]
    try:  # recent versions write numbers as strings, which orjson converts several times faster
        scores = orjson.loads(f"[{','.join(given)}]")
    except (TypeError, ValueError):
        scores = list(map(float, given))
    if prompts[0] and not prompts[-1] and endings[: (n := len(endings) // 2)] == endings[n:]:
        return prompts[:n], endings[:n], scores[:n]  # acc_mutual_info scores each twice
    return prompts, endings, scores


def _per_character(scores: list[float], endings: Sequence[str], delimiter: str) -> list[float]:
    """The scores behind `acc_norm`."""
    skip = len(delimiter) if all(text.startswith(delimiter) for text in endings) else 0
    lengths = [len(text) - skip for text in endings]
    return [s / n if n else -math.inf for s, n in zip(scores, lengths, strict=True)]


def _settle(
    source: Source, rows: Iterator[Fields], weigh: Callable[[Fields], KeyEvidence], context: Context
) -> tuple[str, Iterator[Fields]]:
    """Look ahead until it is clear how this task writes its key; then start again."""
    ahead: list[tuple[Fields, Any]] = []

    def evidence() -> Iterator[KeyEvidence]:
        for row in rows:
            ahead.append((row, source.place))
            yield weigh(row)

    def again() -> Iterator[Fields]:
        for row, source.place in ahead:
            yield row

    return choose_rule(evidence(), context.count_from), itertools.chain(again(), rows)


def read_likelihoods(
    source: Source,
    run: Run,
    first: Fields,
    rows: Iterator[Fields],
    delimiter: str,
    context: Context,
) -> tuple[str | None, Iterator[Record]]:
    prompts, endings, _ = _candidates(first)
    task = str(run.benchmark)
    if len(endings) < 2:
        raise NotChoice("one continuation per item")
    if "mc2" in task or (isinstance(first.get("acc"), float) and 0 < first["acc"] < 1):
        raise NotChoice("several options are right")
    in_context = len(set(endings)) == 1 and len(set(prompts)) > 1  # winogrande
    text_of, groups_of = text_reader(first.get("doc")), group_reader(first.get("doc"))
    metrics = [name for name in ("acc", "acc_norm") if name in first]

    def target(row: Fields) -> Any:
        return row["doc"].get("answer", row["doc"].get("label")) if in_context else row["target"]

    def weigh(row: Fields) -> KeyEvidence:
        _, endings, scores = _candidates(row)
        styles.append(labels.are_labels(endings))
        if metrics[:1] == ["acc_norm"]:
            scores = _per_character(scores, endings, delimiter)
        stated = verdict(row.get(metrics[0])) if metrics else math.nan
        return KeyEvidence(target(row), endings, scores.index(max(scores)), stated)

    styles: list[bool] = []
    rule, rows = _settle(source, rows, weigh, context)
    key_of, lettered = RULES[rule], all(styles)
    normalize = not lettered and not in_context and context.reading != "raw"
    normalize = normalize and (context.reading == "normalized" or "acc_norm" in metrics)
    usable = metrics if lettered or in_context else ["acc_norm" if normalize else "acc"]
    metric = next((name for name in usable if name in metrics), None)
    run.protocol["scoring"] = LETTER_SCORES if lettered else TEXT_SCORES
    run.protocol["reading"] = "normalized" if normalize else "raw"

    def records() -> Iterator[Record]:
        for row in rows:
            prompts, endings, scores = _candidates(row)
            doc, doc_id, prompt = row.get("doc"), row["doc_id"], prompts[0]
            question, options = text_of(doc, prompt)
            n = len(endings)
            if not in_context and question and prompt.rfind(question[-24:]) < 0:
                _check_prompt(run, row, question, prompt, context)
            if in_context and not (options and len(options) == n):
                shared = len(os.path.commonprefix(prompts))  # noqa: RUF071
                options = tuple(text[shared:] for text in prompts)
            elif not lettered and not in_context:
                options = tuple(map(str.strip, endings))
            elif options is None or len(options) != n:
                question = "\n".join((question or "", *options)) if options else question
                options = _shown(prompt, n)
            key = key_of(target(row) if in_context else row["target"], endings)
            name = sys.intern(str(doc_id))  # ids restart in every task
            text = (question, options, task, doc_id, None, *groups_of(doc), False)
            if normalize:
                scores = _per_character(scores, endings, delimiter)
            # The busiest loop of all, and a named tuple's own constructor is a Python function.
            item = tuple.__new__(Item, (task, name, key, n, lettered, *text))
            stated = verdict(row.get(metric))  # type: ignore[arg-type]
            yield tuple.__new__(Record, (run, item, MISSING, scores, stated, math.nan, math.nan))

    return metric, records()


def _first_prompt(row: Fields) -> str:
    """A prompt's text. For chat APIs it is a list that holds the messages as JSON."""
    if isinstance(given := _context(_requests(row)[0]), str):
        return given
    try:
        return "\n".join(str(message["content"]) for message in json.loads(given[0]))
    except (TypeError, ValueError, LookupError):
        return ""


def _shown(prompt: str, n_options: int | None = None) -> tuple[str, ...] | None:
    """The options that the end of a prompt lists."""
    found = labels.split_options(prompt[-8000:])
    return found[1] if found and n_options in (None, len(found[1])) else None


def read_generated(
    source: Source, run: Run, first: Fields, rows: Iterator[Fields], context: Context
) -> tuple[str | None, Iterator[Record]]:
    task, text_of = str(run.benchmark), text_reader(first.get("doc"))
    metric = next((name for name in ("exact_match", "acc", "em") if name in first), None)
    groups_of = group_reader(first.get("doc"))

    def content(row: Fields) -> tuple[str | None, tuple[str, ...] | None, Sequence[str]]:
        question, options = text_of(row.get("doc"), prompt := _first_prompt(row))
        lettered = labels.letter(str(row["target"])) is not None
        if options is None and lettered:
            options = _shown(prompt)
        return question, options, options or [""] * (lettered * (context.n_options or 0))

    def weigh(row: Fields) -> KeyEvidence:
        return KeyEvidence(row["target"], content(row)[2], MISSING, math.nan)

    rule, rows = _settle(source, rows, weigh, context)
    base = {"from 0": 0, "from 1": 1}.get(rule)

    def choice_of(reply: str, options: Sequence[str]) -> int:
        by_label = labels.position(labels.label(reply), len(options), base)
        if by_label != UNPARSED and rule != "text":
            return by_label
        spelled = by_text(reply, options)
        return by_label if spelled == UNPARSED else spelled

    def records() -> Iterator[Record]:
        for row in rows:
            question, options, slots = content(row)
            key, doc_id = RULES[rule](row["target"], slots), row["doc_id"]
            text = (question, options, task, doc_id, None, *groups_of(row.get("doc")))
            item = Item(task, str(doc_id), key, len(slots), True, *text)
            _check_prompt(run, row, question, prompt := _first_prompt(row), context)
            replies = row["filtered_resps"][0]
            replies = (replies or [""]) if isinstance(replies, list) else [replies]
            stated = verdict(row.get(metric)) if len(replies) == 1 else math.nan  # type: ignore[arg-type]
            whole = _whole_replies(run, row, prompt, len(replies))
            for reply, raw in zip(replies, whole, strict=True):
                if is_unfinished(raw):
                    run.stated = (None, run.stated[1])
                    yield Record(run, item, read_reply(run, item, context, raw)[0])
                    continue
                if (choice := choice_of(str(reply), slots)) == UNPARSED:
                    run.keep_unparsed(raw or str(reply))
                yield Record(run, item, choice, (), stated)

    return metric, records()


def _whole_replies(run: Run, row: Fields, prompt: str, n: int) -> list[str]:
    """The replies behind `n` filtered ones; empty where a filter has voted among several."""
    given = (row.get("resps") or [[]])[0]
    if not isinstance(given, list) or len(given) != n:
        return [""] * n
    # A chat template may open the reasoning itself. With this setting, the log holds none of it.
    stripped = "think_end_token" in run.identity.get("model_args", ["think_end_token"])
    opening = "<think>" if prompt[-16:].rstrip().endswith("<think>") and not stripped else ""
    return [f"{opening}{reply}" for reply in given]


def read_open(
    run: Run, first: Fields, rows: Iterator[Fields], ignored: Sequence[str], context: Context
) -> Iterator[Graded]:
    """A task that is not multiple choice, with all of its metrics but the `ignored`."""
    text_of, groups_of = text_reader(first.get("doc")), group_reader(first.get("doc"))
    task = str(run.benchmark)
    for row in rows:
        doc, doc_id, prompt = row.get("doc"), row["doc_id"], _first_prompt(row)
        question, options = text_of(doc, prompt)
        _check_prompt(run, row, question, prompt, context)
        text = (question, options, task, doc_id, None, *groups_of(doc))
        names = row.get("metrics") or (
            name for name in row if name not in _NOT_METRICS and not name.endswith("_hash")
        )
        metrics = {name: row.get(name) for name in names if name not in ignored}
        cut = is_unfinished(_whole_replies(run, row, prompt, 1)[0])
        yield Graded(Item(task, str(doc_id), NO_KEY, 0, False, *text), metrics, cut=cut)
