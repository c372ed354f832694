"""Which rated model each LLM is. Near matches are suggested, and never applied."""

import dataclasses
import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence


@dataclasses.dataclass(frozen=True)
class Matching:
    """`pairs` has (LLM, rated name, how); `unmatched` has each other LLM's near matches."""

    pairs: list[tuple[str, str, str]]
    unmatched: dict[str, list[str]]


def normalise(name: str) -> str:
    """Drop case and the kind of separator. Dots, signs, dates and prefixes tell models apart."""
    name = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\s_()\-\u2010-\u2015\u2212\u200b]+", "-", name).strip("-")


def _by_normal_form(names: Iterable[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name in dict.fromkeys(names):
        groups[normalise(name)].append(name)
    return groups


def _look_up(name: str, groups: Mapping[str, list[str]]) -> str | None:
    """The same name, or else the only one with the same normal form."""
    group = groups.get(normalise(name), [])
    if name in group:
        return name
    return group[0] if len(group) == 1 else None


def match_names(llms: Sequence[str], rated: Sequence[str], mapping: Mapping[str, str]) -> Matching:
    """The user's map comes first, and an empty entry in it leaves an LLM out."""
    targets, own = _by_normal_form(rated), _by_normal_form(llms)
    # An entry spelled exactly as the LLM wins over one that is only like it.
    wanted = {llm: target for name, target in mapping.items() if (llm := _look_up(name, own))}
    wanted |= mapping
    pairs, unmatched = [], {}
    for llm in llms:
        name = wanted.get(llm, llm)
        found = _look_up(name, targets) if name else None
        if llm not in wanted and found != llm and len(own[normalise(llm)]) > 1:
            found = None  # two LLMs differ only in spelling, so the spelling matters
        if found is None:
            unmatched[llm] = _suggest(name, targets) if name else []
        else:
            how = "map" if llm in wanted else "exact" if found == llm else "normalised"
            pairs.append((llm, found, how))
    return Matching(pairs, unmatched)


def _suggest(name: str, targets: Mapping[str, list[str]]) -> list[str]:
    rated = [(_bare(x), x) for group in targets.values() for x in group]
    near = difflib.get_close_matches(_bare(name), dict(rated), n=3, cutoff=0.7)
    return [x for form in near for bare, x in rated if bare == form][:3]


def _bare(name: str) -> str:
    """Without the folder or the organisation before it."""
    return normalise(re.split(r"[/\\]|__", name.rstrip("/\\"))[-1])
