"""What earlier releases stored, brought up to date as it loads. Nothing else knows of them."""

import json
from collections.abc import Mapping
from typing import Any

Json = dict[str, Any]
_UNLIMITED = 255  # version 2's mark on vectors that were no frequencies of repeats


def prior(stored: Json, anchor: Json | None = None) -> Json:
    """A prior's JSON. In version 1 it had no tether and no fleet; in version 2, no linking."""
    stored = {"tether": 0.0, "fleet": None} | stored
    if (fleet := stored["fleet"]) is None or "samples" not in fleet:
        return stored
    fleet = dict(fleet)
    counts = zip(fleet["choices"], fleet["vectors"], fleet.pop("samples"), strict=True)
    pairs = [(n, m) if samples == _UNLIMITED else (n + m, 0.0) for n, m, samples in counts]
    fleet["choices"], fleet["vectors"] = map(list, zip(*pairs, strict=True))
    fleet["regression"] = [0.0] * len(pairs)
    fleet["anchor"] = [anchor["scale"], anchor["shift"]] if anchor else [1.0, 0.0]
    return stored | {"fleet": fleet}


def unparsed_in_scores(settings: Mapping[str, Any]) -> str:
    """A fit's rule for new LLMs. In 0.1.0 "omit", which rewards refusing, was the default."""
    return "wrong" if settings.get("version") == "0.1.0" else settings.get("unparsed", "wrong")


def bank(about: Json, version: int) -> Json:
    """A bank's JSON. Before version 3 its prior was kept whole, and then in parts."""
    if version == 1:
        learned = about["learned"]
        about = about | {
            "prior": about["prior"] and prior(about["prior"]),
            "spread": learned.get("spread", 0.0),
            "orders": {"ranking": learned.get("order", [])},
        }
    elif version == 2:
        (of_slope, both), (_, of_intercept) = about["precision"]
        shift = both / of_intercept
        pull, floor = about["joining"] or (0.0, 0.0)
        numbers = {"tether": about["tether"], "probability_weight": about["weight"]}
        numbers |= {
            "slope_sd": (of_slope - shift * both) ** -0.5,
            "intercept_sd": of_intercept**-0.5,
        }
        numbers |= {"accuracy_pull": pull, "sharpness_floor": floor}
        about = about | {
            "prior": numbers if about["has_errors"] and about["leaderboard"] else None,
            "link": [1.0, shift],
            "spread": max((found["spread"] for _, found in about["calibrations"]), default=0.0),
        }
    if version < 3:
        about = about | {"reading": ["wrong", about["reading"][1]], "fingerprints": []}
    return about


def posterior(groups: dict[str, Any], version: int) -> dict[str, Any]:
    """A posterior's datasets. Before version 3 all were of the default recipe."""
    if version >= 3:
        return groups
    draws, facts = groups["posterior"], groups["constant_data"]
    if version == 1:  # it knew of no disputed pair and no scored item
        llms, items = facts["n_items"].to_numpy() < 0, facts["key"].to_numpy() < 0
        facts = facts.assign(
            disputed=(("llm", "rival"), llms[:, None] & llms), scored=("item", items)
        )
    settings = json.loads(draws.attrs["settings"])
    settings |= {"recipe": "default", "link": None, "other_modes": []}
    settings["probability_weight"] = settings["prior"]["probability_weight"]
    draws = draws.assign_attrs(settings=json.dumps(settings), format_version=3)
    return groups | {"posterior": draws, "constant_data": facts}
