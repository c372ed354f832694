"""Tell a file's format from its content."""

import importlib
import pkgutil
import re
from collections.abc import Callable, Iterator
from typing import Any

from nrmjax.errors import InputError
from nrmjax.files import jsonio
from nrmjax.files.parquet import open_parquet
from nrmjax.files.sources import Source, encoding_of, open_zip
from nrmjax.readers import formats
from nrmjax.readers.columns import known_names, role_of
from nrmjax.readers.context import Context
from nrmjax.readers.formats import helm, inspect_ai, lighteval
from nrmjax.readers.formats.lmeval import samples
from nrmjax.readers.record import UNKNOWN, Format, Record, Skip

_MODULES = pkgutil.walk_packages(formats.__path__, f"{formats.__name__}.")
_FORMATS: list[Format] = [
    module.FORMAT
    for module in (importlib.import_module(found.name) for found in _MODULES)
    if hasattr(module, "FORMAT")
]
# Each kind of log, with its tool and reader: those of `_FORMATS`, and those told by their layout.
LOGS: dict[str, tuple[str, Callable[[Source, Context], Iterator[Record]]]] = {
    **{entry.tool: (entry.tool, entry.read) for entry in _FORMATS},
    "lm-eval tasks": ("lm-eval", samples.read_tasks),
    "inspect": ("Inspect", inspect_ai.read_json),
    "inspect zip": ("Inspect", inspect_ai.read_eval),
    "lighteval": ("lighteval", lighteval.read_details),
    "helm state": ("HELM", helm.read_state),
}
# The other kinds are "zip", "archive", and these tables.
TABLES = ("text", "xlsx", "parquet", "json")

_HEAD = 1 << 16
_DATA = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".eval", ".parquet", ".xlsx", ".npz", ".zip")


class Companion(Skip):
    """A file that a log's reader opens for itself: results, settings, scores."""


def detect(source: Source, context: Context) -> str:
    head = source.head(_HEAD)
    if samples.is_sample(jsonio.first_line(head)):  # the commonest by far, so found quickly
        return "lm-eval"
    text = head.decode(encoding_of(head), "replace").lstrip()
    meant = source.path.suffix.lower() in _DATA
    if not text and len(head) < _HEAD:
        if meant:
            source.place = 1
            raise source.error("the file is empty. Remove it, or run the evaluation again.")
        raise Skip("it is empty")
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return _zip(source)
    if head.startswith(b"PAR1"):
        with open_parquet(source) as file:
            return "lighteval" if lighteval.is_details(file.schema_arrow.names) else "parquet"
    if head.startswith(b"\xd0\xcf\x11\xe0"):
        raise Skip("an old or encrypted Office file; save it as .xlsx or CSV")
    if head[257:262] == b"ustar" or head.startswith((b"\xfd7zXZ", b"BZh9", b"\x28\xb5\x2f\xfd")):
        raise Skip("only gzip and zip are opened; unpack it first", loud=True)
    if re.match(r"(```\w*\s*)?[{\[]", text) or not text:
        try:
            return _json(source, context)
        except InputError:
            if ".json" in source.path.suffix or text.lstrip("[ \r\n\t").startswith('{"'):
                raise
    if source.path.suffix.lower() in (".eval", ".parquet", ".xlsx", ".npz") and "\0" in text:
        raise source.error("the file is damaged: it does not begin as its format does.")
    return "text"


def _zip(source: Source) -> str:
    with open_zip(source) as members:
        if "xl/workbook.xml" in members:
            return "xlsx"
        if members and all(name.endswith(".npy") for name in members):
            if "fit.npy" in members:
                raise Skip("a saved fit, not responses; give the logs it was made from")
            if not members.keys() & {"key.npy", "probs.npy", "choice.npy"}:
                raise Skip("an .npz file with no array named key, probs or choice")
            return "archive"
        logged = any(name.startswith(("samples/", "_journal/")) for name in members)
        if any(name in members for name in inspect_ai.HEADERS) and (logged or len(members) < 4):
            return "inspect zip"
    return "zip"


def _first_object(walk: jsonio.Cursor) -> Any:
    values = walk.elements()
    for _ in range(50):  # MMLU-Pro files have stray strings among their records
        if not isinstance(value := next(values, None), str):
            return value
    return None


def _json(source: Source, context: Context) -> str:
    with jsonio.cursor(source) as walk:
        if walk.peek() == "[":
            return _record(_first_object(walk), context)
        row: dict[str, Any] = {}
        for key in walk.members():
            if key in ("adapter_spec", "request_states") and "name" not in row:
                return "helm state"
            if key == "samples" and walk.peek() == "{":
                return "lm-eval tasks"
            if walk.peek() == "[":
                values = walk.elements()
                row[key] = [next(values, None)]
                if samples.is_sample(row[key][0]):
                    return "lm-eval tasks"
                for _ in values:
                    pass
            else:
                row[key] = walk.value()
            if (
                key == "eval"
                and isinstance(row[key], dict)
                and {"task", "model"} <= row[key].keys()
            ):
                return "inspect"
            if len(row) == 1 and (kind := _log(row)):  # records by their ids, without end
                return kind
    return _record(row, context)


def _log(row: dict[str, Any]) -> str | None:
    return next((entry.tool for entry in _FORMATS if entry.recognises(row)), None)


def _are_totals(value: Any) -> bool:
    """Whether this is an object with no answer in it: no choice, and no verdict true or false."""
    roles = ((role_of(k, {}), v) for k, v in value.items()) if isinstance(value, dict) else None
    return roles is not None and not any(
        role == "choice" or (role == "correct" and isinstance(v, bool)) for role, v in roles
    )


def _record(row: Any, context: Context) -> str:
    if not isinstance(row, dict):
        raise Skip(UNKNOWN)
    if kind := _log(row):
        return kind
    if {"prompt_0", "logit_0", "truth"} <= row.keys():
        raise Skip("lm-eval before 0.4 is not read; run 0.4 with --log_samples", loud=True)
    for entry in _FORMATS:
        if entry.accompanies(row):
            raise Companion(f"{entry.tool}'s answers are read from {entry.files}")
    tasks = row.get("results")
    if isinstance(tasks, dict) and all(map(_are_totals, tasks.values())):
        hint = (
            "; the harness logs them with --log_samples"
            if "n-shot" in row or "config" in row
            else ""
        )
        raise Companion(f"it holds totals, but no answers{hint}")
    if known_names(list(row), context.columns):
        return "json"
    raise Skip(UNKNOWN)
