"""What the APIs of OpenAI and Anthropic return, singly or in batches. Keys come from a key file."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from nrmjax.files import jsonio
from nrmjax.files.sources import Source
from nrmjax.readers.context import Context
from nrmjax.readers.formats import logprobs
from nrmjax.readers.formats.graded import read_reply
from nrmjax.readers.formats.provenance import settings
from nrmjax.readers.record import GENERATED, Format, Item, Record, Run, Skip
from nrmjax.replies.answers import in_reply
from nrmjax.replies.completions import is_cut, text_of

_IDS = ("custom_id", "item", "item_id", "question_id", "id")
_ECHOED = ("reasoning", "temperature", "top_p", "max_output_tokens")  # by the Responses API


def _as_completion(body: dict[str, Any]) -> dict[str, Any] | None:
    """A chat completion, or a message of Anthropic's or a Responses object laid out as one."""
    if body.get("type") == "message" and "stop_reason" in body:
        return body | {"choices": [{"message": body, "stop_reason": body["stop_reason"]}]}
    if body.get("object") == "response" and "output" in body:
        said = [entry for entry in body["output"] or () if entry.get("type") == "message"]
        parts = said[-1]["content"] if said else []  # any earlier ones are commentary
        status = body.get("status") or "completed"
        reply = {
            "message": {"content": parts},
            "logprobs": [token for part in parts for token in part.get("logprobs") or ()],
            "finish_reason": {"completed": "stop", "incomplete": "length"}.get(status, "error"),
        }
        return body | {"choices": [reply], "created": body.get("created_at")}
    replies = body.get("choices")
    first = replies[0] if isinstance(replies, list) and replies else None
    known = isinstance(first, dict) and ("message" in first or {"text", "index"} <= first.keys())
    return body if known else None


def _body(row: Any) -> dict[str, Any] | None:
    """The completion: the record itself, its `response[.body]`, or its `result.message`."""
    for step in ("response", "body", None) if "result" not in row else ("result", "message", None):
        if not isinstance(row, dict):
            return None
        if body := _as_completion(row):
            return body
        row = row.get(step)  # type: ignore[arg-type]
    return None


def is_response(row: dict[str, Any]) -> bool:
    outcome = row.get("result") or row.get("response")
    batched = isinstance(outcome, dict) and bool(outcome.keys() & {"type", "status_code"})
    batched = batched or {"response", "error"} <= row.keys()
    return ("custom_id" in row and batched) or _body(row) is not None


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
    runs: dict[tuple[Any, ...], Run] = {}
    providers: defaultdict[str, set[str]] = defaultdict(set)
    for item, body in _answers(source, context, report=True):
        model, base = body.get("model"), bases.get((item.benchmark, item.n_options))
        echoed = {name: body[name] for name in _ECHOED if name in body}
        if (run := runs.get(place := (model, item.benchmark, str(echoed)))) is None:
            name = str(model or source.path.stem)
            run = runs[place] = Run(
                name, item.benchmark, "API", source.name, str(source.path), not model
            )
            run.protocol = {"scoring": GENERATED}
            run.time = _time(body.get("created"))
            if echoed:
                run.identity = {"reasoning": settings({"reasoning": echoed.pop("reasoning", None)})}
                run.task_settings = {"sampling": settings(echoed)}
        if body.get("provider"):
            providers[run.model].add(str(body["provider"]))
        for reply in body["choices"]:
            if reply.get("error") or reply.get("finish_reason") == "error":
                context.account.leave_out(source.name, "the request failed")
                continue
            choice, _ = read_reply(run, item, context, text_of(reply), cut=is_cut(reply), base=base)
            # A lone token that names no option still shows how the options stood.
            listed = reply.get("logprobs")
            scores, bound = logprobs.option_scores(listed, choice, item.n_options, base)
            yield Record(run, item, choice, scores, math.nan, bound)
    for model, names in providers.items():
        if len(names) > 1:
            text = "Several providers, which may serve different weights, answered for one LLM"
            context.account.warn(text, f"{model} ({', '.join(sorted(names))})")


def _time(seconds: Any) -> str:
    known = isinstance(seconds, int | float) and 0 < seconds < 1e10
    return time.strftime("%Y%m%d%H%M%S", time.gmtime(seconds)) if known else ""


FORMAT = Format("API", is_response, read_responses)
