"""The arguments shared by every command that asks an LLM."""

import argparse
import json
from collections.abc import Callable
from typing import Any

_PREFIX = "ask_"


def _json_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise argparse.ArgumentTypeError("""give a JSON object, such as '{"seed": 0}'""")
    return value


def add_asking_arguments(parser: argparse.ArgumentParser, *, required: bool) -> None:
    def group(title: str) -> Callable[..., object]:
        section = parser.add_argument_group(title)
        return lambda flag, **how: section.add_argument(
            flag, dest=_PREFIX + flag[2:].replace("-", "_"), **how
        )

    add = group("the LLM and its questions")
    add(
        "--model",
        required=required,
        metavar="NAME",
        help="a transformers name or folder, or the endpoint's name",
    )
    add("--name", metavar="NAME", help="the LLM's name in the results (default: --model)")
    add("--benchmark", metavar="NAME", help="the benchmark of questions that name none")
    add("--split", metavar="NAME", help="a Hugging Face dataset's split (default: test)")
    add("--subset", metavar="NAME", help="a Hugging Face dataset's configuration")
    add("--key-format", choices=["letter", "text", "from0", "from1"], help="how keys are written")

    add = group("protocol")
    add("--mode", choices=["logprobs", "choices"], help="what to record (default: logprobs)")
    add("--prompt", metavar="FILE", help="a template with {question} and {options}")
    add("--chat", action=argparse.BooleanOptionalAction, help="ask as a chat (default: if able)")
    add("--spelling", metavar="TOKEN", help="count only letters of this form, such as ' A'")
    add("--max-tokens", type=int, metavar="N", help="longest reply in choices mode (default: 32)")

    add = group("local model")
    add("--batch-size", type=int, metavar="N", help="prompts per pass (default: 8)")
    add("--device", metavar="NAME", help="a torch device (default: cuda if there is one, else cpu)")
    add("--dtype", choices=["float32", "bfloat16", "float16"], help="default: float32 on a CPU")

    add = group("endpoint")
    add("--url", metavar="URL", help="its base, such as http://localhost:8000/v1")
    add("--api-key-env", metavar="NAME", help="the key's variable (default: OPENAI_API_KEY)")
    add("--top-k", type=int, metavar="N", help="tokens to list (default: 20)")
    add("--concurrency", type=int, metavar="N", help="requests at once (default: 4)")
    add("--retries", type=int, metavar="N", help="further tries of a request (default: 6)")
    add("--timeout", type=float, metavar="SECONDS", help="wait for a reply (default: 120)")
    add("--extra-body", type=_json_object, metavar="JSON", help="more fields for each request")


def asking_options(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords of `collect` that the flags give. It alone holds the defaults."""
    from nrmjax.files.records import read_text

    given = {k: v for k, v in vars(args).items() if k.startswith(_PREFIX) and v is not None}
    options = {name.removeprefix(_PREFIX): value for name, value in given.items()}
    if "prompt" in options:
        options["prompt"] = read_text(options["prompt"]).rstrip("\n")  # as editors end a file
    return options
