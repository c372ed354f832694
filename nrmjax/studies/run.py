"""Running the studies in the paper's order, and the page that lists what they gave."""

import importlib
from collections.abc import Iterator, Sequence

import numpy as np

from nrmjax.data.responses import Responses
from nrmjax.fitting.cautions import check_calibratable
from nrmjax.model.observation import ObservationRule
from nrmjax.studies import STUDIES
from nrmjax.studies.output import Output, escaped, write_page
from nrmjax.studies.study import Study, Unsupported

QUICK_FOLDS = 3
_QUICK_CELLS = 25_000
_QUICK_ITEMS = 100


def sample_items(data: Responses, size: int, seed: int, keep: Sequence[int] = ()) -> np.ndarray:
    """The positions of `size` random items and of those to `keep`, in order."""
    chosen = np.random.default_rng(seed).permutation(data.n_items)[:size]
    return np.union1d(chosen, keep).astype(int)


def quick_items(data: Responses, seed: int, keep: Sequence[int]) -> np.ndarray:
    return sample_items(data, max(_QUICK_ITEMS, _QUICK_CELLS // data.n_llms), seed, keep)


def run_studies(study: Study, names: Sequence[str]) -> Iterator[tuple[str, Output | str]]:
    """Write each study as it ends. Yields its heading, with its output or why it was skipped."""
    check_calibratable(study.data, ObservationRule())
    study.claim_folder()
    for name, (heading, home) in STUDIES.items():
        if name not in names:
            continue
        module, function = home.split(".")
        study.notes.clear()
        try:
            result = getattr(importlib.import_module(f"nrmjax.studies.{module}"), function)(study)
        except Unsupported as reason:
            result = f"Skipped. {reason}"
            if not (page := study.folder / f"{name}.md").exists() or _is_skipped(page.read_bytes()):
                write_page(page, [f"# {heading}", escaped(result)])
        else:
            if study.notes:
                result = result.noting(" ".join(sorted(study.notes)))
            result.write(study.folder, name, heading)
        _write_index(study)
        yield heading, result


def _is_skipped(page: bytes) -> bool:
    return b"\nSkipped. " in page


def _write_index(study: Study) -> None:
    """All pages so far, this run's or an earlier one's, as one."""
    blocks = ["# The LLM-NRM paper's studies", escaped(f"{study.data!r}, seed {study.seed}.")]
    for name, (heading, _) in STUDIES.items():
        page = study.folder / f"{name}.md"
        done = page.exists()
        blocks.append(
            "#" + page.read_text("utf-8").strip() if done else f"## {heading}\n\nNot run."
        )
    write_page(study.folder / "results.md", blocks)
