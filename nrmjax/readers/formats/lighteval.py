"""lighteval details files: flat up to version 0.10, nested since, and Leaderboard v1's."""

import ast
import itertools
import math
import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from nrmjax.files.fields import field_name
from nrmjax.files.sources import Source
from nrmjax.readers.context import Context
from nrmjax.readers.formats.documents import group_reader, without_options
from nrmjax.readers.formats.grading import Format, grade
from nrmjax.readers.formats.provenance import STAMP, measured, seeds, settings, time_in, versioned
from nrmjax.readers.record import NO_KEY, Item, Metric, Record, Run, Scoring
from nrmjax.readers.sheet import Sheet
from nrmjax.replies import labels

_COLUMNS = (
    *("doc", "model_response.logprobs", "model_response.text", "model_response.output_tokens"),
    *("metric", "metrics", "acc", "acc_norm", "example", "instruction", "choices", "gold"),
    *("gold_index", "predictions", "cont_tokens", "specifics"),
)


class _Row(NamedTuple):
    id: str | None
    prompt: str
    choices: list[str]
    key: int
    scores: list[float]
    tokens: list[int]
    replies: list[str]
    extracted: str | None
    metrics: dict[str, Any]
    groups: tuple[str | None, str | None]


def is_details(columns: Collection[str]) -> bool:
    return {"doc", "model_response"} <= set(columns) or {"example", "predictions"} <= set(columns)


def _value(cell: Any) -> Any:
    """Up to version 0.7 every cell is the `repr` of its value."""
    if not isinstance(cell, str) or not cell.startswith(("[", "(", "{")):
        return cell
    return ast.literal_eval(re.sub(r"(?<=[\[( ])-inf(?=[,)\]])", "-1e999", cell))


def _row(raw: dict[str, Any]) -> _Row:
    if "doc" in raw:
        doc, response = raw["doc"], raw.get("model_response") or {}
        prompt, golds, extra = doc["query"], doc["gold_index"], doc.get("specific")
        scores, texts = response.get("logprobs") or [], response.get("text") or []
        tokens = response.get("output_tokens")
    else:
        doc = raw
        prompt, extra = raw["example"], _value(raw.get("specifics"))
        golds = _value(raw.get("gold_index"))
        golds = _value(raw.get("gold")) if golds in (None, []) else golds
        given = _value(raw["predictions"]) or []
        firsts: list[Any] = [p[0] if isinstance(p, list | tuple) and p else p for p in given]
        if len(given) == 1 and isinstance(given[0], list) and len(_value(raw["choices"])) > 1:
            firsts = given[0]  # one request scored every single-token option
        scores, texts = ([], firsts) if firsts and isinstance(firsts[0], str) else (firsts, [])
        tokens = _value(raw.get("cont_tokens"))
    choices = [str(choice) for choice in _value(doc.get("choices")) or ()]
    golds = list(golds) if isinstance(golds, list | tuple) else [golds]
    key = golds[0] if len(golds) == 1 else None
    if isinstance(key, str):
        key = int(key) if key.isdecimal() and choices else labels.letter(key)
    extracted = extra.get("extracted_predictions") if isinstance(extra, dict) else None
    if extracted is not None:  # of several samples, it covers only the last
        extracted = str(next(iter(extracted), "")) if len(texts) < 2 else None
    metrics = _value(raw.get("metric") or raw.get("metrics"))
    metrics = metrics or {name: float(raw[name]) for name in ("acc", "acc_norm") if name in raw}
    return _Row(
        str(doc["id"]) if doc.get("id") not in (None, "") else None,
        prompt.removeprefix(doc.get("instruction") or "") or prompt,  # gpqa's is all instruction
        choices,
        NO_KEY if key is None else int(key),
        [float(s) for s in (scores[: len(choices)] if len(scores) == 2 * len(choices) else scores)],
        [len(ids) if isinstance(ids, list) else 1 for ids in tokens or ()][: len(choices)],
        [str(text) for text in texts or [""]],
        extracted,
        {name: value for name, value in metrics.items() if value is not None},
        group_reader(extra)(extra),
    )


