"""What the APIs of OpenAI and Anthropic return, singly or in batches. Keys come from a key file."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from nrmjax.files import jsonio
from nrmjax.files.sources import Source
from nrmjax.readers.context import Context
from nrmjax.readers.formats.grading import Format, grade
from nrmjax.readers.formats.provenance import settings, time_of
from nrmjax.readers.record import FAILED, NO_KEY, Item, Record, Run, Scoring, Skip
from nrmjax.readers.sheet import Sheet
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


def _base(source: Source, answers: list[tuple[Item, Any]], context: Context) -> int | None:
    """What the replies that are numbers count from; None if most are letters."""
    found = ((item, in_reply(text_of(r))) for item, body in answers for r in body["choices"])
    said = [(item.n_options, *match[0]) for item, match in found if match]
    if 2 * len(numbers := [(n, k) for n, letter, k in said if not letter]) <= len(said):
        return None
    shown = {int(k == n) for n, k in numbers if k in (0, n)}
    if context.count_from is None and len(shown) != 1:
        raise source.error("its numbers could count from 0 or from 1. Give --count-from 0 or 1.")
    return shown.pop() if context.count_from is None else context.count_from


def _describe(source: Source, body: dict[str, Any], benchmark: str | None) -> Run:
    model, echoed = body.get("model"), {name: body[name] for name in _ECHOED if name in body}
    run = Run(str(model or source.path.stem), benchmark, "API", source.name, str(source.path))
    run.guessed, run.time = not model, time_of(body.get("created"))
    run.protocol = {"scoring": Scoring.GENERATED}
    if echoed:
        run.identity = {"reasoning": settings({"reasoning": echoed.pop("reasoning", None)})}
        run.task_settings = {"sampling": settings(echoed)}
    return run


def read_responses(source: Source, context: Context) -> Iterator[Sheet]:
    if context.keys is None:
        raise Skip("API responses hold no keys; give them with --key-file", loud=True)
    account, answers, lost = context.account, [], Counter()
    for row in jsonio.records(source):
        names = [str(row[field]) for field in _IDS if field in row]
        names += [] if "custom_id" in row else [source.path.stem]  # a file per item
        found = (context.keys.find(row.get("benchmark"), name) for name in names)
        if (body := _body(row)) is None:
            lost[FAILED] += 1
        elif (item := next(filter(None, found), None)) is None:
            account.warn("Left out, since the key file lacks their ids", repr(names[0]))
            lost["the key file lacks the id"] += 1
        elif not item.n_options:
            raise source.error(
                f"the number of options of {item.id!r} is unknown. Add an n_options column to "
                "the key file, or give --n-options."
            )
        else:
            answers.append((item._replace(key=NO_KEY) if item.scored else item, body))
    whole, groups = _describe(source, answers[0][1] if answers else {}, None), defaultdict(list)
    for reason, times in lost.items():
        account.leave_out(whole, reason, times)
    for item, body in answers:
        groups[repr([item.benchmark, *map(body.get, ("model", *_ECHOED))])].append((item, body))
    for own in groups.values():
        run, base = _describe(source, own[0][1], own[0][0].benchmark), _base(source, own, context)
        if len(providers := {str(body["provider"]) for _, body in own if body.get("provider")}) > 1:
            text = "Several providers, which may serve different weights, answered for one LLM"
            account.warn(text, f"{run.model} ({', '.join(sorted(providers))})")
        records = [
            Record(item, {}, None, text_of(r), listed=r.get("logprobs"), cut=is_cut(r), base=base)
            for item, body in own
            for r in body["choices"]
            if not r.get("error") and r.get("finish_reason") not in ("error", "abort")
        ]
        account.leave_out(run, FAILED, sum(len(body["choices"]) for _, body in own) - len(records))
        yield from grade(run, records, context)


FORMAT = Format("API", is_response, read_responses)
