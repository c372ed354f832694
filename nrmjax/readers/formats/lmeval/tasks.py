"""One lm-eval task's records: log-likelihoods of its options, or generated answers."""

import math
import os
import re
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from nrmjax.data.checks import MISSING, UNPARSED
from nrmjax.files import jsonio
from nrmjax.files.sources import Source
from nrmjax.readers.context import Context
from nrmjax.readers.formats.documents import group_reader, text_reader
from nrmjax.readers.formats.lmeval.keys import RULES, KeyEvidence, choose_rule
from nrmjax.readers.record import LETTER_SCORES, NO_KEY, TEXT_SCORES, Item, Record, Run
from nrmjax.replies import labels
from nrmjax.replies.answers import by_text

Fields = dict[str, Any]

_NOT_METRICS = {
    *("doc_id", "doc", "target", "arguments", "resps", "filtered_resps", "filter", "metrics"),
    *("doc_hash", "prompt_hash", "target_hash"),
    *("input", "input_media", "token_counts", "submission"),  # of lmms-eval
}
_WORD = re.compile(r"\w{3,}")


def metrics_of(row: Fields) -> Fields:
    return {name: value for name, value in row.items() if name not in _NOT_METRICS}


def _requests(row: Fields) -> list[Sequence[Any]]:
    """A record's requests, each its context and then its continuation or settings."""
    if type(given := row["arguments"]) is not dict:
        return given
    requests = [given[f"gen_args_{k}"] for k in range(len(given))]
    return [(request["arg_0"], request.get("arg_1")) for request in requests]


def _responses(row: Fields) -> list[Any]:
    """Each request's response. The pre-release of 0.5 puts each in a list of its own."""
    given = row["filtered_resps"]
    nested = type(given[0]) is list and len(given[0]) == 1
    return [response[0] for response in given] if nested else given


def has_likelihoods(row: Fields) -> bool:
    """Whether a record holds log-likelihoods of continuations, and not generated text."""
    response, rest = _responses(row)[0], _requests(row)[0][1:]
    paired = (
        isinstance(response, list) and len(response) == 2 and str(response[1]) in ("True", "False")
    )
    return paired and bool(rest) and isinstance(rest[0], str)


