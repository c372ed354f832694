"""The questions to ask, and their restriction to a selection."""

import dataclasses
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from nrmjax.collectors.keys import check_key, read_keys
from nrmjax.collectors.layouts import first_filled, is_mmlu_pro, question_and_options
from nrmjax.data.content import content_hash
from nrmjax.errors import InputError, some, warn
from nrmjax.files.fields import QUESTIONS, field_name
from nrmjax.files.records import NoHeaderError, Records, open_file, read_records, tables

_ID = ("item", "id", "item_id", "question_id", "qid")
_BENCHMARK = ("benchmark", "category", "subject", "task")
_UNNAMED = "all"
_MOST_LEFT_OUT = 0.2
_MMLU_COLUMNS: tuple[str, ...] = ("question", "a", "b", "c", "d", "answer")


@dataclasses.dataclass(frozen=True)
class Question:
    benchmark: str
    item: str
    text: str
    options: tuple[str, ...]
    key: int
    hash: str
    source_task: str
    source_id: str


def read_questions(
    source: Any,
    *,
    benchmark: str | None = None,
    split: str | None = None,
    subset: str | None = None,
    key_format: str | None = None,
) -> list[Question]:
    """Read one source, or a list of files. `benchmark` names the questions that name none."""
    several = isinstance(source, list | tuple) and all(
        isinstance(part, str | os.PathLike) for part in source
    )
    sources: list[Any] = list(source) if several and source else [source]
    questions: dict[tuple[str, str], Question] = {}
    for part in sources:
        records, from_zero = _records(part, split, subset)
        default = benchmark or subset or (Path(part).stem if len(sources) > 1 else _UNNAMED)
        for place, question in _questions(records, default, key_format, from_zero):
            if questions.setdefault((question.benchmark, question.item), question) is not question:
                raise InputError(
                    f"{place}: item {question.item!r} of {question.benchmark!r} appears twice. "
                    "Give each question its own id."
                )
    return list(questions.values())


def _records(source: Any, split: str | None, subset: str | None) -> tuple[Records, list[str]]:
    """The rows, and the fields that a Hugging Face dataset declares to count from 0."""
    name = "the questions"
    if isinstance(source, str) and source.startswith("hf:"):
        name, source = source, _load_dataset(source[3:], subset, split or "test")
    elif split or subset:
        raise InputError("split and subset apply only to a Hugging Face dataset, given as hf:NAME.")
    elif isinstance(source, str | os.PathLike) and not Path(source).expanduser().exists():
        raise InputError(
            f"{source}: no such file. Check the path; a Hugging Face dataset is given as hf:NAME."
        )
    features = getattr(source, "features", None)
    kinds = features.items() if isinstance(features, Mapping) else ()
    from_zero = [field_name(k) for k, kind in kinds if type(kind).__name__ == "ClassLabel"]
    try:
        return read_records(source, QUESTIONS, name), from_zero
    except NoHeaderError:  # MMLU's own files have none
        name, rows = tables(open_file(source), lambda _: 0, ",")[0]
        if any(len(row) != len(_MMLU_COLUMNS) for _, row in rows) or rows[0][1][5] not in [*"ABCD"]:
            raise
    named = [(f"{name}, line {n}", dict(zip(_MMLU_COLUMNS, row, strict=True))) for n, row in rows]
    return Records(name, named), []


def _load_dataset(name: str, subset: str | None, split: str) -> Any:
    try:
        import datasets  # pyright: ignore[reportMissingImports]
    except ImportError:
        raise InputError(
            "Hugging Face datasets need the `datasets` package. In a clone of nrmjax, run: "
            'pip install ".[datasets]"'
        ) from None
    try:
        return datasets.load_dataset(name, subset, split=split)
    except (OSError, ValueError) as error:
        raise InputError(f"hf:{name}: {error} Check the name, subset and split.") from None


