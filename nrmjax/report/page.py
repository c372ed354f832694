"""`write_report`: one HTML file that holds its own data, style and script."""

import base64
import html
import itertools
import json
import re
import string
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from nrmjax.auditing.survey import check_fit
from nrmjax.files.writing import PathLike, atomic
from nrmjax.fitting.display import leaderboard_html
from nrmjax.fitting.result import Fit
from nrmjax.report.content import content
from nrmjax.report.opening import opening

# Joined in this order. Each script uses only those before it.
_TOOLS = ("data", "format", "elements", "address", "csv", "table", "charts")
_SECTIONS = ("profile", "leaderboard", "overlap", "pair", "measurement", "benchmarks")
_SECTIONS += ("item", "items", "about")
_SCRIPTS = (*(f"tools/{x}.js" for x in _TOOLS), *(f"sections/{x}.js" for x in _SECTIONS), "page.js")
_WHOLE_TYPES = ("uint8", "int8", "uint16", "int32")
_PLAIN_ROWS = 200
_NAMED = 3


def write_report(
    fit: Fit, path: PathLike, *, public: bool = False, title: str | None = None
) -> None:
    """Write the report: a single page that works offline.

    Args:
        fit: Any fit.
        path: The HTML file to write.
        public: Leave out everything about single items: ids, questions, keys and curves.
        title: The heading. By default it names the benchmarks, or the file that was read.
    """
    check_fit(fit)
    shown = content(fit, public=public)
    # With "<" escaped, no text can end the script element that holds it.
    data = json.dumps(shown, default=_packed, separators=(",", ":"))
    page = string.Template(_asset("page.html")).substitute(
        opening(fit, shown),
        title=html.escape(str(title or _title(fit))),
        headline=html.escape(fit.headline()),
        plain=leaderboard_html(fit.standings.head(_PLAIN_ROWS)),
        style=_asset("page.css"),
        data=data.replace("<", "\\u003c"),
        script="\n".join(map(_asset, _SCRIPTS)),
    )
    with atomic(path) as temporary:
        temporary.write_bytes(page.encode("utf-8", "replace"))


def _title(fit: Fit) -> str:
    """A few benchmarks; or the words that all their names begin with; or what was read."""
    data = fit.responses
    names, sizes = np.unique(data.benchmark, return_counts=True)
    names = [name for name in names[np.argsort(-sizes, kind="stable")].tolist() if name != "all"]
    words = zip(*(re.findall(r"[\W_]*[^\W_]+", name) for name in names), strict=False)
    stem = "".join(same[0] for same in itertools.takewhile(lambda w: len(set(w)) == 1, words))
    if 0 < len(names) <= _NAMED:
        subject = ", ".join(names)
    elif stem:
        subject = stem
    elif source := Path(fit.settings.get("source", "")).name:
        subject = re.sub(r"\.[a-z]{3,7}(\.gz|\.zst)?$", "", source) or source
    elif names:
        subject = f"{names[0]}, {names[1]} and {len(names) - 2:,} more benchmarks"
    else:
        subject = f"{data.n_items:,} items"
    return f"{data.n_llms:,} LLMs on {subject}"


def _asset(name: str) -> str:
    return (resources.files("nrmjax.report") / "assets").joinpath(name).read_text("utf-8")


def _packed(values: np.ndarray) -> dict[str, Any]:
    """An array as its bytes, in the smallest type that holds it. The page reads it back flat."""
    whole = np.array_equal(values, values.round() if values.dtype.kind == "f" else values)
    low, high = values.min(initial=0), values.max(initial=0)
    kinds = (k for k in _WHOLE_TYPES if whole and np.iinfo(k).min <= low <= high <= np.iinfo(k).max)
    kind = next(kinds, "float32")
    raw = values.astype(np.dtype(kind).newbyteorder("<")).tobytes()
    return {"packed": kind, "bytes": base64.b64encode(raw).decode()}
