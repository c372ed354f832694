"""Make nrmjax/banks/mmlu-pro.npz: python scripts/make_bank.py PATH/mmlu-pro.npz

The input is a responses archive of the MMLU-Pro repository's `eval_results`. The bank keeps item
ids, keys, fitted parameters, the items' curves and the fleet's summary; no response, no question.
"""

import dataclasses
import sys

import nrmjax
from nrmjax.scoring.file import SHIPPED

ABOUT = (
    "MMLU-Pro (Wang et al. 2024, arXiv 2406.01574), fitted to the model outputs in "
    "github.com/TIGER-AI-Lab/MMLU-Pro (Apache-2.0; commit f418b11 and earlier). Protocol: "
    "generated chain of thought, by default 5-shot. The fleet's answers that named no option are "
    "missing from the fit; a new LLM's count as wrong."
)
PROTOCOL = {"tool": "MMLU-Pro", "scoring": "generated", "cot": True, "shots": 5}


def main(source: str) -> None:
    data = nrmjax.read(source)
    runs = tuple({"benchmark": name, **PROTOCOL} for name in sorted(set(data.benchmark.tolist())))
    fit = nrmjax.fit(dataclasses.replace(data, runs=runs))
    if not fit.converged:
        sys.exit("The fit did not converge, so no bank was written.")
    bank = nrmjax.Bank.from_fit(fit, about=ABOUT)
    bank.save(SHIPPED / "mmlu-pro.npz")
    print(bank, f"{(SHIPPED / 'mmlu-pro.npz').stat().st_size:,} bytes")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
