"""Tell a file's format from its content."""

from typing import Any

from nrmjax.files import jsonio
from nrmjax.files.sources import Source, open_zip
from nrmjax.readers.formats import (
    chat,
    evalscope,
    every_eval_ever,
    helm,
    inspect_ai,
    lighteval,
    lmms_eval,
    mmlu,
    mmlu_pro,
    olmes,
    opencompass,
)
from nrmjax.readers.formats.grading import Format
from nrmjax.readers.formats.lmeval import samples
from nrmjax.readers.record import UNKNOWN, Skip

_TOOLS = (samples, inspect_ai, helm, lighteval, lmms_eval, evalscope, opencompass, olmes)
_FORMATS = [tool.FORMAT for tool in (*_TOOLS, every_eval_ever, mmlu_pro, chat)]
_DATA = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".eval", ".parquet", ".xlsx", ".npz", ".zip")


def detect(source: Source) -> Format | str:
    """A tool's format; or "zip", "archive", or for a table "text", "xlsx", "parquet" or "json"."""
    head, suffix = source.head(4096), source.path.suffix.lower()
    if not head.strip(b" \t\r\n\xef\xbb\xbf") and len(head) < 4096:
        if suffix in _DATA:
            source.place = 1
            raise source.error("the file is empty. Remove it, or run the evaluation again.")
        raise Skip("it is empty")
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return _zip(source)
    if head.startswith(b"PAR1"):
        with source.parquet() as file:
            return lighteval.FORMAT if lighteval.is_details(file.schema_arrow.names) else "parquet"
    if head.startswith(b"\xd0\xcf\x11\xe0"):
        raise Skip("an old or encrypted Office file; save it as .xlsx or CSV")
    if head[257:262] == b"ustar" or head.startswith((b"\xfd7zXZ", b"BZh9", b"\x28\xb5\x2f\xfd")):
        raise Skip("only gzip and zip are opened; unpack it first", loud=True)
    if b"\0" in head and not head.startswith((b"\xff\xfe", b"\xfe\xff")):
        if suffix in _DATA:
            raise source.error(f"it is damaged, or is no {suffix} file. Save text as UTF-8.")
        raise Skip(UNKNOWN)
    if jsonio.is_json(source) or (suffix in (".json", ".jsonl") and head.lstrip()[:1] == b"["):
        return _json(source, jsonio.load(source))
    return mmlu.FORMAT if mmlu.is_results(head) else "text"


def _zip(source: Source) -> Format | str:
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
            return inspect_ai.ZIPPED
    return "zip"


def _json(source: Source, document: Any) -> Format | str:
    rows = document if isinstance(document, list) else [document]
    row = next((row for row in rows if isinstance(row, dict)), {})  # MMLU-Pro has stray strings
    if found := next((entry for entry in _FORMATS if entry.recognises(row)), None):
        return found
    if {"prompt_0", "logit_0", "truth"} <= row.keys():
        raise Skip("lm-eval before 0.4 is not read; run 0.4 with --log_samples", loud=True)
    for entry in _FORMATS:
        if entry.accompanies(row):
            reason = f"{entry.tool}'s answers are read from {entry.files}"
            raise Skip(reason, runs=list(entry.promises(source, row)))
    return "json"
