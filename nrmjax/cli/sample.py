"""Draw from the posterior with NUTS. Writes posterior.nc, leaderboard.csv, items.csv, beats.csv and
predictive_check.csv. INPUT may be a saved fit. If a run is cut short, the same command resumes it.
"""

import argparse
import contextlib
import dataclasses
import functools
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nrmjax.cli import console
from nrmjax.cli.inputs import add_input_arguments, read_inputs
from nrmjax.cli.outputs import check_folder, print_leaderboard
from nrmjax.cli.runtime import start_jax
from nrmjax.cli.saved import is_fit
from nrmjax.errors import InputError, NrmjaxWarning, some
from nrmjax.files.writing import atomic, write_csv

if TYPE_CHECKING:
    import pandas as pd

    from nrmjax.data.responses import Responses
    from nrmjax.fitting.result import Fit

# In the order of `check_settings`.
_SETTINGS = ("chains", "draws", "warmup", "seed", "target_accept", "max_tree_depth", "memory_mb")
_FITTING = ("model", "unparsed", "choices_only")
_MISFIT = {
    "key_share": "Right more or less often than the model expects",
    "distractor_fit": "Wrong answers unlike those that the model expects",
    "benchmark_spread": "Not of one ability across benchmarks",
    "closest_llm": "More or less like another LLM than the model allows",
}


def _assignment(text: str) -> tuple[str, float]:
    name, _, value = text.partition("=")
    try:
        return name.strip().replace("-", "_"), float(value)
    except ValueError:
        raise argparse.ArgumentTypeError(f"write NAME=NUMBER, not {text!r}") from None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", required=True, metavar="DIR", help="folder to write")
    add = parser.add_argument_group("sampling").add_argument
    add("--chains", type=int, default=4, metavar="N", help="default: 4")
    add("--draws", type=int, metavar="N", help="per chain (default: 500 to 2000, until mixed)")
    add("--warmup", type=int, metavar="N", help="per chain (default: 150; gate open, 300)")
    add("--seed", type=int, default=0, help="default: 0")
    add("--target-accept", type=float, metavar="P", help="default: 0.8; gate open, 0.95")
    add("--max-tree-depth", type=int, default=8, metavar="N", help="default: 8")
    add("--log-likelihood", action="store_true", help="keep each answer's, for az.loo")
    add("--predictive", action="store_true", help="keep predictive draws of each answer")
    add("--memory-mb", type=float, default=500, metavar="MB", help="for item draws (default: 500)")
    add = parser.add_argument_group("model").add_argument
    add("--recipe", choices=["default", "paper"], help="paper: the plain Bayesian model")
    add("--model", help="llm-nrm (default), no-gate, no-sharpness, no-bias or bock")
    add("--gate", choices=["auto", "open", "shut"], help="the fallback gate")
    add("--tether", type=float, metavar="X", help="as for fit")
    add("--probability-weight", type=float, metavar="X", help="for --recipe paper: ω")
    add("--unparsed", choices=["omit", "wrong"], help="how to count such answers")
    add("--choices-only", action="store_true", help="reduce probabilities to their top option")
    add(
        "--prior",
        action="append",
        type=_assignment,
        default=[],
        metavar="NAME=VALUE",
        help="change one value of the fit's prior, such as slope_sd=1; repeatable",
    )
    add_input_arguments(parser)


