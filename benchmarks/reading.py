"""Time and memory of reading lm-eval logs, against a bare `json.loads` loop over the same lines.

    python -m benchmarks.reading [--megabytes 1000] [--shots 5] [--llms N] [--repeats 3]
                                 [--against CHECKOUT]

The logs are synthetic, in the layout of lm-eval 0.4.7 and later, with MMLU's proportions:
14,042 items in 57 files per LLM. `--llms 1` makes every item distinct instead. Seconds are
process CPU time, the least of the repeats, in a fresh process and with imports included.
`--against` names another checkout of nrmjax, whose reading is timed in turn with this one's.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

BARE = """
import json, pathlib
for path in sorted(pathlib.Path(sys.argv[1]).rglob("samples_*")):
    with path.open(encoding="utf-8") as lines:
        for line in lines:
            json.loads(line)
"""
READ = "import nrmjax; nrmjax.read(sys.argv[1], quiet=True)"
MEASURED = """
import resource, sys, time
start, wall = time.process_time(), time.perf_counter()
{}
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
megabytes = peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
print(time.process_time() - start, time.perf_counter() - wall, megabytes)
"""
HERE = Path(__file__).resolve().parents[1]
STAMP = "2025-01-01T00-00-00.000000"
TASKS, ITEMS = 57, 14_042


def document(seed):
    rng = random.Random(seed)

    def words(n):
        return " ".join(f"w{rng.getrandbits(14):x}" for _ in range(n))

    choices = [words(7) for _ in range(4)]
    doc = {"question": words(46) + "?", "subject": "s", "choices": choices, "answer": seed % 4}
    listed = "".join(f"\n{letter}. {text}" for letter, text in zip("ABCD", choices, strict=True))
    return doc, f"{doc['question']}{listed}\nAnswer:"


def line(task, doc_id, examples, rng):
    doc, prompt = document(task * 1_000_000 + doc_id)
    scores = [-1.1 - rng.random() for _ in range(4)]
    pairs = [[str(score), "False"] for score in scores]
    arguments = {
        f"gen_args_{k}": {"arg_0": examples + prompt, "arg_1": f" {letter}"}
        for k, letter in enumerate("ABCD")
    }
    record = {"doc_id": doc_id, "doc": doc, "target": str(doc["answer"]), "arguments": arguments}
    record |= {"resps": [[pair] for pair in pairs], "filtered_resps": pairs}
    record |= {"filter": "none", "metrics": ["acc"]}
    record |= {
        f"{name}_hash": f"{rng.getrandbits(256):064x}" for name in ("doc", "prompt", "target")
    }
    return json.dumps(record | {"acc": float(scores.index(max(scores)) == doc["answer"])}) + "\n"


def write_logs(folder, size, shots, n_llms):
    """Write about `size` bytes; return the bytes, lines and LLMs written."""
    rng = random.Random(0)
    examples = "The following are multiple choice questions (with answers).\n\n"
    examples += "".join(f"{document(-1 - k)[1]} A\n\n" for k in range(shots))
    n_lines = size // len(line(0, 0, examples, rng))
    n_llms = n_llms or max(1, round(n_lines / ITEMS))
    per_file = max(1, round(n_lines / n_llms / TASKS))
    for llm in range(n_llms):
        (home := folder / f"org__llm-{llm}").mkdir(parents=True)
        results = {"results": {}, "model_name": f"org/llm-{llm}"}
        (home / f"results_{STAMP}.json").write_text(json.dumps(results))
        for task in range(TASKS):
            with (home / f"samples_task{task}_{STAMP}.jsonl").open("w") as file:
                file.writelines(line(task, i, examples, rng) for i in range(per_file))
    written = sum(path.stat().st_size for path in folder.rglob("samples_*"))
    return written, n_llms * TASKS * per_file, n_llms


def measure(code, folder, checkout=HERE):
    """`python -c` imports from its working folder first."""
    command = [sys.executable, "-c", MEASURED.format(code), str(folder)]
    # Keep compiled modules between processes, as an installed package does.
    cache = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": f"{folder}/.cache"}
    output = subprocess.check_output(command, cwd=checkout, env=os.environ | cache, text=True)
    return tuple(map(float, output.split()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("megabytes", 1000), ("shots", 5), ("llms", None), ("repeats", 3)):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--against", type=Path, metavar="CHECKOUT")
    args = parser.parse_args()
    jobs = [(BARE, HERE), (READ, HERE)]
    titles = "      MB     lines  LLMs  json.loads s  read s  ratio  by wall  peak MB"
    if args.against:
        if not (args.against / "nrmjax" / "__init__.py").is_file():
            parser.error(f"{args.against} is not a checkout of nrmjax")
        jobs.append((READ, args.against))
        titles += "  other s  other MB  read / other"
    print(titles)
    times = []
    for size in (args.megabytes * 100_000, args.megabytes * 1_000_000):
        with tempfile.TemporaryDirectory() as name:
            written, lines, n_llms = write_logs(Path(name), size, args.shots, args.llms)
            turns = [
                [measure(code, name, home) for code, home in jobs] for _ in range(args.repeats + 1)
            ][1:]  # the first turn compiles the modules
        (bare, bare_wall, _), (read, wall, peak), *others = map(min, zip(*turns, strict=True))
        times.append(read)
        print(
            f"{written / 1e6:8,.0f} {lines:9,} {n_llms:5} {bare:13.2f} {read:7.2f} "
            f"{read / bare:6.2f} {wall / bare_wall:8.2f} {peak:8.0f}",
            *(f"{other:8.2f} {most:9.0f} {read / other:13.2f}" for other, _, most in others),
            flush=True,
        )
    print(f"Ten times the input took {times[1] / times[0]:.1f} times as long.")


if __name__ == "__main__":
    main()
