"""Write the HTML report of a saved fit: one file that works offline."""

import argparse
from pathlib import Path

from nrmjax.cli.console import note
from nrmjax.cli.outputs import check_folder
from nrmjax.cli.runtime import start_jax
from nrmjax.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("fit", metavar="FIT", help="a saved fit, or the folder that holds it")
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE.html",
        help="default: report.html beside the fit, or public.html with --public",
    )
    parser.add_argument(
        "--public", action="store_true", help="leave out the items' ids, text, keys and curves"
    )
    parser.add_argument("--title", help="the page's heading (default: the name of the data)")


def run(args: argparse.Namespace) -> None:
    source = Path(args.fit)
    beside = source if source.is_dir() else source.parent
    output = Path(args.output or beside / ("public.html" if args.public else "report.html"))
    if output.suffix.lower() not in (".html", ".htm") or output.is_dir():
        raise InputError(f"{output}: the report is one HTML file. Give a name that ends in .html.")
    check_folder(str(output.parent))
    start_jax()
    from nrmjax.fitting.result import load
    from nrmjax.report.page import write_report

    write_report(load(source), output, public=args.public, title=args.title)
    note(f"Wrote {output}")
