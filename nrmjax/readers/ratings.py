"""Arena tables as exported or pasted, maps of names, and saved leaderboards."""

import html
import math
import re
from collections.abc import Sequence
from typing import Any

import pandas as pd

from nrmjax.errors import InputError, some, warn
from nrmjax.files import jsonio
from nrmjax.files.fields import field_name
from nrmjax.files.records import open_file, read_records, tables
from nrmjax.files.rows import BLANKS, Row, cell_text, number
from nrmjax.files.sources import Source
from nrmjax.files.writing import PathLike

Entry = tuple[str, str, str]  # a place, a name and a rating as written

_MODEL = ("model", "model_name", "name", "key")
_RATING = ("arena_score", "arena_elo", "arena_elo_rating", "rating", "elo", "elo_rating", "score")
_ARENA = ("arena_model", "arena_name", "arena")
_OVERALL = ("full", "overall", "text")
_AUTOMATIC = "AutoEval"
_INTERVAL = r"(?:±|\+/-|\+\s*[\d.]+\s*/)"
_LINK = re.compile(r"<a\b[^>]*>(.*?)</a>|\[([^\]]+)\]\(", re.DOTALL)
_DAY = re.compile(r"(20\d\d)-?(\d\d)-?(\d\d)")
_GROUPED = re.compile(r"^([1-9])[,.'’\s](\d{3}(?:[.,]\d+)?)$")


def read_ratings(path: PathLike) -> pd.Series:
    """Ratings by model name. Models without a rating are left out."""
    if not (entries := _entries(open_file(path))):
        raise InputError(f"{path}: found no table of ratings, with the columns model and score.")
    entries = [(place, _model_name(name), _without_interval(text)) for place, name, text in entries]
    if automatic := some(name for _, name, text in entries if text == _AUTOMATIC):
        warn(f"Left out, as AutoEval ratings are not from votes: {automatic}.")
    entries = [e for e in entries if e[1] and e[2].lower() not in (*BLANKS, _AUTOMATIC.lower())]
    # Beside three-digit ratings, 1.287 is a thousand and more; beside 0.95 it is not.
    values = [_number(place, _GROUPED.sub(r"\1\2", text)) for place, _, text in entries]
    if any(0 < abs(value) < 100 for value in values):
        values = [_number(place, text) for place, _, text in entries]
    ratings = pd.Series(values, [name for _, name, _ in entries], float, "rating")
    if ratings.between(100, 4000).mean() >= 0.5:  # on Arena's scale, where 0 is "not listed"
        if ratings.max() >= 10_000:
            place, _, text = entries[ratings.argmax()]
            raise InputError(f"{place}: {text!r} seems two numbers run together. Mend it.")
        ratings = ratings.loc[ratings != 0]
    if ratings.empty:
        raise InputError(f"{path}: the table has no ratings. Export it again.")
    return ratings


def read_name_map(path: PathLike) -> dict[str, str]:
    """Each LLM's rated name, from the columns `model` and `arena_model`."""
    mapping: dict[str, str] = {}
    for place, row in read_records(path, _ARENA + _MODEL).rows:
        if (llm := _cell(row, _MODEL)) is None or (rated := _cell(row, _ARENA)) is None:
            raise InputError(f"{path}: found no header `model,arena_model`. Add it.")
        if llm and mapping.setdefault(llm, rated) != rated:
            raise InputError(f"{place}: {llm!r} is mapped twice, to different names. Keep one.")
    return mapping


def read_leaderboard(path: PathLike) -> pd.DataFrame:
    """The `model`, `theta` and, if it is there, `accuracy` of a saved leaderboard."""
    rows = read_records(path, ("theta", "model", "accuracy")).rows
    if not {"model", "theta"} <= rows[0][1].keys():
        raise InputError(f"{path}: found no columns `model` and `theta`. Give a fit's leaderboard.")
    if any("did not converge" in str(cell) for _, row in rows for cell in row.values()):
        warn(f"{path}: its flags say that it did not converge, so its θ may be wrong.")
    board: dict[str, list[Any]] = {"model": [cell_text(row.get("model")) for _, row in rows]}
    for name in filter(rows[0][1].__contains__, ("theta", "accuracy")):
        board[name] = [_number(place, cell_text(row.get(name))) for place, row in rows]
    return pd.DataFrame(board)


def _cell(row: dict[str, Any], names: Sequence[str]) -> str | None:
    return next((cell_text(row[name]) for name in names if name in row), None)