def _describe(source: Source, context: Context) -> Run:
    """The run, from `details/<model>/<time>/details_<task>_<time>.parquet`."""
    stem = source.path.name.removesuffix(".parquet").removeprefix("details_")
    stamp = STAMP.search(stem)
    full = stem[: stamp.start()].rstrip("_") if stamp else stem
    folder = source.path.parents[bool(STAMP.search(source.path.parent.name))]
    root = next((up for up in folder.parents if up.name == "details"), None)
    model = folder.relative_to(root).as_posix() if root else folder.name
    beside = source.folder(root.parent / "results" / model) if root else source.folder(folder)
    time = time_in(stem)
    paired = (s for name, s in beside.items() if name[:7] == "results" and time_in(name) == time)
    results = context.totals(next(paired, None))
    # Windows and some repositories put other characters in place of "|" and ":".
    full = {field_name(t): t for t in results.get("results") or ()}.get(field_name(full), full)
    parts = full.split("|") if "|" in full else full.rsplit("__", bool(re.search(r"__\d+$", full)))
    shots = int(parts.pop()) if len(parts) > 1 and parts[-1].isdecimal() else None
    general = results.get("config_general") or {}
    config = general.get("model_config") if isinstance(general.get("model_config"), dict) else {}
    name = versioned(general.get("model_name") or model, (config or {}).get("revision"))
    run = Run(name, parts[-1], "lighteval", source.name, str(source.path), time=time)
    run.guessed, sha = not (general.get("model_name") or root), str(general.get("model_sha") or "")
    run.identity = measured(sha=sha[:8], dtype=general.get("model_dtype"))
    run.protocol = {"shots": shots, "task_version": (results.get("versions") or {}).get(full)}
    if config:
        run.identity["lighteval's model"] = settings(config, "model_name", "revision")
    if "generation_parameters" in general:
        run.identity["lighteval's decoding"] = settings(general["generation_parameters"])
    tasks = results.get("config_tasks") or {}
    own, directions = tasks.get(full) or tasks.get("|".join(parts)) or {}, {}
    for metric in own.get("metrics") or own.get("metric") or ():
        if isinstance(higher := isinstance(metric, dict) and metric.get("higher_is_better"), dict):
            directions |= higher
        elif isinstance(metric, dict):
            directions[str(metric.get("metric_name"))] = higher
    totals = (results.get("results") or {}).get(full) or {}
    for metric in (name for name in (*directions, *totals) if not name.endswith("_stderr")):
        run.metrics[metric] = Metric(totals.get(metric), directions.get(metric))
    run.size = size if isinstance(size := own.get("effective_num_docs"), int) and size > 0 else None
    run.protocol["seed"] = seeds(config, (config or general).get("generation_parameters"))
    run.protocol |= {"limit": general.get("max_samples"), "n_planned": run.size}
    return run


def _scores(row: _Row, unit: str | None) -> list[float]:
    """Scores per unit of length. lighteval has three units, and its log does not say which."""
    if unit is None:
        return row.scores
    lengths = [len(c.removeprefix(" ") if unit == "unspaced" else c) for c in row.choices]
    if unit == "tokens" and len(row.tokens) == len(row.scores):
        lengths = row.tokens
    return [s / n if n else -math.inf for s, n in zip(row.scores, lengths, strict=True)]


def _agreement(rows: list[_Row], unit: str | None, metric: str) -> int:
    tops = ((row, _scores(row, unit)) for row in rows if row.scores)
    return sum((s.index(max(s)) == row.key) == row.metrics.get(metric) for row, s in tops)


