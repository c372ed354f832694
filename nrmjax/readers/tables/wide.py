"""The LLMs that a wide table's columns are named after, as in `ash_answer` and `ash_correct`."""

import re
from collections.abc import Iterator, Sequence

from nrmjax.readers.tables import names
from nrmjax.readers.tables.names import HINT, LOOSE, rank
from nrmjax.readers.tables.survey import Survey

_GAP = re.compile(r"[_ .:/(-]+")


def _merit(split: tuple[str, str]) -> tuple[float, int, str]:
    """Of a role's names the longest counts, and of mere hints the shortest."""
    cost = min(rank(role, split[1]) for role in ("choice", "correct"))
    return (0, -len(split[1]), split[0]) if cost < HINT else (cost, len(split[1]), split[0])


def _splits(title: str) -> Iterator[tuple[str, str]]:
    """Each way to cut a name into an LLM's and the rest. A JSON field's parent is neither."""
    inner = re.sub(r"\A[A-Za-z_]+\.(?=.+\.\D)", "", title)
    for gap in _GAP.finditer(inner):
        before, after = inner[: gap.start()], inner[gap.end() :].removesuffix(")")
        yield from ((before, after.replace(".", "_")), (after, before.replace(".", "_")))


class Wide:
    """`parts` holds each column's LLM, and the rest of its name if it has more."""

    def __init__(self, survey: Survey) -> None:
        self.survey, self.parts, llms = survey, {}, set()
        splits = {t: [*_splits(t)] for t in survey.free if "." in t or not names.role_of(t)}
        for own in filter(None, splits.values()):
            cost, _, llm = min(map(_merit, own))
            llms |= {llm} if cost <= HINT else set()
        for title, own in splits.items():
            known = [split for split in (*own, (title, "")) if split[0] in llms]
            self.parts[title] = max(known, key=lambda split: len(split[0]), default=(title, ""))

    def columns(self, role: str, titles: Sequence[str]) -> tuple[str, ...]:
        """Each LLM's best column, by pattern or name. `ash_answer` goes before `ash_raw`."""
        best: dict[str, tuple[float, str]] = {}
        for title in titles:
            llm, rest = self.parts[title]
            cost = rank(role, rest) if rest else HINT + 0.5
            cost += 2 * (cost == LOOSE) + (self.survey.kind(title) in ("reply", "fraction"))
            if cost < names.NEVER and not names.is_remark(llm):
                best[llm] = min(best.get(llm, (cost, title)), (cost, title))
        found = {t: t if t == llm else t.replace(llm, "{model}", 1) for llm, (_, t) in best.items()}
        parent = next(iter(found), "").partition(".")[0] + "."
        if {*found} == {*found.values()} == {t for t in self.parts if t.startswith(parent)}:
            return (parent + "{model}",) * (len(best) > 1)
        return tuple(dict.fromkeys(found.values())) * (len(best) > 1)
