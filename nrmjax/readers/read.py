"""`read`: any supported files, folders or tables in, `Responses` out."""

import contextlib
import dataclasses
import gc
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from nrmjax.data.responses import Responses, load_archive
from nrmjax.errors import InputError
from nrmjax.readers.context import Context
from nrmjax.readers.corrections.correct import apply, describe
from nrmjax.readers.corrections.decisions import resolve
from nrmjax.readers.merge import symptoms


@contextlib.contextmanager
def _in_bulk() -> Iterator[None]:
    """Reading makes millions of objects and frees them file by file, which costs twice over."""
    bytes(30_000_000)  # from now on, glibc keeps freed blocks of up to this size for the next file
    before = gc.get_threshold()
    gc.set_threshold(500_000)
    try:
        yield
    finally:
        gc.set_threshold(*before)


def read(
    *sources: Any,
    key_file: Any = None,
    columns: Mapping[str, Any] | None = None,
    layout: Literal["long", "llm-rows", "item-rows"] | None = None,
    records: str | None = None,
    path_pattern: str | None = None,
    count_from: Literal[0, 1] | None = None,
    choices_from: Literal[0, 1] | None = None,
    n_options: int | None = None,
    rename: Mapping[Any, str] | None = None,
    reading: Literal["auto", "raw", "normalized", "choice"] = "auto",
    filter: str | Mapping[str, str] | None = None,
    tasks: Literal["choice", "all"] = "choice",
    metric: str | Mapping[str, str] | None = None,
    repeats: Literal["latest", "pool", "error"] = "latest",
    trust: Literal["answers", "verdicts"] | None = None,
    keep_shared: bool = False,
    per_input: Mapping[Any, Mapping[str, Any]] | None = None,
    corrections: Any = None,
    text: bool = True,
    quiet: bool = False,
) -> Responses:
    """Read evaluation logs, tables and archives into one `Responses`. See docs/reading.md.

    Args:
        sources: Files, folders, globs, DataFrames or `Responses`, or lists of them.
        key_file: A table or DataFrame of `item` and `key`, for answers that come without keys.
        columns: The column that plays a role in a table, such as `{"choice": "guess"}`. It may be
            a nested field, a list of columns or a pattern. See docs/tables.md.
        layout: A table's layout, where its header does not tell.
        records: The key that a JSON file's records are under, such as `"results.{model}"`.
        path_pattern: Takes names from files' paths, such as `"{model}/{benchmark}.csv"`.
        count_from: What numbered options count from, where the data cannot tell.
        choices_from: What a table's numbered choices count from, if not as its keys do.
        n_options: The option count of items for which no source gives one.
        rename: New names for LLMs, by their logged name or by the file or folder of their runs.
            `{}` in a new name stands for the logged one.
        reading: For tasks that score option text: `"raw"` log-likelihoods, `"normalized"` by
            length, or, by default, whichever gives the task's headline metric. `"choice"` keeps
            only that reading's top option, for every source.
        filter: The lm-eval filter or Inspect scorer to follow. By default, the first. A dict gives
            one for each benchmark, as it may for `metric`.
        tasks: `"all"` also keeps tasks whose answers are right or wrong, or scored from 0 to 1.
        metric: The metric that scores such tasks. By default, each task's headline metric.
        repeats: If an LLM answers an item in several runs: keep the `"latest"`, `"pool"` the
            answers, or raise an `"error"`. Epochs, and runs that differ only by seed, are pooled.
        trust: Where a log's own `"verdicts"` differ from its `"answers"` as we read them, which
            count. By default such a log is refused.
        keep_shared: Keep both copies of a question that two benchmarks have with other options.
        per_input: For a file, folder or glob, other values of `key_file` to `n_options`, `filter`,
            `metric` and `trust`, such as `{"old/": {"count_from": 1}}`.
        corrections: Decisions on items, as `correct` takes them, to apply to what was read.
        text: Keep the items' questions and options. Their hashes are kept in any case.
        quiet: Do not print the account to standard error. Warnings are still raised.

    Raises:
        InputError: If a source cannot be read, or could be read in two ways.
    """
    if not isinstance(rename, Mapping | None):
        raise InputError(f"rename is {rename!r}. Give a dict, such as {{'old': 'new'}}.")
    context = Context(
        *(columns or {}, layout, count_from, n_options, reading, filter, repeats, tasks, metric),
        trust=trust,
        choices_from=choices_from,
        records=records,
        path_pattern=path_pattern,
    )
    given = []
    for each in sources:
        several = isinstance(each, list | tuple | Iterator) and not hasattr(each, "read")
        given += each if several else [each]
    if not given:
        raise InputError("There is nothing to read. Give a file, a folder or a DataFrame.")
    plain = len(given) == 1 and not (rename or per_input or path_pattern or records)
    if (data := _whole(given[0], context) if plain else None) is None:
        from nrmjax.readers.intake import Intake
        from nrmjax.readers.merge.assemble import assemble

        intake = Intake(context, key_file, per_input or {})
        names = {str(old): str(new) for old, new in (rename or {}).items()}
        with _in_bulk():
            for source in given:
                intake.add(source)
            data = assemble(intake.finish(), context, rename=names, keep_shared=keep_shared)
    if corrections is not None:
        decided = resolve(data, corrections)
        context.account.note(f"Corrections: {describe(data, decided)}")
        data = apply(data, decided)
    if reading == "choice":
        data = data.as_choices()
    if not text:
        info = {k: v for k, v in data.item_info.items() if k not in ("question", "options")}
        data = dataclasses.replace(data, item_info=info)
    context.account.deliver(data, quiet=quiet)
    return data


def _whole(source: Any, context: Context) -> Responses | None:
    """`Responses`, or their archive, pass straight through."""
    if isinstance(source, Responses):
        return source
    if not (
        isinstance(source, str | Path) and str(source)[-4:] == ".npz" and Path(source).is_file()
    ):
        return None
    context.account.files["archive"] += 1
    symptoms.report(data := load_archive(source), [], context.account)
    return data