def _entries(source: Source) -> list[Entry]:
    def known(row: Sequence[str]) -> int:
        return sum(field_name(cell) in _MODEL for cell in row) + bool(_DAY.fullmatch(row[0]))

    if jsonio.is_json(source):
        records = _json_records(source)
        return _from_columns(source, records) if records else []
    # A pasted table is ragged, and one whose header is broken into lines has tabs.
    rows = next((rows for _, rows in tables(source, known, "\t")), [])
    sizes = [len(cells) for _, cells in rows]
    ragged = 2 * sizes.count(max(sizes, default=0)) < len(sizes) or set(sizes) == {1}
    entries = _from_lines(source, rows) if ragged else _from_history(source, rows)
    named = any(field_name(cell) in _MODEL for _, cells in rows for cell in cells)
    return entries or (_from_columns(source, source.name) if named else _from_lines(source, rows))


def _from_columns(source: Source, given: Any) -> list[Entry]:
    rows = read_records(given, _MODEL + _RATING, source.name).rows
    chosen = _overall(source, [row["category"] for _, row in rows if row.get("category")] or [""])
    return [
        (place, name, _AUTOMATIC if _AUTOMATIC in row.values() else text)
        for place, row in rows
        if (name := _cell(row, _MODEL)) and (text := _cell(row, _RATING))
        if row.get("category", "") == chosen
    ]


def _overall(source: Source, categories: Sequence[str]) -> str:
    distinct = list(dict.fromkeys(categories))
    overall = [c for name in _OVERALL for c in distinct if field_name(c) == name]
    if len(distinct) > 1 and not overall:
        raise source.error(f"it has several categories ({some(distinct)}). Keep one.")
    return (overall or distinct)[0]


def _from_history(source: Source, rows: list[Row]) -> list[Entry]:
    """A column per model and a row per date. The latest date counts."""
    dates = [_DAY.fullmatch(cells[0]) for _, cells in rows[1:]]
    if not dates or not all(dates):
        return []
    _, (line, latest) = max(zip([d.groups() for d in dates if d], rows[1:], strict=True))
    pairs = zip(rows[0][1][1:], latest[1:], strict=False)
    return [(f"{source.name}, line {line}", name, text) for name, text in pairs]


def _from_lines(source: Source, rows: list[Row]) -> list[Entry]:
    """A table pasted from a browser, whose rows break into lines.

    A rating is known by the interval after it. Its model stands before it, or before the
    "lab · licence" line.
    """
    pieces = [(line, cell) for line, cells in rows for cell in cells if cell]
    texts = [cell for _, cell in pieces]
    entries, start = [], 0
    for i in range(2, len(texts)):
        if re.match(rf"\d{{3,4}}(\.\d+)?\s*{_INTERVAL}", " ".join(texts[i : i + 2])):
            name = texts[i - 2] if "·" in texts[i - 1] else texts[i - 1]
            text, start = _AUTOMATIC if _AUTOMATIC in texts[start:i] else texts[i], i
            entries.append((f"{source.name}, line {pieces[i][0]}", name, text))
    return entries


def _json_records(source: Source) -> list[dict[str, Any]]:
    """A list of records; or ratings by model, perhaps under categories."""
    node: Any = values[0] if len(values := list(jsonio.records(source))) == 1 else values
    while isinstance(node, dict) and node:
        if isinstance(node.get("rating"), dict):
            node = node["rating"]
        elif not (inner := [k for k, v in node.items() if isinstance(v, dict | list)]):
            node = [{"model": name, "rating": value} for name, value in node.items()]
        elif all(_is_entry(node[name]) for name in node):
            node = [{**value, "model": name} for name, value in node.items()]
        else:
            node = node[_overall(source, [k for k in inner if isinstance(node[k], list)] or inner)]
    return [row for row in node if isinstance(row, dict)] if isinstance(node, list) else []


def _is_entry(value: Any) -> bool:
    fields = value.items() if isinstance(value, dict) else ()
    return any(field_name(key) in _RATING and not isinstance(inner, dict) for key, inner in fields)


def _model_name(cell: str) -> str:
    """The name alone, out of a cell that may also hold a link, the lab and the licence."""
    if link := _LINK.search(cell):
        cell = link[1] or link[2] or ""
    cell = html.unescape(re.sub(r"<[^<>]*>", "", cell)).strip().strip("*`")
    lines = [line.strip() for line in cell.split("\n") if line.strip()]
    if len(lines) > 1:
        return [lines[0], *(line for line in lines if "·" not in line)][-1]
    if "·" not in cell:
        return cell
    before = cell.partition("·")[0].strip()
    if twice := re.fullmatch(r"(.{2,}?)\s*(\S.*?)\s*\1", before):  # the lab's icon, then its name
        return twice[2]
    return re.sub(r"\s+\S+( AI| Labs?| Research)?$", "", before, count=1)


def _without_interval(text: str) -> str:
    return re.split(rf"\(?{_INTERVAL}|(?i:preliminary)", text.replace("*", ""))[0].strip()


def _number(place: str, text: str) -> float:
    """A number with a decimal point or comma; NaN if the cell is blank."""
    if (value := number(text)) is None or math.isinf(value):
        raise InputError(f"{place}: {text[:40]!r} is not a number. Correct it, or empty the cell.")
    return value
