"""The columns that every leaderboard begins with."""

from typing import Any

import pandas as pd

from nrmjax.data.paired import Z95
from nrmjax.fitting.ranks import PerLLM


def leaderboard(
    models: Any, ranks: tuple[Any, Any, Any], theta: PerLLM, error: PerLLM, **columns: Any
) -> pd.DataFrame:
    """One row per LLM, best first. `ranks` is the rank, then the ends of its range."""
    table = pd.DataFrame(
        {
            "model": models,
            **dict(zip(("rank", "rank_low", "rank_high"), ranks, strict=True)),
            "theta": theta,
            "theta_se": error,
            "theta_low": theta - Z95 * error,
            "theta_high": theta + Z95 * error,
        }
        | columns
    )
    return table.sort_values("rank", kind="stable", ignore_index=True)
