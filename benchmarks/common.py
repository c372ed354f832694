"""What the benchmarks share: the real data sets, the fixed split, and Markdown tables."""

import os
import sys
import warnings
from pathlib import Path

import numpy as np

import nrmjax
from nrmjax.data.responses import load_archive

DATA = Path(os.environ.get("NRMJAX_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))
SETS = ("farel", "mmlu-redux", "mmlu-pro", "uncertainty-bench")
# The paper's bank: 2 to 10 options with a mean of 5.8, most of the large ones from MMLU-Pro.
PAPER_SIZE = {"n_llms": 189, "n_items": 31_554}
PAPER_OPTIONS = [2] + [3] * 6 + [4] * 53 + [5] * 8 + [8] * 4 + [9] * 2 + [10] * 26

warnings.simplefilter("ignore", nrmjax.NrmjaxWarning)


def load(name):
    path = DATA / f"{name}.npz"
    if not path.exists():
        sys.exit(f"{path} is missing. Set NRMJAX_DATA to the folder of response archives.")
    return load_archive(path)


def fixed_split(data):
    """The training responses, and the mask of test cells."""
    test = (np.random.default_rng(0).random(data.choice.shape) < 0.2) & data.answered
    return data.subset(cells=~test), test


def log_loss(fit, data, test):
    """Of the chosen option; on probabilities, the cross-entropy against the whole vector."""
    log_probs = np.asarray(fit.model.log_probs())[test]
    if data.probs is not None:
        return float(-(data.probs[test] * log_probs).sum(1, dtype=float).mean())
    return float(-log_probs[np.arange(len(log_probs)), data.choice[test]].mean(dtype=float))


def rms(x):
    return float(np.sqrt(np.mean(np.square(x))))


def header(*columns):
    print()
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells):
    print("| " + " | ".join(f"{c:.3f}" if isinstance(c, float) else str(c) for c in cells) + " |")
    sys.stdout.flush()


def run_parts(*functions):
    """Run the parts named on the command line, or all of them."""
    parts = {function.__name__: function for function in functions}
    if unknown := set(sys.argv[1:]) - set(parts):
        sys.exit(f"No such part: {', '.join(unknown)}. There are: {', '.join(parts)}.")
    for part in sys.argv[1:] or parts:
        parts[part]()