def _candidates(row: Fields) -> tuple[Sequence[str], Sequence[str], list[float]]:
    """The context, the continuation and the score of each request that scores an option."""
    prompts, endings, *_ = zip(*_requests(row), strict=False)
    scores = [float(pair[0]) for pair in _responses(row)]
    if prompts[0] and not prompts[-1] and endings[: (n := len(endings) // 2)] == endings[n:]:
        return prompts[:n], endings[:n], scores[:n]  # acc_mutual_info scores each twice
    return prompts, endings, scores


def _per_character(scores: list[float], endings: Sequence[str], delimiter: str) -> list[float]:
    """The scores behind `acc_norm`."""
    skip = len(delimiter) if all(text.startswith(delimiter) for text in endings) else 0
    lengths = [len(text) - skip for text in endings]
    return [s / n if n else -math.inf for s, n in zip(scores, lengths, strict=True)]


def _first_prompt(row: Fields) -> str:
    """A prompt's text. For chat APIs it is a list that holds the messages as JSON."""
    if isinstance(given := _requests(row)[0][0], str):
        return given
    try:
        return "\n".join(str(message["content"]) for message in jsonio.value(str(given[0])))
    except (TypeError, LookupError):
        return ""


def _shown(prompt: str, n_options: int | None = None) -> tuple[str, ...] | None:
    """The options that the end of a prompt lists."""
    found = labels.split_options(prompt[-8000:])
    return found[1] if found and n_options in (None, len(found[1])) else None


class Task:
    """`rows` holds each record of one filter, with its place in the file."""

    def __init__(
        self, source: Source, run: Run, rows: list[tuple[Any, Fields]], context: Context
    ) -> None:
        self.source, self.run, self.placed, self.context = source, run, rows, context
        self.first, self.name = rows[0][1], str(run.benchmark)
        doc = self.first.get("doc")
        self.text_of, self.groups_of = text_reader(doc), group_reader(doc)

    def rows(self) -> Iterator[Fields]:
        source = self.source
        for source.place, row in self.placed:
            yield row

    def item(self, row: Fields, key: int, n: int, positional: bool, *text: Any) -> Item:
        source = (self.name, row["doc_id"], None, *self.groups_of(row.get("doc")), False)
        name = sys.intern(str(row["doc_id"]))  # ids start again in every task
        return Item._make((self.name, name, key, n, positional, *text, *source))

    def check_prompt(self, row: Fields, question: str | None, prompt: str) -> None:
        """Warn of a prompt that asks another item's question. Templates may reword a little."""
        if not question or len(prompt) < 24 or prompt.rfind(question[-24:]) >= 0:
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
            self.context.account.tally(text, self.run.source, f"item {row['doc_id']}")

    def open_question(self, row: Fields, said: str | None = None, reply: Any = None) -> Record:
        question, options = self.text_of(row.get("doc"), prompt := _first_prompt(row))
        self.check_prompt(row, question, prompt)
        return Record(
            self.item(row, NO_KEY, 0, False, question, options), metrics_of(row), said, reply
        )

    def likelihoods(self, delimiter: str) -> Iterator[Record]:
        first, context = self.first, self.context
        prompts, endings, _ = _candidates(first)
        in_context = len(set(endings)) == 1 and len(set(prompts)) > 1  # winogrande
        logged, styles = [name for name in ("acc", "acc_norm") if name in first], []

        def target(row: Fields) -> Any:
            return (
                row["doc"].get("answer", row["doc"].get("label")) if in_context else row["target"]
            )

        def weigh(row: Fields) -> KeyEvidence:
            _, endings, scores = _candidates(row)
            styles.append(labels.are_labels(endings))
            scores = (
                _per_character(scores, endings, delimiter) if logged == ["acc_norm"] else scores
            )
            stated = row.get(logged[0]) if logged else None
            return KeyEvidence(target(row), endings, scores.index(max(scores)), stated)

        several = "mc2" in self.name or (
            isinstance(first.get("acc"), float) and 0 < first["acc"] < 1
        )
        evidence = () if len(endings) < 2 or several else map(weigh, self.rows())
        if (rule := choose_rule(evidence, self.run, context.count_from)) is None:
            yield from map(self.open_question, self.rows())
            return
        key_of, lettered = RULES[rule], all(styles)
        normalize = not lettered and not in_context and context.reading != "raw"
        normalize = normalize and (context.reading == "normalized" or "acc_norm" in logged)
        # The other accuracy belongs to another reading of the scores.
        usable = logged if lettered or in_context else ["acc_norm" if normalize else "acc"]
        self.run.protocol["scoring"] = LETTER_SCORES if lettered else TEXT_SCORES
        self.run.protocol["reading"] = "normalized" if normalize else "raw"
        for name in set(logged) - set(usable):
            self.run.metrics.pop(name, None)
        metric = usable[0] if logged else None
        for row in self.rows():
            prompts, endings, scores = _candidates(row)
            question, options = self.text_of(row.get("doc"), prompts[0])
            n, key = len(endings), key_of(target(row), endings)
            if not in_context:
                self.check_prompt(row, question, prompts[0])
            if in_context and not (options and len(options) == n):
                shared = len(os.path.commonprefix(prompts))  # noqa: RUF071
                options = tuple(text[shared:] for text in prompts)
            elif not lettered and not in_context:
                options = tuple(map(str.strip, endings))
            elif options is None or len(options) != n:
                question = "\n".join((question or "", *options)) if options else question
                options = _shown(prompts[0], n)
            scores = _per_character(scores, endings, delimiter) if normalize else scores
            stated = {metric: row.get(metric)} if metric and 0 <= key < n else metrics_of(row)
            yield Record(self.item(row, key, n, lettered, question, options), stated, scores=scores)

    def generated(self) -> Iterator[Record]:
        def content(row: Fields) -> tuple[str | None, tuple[str, ...] | None, Sequence[str]]:
            question, options = self.text_of(row.get("doc"), prompt := _first_prompt(row))
            lettered = labels.letter(str(row["target"])) is not None
            options = _shown(prompt) if options is None and lettered else options
            return question, options, options or [""] * (lettered * (self.context.n_options or 0))

        evidence = (
            KeyEvidence(row["target"], content(row)[2], MISSING, None) for row in self.rows()
        )
        rule = choose_rule(evidence, self.run, self.context.count_from)
        base = {"from 0": 0, "from 1": 1}.get(rule or "")
        for row in self.rows():
            replies = _responses(row)[0]
            replies = (replies or [""]) if isinstance(replies, list) else [replies]
            replies = ["" if text in ("[invalid]", None) else str(text) for text in replies]
            question, options, slots = content(row) if rule else (None, None, ())
            whole = self._whole_replies(row, len(replies))
            if not rule or not 0 <= (key := RULES[rule](row["target"], slots)) < len(slots):
                yield self.open_question(row, max(replies), whole[0])
                continue
            self.check_prompt(row, question, _first_prompt(row))
            item = self.item(row, key, len(slots), True, question, options)
            for said, reply in zip(replies, whole, strict=True):
                found = [
                    labels.position(labels.label(said), len(slots), base),
                    by_text(said, slots),
                ]
                found = [k for k in found[:: -1 if rule == "text" else 1] if k >= 0] or [UNPARSED]
                stated = metrics_of(row) if len(replies) == 1 else {}
                yield Record(item, stated, said or "[invalid]", reply, found[0], base=base)

    def _whole_replies(self, row: Fields, n: int) -> Sequence[str | None]:
        """The replies behind `n` filtered ones; unknown where a filter has voted among several."""
        given = (row.get("resps") or [[]])[0]
        if not isinstance(given, list) or len(given) != n:
            return [None] * n
        # A chat template may open the reasoning itself. With this setting, the log lacks it.
        stripped = "think_end_token" in self.run.identity.get("model_args", ["think_end_token"])
        opened = _first_prompt(row)[-16:].rstrip().endswith("<think>") and not stripped
        return [f"{'<think>' * opened}{reply or ''}" for reply in given]
