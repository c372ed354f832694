"""The 2PL against R mirt, on 1,000 simulated examinees, where the two estimators should agree.

python -m benchmarks.mirt_2pl [RSCRIPT] > tests/workflows/mirt_2pl.csv

RSCRIPT must have mirt: `micromamba create -p .tools/r -c conda-forge r-mirt` installs one.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

SCRIPT = """
suppressMessages(library(mirt))
fit <- mirt(read.csv(commandArgs(TRUE)[1], header = FALSE), 1, itemtype = "2PL", verbose = FALSE)
cat("# mirt", as.character(packageVersion("mirt")), "\\n")
write.csv(round(coef(fit, simplify = TRUE)$items[, c("a1", "d")], 4), row.names = FALSE)
"""


def answers():
    """Right or wrong. The legacy generator is the one whose stream NumPy keeps fixed."""
    rng = np.random.RandomState(0)
    theta, a, d = rng.normal(size=(1000, 1)), rng.uniform(0.5, 2, 100), rng.normal(size=100)
    return (rng.logistic(size=(1000, 100)) < a * theta + d).astype(int)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        script, table = Path(folder, "fit.R"), Path(folder, "answers.csv")
        script.write_text(SCRIPT)
        np.savetxt(table, answers(), "%d", ",")
        subprocess.run([(sys.argv[1:] or [".tools/r/bin/Rscript"])[0], script, table], check=True)
