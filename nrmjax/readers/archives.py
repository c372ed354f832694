"""`Responses` as sheets, so that archives merge with each other and with logs."""

from nrmjax.data.long_table import TEXT_FIELDS
from nrmjax.data.responses import CELL_ARRAYS, Responses
from nrmjax.readers.context import Context
from nrmjax.readers.record import Item, Run
from nrmjax.readers.sheet import Answers, Sheet


def sheets_of(data: Responses, name: str, path: str, context: Context) -> list[Sheet]:
    """One sheet per LLM. Its arrays are views of the rows of `data`."""
    info = {field: data.item_info.get(field) or [None] * data.n_items for field in TEXT_FIELDS}
    info["options"] = [tuple(map(str, texts)) if texts else None for texts in info["options"]]
    labels = (data.benchmark, data.items, data.key, data.n_options, data.positional)
    columns = (*(values.tolist() for values in labels), *info.values(), data.scored.tolist())
    rows = zip(*columns, strict=True)
    numbers = context.numbers(map(Item._make, rows))
    if extra := sorted(data.item_info.keys() - set(TEXT_FIELDS)):
        context.account.note("Item information not carried into the merge", *extra)
    arrays = {n: a for n in ("choice", *CELL_ARRAYS) if (a := getattr(data, n)) is not None}
    context.account.carry(data.gaps, path)
    sheets = []
    for j, model in enumerate(data.models.tolist()):
        carried = [dict(run) for run in data.runs if run.get("model") == model]
        run = Run(model, None, "archive", name, path, carried=carried)
        for entry in carried:
            if isinstance(settings := entry.get("settings"), dict):
                run.identity |= settings
        sheets.append(Sheet(run, numbers, Answers(**{n: a[j] for n, a in arrays.items()})))
    return sheets
