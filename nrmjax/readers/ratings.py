"""Arena tables as exported or pasted, maps of names, and saved leaderboards."""

import html
import math
import re
from collections.abc import Sequence
from typing import Any

import pandas as pd

from nrmjax.errors import InputError, some, warn
from nrmjax.files import jsonio
from nrmjax.files.records import open_file, read_records, tables
from nrmjax.files.rows import BLANKS, Row, cell_text, number, under
from nrmjax.files.sources import Source
from nrmjax.files.writing import PathLike

Entry = tuple[int, str, str]  # a line number, a name and a rating as written

_MODEL = ("model", "modelname", "name", "key")
_RATING = ("arenascore", "arenaelo", "arenaelorating", "rating", "elo", "elorating", "score")
_ARENA = ("arenamodel", "arenaname", "arena")
_OVERALL = ("full", "overall", "text")
_BLANK = {*BLANKS, "autoeval"}
_INTERVAL = r"(?:±|\+/-|\+\s*[\d.]+\s*/)"
_LINK = re.compile(r"<a\b[^>]*>(.*?)</a>|\[([^\]]+)\]\(", re.DOTALL)
_DAY = re.compile(r"(20\d\d)-?(\d\d)-?(\d\d)")
_GROUPED = re.compile(r"^([1-9])[,.'’\s](\d{3}(?:[.,]\d+)?)$")


def read_ratings(path: PathLike) -> pd.Series:
    """Ratings by model name. Models without a rating are left out."""
    source = open_file(path)
    rows = _json_rows(source) if jsonio.is_json(source) else _rows(source)
    entries = _from_columns(source, rows) or _from_history(rows) or _from_lines(rows)
    if not entries:
        raise InputError(
            f"{path}: found no table of ratings. It needs a header with `model`, and `score`, "
            "`rating` or `arena_score`."
        )
    entries = [(line, _model_name(name), _without_interval(text)) for line, name, text in entries]
    entries = [entry for entry in entries if entry[1] and entry[2].casefold() not in _BLANK]
    # Beside three-digit ratings, 1.287 is a thousand and more; beside 0.95 it is not.
    joined = [(line, name, _GROUPED.sub(r"\1\2", text)) for line, name, text in entries]
    values = [_number(f"{path}, line {line}", text) for line, _, text in joined]
    if any(0 < abs(value) < 100 for value in values):
        values = [_number(f"{path}, line {line}", text) for line, _, text in entries]
    rated = [(entry, value) for entry, value in zip(entries, values, strict=True)]
    if on_arena_scale := sum(100 <= value < 4000 for value in values) >= len(values) / 2:
        rated = [(entry, value) for entry, value in rated if value != 0]  # 0 is "not listed"
    for (line, _, text), value in rated:
        if on_arena_scale and value >= 10_000:
            source.place = line
            raise source.error(
                f"{text!r} looks like a rating and its interval run together. Mend it."
            )
    if not rated:
        raise InputError(f"{path}: the table has no ratings. Export it again.")
    return pd.Series([v for _, v in rated], index=[e[1] for e, _ in rated], name="rating")


def read_name_map(path: PathLike) -> dict[str, str]:
    """Each LLM's rated name, from the columns `model` and `arena_model`."""
    source = open_file(path)
    table = _columns(source, _rows(source), [_MODEL, _ARENA])
    if table is None:
        raise InputError(f"{path}: found no header `model,arena_model`. Add it.")
    mapping: dict[str, str] = {}
    for line, (llm, rated) in table:
        if llm and mapping.setdefault(llm, rated) != rated:
            source.place = line
            raise source.error(f"{llm!r} is mapped twice, to different names. Keep one.")
    return mapping


def read_leaderboard(path: PathLike) -> pd.DataFrame:
    """The `model`, `theta` and, if it is there, `accuracy` of a saved leaderboard."""
    rows = read_records(path, ("theta", "model", "accuracy")).rows
    if not {"model", "theta"} <= rows[0][1].keys():
        raise InputError(
            f"{path}: found no columns `model` and `theta`. Give a fit or its leaderboard."
        )
    if any("did not converge" in str(cell) for _, row in rows for cell in row.values()):
        warn(f"{path}: its flags say that it did not converge, so its θ may be wrong.")
    board: dict[str, list[Any]] = {"model": [cell_text(row.get("model")) for _, row in rows]}
    for name in filter(rows[0][1].__contains__, ("theta", "accuracy")):
        board[name] = [_number(place, cell_text(row.get(name))) for place, row in rows]
    return pd.DataFrame(board)


def _rows(source: Source) -> list[Row]:
    """A pasted table may be ragged, and one whose header is broken into lines has tabs."""

    def known(row: Sequence[str]) -> int:
        return sum(_heading(cell) in _MODEL for cell in row) + bool(_DAY.fullmatch(row[0]))

    return next((rows for _, rows in tables(source, known, "\t")), [])


def _heading(cell: str) -> str:
    return re.sub(r"[^a-z0-9]", "", cell.casefold())


