"""The assembler: sheets from any readers in, one `Responses` out."""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
from jaxtyping import Int

from nrmjax.data.limits import MAX_OPTIONS, check_size
from nrmjax.data.long_table import TEXT_FIELDS
from nrmjax.data.responses import Responses
from nrmjax.readers.account import Account
from nrmjax.readers.context import Context
from nrmjax.readers.merge import protocol, symptoms
from nrmjax.readers.merge.align import Alignment, align
from nrmjax.readers.merge.combine import Combiner, blank
from nrmjax.readers.merge.naming import by_model, name_llms, report_lookalikes
from nrmjax.readers.merge.overlap import drop_shared
from nrmjax.readers.merge.passages import clusters
from nrmjax.readers.record import NO_KEY
from nrmjax.readers.sheet import Sheet

_STRAY_GAP = 3  # a letter this far past every other is a code such as X, not an option


def _option_counts(
    alignment: Alignment, key: np.ndarray, sheets: Sequence[Sheet], account: Account
) -> Int[np.ndarray, " items"]:
    """Where no source gives the count, the smallest that fits the benchmark's keys and choices."""
    n_options = np.array([item.n_options for item in alignment.items])
    n_options[key == NO_KEY] = 2
    if n_options.all():
        return n_options
    unknown = n_options == 0
    names, benchmark = np.unique([item.benchmark for item in alignment.items], return_inverse=True)
    chosen = np.zeros((len(names), MAX_OPTIONS), bool)
    for sheet in sheets:
        columns, choice = alignment.column[sheet.item], sheet.answers.choice
        rows = unknown[columns] & (choice >= 0)
        chosen[benchmark[columns[rows]], choice[rows]] = True
    for b in np.unique(benchmark[unknown]):
        members = unknown & (benchmark == b)
        size = max(2, key[members].max() + 1)
        for k in np.flatnonzero(chosen[b]):
            size = max(size, k + 1) if k < size + _STRAY_GAP else size
        n_options[members] = size
        text = "No option count is given (see --n-options), so it is the smallest that fits"
        account.note(text, f"{size} for {names[b]}")
        if chosen[b, size:].any():
            text = "Choices far past every key count as unparsed; if they are options, give"
            account.warn(f"{text} --n-options. Benchmarks", str(names[b]))
    return n_options


def _name_splits(sheets: Sequence[Sheet], context: Context) -> None:
    """Ids start again in each split of a data set, so a task run on two is two benchmarks."""
    splits = defaultdict(set)
    for run in (sheet.run for sheet in sheets):
        splits[run.benchmark].add(run.protocol.get("split"))
    items = list(context.items)
    for sheet, run, task in [(sheet, sheet.run, sheet.run.benchmark) for sheet in sheets]:
        if len(splits[task] - {None}) > 1 and run.protocol.get("split"):
            run.benchmark = f"{task}/{run.protocol['split']}"
            moved = (items[v]._replace(benchmark=run.benchmark) for v in sheet.item.tolist())
            sheet.item = context.numbers(moved)


def assemble(
    sheets: Sequence[Sheet], context: Context, *, rename: Mapping[str, str], keep_shared: bool
) -> Responses:
    account = context.account
    _name_splits(sheets, context)
    versions = list(context.items)
    protocol.check_metric(sheets, context.metric)
    protocol.report_unlikely(sheets, account)
    context.items.clear()
    alignment = align(versions, sheets, account)
    del versions
    name_llms(sheets, alignment.column, rename, account)
    items = alignment.items
    key = np.array([item.key for item in items])
    n_options = _option_counts(alignment, key, sheets, account)
    combiner = Combiner(alignment, key, n_options, context)
    names, benchmark = np.unique([item.benchmark for item in items], return_inverse=True)

    llms = by_model(sheets)
    shape = (len(llms), len(items))
    check_size(*shape)
    popular = protocol.popularity(sheets)
    arrays: dict[str, Any] = {}
    runs: list[dict[str, Any]] = []
    for j, given in enumerate(llms.values()):
        # Best first: the commoner protocol, then the later run, then the one given later.
        ranked = sorted(given, key=lambda sheet: (popular[sheet.run], sheet.run.time))[::-1]
        columns, answers, used = combiner.row(ranked)
        for name, values in answers.arrays().items():
            if name not in arrays:
                check_size(*shape, combiner.width if values.ndim == 2 else None)
                arrays[name] = blank(name, values, shape, combiner.width)
            arrays[name][j, columns] = values
        supplied = dict(zip(ranked, used, strict=True))
        for sheet in given:
            if len(supplied[sheet]) or len(given) == 1:
                own = names[np.unique(benchmark[supplied[sheet]])]
                runs += protocol.describe(sheet.run, own.tolist())
    combiner.report()
    protocol.report_mismatches(runs, account)

    info = {field: list(map(attrgetter(field), items)) for field in TEXT_FIELDS}
    info["cluster"] = clusters(items)
    ids, benchmarks = [item.id for item in items], [item.benchmark for item in items]
    positional = np.array([item.positional for item in items])
    items.clear()  # with many items, these are much of the memory in use
    info["options"] = [texts and list(texts) for texts in info["options"]]
    data = Responses.from_arrays(
        models=list(llms),
        items=ids,
        benchmark=benchmarks,
        key=np.maximum(key, 0),
        n_options=n_options,
        positional=positional,
        scored=key == NO_KEY,
        item_info={k: v for k, v in info.items() if v.count(None) < len(v)},
        runs=list({repr(run): run for run in runs}.values()),
        gaps=account.described_gaps(),
        copy=False,
        **arrays,
    )
    if data.probs is None:
        data = dataclasses.replace(data, unreported=None, bound=None)
    report_lookalikes(data, account)
    symptoms.report(data, [sheet.run for sheet in sheets], account)
    tables = any(sheet.run.tool == "table" for sheet in sheets)
    return data if keep_shared else drop_shared(data, tables, account)
