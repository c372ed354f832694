"""Time and memory of reading tables, and with `--against` those of another checkout.

    python -m benchmarks.tables [--llms 40] [--items 10000] [--repeats 3] [--against CHECKOUT]

The tables are synthetic. Seconds are process CPU time, the least of the repeats, in a fresh process
and with imports included.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import nrmjax
from benchmarks.reading import measure

READ = """
sys.path.insert(0, {checkout!r})
import nrmjax
data = nrmjax.read(sys.argv[1] + "/in", quiet=True)
"""
LETTERS = np.array(list("ABCD"))


def layouts(n_llms, n_items):
    """Each layout's files, by name."""
    rng = np.random.default_rng(0)
    key = rng.integers(0, 4, n_items)
    probs = rng.dirichlet(np.ones(4), (n_llms, n_items)) / 2 + np.eye(4)[key] * 0.1
    choice, names = probs.argmax(2), [f"llm-{j}" for j in range(n_llms)]
    items = pd.DataFrame({"item": [f"q{i}" for i in range(n_items)], "key": LETTERS[key]})
    text = {"question": [f"What is {i} of these? " * 8 for i in range(n_items)]}
    text |= {k: [f"option {k} of {i}" for i in range(n_items)] for k in "ABCD"}
    long = pd.concat([items.assign(model=name) for name in names])
    vectors = {f"p_{letter}": probs[:, :, k].ravel().round(6) for k, letter in enumerate("ABCD")}
    chosen = dict(zip(names, LETTERS[choice], strict=True))
    marks = pd.DataFrame((choice == key) * 1, columns=items["item"])
    yield "long, choices", {"t.csv": long.assign(choice=LETTERS[choice].ravel())}
    yield "long, probabilities", {"t.csv": long.assign(**vectors)}
    yield "long, Parquet", {"t.parquet": long.assign(**vectors)}
    yield "wide, choices", {"t.csv": pd.concat([items, pd.DataFrame(chosen)], axis=1)}
    yield "wide, right or wrong", {"t.csv": marks.assign(model=names)}
    each = {name: items.assign(**text, pred=chosen[name]) for name in names[: n_llms // 4 + 1]}
    yield "a JSON Lines file each", {f"{name}.jsonl": rows for name, rows in each.items()}
    small = {
        f"{name}/{start}.csv": rows[start : start + 200].assign(model=name, subject=start)
        for name, rows in each.items()
        for start in range(0, n_items, 200)
    }
    yield "many small files", small


def write(folder, files):
    for name, frame in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".jsonl":
            frame.to_json(path, orient="records", lines=True)
        else:
            (frame.to_csv if path.suffix == ".csv" else frame.to_parquet)(path, index=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path)
    for name, default in (("llms", 40), ("items", 10_000), ("repeats", 3)):
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    checkouts = [Path(nrmjax.__file__).parents[1], *filter(None, [args.against])]
    codes = [READ.format(checkout=str(checkout.resolve())) for checkout in checkouts]
    print(f"{'':24}       s      MB" + "  other s  other MB  this / other" * bool(args.against))
    for layout, files in layouts(args.llms, args.items):
        with tempfile.TemporaryDirectory() as name:
            write(Path(name, "in"), files)
            runs = [[measure(code, name) for code in codes] for _ in range(args.repeats + 1)]
        (now, _, peak), *others = (min(side) for side in zip(*runs[1:], strict=True))
        more = (f"{then:8.2f} {was:9.0f} {now / then:13.2f}" for then, _, was in others)
        print(f"{layout:24} {now:7.2f} {peak:7.0f}", *more, flush=True)


if __name__ == "__main__":
    main()
