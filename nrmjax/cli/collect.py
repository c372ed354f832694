"""Put multiple-choice questions to an LLM and save its answers as a responses archive.

The LLM is a local transformers model, or with --url any OpenAI-compatible endpoint. Running the
same command again resumes from the journal beside the output.
"""

import argparse
import json
from typing import Any

from nrmjax.cli.console import say
from nrmjax.cli.runtime import start_jax
from nrmjax.cli.score import print_scores
from nrmjax.errors import InputError


def _json_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise argparse.ArgumentTypeError("""give a JSON object, such as '{"seed": 0}'""")
    return value


def add_arguments(parser: argparse.ArgumentParser) -> None:
    # Flags that are left out stay out of the namespace, so `collect` alone holds the defaults.
    parser.argument_default = argparse.SUPPRESS
    add = parser.add_argument
    add("questions", nargs="+", metavar="QUESTIONS", help="JSON Lines, CSV, Parquet or hf:NAME")
    add("--model", required=True, help="a transformers name or folder, or the endpoint's name")
    add("-o", "--output", required=True, metavar="FILE.npz", help="the archive to write")
    add("--name", help="the LLM's name in the results (default: --model)")

    add = parser.add_argument_group("questions").add_argument
    add("--items", metavar="FILE.csv", help="ask only the items that `nrmjax select` chose")
    add("--benchmark", help="the benchmark of questions that name none")
    add("--split", help="a Hugging Face dataset's split (default: test)")
    add("--subset", help="a Hugging Face dataset's configuration")
    add("--key-format", choices=["letter", "text", "from0", "from1"], help="how keys are written")

    add = parser.add_argument_group("adaptive test").add_argument
    add("--adaptive", metavar="FIT", help="pick each question from this fit or bank, and score")
    add("--max-items", type=int, metavar="N", help="stop after this many (default: 100)")
    add("--precision", type=float, metavar="SE", help="stop once θ's standard error is this small")

    add = parser.add_argument_group("protocol").add_argument
    add("--mode", choices=["logprobs", "choices"], help="what to record (default: logprobs)")
    add("--prompt", metavar="FILE", help="a template with {question} and {options}")
    add("--chat", action=argparse.BooleanOptionalAction, help="ask as a chat (default: if able)")
    add("--spelling", metavar="TOKEN", help="count only letters of this form, such as ' A'")
    add("--max-tokens", type=int, metavar="N", help="longest reply in choices mode (default: 32)")

    add = parser.add_argument_group("local model").add_argument
    add("--batch-size", type=int, metavar="N", help="prompts per pass (default: 8)")
    add("--device", help="a torch device (default: cuda if there is one, else cpu)")
    add("--dtype", choices=["float32", "bfloat16", "float16"], help="default: float32 on a CPU")

    add = parser.add_argument_group("endpoint").add_argument
    add("--url", help="its base, such as http://localhost:8000/v1")
    add("--api-key-env", metavar="NAME", help="the key's variable (default: OPENAI_API_KEY)")
    add("--top-k", type=int, metavar="N", help="tokens to list (default: 20)")
    add("--concurrency", type=int, metavar="N", help="requests at once (default: 4)")
    add("--retries", type=int, metavar="N", help="further tries of a request (default: 6)")
    add("--timeout", type=float, metavar="SECONDS", help="wait for a reply (default: 120)")
    add("--extra-body", type=_json_object, metavar="JSON", help="more fields for each request")


def run(args: argparse.Namespace) -> None:
    import numpy as np

    from nrmjax.collectors.collect import collect
    from nrmjax.files.records import read_text

    settings = {name: value for name, value in vars(args).items() if name != "run"}
    if "prompt" in settings:
        settings["prompt"] = read_text(settings["prompt"]).rstrip("\n")  # as editors end a file
    limits = {name: settings.pop(name) for name in ("max_items", "precision") if name in settings}
    if "adaptive" in settings:
        start_jax()
        from nrmjax.scoring.adaptive import AdaptiveTest

        settings["adaptive"] = AdaptiveTest(settings["adaptive"], **limits)
    elif limits:
        raise InputError("--max-items and --precision end an adaptive test. Add --adaptive FIT.")
    data = collect(**settings)
    answered = int(data.answered.sum())
    say(f"{data.models[0]}: {answered:,} of {data.n_items:,} questions answered")
    if answered:
        say(f"Accuracy: {data.accuracy[0]:.1%}")
    if data.letter_mass is not None:
        leakage = 1 - float(np.nanmean(data.letter_mass))
        say(f"Leakage: {leakage:.2%} of the first token lies outside the reported letters")
    if data.unreported is not None:
        say(f"Top-k left out options on {data.unreported.any(2).sum():,} questions")
    say(f"Wrote {args.output}")
    if "adaptive" in settings:
        say()
        print_scores(settings["adaptive"].result())