def _usable(rows: list[tuple[str, Any]]) -> dict[int, tuple[str, Any]]:
    """The rows by position, without a few broken ones. Many would mean that we misread them."""
    faults = {}
    for n, (place, row) in enumerate(rows):
        try:
            check_key(row, place, question_and_options(row, place)[1:])
        except InputError as error:
            faults[n] = error
    if len(faults) > _MOST_LEFT_OUT * len(rows):
        faults = {}
    if faults:
        warn(f"{len(faults):,} of {len(rows):,} questions are left out. {faults[min(faults)]}")
    return {n: row for n, row in enumerate(rows) if n not in faults}


def _questions(
    records: Records, default: str, key_format: str | None, from_zero: list[str]
) -> Iterator[tuple[str, Question]]:
    rows = _usable(records.rows)
    parsed = [question_and_options(row, place) for place, row in rows.values()]
    usable = Records(records.source, list(rows.values()))
    keys = read_keys(usable, [row[1:] for row in parsed], key_format, from_zero)
    found = dict(zip(rows, zip(parsed, keys, strict=True), strict=True))
    seen: Counter[str] = Counter()
    for n, (place, row) in enumerate(records.rows):
        benchmark = first_filled(row, _BENCHMARK) or default
        item = source_id = first_filled(row, _ID) or str(seen[benchmark])
        seen[benchmark] += 1
        if n not in found:
            continue
        (text, options, _), key = found[n]
        task = benchmark
        if is_mmlu_pro(row) and "item" not in row and item.isdigit():
            task, item = "mmlu_pro", f"mmlupro-{item}"
        yield (
            place,
            Question(
                benchmark=benchmark,
                item=item,
                text=text,
                options=tuple(options),
                key=key,
                hash=content_hash(text, options),
                source_task=first_filled(row, ["source_task"]) or task,
                source_id=first_filled(row, ["source_id"]) or source_id,
            ),
        )


def restrict(questions: list[Question], selection: Any) -> list[Question]:
    """The questions that a selection lists, in its order and under its names.

    A hash finds an item whatever it is called. Otherwise the benchmark and id must match, or
    the id alone where one side names no benchmark.
    """
    by_hash, by_id = defaultdict(list), defaultdict(list)
    for question in questions:
        by_hash[question.hash].append(question)
        for name in {question.item, question.source_id}:
            by_id[name].append(question)
    records = read_records(selection, ("item",), "the selection")
    chosen, absent = {}, []
    for place, row in records.rows:
        item, benchmark, digest = (first_filled(row, [f]) for f in ("item", "benchmark", "hash"))
        if not item:
            raise InputError(f"{place}: there is no `item`. Give the file that `select` wrote.")
        named = [q for q in by_id[item] if benchmark in (q.benchmark, q.source_task)] or [
            q for q in by_id[item] if benchmark in ("", _UNNAMED) or q.benchmark == _UNNAMED
        ]
        if digest:
            if named and not by_hash[digest]:
                raise InputError(
                    f"{place}: the text or option order of item {item!r} differs from the "
                    "question of that name. Use the questions that the bank was made from, or "
                    "remove the `hash` column to ask these all the same."
                )
            named = ([q for q in named if q.hash == digest] or by_hash[digest])[:1]
        if len(named) > 1:
            raise InputError(
                f"{place}: item {item!r} could be in {some(q.benchmark for q in named)}. "
                "Name its benchmark in a `benchmark` column."
            )
        if not named:
            absent.append(f"{benchmark} › {item}" if benchmark else item)
            continue
        benchmark = benchmark or named[0].benchmark
        chosen[benchmark, item] = dataclasses.replace(named[0], benchmark=benchmark, item=item)
    if absent:
        raise InputError(
            f"{records.source}: {len(absent):,} of its {len(records.rows):,} items are not among "
            f"the questions: {some(absent)}. The questions have names such as "
            f"'{questions[0].benchmark} › {questions[0].item}'. Add them, or remove these rows."
        )
    twice = Counter((q.source_task, q.source_id, q.hash) for q in chosen.values())
    if not any(first_filled(row, ["hash"]) for _, row in records.rows) and max(twice.values()) > 1:
        raise InputError(
            f"{records.source}: id {twice.most_common(1)[0][0][1]!r} is listed under several "
            "benchmarks, but the questions name none. Give them a `benchmark` field."
        )
    return list(chosen.values())
