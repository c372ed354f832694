"""A check that asks, as the dataset of an Inspect task."""
# pyright: reportMissingImports=false

import json
import tempfile
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from nrmjax.comparing.verdicts import Rules
from nrmjax.data.credit import marks
from nrmjax.data.responses import MISSING, Responses
from nrmjax.errors import InputError, some
from nrmjax.files.writing import PathLike
from nrmjax.readers.read import read


def inspect_samples(
    dataset: Iterable[Any], baseline: PathLike | Responses, margin: float = 1.0, seed: int = 0
) -> Any:
    """An Inspect dataset that chooses its samples as `check` does, and ends at a verdict.

    Give it to a `Task` in place of `dataset`. Afterwards `nrmjax check LOG --baseline BASELINE
    --seed 0` gives the verdict, from the task's log. It needs Inspect 0.3.250 or later.

    Args:
        dataset: The task's samples.
        baseline: One LLM's run of this task alone: its path, a kept baseline or `Responses`.
        margin: The loss that is accepted, in points.
        seed: Decides the order of the samples.
    """
    from inspect_ai import SampleSource

    base = read(baseline, tasks="all", quiet=True)
    if base.n_llms > 1 or len(set(base.benchmark)) > 1:
        raise InputError(
            f"The baseline must be one LLM on one task. It has {some(base.models)} on "
            f"{some(dict.fromkeys(base.benchmark))}. Keep a baseline for each task."
        )
    plan, done = Rules(margin).plan(base, seed), []
    # Inspect numbers the samples that have no id from 1, once it runs them.
    named = (
        x.model_copy(update={"id": n}) if x.id is None else x for n, x in enumerate(dataset, 1)
    )
    samples = {str(sample.id): sample for sample in named}
    if absent := [item for item in base.items[plan.left].tolist() if item not in samples]:
        raise InputError(
            f"The dataset lacks {len(absent):,} of the baseline's ids: {some(absent)}."
        )

    def batch() -> list[Any]:
        return [samples[item] for item in base.items[plan.next_items()].tolist()]

    async def sample_complete(sample: Any) -> None:
        done.append(sample.model_dump(mode="json", exclude={"events", "messages", "store"}))

    async def next_samples() -> list[Any] | None:
        if plan.next_items().size:
            credits = _credits(base, done)
            credit = np.array([credits.get(item, np.nan) for item in base.items[plan.batch]])
            plan.record_credit(credit, ~np.isnan(credit))
            done.clear()
        return batch() or None

    return SampleSource.from_samples(
        batch(), next_samples=next_samples, sample_complete=sample_complete
    )


def _credits(base: Responses, samples: list[dict[str, Any]]) -> dict[str, float]:
    """Samples are marked by the reader of Inspect's logs, as in the verdict, which also warns."""
    if not any(sample.get("scores") for sample in samples):
        return {}
    made = next(iter(base.runs), {})
    spec = {"task": str(base.benchmark[0]), "model": "candidate"}
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        log = Path(folder, "log.json")
        log.write_text(
            json.dumps({"version": 2, "status": "success", "eval": spec, "samples": samples})
        )
        new = read(
            log, tasks="all", filter=made.get("filter"), metric=made.get("metric"), quiet=True
        )
    given = new.choice[0] != MISSING
    return dict(zip(new.items[given].tolist(), marks(new).credit[0, given].tolist(), strict=True))
