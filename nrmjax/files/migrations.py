"""What earlier releases stored, brought up to date as it loads. Nothing else knows of them."""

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
