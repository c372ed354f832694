"""OpenAI-style chat completions and batch output, whose keys come from a key file."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from nrmjax.readers.context import Context
from nrmjax.readers.formats import logprobs
from nrmjax.readers.record import GENERATED, Item, Record, Run, Skip
from nrmjax.text import jsonio
from nrmjax.text.completions import text_of
from nrmjax.text.replies import choice_of_text, in_reply
from nrmjax.text.sources import Source

_IDS = ("custom_id", "item", "item_id", "question_id", "id")


def _body(row: Any) -> dict[str, Any] | None:
    """The completion: the record itself, its `response`, or its `response.body`."""
    for step in ("response", "body", None):
        if not isinstance(row, dict):
            return None
        replies = row.get("choices")
        first = replies[0] if isinstance(replies, list) and replies else None
        if isinstance(first, dict) and ("message" in first or {"text", "index"} <= first.keys()):
            return row
        row = row.get(step)  # type: ignore[arg-type]
    return None


def is_response(row: Any) -> bool:
    failed = isinstance(row, dict) and {"custom_id", "response", "error"} <= row.keys()
    return failed or _body(row) is not None


def _answers(
    source: Source, context: Context, *, report: bool
) -> Iterator[tuple[Item, dict[str, Any]]]:
    assert context.keys is not None
    for row in jsonio.records(source):
        body = _body(row)
        names = [str(row[field]) for field in _IDS if field in row]
        names += [] if "custom_id" in row else [source.path.stem]  # a file per item
        found = (context.keys.find(row.get("benchmark"), name) for name in names)
        item = next(filter(None, found), None)
        if body is not None and item is not None:
            yield item, body
        elif report and body is None:
            context.account.leave_out(source.name, "the request failed")
        elif report:
            context.account.warn("Left out, since the key file lacks their ids", repr(names[0]))


def _bases(source: Source, context: Context) -> dict[tuple[str, int], int | None]:
    """Per benchmark and option count, what replies count from; None if they are letters."""
    numbers: defaultdict[tuple[str, int], list[int]] = defaultdict(list)
    letters: defaultdict[tuple[str, int], int] = defaultdict(int)
    for item, body in _answers(source, context, report=False):
        if not item.n_options:
            raise source.error(
                f"the number of options of {item.id!r} is unknown. Add an n_options column to "
                "the key file, or give --n-options."
            )
        for found in filter(None, (in_reply(text_of(reply)) for reply in body["choices"])):
            if found[0][0]:
                letters[item.benchmark, item.n_options] += 1
            else:
                numbers[item.benchmark, item.n_options].append(found[0][1])
    source.place = None
    groups = {group: seen for group, seen in numbers.items() if len(seen) > letters[group]}
    if not groups or context.count_from is not None:
        return dict.fromkeys(groups, context.count_from)
    shown = {0 for seen in groups.values() if 0 in seen}
    shown |= {1 for (_, n), seen in groups.items() if n in seen}
    if len(shown) != 1:
        raise source.error(
            "the replies are numbers, and could count from 0 or from 1. Give --count-from 0 or 1."
        )
    return dict.fromkeys(groups, shown.pop())


def read_responses(source: Source, context: Context) -> Iterator[Record]:
    if context.keys is None:
        raise Skip("API responses hold no keys; give them with --key-file", loud=True)
    bases = _bases(source, context)
    runs: dict[tuple[Any, str], Run] = {}
    for item, body in _answers(source, context, report=True):
        model, base = body.get("model"), bases.get((item.benchmark, item.n_options))
        if (run := runs.get((model, item.benchmark))) is None:
            name = str(model or source.path.stem)
            run = Run(name, item.benchmark, "API", source.name, str(source.path), not model)
            run.protocol = {"scoring": GENERATED}
            run.time = _time(body.get("created"))
            runs[model, item.benchmark] = run
        for reply in body["choices"]:
            choice = choice_of_text(text_of(reply), item.n_options, item.options, base)
            listed = reply.get("logprobs")
            scores, bound = logprobs.option_scores(listed, choice, item.n_options, base)
            yield Record(run, item, choice, scores, math.nan, bound)


def _time(seconds: Any) -> str:
    known = isinstance(seconds, int | float) and 0 < seconds < 1e10
    return time.strftime("%Y%m%d%H%M%S", time.gmtime(seconds)) if known else ""
