"""One lm-eval task's records: log-likelihoods of its options, or generated answers."""

import itertools
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from nrmjax.data.checks import MISSING, UNPARSED
from nrmjax.files import jsonio
from nrmjax.files.sources import Source
from nrmjax.readers.context import Context
from nrmjax.readers.formats import metrics
from nrmjax.readers.formats.documents import field_of, group_reader, text_reader
from nrmjax.readers.formats.lmeval.keys import RULES, KeyEvidence, choose_rule
from nrmjax.readers.record import NO_KEY, Fields, Item, Record, Run, Scoring
from nrmjax.replies import labels
from nrmjax.replies.answers import by_text

Rows = Iterable[tuple[Any, Fields]]  # records, with their places in the file

_NOT_METRICS = {
    *("doc_id", "doc", "target", "arguments", "resps", "filtered_resps", "filter", "metrics"),
    *("doc_hash", "prompt_hash", "target_hash"),
    *("input", "input_media", "token_counts", "submission"),  # of lmms-eval
}
_WORD = re.compile(r"\w{3,}")


def metrics_of(row: Fields) -> Fields:
    return {name: value for name, value in row.items() if name not in _NOT_METRICS}


def _requests(row: Fields) -> list[tuple[Any, ...]]:
    """The contexts of a record's requests, and then their continuations or settings."""
    if type(given := row["arguments"]) is dict:  # gen_args_2 goes before gen_args_10
        own = given.values() if len(given) <= 10 else [given[k] for k in sorted(given, key=len)]
        given = map(dict.values, own)
    return list(zip(*given, strict=False))


def _responses(row: Fields) -> list[Any]:
    """Each request's response. The pre-release of 0.5 puts each in a list of its own."""
    given = row["filtered_resps"]
    nested = type(given[0]) is list and len(given[0]) == 1
    return [response[0] for response in given] if nested else given


def has_likelihoods(row: Fields) -> bool:
    """Whether a record holds log-likelihoods of continuations, and not generated text."""
    response, rest = _responses(row)[0], _requests(row)[1:]
    paired = isinstance(response, list) and str(response[1:]).strip("[']") in ("True", "False")
    return paired and bool(rest) and isinstance(rest[0][0], str)


def _candidates(row: Fields) -> tuple[Sequence[str], Sequence[str], list[float]]:
    """The context, the continuation and the score of each request that scores an option."""
    (prompts, endings, *_), (given, _) = _requests(row), zip(*_responses(row), strict=True)
    # Recent versions write numbers as text, which jiter converts several times faster.
    scores = type(given[0]) is str and jsonio.value(f"[{','.join(given)}]")
    scores = scores or list(map(float, given))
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
    """The records of one filter. They are read as they come, and are not kept."""

    def __init__(self, source: Source, run: Run, rows: Rows, context: Context) -> None:
        self.source, self.run, self.placed, self.context = source, run, rows, context
        self.first, self.name = next(self.rows(ahead=True)), str(run.benchmark)
        doc = self.first.get("doc")
        self.text_of, self.groups_of = text_reader(doc), group_reader(doc)

    def rows(self, *, ahead: bool = False) -> Iterator[Fields]:
        """Those that are read `ahead` will come again."""
        self.placed, own = itertools.tee(self.placed) if ahead else ((), self.placed)
        for self.source.place, row in own:
            yield row

    def rule(self, weigh: Callable[[Fields], KeyEvidence]) -> str | None:
        return choose_rule(map(weigh, self.rows(ahead=True)), self.run, self.context.count_from)

    def item(self, row: Fields, key: int, n: int, positional: bool, *text: Any) -> Item:
        source = (self.name, row["doc_id"], None, *self.groups_of(row.get("doc")), False)
        return Item._make((self.name, str(row["doc_id"]), key, n, positional, *text, *source))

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
        item = self.item(row, NO_KEY, 0, False, question, options)
        return Record(item, metrics_of(row), said, reply)

    def likelihoods(self, delimiter: str) -> Iterator[Record]:
        first, context = self.first, self.context
        prompts, endings, _ = _candidates(first)
        in_context = len(set(endings)) == 1 and len(set(prompts)) > 1  # winogrande
        logged, styles = [name for name in ("acc", "acc_norm") if name in first], []

        def target(row: Fields) -> Any:
            return field_of(row["doc"], "answer", "label") if in_context else row["target"]

        def weigh(row: Fields) -> KeyEvidence:
            _, endings, scores = _candidates(row)
            styles.append(labels.are_labels(endings))
            if logged == ["acc_norm"]:
                scores = _per_character(scores, endings, delimiter)
            stated = row.get(logged[0]) if logged else None
            return KeyEvidence(target(row), endings, scores.index(max(scores)), stated)

        several = "mc2" in self.name or 0 < metrics.number(first.get("acc")) < 1
        if len(endings) < 2 or several or (rule := self.rule(weigh)) is None:
            yield from map(self.open_question, self.rows())
            return
        key_of, lettered = RULES[rule], all(styles)
        normalize = not lettered and not in_context and context.reading != "raw"
        normalize = normalize and (context.reading == "normalized" or "acc_norm" in logged)
        # The other accuracy belongs to another reading of the scores.
        usable = logged if lettered or in_context else ["acc_norm" if normalize else "acc"]
        self.run.protocol["scoring"] = Scoring.LETTERS if lettered else Scoring.TEXT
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
            item = self.item(row, key, n, lettered, question, options)
            yield Record(item, stated, None, None, MISSING, scores)

    def generated(self) -> Iterator[Record]:
        def content(row: Fields) -> tuple[str | None, tuple[str, ...] | None, Sequence[str]]:
            question, options = self.text_of(row.get("doc"), prompt := _first_prompt(row))
            lettered = labels.letter(str(row["target"])) is not None
            options = _shown(prompt) if options is None and lettered else options
            return question, options, options or [""] * (lettered * (self.context.n_options or 0))

        rule = self.rule(lambda row: KeyEvidence(row["target"], content(row)[2], MISSING, None))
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
                found = labels.position(labels.label(said), len(slots), base), by_text(said, slots)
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
