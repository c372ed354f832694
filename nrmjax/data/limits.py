"""The largest inputs accepted, checked before anything of that size is allocated."""

from nrmjax.errors import InputError

MAX_OPTIONS = 26
MAX_LLMS = 10_000
MAX_ITEMS = 1_000_000
MAX_CELLS = 300_000_000
MAX_PROBABILITIES = 500_000_000
MAX_NAME_LENGTH = 512


def check_size(n_llms: int, n_items: int, n_options: int | None = None) -> None:
    """Refuse a matrix past the limits. Give `n_options` if it holds probabilities."""
    cells = int(n_llms) * int(n_items)
    for count, limit, what, fix in (
        (n_llms, MAX_LLMS, "LLMs", "Keep fewer LLMs, and score the rest against their fit"),
        (n_items, MAX_ITEMS, "items", "Keep a random sample of the items"),
        (n_options or 0, MAX_OPTIONS, "options", "Leave out the items that have more"),
        (cells, MAX_CELLS, "cells (LLMs × items)", "Keep a random sample of the items"),
        (
            cells * int(n_options or 0),
            MAX_PROBABILITIES,
            "probabilities (LLMs × items × options)",
            "Keep a random sample of the items, or give choices in place of probabilities",
        ),
    ):
        if count > limit:
            raise InputError(f"{count:,} {what} is past the limit of {limit:,}. {fix}.")
