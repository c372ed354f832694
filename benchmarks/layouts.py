"""How tables in generated layouts are read: rightly, with the printed flags, or not at all.

python -m benchmarks.layouts [--first 0] [--layouts 1000]
"""

import argparse
import contextlib
import io
import tempfile
from collections import Counter
from pathlib import Path

from tests.readers.tables.layouts import Layout
from tests.readers.tables.test_layouts import outcome


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first layout's seed")
    parser.add_argument("--layouts", type=int, default=1000)
    args = parser.parse_args()
    seeds = range(args.first, args.first + args.layouts)
    with tempfile.TemporaryDirectory() as name, contextlib.redirect_stderr(io.StringIO()):
        found = {seed: outcome(Layout(seed).write(Path(name, str(seed)))) for seed in seeds}
    print(dict(Counter(found.values())))
    print("Not read:", {s: said for s, said in found.items() if said not in ("read", "flags")})


if __name__ == "__main__":
    main()