def _header(rows: list[Row], wanted: Sequence[Sequence[str]]) -> tuple[int, list[int]] | None:
    """The first row that has each wanted column under one of its names, and where they are."""
    for at, (_, cells) in enumerate(rows):
        headings = [_heading(cell) for cell in cells]
        found = [[headings.index(name) for name in names if name in headings] for names in wanted]
        if all(found):
            return at, [places[0] for places in found]
    return None


def _columns(source: Source, rows: list[Row], wanted: Sequence[Sequence[str]]) -> list[Row] | None:
    """The wanted cells of each row under the header."""
    if (header := _header(rows, wanted)) is None:
        return None
    at, places = header
    headings, table = rows[at][1], []
    for line, cells in under(headings, iter(rows[at + 1 :])):
        if len(cells) > len(headings):
            source.place = line
            raise source.error(
                f"{len(cells)} cells under {len(headings)} columns. Put quotes round cells that "
                "hold the separator."
            )
        table.append((line, [cells[p] if p < len(cells) else "" for p in places]))
    return table


def _from_columns(source: Source, rows: list[Row]) -> list[Entry]:
    if (header := _header(rows, [_MODEL, _RATING])) is None:
        return []
    body = rows[header[0] + 1 :]
    if sum(len(cells) < len(rows[header[0]][1]) for _, cells in body) > len(body) / 2 and (
        pasted := _from_lines(rows)
    ):
        return pasted
    table = _columns(source, rows, [_MODEL, _RATING]) or []
    if categories := _columns(source, rows, [_MODEL, _RATING, ("category",)]):
        chosen = _overall(source, [cells[2] for _, cells in categories if cells[2]] or [""])
        table = [(line, cells[:2]) for line, cells in categories if cells[2] == chosen]
    automatic = {line for line, cells in body if "autoeval" in map(_heading, cells)}
    _warn_of_automatic([name for line, (name, _) in table if line in automatic])
    return [(line, name, text) for line, (name, text) in table if line not in automatic]


def _warn_of_automatic(names: list[str]) -> None:
    if names:
        warn(f"Left out, as AutoEval ratings are not from votes: {some(map(_model_name, names))}.")


def _overall(source: Source, categories: Sequence[str]) -> str:
    distinct = list(dict.fromkeys(categories))
    overall = [c for name in _OVERALL for c in distinct if _heading(c) == name]
    if len(distinct) > 1 and not overall:
        raise InputError(
            f"{source.name}: it has several categories ({some(distinct)}), and none is `overall` "
            "or `full`. Keep one."
        )
    return (overall or distinct)[0]


def _from_history(rows: list[Row]) -> list[Entry]:
    """A column per model and a row per date. The latest date counts."""
    dates = [_DAY.fullmatch(cells[0]) for _, cells in rows[1:]]
    if not dates or not all(dates):
        return []
    _, (line, latest) = max(zip([d.groups() for d in dates if d], rows[1:], strict=True))
    return [(line, name, text) for name, text in zip(rows[0][1][1:], latest[1:], strict=False)]


def _from_lines(rows: list[Row]) -> list[Entry]:
    """A table pasted from a browser, whose rows break into lines.

    A rating is known by the interval after it. Its model stands before it, or before the
    "lab · licence" line.
    """
    pieces = [(line, cell) for line, cells in rows for cell in cells if cell]
    texts = [cell for _, cell in pieces]
    entries, automatic, start = [], [], 0
    for i in range(2, len(texts)):
        if re.match(rf"\d{{3,4}}(\.\d+)?\s*{_INTERVAL}", " ".join(texts[i : i + 2])):
            name = texts[i - 2] if "·" in texts[i - 1] else texts[i - 1]
            if "AutoEval" in texts[start:i]:
                automatic.append(name)
            else:
                entries.append((pieces[i][0], name, texts[i]))
            start = i
    _warn_of_automatic(automatic)
    return entries


def _json_rows(source: Source) -> list[Row]:
    """A list of records; or ratings by model, perhaps under categories."""
    values = list(jsonio.records(source))
    node: Any = values[0] if len(values) == 1 else values
    while isinstance(node, dict) and node:
        if isinstance(node.get("rating"), dict):
            node = node["rating"]
        elif lists := [k for k, v in node.items() if isinstance(v, list)]:
            node = node[_overall(source, lists)]
        elif not any(isinstance(value, dict) for value in node.values()):
            node = [{"model": name, "rating": value} for name, value in node.items()]
        elif all(_is_entry(value) for value in node.values()):
            node = [{**value, "model": name} for name, value in node.items()]
        else:
            node = node[_overall(source, [k for k, v in node.items() if isinstance(v, dict)])]
    records = [r for r in node if isinstance(r, dict)] if isinstance(node, list) else []
    fields = list(dict.fromkeys(field for record in records for field in record))
    cells = ([str(record.get(field, "")) for field in fields] for record in records)
    source.place = None
    return [(0, fields), *enumerate(cells, 1)] if fields else []


def _is_entry(value: Any) -> bool:
    return isinstance(value, dict) and any(
        _heading(key) in _RATING and not isinstance(inner, dict) for key, inner in value.items()
    )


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
