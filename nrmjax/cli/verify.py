"""Is it the same model as the baseline? A verdict on each candidate, from the noise in its logits.

The exit status is 3 if any is changed, else 5 if any could not be judged whole, else 4 if any is
undecided, else 0.
"""

import argparse

from nrmjax.cli import gate
from nrmjax.comparing import identity
from nrmjax.comparing.baseline import alone
from nrmjax.comparing.findings import of_verify
from nrmjax.comparing.noise import SequentialVerify


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tolerance",
        type=float,
        metavar="NATS",
        help="the most noise on each logit that the same model may show (default: about 0.35)",
    )
    gate.add_gate_arguments(parser, identity.KINDS)


def run(args: argparse.Namespace) -> int:
    gate.check_usage(args)
    data, baseline, warnings = gate.read_runs(args)
    tolerance = identity.tolerance_for(base := alone(data, baseline), args.tolerance)
    if args.ask:
        plan = SequentialVerify(base, tolerance, args.seed or 0, args.max_items)
        data, baseline = gate.ask(args, plan, data)
    found = identity.identify(data, baseline, tolerance, args.allow)
    return gate.deliver(args, of_verify(baseline, tolerance, args.allow, found, warnings))
