"""The report's first sentences, for a reader who knows no psychometrics.

They are made from the page's own content, so they agree with its tables. Functions give HTML, and
all text from the data passes through `_names` or `escape`.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from html import escape
from typing import Any, NamedTuple

import numpy as np

from nrmjax.auditing import thresholds as limit
from nrmjax.fitting.result import Fit

Page = dict[str, Any]

_NAMED = 3
_LEFT_OVER = 0.25  # of a lead, without the few benchmarks that it is then said to come from
_NOTABLE = 0.05  # a share of unreadable replies, or of unanswered items
_LOOSE_LINK = 0.25  # the margin of error between two groups, in θ
_NOISY = 0.8  # a reliability


class Duel(NamedTuple):
    """The credit of the leader and of one rival, on the `n` items of a part that both answered."""

    name: str
    n: int
    leader: float
    rival: float
    clear: bool

    @classmethod
    def on(cls, part: dict[str, Any], rival: int = 1) -> "Duel":
        at = rival * (rival - 1) // 2
        n, leader, other, ahead = (part[name][at].item() for name in ("n", "b", "a", "ahead"))
        return cls(part["name"], n, leader, other, ahead != 1)

    @property
    def lead(self) -> float:
        return (self.leader - self.rival) / max(self.n, 1)


def opening(fit: Fit, page: Page) -> dict[str, str]:
    """The sentence under the title, and the summary."""
    duel, doubts = Duel.on(page["pairs"]["parts"][0]), list(_doubts_at_the_top(fit, page))
    answers = {
        "Who leads?": [_leader(fit, page, duel)],
        "Is the lead more than luck?": [_verdict(page, duel, bool(doubts))],
        "What does it rest on?": [_sources(page, duel), _basis(page)],
    }
    cautions = [*_doubts_of_the_fit(fit, page), *doubts, *_doubts_of_the_rest(page, duel)]
    cautions.append(
        "The results hold for these prompts and this kind of item. Others may give another order."
    )
    paragraphs = (
        f"<h2>{title}</h2>" + "".join(f"<p>{text}</p>" for text in map(" ".join, parts) if text)
        for title, parts in answers.items()
    )
    return {
        "subtitle": _subtitle(page),
        "answers": "".join(paragraphs),
        "cautions": "".join(f"<li>{text}</li>" for text in cautions),
    }


def _subtitle(page: Page) -> str:
    count, theta = len(page["benchmarks"]["name"]), page["llms"]["theta"]
    meaning = (
        "counts right answers and allows for how hard each LLM's items were"
        if page["tethered"]
        else "follows each LLM's whole pattern of answers"
    )
    return (
        f"The test has {page['n_items']:,} questions, called <dfn>items</dfn>"
        f"{f', from {count:,} benchmarks' * (count > 1)}. The LLMs are ranked by their ability "
        f"<dfn>θ</dfn> (theta), a score that {meaning}. It comes from a <dfn>fit</dfn> of a "
        f"statistical model, and here runs from {_signed(theta.min())} to {_signed(theta.max())}."
    )


def _leader(fit: Fit, page: Page, duel: Duel) -> Iterator[str]:
    llms = page["llms"]
    first, second = (_names([name]) for name in llms["name"][:2])
    if (tied := int((llms["rank"] == 1).sum())) > 1:
        yield f"{_names(llms['name'][:tied])} share first place."
    elif _all_alike(llms):
        yield f"No LLM stands out. {first} happens to come first, and {second} second."
    else:
        yield f"{first} ranks first, and {second} is the runner-up."
    meaning = "share of right answers" if fit.responses.partial is None else "mean score"
    term = f"<dfn>accuracy</dfn> (the {meaning})"
    whose = "their" if tied < 3 else "the first two's"
    if enough := duel.n >= min(limit.FEW_FOR_A_CELL, page["n_items"]):
        gap = f"a lead of {_points(duel.lead, 'percentage points')}"
        if duel.lead <= 0:
            gap = f"so the first is {_points(duel.lead, 'percentage points')} behind"
        where = f"On the {duel.n:,} items that both answered, " * (duel.n < page["n_items"])
        rest = f"against {duel.rival / duel.n:.1%}, {gap}" if duel.lead else "each"
        yield (
            f"{where}{whose if where else whose.capitalize()} {term} is "
            f"{duel.leader / duel.n:.1%} {rest}."
        )
        if 2 * len(met := page["met_on"]) <= (total := len(page["benchmarks"]["name"])):
            some = _names(met) if len(met) <= _NAMED else f"{len(met):,} of {total:,} benchmarks"
            yield f"Those items are only from {some}."
    if (not enough or 2 * duel.n < page["n_answered"]) and llms["n_items"][:2].all():
        if not enough:
            yield f"They answered {_count(duel.n, 'item')} in common."
        yield (
            f"Had both answered every item, {whose} {'accuracy' if enough else term} would be "
            "about {:.0%} and {:.0%}.".format(*llms["expected_accuracy"][:2])
        )


def _verdict(page: Page, duel: Duel, doubted: bool) -> Iterator[str]:
    llms, pairs = page["llms"], page["pairs"]
    rivals = [llms["name"][j] for j in np.flatnonzero(llms["rank_low"] == 1) if j]
    more_accurate = duel.clear and duel.lead > 0
    if pairs["tied"] is None:
        yield "<b>Unknown.</b> This kind of fit does not say how much luck there is in θ."
        if duel.lead > 0:
            yield f"The lead in accuracy {'is more than' if duel.clear else 'could be'} luck."
    elif _all_alike(llms):
        yield (
            "<b>Too close to call.</b> Luck in the choice of items could explain every difference "
            "between these LLMs, so their order says nothing. More items would help."
        )
    elif rivals or llms["rank_high"][0] > 1:
        yield "<b>Too close to call.</b> With many more items of the same kind,"
        yield f"{_names(rivals, 'or')} could come first." if rivals else "it could lose its place."
        if not (pairs["tied"][0] | pairs["disputed"][0]) & 1:
            yield (
                "A test of the first two alone does tell them apart, but the best of "
                f"{len(llms['name']):,} must pass a stricter one."
            )
        elif more_accurate:
            yield "Accuracy on their shared items does tell the first two apart, but θ does not."
    else:
        sound = page["converged"] and page["tethered"] and (page["link"] or not page["overlap"])
        yield (
            "<b>Yes.</b> With 95% confidence, the leader would also come first on many more items "
            "of the same kind."
            if sound
            else "<b>Perhaps.</b> This fit finds the lead in θ to be more than luck, but see the "
            "first of the reasons to be wary."
        )
        if not more_accurate:
            yield "Accuracy on the items that both answered would not show that by itself."
        if sound and doubted:
            yield "That rules out luck, but see the reasons to be wary."


def _sources(page: Page, duel: Duel) -> Iterator[str]:
    """Where a clear lead in accuracy comes from."""
    by_kind: dict[str, list[Duel]] = {"benchmark": [], "category": []}
    for part in page["pairs"]["parts"][1:]:
        by_kind[part["kind"]] += [Duel.on(part)] if len(part["n"]) and part["n"][0] else []
    parts = by_kind["benchmark"] or by_kind["category"]
    if not (parts and duel.clear and duel.lead > 0):
        return
    won = sorted((p for p in parts if p.clear and p.lead > 0), key=lambda p: -p.lead * p.n)
    for most in (won[: k + 1] for k in range(min(len(won), _NAMED))):
        rest = duel.n - sum(p.n for p in most)
        lead = (duel.lead * duel.n - sum(p.lead * p.n for p in most)) / max(rest, 1)
        if 2 * rest >= duel.n and lead <= _LEFT_OVER * duel.lead:
            yield (
                f"The lead in accuracy comes from {_names(p.name for p in most)}. On the other "
                f"items, the leader is {_ahead(lead)}."
            )
            break
    else:
        kind = "benchmarks" if by_kind["benchmark"] else "subjects"
        ahead = sum(p.lead > 0 for p in parts)
        yield f"The leader beats the runner-up on {ahead:,} of their {len(parts):,} {kind}."
    if lost := [p.name for p in parts if p.clear and p.lead < 0]:
        yield f"The runner-up is clearly better on {_names(lost)}."


def _basis(page: Page) -> Iterator[str]:
    count = page["llms"]["n_items"]
    sizes = " to ".join(f"{n:,.0f}" for n in np.unique([count[count > 0].min(), count.max()]))
    if page["overlap"]:
        yield (
            f"The LLMs did not all answer the same items: each answered {sizes} of them. So θ "
            'compares the LLMs through <a href="#overlap">the items that they share</a>.'
        )
    else:
        yield f"{np.count_nonzero(count):,} LLMs answered the same {sizes} items."
    value, no_errors = page["bank"]["reliability"], page["pairs"]["tied"] is None
    if value is not None and (page["tethered"] or no_errors) and not _all_alike(page["llms"]):
        share = "over 99%" if value > 0.99 else f"about {value:.0%}"
        measure = "accuracy" if no_errors else "θ"
        yield (
            f"Across all the LLMs, {share} of the variation in {measure} is real, and "
            f"the rest is luck{', so much of the order is uncertain' * (value < _NOISY)}."
        )


def _doubts_of_the_fit(fit: Fit, page: Page) -> Iterator[str]:
    if not page["converged"]:
        why = ", as the paper's recipe always does" * (fit.settings.get("recipe") == "paper")
        yield (
            f"<b>This fit did not converge:</b> it stopped before its numbers had settled{why}. "
            "Any of them may be off."
        )
    if not page["tethered"]:
        yield (
            "This θ is not held to how often an LLM is right, so it may only say which others an "
            "LLM resembles. To rank LLMs, use the default fit."
        )
    link = fit.settings.get("link") or {}
    if page["overlap"] and not link:
        yield "This fit does not measure how well LLMs that answered different items are linked."
    elif link.get("margin", 0) > _LOOSE_LINK:
        yield (
            "Some LLMs are linked to the rest only loosely, through "
            f"{_count(link['shared_items'], 'item')}. The gap in θ between the two groups could be "
            f"off by {link['margin']:.2f}."
        )


def _doubts_at_the_top(fit: Fit, page: Page) -> Iterator[str]:
    llms, overall = page["llms"], page["pairs"]["parts"][0]
    duels = {j: Duel.on(overall, j) for j in range(1, page["pairs"]["llms"])}
    if better := [j for j, duel in duels.items() if duel.clear and duel.lead < 0]:
        duel = duels[j := min(better, key=lambda j: duels[j].lead)]
        yield (
            f"{_names([llms['name'][j]])} is clearly more accurate than the leader: by "
            f"{_points(duel.lead)}, on the {_count(duel.n, 'item')} that both answered."
        )
    if llms["expected_accuracy"][:2].min() >= limit.SATURATED:
        yield "The first two get nearly everything right, so this test is too easy for the best."
    omitted = fit.observation_rule.unparsed == "omit"
    for j, name in enumerate(llms["name"][:2]):
        said = [f"It {page['meanings'][x]}" for x in llms["flags"][j] if x in page["meanings"]]
        said += filter(None, [llms["words"][j].get("Letters")])
        unparsed = llms["n_unparsed"][j] / max(
            llms["n_items"][j] + omitted * llms["n_unparsed"][j], 1
        )
        if unparsed >= _NOTABLE:
            counts = "are left out, which may flatter it" if omitted else "count as wrong"
            said.append(f"{unparsed:.0%} of its replies hold no readable answer, and {counts}.")
        if said:
            place = ("the leader", "the runner-up")[j] if llms["rank"][1] > 1 else "in first place"
            yield f"Check {_names([name])}, {place}. {escape(' '.join(said))}"


def _doubts_of_the_rest(page: Page, duel: Duel) -> Iterator[str]:
    llms, suspect = page["llms"], page["flags"][0]["count"]
    if suspect:
        weak = ", and these LLMs are too weak to tell" * bool(page["weak_fleet"])
        without = f" Without them, the leader is {_ahead(page['lead_unsuspected'])}."
        yield (
            f'<a href="#items">{_count(suspect, "item")}</a> may have the wrong <dfn>key</dfn>, '
            "the option that is marked as right, since strong LLMs prefer another. Such items are "
            f"often just hard{weak}.{without * (duel.clear and duel.lead > 0)}"
        )
    if (page["bank"]["second_dimension"] or 0) >= limit.MAJOR_DIMENSION:
        yield "These LLMs are good at different things, so one ranking is a poor summary of them."
    if (unanswered := page["n_items"] - page["n_answered"]) >= _NOTABLE * page["n_items"]:
        yield f"No LLM answered {unanswered:,} of the items."
    for flag, n in Counter(flag for flags in llms["flags"][2:] for flag in flags).items():
        meaning = page["meanings"].get(flag, "needs care").partition(".")[0]
        who = f"{n:,} LLMs further down are" if n > 1 else "One LLM further down is"
        yield escape(f"{who} marked “{flag}”: {'each' if n > 1 else 'it'} {meaning}.")


def _all_alike(llms: dict[str, Any]) -> bool:
    return bool((llms["rank_high"] - llms["rank_low"] == len(llms["name"]) - 1).all())


def _names(names: Iterable[str], word: str = "and") -> str:
    parts = [f"<bdi>{escape(name)}</bdi>" for name in names]
    if len(parts) > _NAMED + 1:
        parts[_NAMED:] = [f"{'one of ' * (word == 'or')}{len(parts) - _NAMED:,} others"]
    return f" {word} ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def _count(n: int, noun: str) -> str:
    return f"{f'{n:,}' if n else 'no'} {noun}{'s' * (n != 1)}"


def _signed(x: float) -> str:
    return f"{x:+.2f}".replace("-", "−")


def _points(gap: float, unit: str = "points") -> str:
    return f"{100 * abs(gap):.1f} {unit}" if abs(gap) >= 0.0005 else f"under 0.1 {unit}"


def _ahead(lead: float) -> str:
    if abs(lead) < 1e-9:
        return "level with the runner-up"
    return f"{_points(lead)} {'ahead of' if lead > 0 else 'behind'} the runner-up"