def _source(args: argparse.Namespace) -> tuple["Fit | Responses", dict[str, Any]]:
    """What to sample, and the arguments of `sample` that choose its posterior."""
    from nrmjax.fitting.result import load
    from nrmjax.fitting.run import fit
    from nrmjax.model.llm_nrm import VARIANTS

    if args.model not in (None, *VARIANTS):
        raise InputError(f"Cannot sample {args.model!r}. --model is one of {', '.join(VARIANTS)}.")
    how = {"recipe": args.recipe, "probability_weight": args.probability_weight}
    gate = {"open": True, "shut": False}.get(args.gate)
    if len(args.inputs) == 1 and is_fit(path := args.inputs[0]):
        saved = load(path)
        flags = [x for name, x in vars(args).items() if name.startswith("read_") and x is not None]
        flags += [args.gate] * (
            gate is not None and (args.recipe or saved.settings.get("recipe")) != "paper"
        )
        if flags or args.tether is not None or any(getattr(args, name) for name in _FITTING):
            raise InputError(
                f"{path}: a saved fit fixes the responses and the model. Drop the flags for "
                "reading and for the model, or give the responses in its place."
            )
        return saved, how | {"gate": gate}
    if args.recipe == "paper" and args.tether is not None:
        raise InputError("The paper's model has no tether. Drop --tether.")
    data = read_inputs(args)
    data = data.as_choices() if args.choices_only else data
    model = {"model": args.model or "llm-nrm", "gate": gate, "unparsed": args.unparsed or "wrong"}
    if args.recipe == "paper":
        return data, how | model
    return fit(data, tether=args.tether, **model), how


def run(args: argparse.Namespace) -> None:
    check_folder(args.output)
    start_jax()
    from nrmjax.model.prior import Prior
    from nrmjax.sampling.posterior import file as posterior_file
    from nrmjax.sampling.posterior.summary import posterior_summary
    from nrmjax.sampling.run import check_settings, sample

    settings: dict[str, Any] = {name: getattr(args, name) for name in _SETTINGS}
    check_settings(*settings.values())
    known = [field.name for field in dataclasses.fields(Prior) if field.name != "position_mean"]
    changes: dict[str, Any] = dict(args.prior)
    if unknown := changes.keys() - known:
        raise InputError(f"--prior has no value {some(unknown)}. Use: {', '.join(known)}.")
    Prior(**changes)
    (source, how), folder = _source(args), Path(args.output)
    if changes:
        how["prior"] = dataclasses.replace(getattr(source, "prior", None) or Prior(), **changes)
    data: Any = getattr(source, "responses", source)
    checkpoint = folder / "checkpoint.npz"
    if checkpoint.exists():
        console.note(f"Resuming from {checkpoint}")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NrmjaxWarning)  # the verdict is printed below
        posterior = sample(
            source,
            log_likelihood=args.log_likelihood,
            predictive=args.predictive,
            checkpoint=checkpoint,
            **settings,
            **how,
        )
        summary = posterior_summary(posterior)
        beats = summary.beats()
        tables = {
            "leaderboard.csv": summary.leaderboard(),
            "items.csv": summary.items(),
            "beats.csv": beats.reset_index(allow_duplicates=True),
            "predictive_check.csv": summary.predictive_check(data, seed=args.seed),
        }
    writers = {"posterior.nc": functools.partial(posterior_file.write, posterior)}
    writers |= {name: functools.partial(write_csv, table) for name, table in tables.items()}
    with contextlib.ExitStack() as stack:
        for name, write in writers.items():
            write(stack.enter_context(atomic(folder / name)))
    checkpoint.unlink()
    print_leaderboard(tables["leaderboard.csv"])
    _print_check(tables["predictive_check.csv"])
    console.say("\n" + summary.verdict)
    if not summary.converged:
        console.note("warning: the chains did not converge. See the verdict.")
    console.note(f"Wrote {', '.join(writers)} to {folder}")


def _print_check(check: "pd.DataFrame") -> None:
    misfit = check[~check["p_value"].between(0.001, 0.999)]
    if misfit.empty:
        console.say("\nPredictive check: every LLM's answers lie within their replicates.")
        return
    console.say("\nPredictive check: some LLMs lie outside all their replicates.")
    for statistic, rows in misfit.groupby("statistic", sort=False):
        console.say(f"  {_MISFIT[str(statistic)]}: {some(rows['model'], 3)}")
    console.say("  Up to 1 LLM in 25 does by chance. Only the default θ allows for misfit.")
