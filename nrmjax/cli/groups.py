"""The --group argument of the commands that take benchmarks together."""

import argparse


def add_group_argument(
    parser: argparse.ArgumentParser,
    effect: str = "a row for these benchmarks or categories together",
) -> None:
    parser.add_argument(
        "--group",
        action="append",
        type=_group,
        default=[],
        metavar="NAME=A,B",
        help=f"{effect}; * is a wildcard; repeatable",
    )


def groups_of(args: argparse.Namespace) -> dict[str, list[str]]:
    """Each group's patterns. A name given twice has both lists."""
    groups: dict[str, list[str]] = {}
    for name, patterns in args.group:
        groups.setdefault(name, []).extend(patterns)
    return groups


def _group(text: str) -> tuple[str, list[str]]:
    name, _, members = map(str.strip, text.partition("="))
    patterns = [pattern for pattern in map(str.strip, members.split(",")) if pattern]
    if not name or not patterns:
        raise argparse.ArgumentTypeError(
            f"write a name and its benchmarks, as stem=math,physics, not {text!r}"
        )
    return name, patterns