def _reading(rows: list[_Row], lettered: bool, reading: str) -> tuple[str | None, str | None]:
    """The unit of length, if any, and the log's metric that the result should reproduce."""
    names = [name for name, value in rows[0].metrics.items() if value in (0, 1)]
    normed = next((name for name in names if "norm" in name and "pmi" not in name), None)
    plain = next((name for name in names if "norm" not in name and "acc" in name), None)
    if lettered or not rows[0].scores:
        return None, plain or normed
    units, headline = ["unspaced", "characters", "tokens"], normed or plain
    # Recent versions call the metric "acc" whether or not it normalises.
    candidates = units if normed else [None, *units]
    best = max(candidates, key=lambda unit: _agreement(rows, unit, headline or ""))
    if reading == "raw":
        return None, plain if normed or best is None else None
    if reading == "normalized" and best is None:
        return units[0], None
    return best, headline


def _rows(source: Source) -> Iterator[_Row]:
    with source.parquet() as file:
        present = file.schema_arrow.names
        columns = [name for name in _COLUMNS if name.partition(".")[0] in present]
        batches = (batch.to_pylist() for batch in file.iter_batches(256, columns=columns))
        yield from map(_row, source.numbered("row", itertools.chain.from_iterable(batches)))


def read_details(source: Source, context: Context) -> Iterator[Sheet]:
    run = _describe(source, context)
    task, rows = str(run.benchmark), list(_rows(source))
    source.place = None

    def size(row: _Row) -> int:
        return len(row.choices or without_options(row.prompt)[1] or ())

    # A task with both kinds of metric has a row per item for each. The log-likelihoods say more.
    likelihoods = [row for row in rows if row.scores]
    if likelihoods and len(likelihoods) < len(rows):
        context.account.note("Log-likelihoods are read, not the generated answers", source.name)
    rows = likelihoods or rows
    lettered = all(labels.are_labels(row.choices) for row in rows)
    keyed = "truthfulqa:mc" not in task
    keyed = keyed and 2 * sum(0 <= r.key < size(r) > 1 for r in rows) > len(rows)
    unit, metric = _reading(rows, lettered, context.reading) if keyed else (None, None)
    style = Scoring.LETTERS if lettered else Scoring.TEXT
    run.protocol["scoring"] = style if likelihoods else Scoring.GENERATED
    run.protocol["reading"] = None if not likelihoods else "normalized" if unit else "raw"

    def answers() -> Iterator[Record]:
        for number, row in enumerate(rows):
            question, options = without_options(row.prompt)
            n, key = size(row), row.key if keyed else NO_KEY
            if not likelihoods and lettered and options and len(options) < n:
                n = len(options)  # some tasks list every letter, however few the options
            if options is None or len(options) != n:
                question = re.sub(r"\AQuestion:\s*|\s*Answer:\s*\Z", "", row.prompt)
                options = tuple(map(str.strip, row.choices)) if keyed and not lettered else None
            name, positional = row.id or str(number), lettered or not likelihoods
            text = (question, options, task, name, None, *row.groups)
            item = Item(task, name, key, n, positional, *text)
            if not 0 <= key < n > 1:
                yield Record(item, row.metrics, None, None if likelihoods else max(row.replies))
            elif likelihoods:  # other metrics belong to other readings of the scores
                own = {metric: row.metrics.get(metric)} if metric else {}
                yield Record(item, own, scores=_scores(row, unit))
            else:
                metrics = row.metrics if len(row.replies) == 1 else {}
                yield from (Record(item, metrics, row.extracted, r) for r in row.replies)

    if likelihoods and keyed:
        run.metrics = {metric: run.metrics.get(metric, Metric())} if metric else {}
    return grade(run, answers(), context)


def _promised(source: Source, results: dict[str, Any]) -> Iterator[Run]:
    model = str(results["config_general"].get("model_name") or "")
    yield Run(model, None, "lighteval", source.name, str(source.path))


FORMAT = Format(
    "lighteval",
    lambda row: False,
    read_details,
    lambda row: isinstance(row.get("config_general"), dict),
    "the details that --save-details writes",
    _promised,
)
