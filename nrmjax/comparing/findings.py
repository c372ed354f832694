"""What `check` or `verify` found, as blocks of text for a terminal, as Markdown and as JSON."""

import html
import json
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import nrmjax
from nrmjax.comparing.changes import Flip
from nrmjax.comparing.identity import Identity
from nrmjax.comparing.intervals import Change
from nrmjax.comparing.verdicts import Outcome, Row, Rules

FORMAT_VERSIONS = {"check": 2, "verify": 1}
_WORST_FIRST = ("fail", "changed", "incomplete", "undecided", "pass", "same")
_NAMES = {"accuracy": "accuracy", "soft": "soft accuracy"}
_QUESTION_WIDTH = 70
_COMMENT_LIMIT = 60_000  # GitHub refuses a comment of more than 65,536 characters


class Passage(NamedTuple):
    """Lines, of which the first is a heading if `titled`; or a table, with its `left` columns."""

    lines: Sequence[str] = ()
    titled: bool = False
    columns: Mapping[str, Sequence[str]] | None = None
    left: Sequence[str] = ()


class Findings(NamedTuple):
    """`settings` and `candidates` are for the JSON. `warnings` are those of reading the logs."""

    command: str
    settings: Mapping[str, Any]
    candidates: Sequence[Mapping[str, Any]]
    blocks: Sequence[Passage]
    warnings: Sequence[str]

    @property
    def verdict(self) -> str:
        """The worst of the candidates' verdicts, or "incomplete" if any has an obstacle."""
        verdicts = {candidate["verdict"] for candidate in self.candidates}
        verdicts |= {"incomplete" for candidate in self.candidates if candidate["obstacles"]}
        return next(word for word in _WORST_FIRST if word in verdicts)

    def markdown(self) -> str:
        blocks = list(self.blocks)
        if self.warnings:
            blocks.insert(1, Passage([f"Warning from reading: {text}" for text in self.warnings]))
        pieces, size = [f"## nrmjax {self.command}: {self.verdict}"], 0
        for piece in map(_markdown, blocks):
            if (size := size + len(piece) + 2) > _COMMENT_LIMIT:
                pieces.append("The rest would not fit in a comment. `--json` has everything.")
                break
            pieces.append(piece)
        return "\n\n".join(pieces)

    def json(self) -> str:
        """See docs/formats/check-json.md."""
        whole = {
            "format": f"nrmjax-{self.command}",
            "format_version": FORMAT_VERSIONS[self.command],
            "nrmjax": nrmjax.__version__,
            "verdict": self.verdict,
            **self.settings,
            "warnings": self.warnings,
            "candidates": self.candidates,
        }
        return json.dumps(whole, indent=1, allow_nan=False)


def of_check(
    baseline: str, rules: Rules, outcomes: Sequence[Outcome], warnings: Sequence[str], top: int
) -> Findings:
    """A summary, then each candidate with its `top` worst parts and lost answers."""
    margin = f"{rules.margin:g} point{'s' * (rules.margin != 1)} of {_NAMES[rules.measure]}"
    units = "Differences are in points, candidate less baseline."
    blocks, candidates = [Passage([f"Baseline: {baseline}", f"Margin: {margin}. {units}"])], []
    if len(outcomes) > 1:
        names = [outcome.model for outcome in outcomes]
        blocks.append(_table("candidate", names, [outcome.rows[0] for outcome in outcomes]))
    for outcome in outcomes:
        title = f"{outcome.verdict.upper()}: {outcome.model}"
        blocks.append(Passage([title, *_verdict(outcome, rules), *_evidence(outcome)], titled=True))
        blocks += [*_parts(outcome.rows[1:], top), *_losses(outcome.flips, top)]
        candidates.append(
            {
                "model": outcome.model,
                "verdict": outcome.verdict,
                **_remarks(outcome),
                "measures": {name: _plain(found) for name, found in outcome.measures.items()},
                "rows": [{"model": outcome.model, **_plain(row)} for row in outcome.rows],
                "position_shifts": [_plain(shift) for shift in outcome.shifts],
                "flips": [_plain(flip) for flip in outcome.flips],
            }
        )
    return Findings("check", {"baseline": baseline, **vars(rules)}, candidates, blocks, warnings)


def of_verify(
    baseline: str,
    tolerance: float,
    allow: Collection[str],
    found: Sequence[Identity],
    warnings: Sequence[str],
) -> Findings:
    blocks = [
        Passage([f"Baseline: {baseline}", f"Tolerance: noise of {tolerance:g} nats on each logit"])
    ]
    for one in found:
        word = "incomplete" if one.obstacles and one.verdict != "changed" else one.verdict
        lines = [f"{word.upper()}: {one.model}", *_noise(one), *map(str, one.obstacles), *one.notes]
        blocks.append(Passage(lines, titled=True))
    settings = {"baseline": baseline, "tolerance": tolerance, "allow": allow}
    return Findings("verify", settings, [_plain(x) | _remarks(x) for x in found], blocks, warnings)


def _noise(one: Identity) -> Iterator[str]:
    if not math.isnan(one.noise):
        yield {
            "same": "The noise in its logits is shown to be under the tolerance.",
            "changed": "The noise in its logits is shown to be over the tolerance.",
            "undecided": "These answers do not show on which side of the tolerance the noise lies.",
        }[one.verdict]
        size = f"about {one.noise:.2f} nats" if one.noise < 10 else "over 10 nats"
        high = f"to {max(one.noise_high, 0.01):.2f}" if one.noise_high < 10 else "upwards"
        yield f"Noise: {size} on each logit (95% interval: from {one.noise_low:.2f} {high})"
        if 0.02 < one.noise < 10:
            odds = math.exp(math.sqrt(2) * one.noise)
            yield f"That typically moves the odds between two options by a factor of {odds:,.2f}."
    yield f"Answers: {one.n_changed:,} of {one.n_items:,} differ from the baseline's"
    if one.verdict == "same" and abs(math.log(one.scale)) > 0.2:
        yield f"Its probabilities are the baseline's at a temperature of {1 / one.scale:.2f}."
    if one.verdict == "changed" and math.isnan(one.scale) and not one.plan:
        yield "It gave letters alone. If they were sampled at a temperature, that is noise too."


def _remarks(found: Outcome | Identity) -> dict[str, Any]:
    return {"obstacles": list(map(str, found.obstacles)), "notes": found.notes, "plan": found.plan}


def _plain(record: Any) -> dict[str, Any]:
    """A named tuple's fields, with null for what JSON has no number for."""
    fields = record._asdict().items()
    return {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in fields}


def _points(share: float) -> str:
    return "-" if math.isnan(share) else f"{100 * share:+.2f}"


def _interval(found: Change | Row) -> str:
    return "-" if math.isnan(found.low) else f"[{_points(found.low)}, {_points(found.high)}]"


def _verdict(outcome: Outcome, rules: Rules) -> Iterator[str]:
    row = outcome.rows[0]
    if not row.n_items:
        yield "It shares no answered item with the baseline."
    elif row.verdict == "incomplete":
        yield "Something was left unjudged, so it cannot pass."
    elif row.verdict != "undecided":
        yield f"Any loss is shown to be {'under' if row.verdict == 'pass' else 'over'} the margin."
    elif row.n_needed < 1000 * row.n_items:
        needed = math.ceil(row.n_needed / (step := 10 ** (len(str(row.n_needed)) - 2))) * step
        yield (
            f"{row.n_items:,} items are too few to tell. If the difference held, a fresh set of "
            f"about {needed:,.0f} would decide half of the time."
        )
        yield (
            "Do not add items and check again: each look raises the chance of a false pass. Only "
            "a check that chooses its own questions allows for that."
        )
    else:
        yield "The items do not show on which side of the margin the difference lies."
    yield from (*map(str, outcome.obstacles), *outcome.notes)
    if worse := [row for row in outcome.rows[1:] if row.worse]:
        named = [f"{row.benchmark} ({_points(row.difference)})" for row in worse[:5]]
        more = f" and {len(worse) - 5:,} more" if len(worse) > 5 else ""
        yield f"Shown to be worse on: {', '.join(named)}{more}."


def _evidence(outcome: Outcome) -> Iterator[str]:
    if not (row := outcome.rows[0]).n_items:
        return
    level = 90 if outcome.plan else 95
    if outcome.plan:
        yield f"It answered {row.n_items:,} chosen items, which give an estimate for all."
    for name, found in outcome.measures.items():
        yield (
            f"{_NAMES[name].capitalize()}: {found.baseline:.2%} to {found.candidate:.2%}, "
            f"{_points(found.difference)}, {level}% interval {_interval(found)}"
        )
    lost = [flip for flip in outcome.flips if flip.candidate < flip.baseline]
    unparsed = sum(flip.candidate_answer == "unparsed" for flip in lost)
    why = f" ({unparsed:,} unparsed)" if unparsed else ""
    yield f"Answers: {row.n_lost:,} lost{why} and {row.n_gained:,} gained, of {row.n_items:,}"
    if row.n_effective < 0.95 * row.n_items:
        yield f"Items of one cluster count together, so these are worth {row.n_effective:,.0f}"
    if not math.isnan(row.kl):
        yield f"Mean KL divergence from the baseline: {row.kl:.3g} nats"
    for shift in outcome.shifts:
        yield (
            f"Shift towards option {shift.position}: chosen {shift.candidate:.1%} of the time, "
            f"from {shift.baseline:.1%}"
        )


def _table(title: str, names: Sequence[str], rows: Sequence[Row]) -> Passage:
    def verdict(row: Row) -> str:
        remarks = ["worse"] * (row.worse and row.verdict != "fail" and row.kind != "overall")
        remarks += [f"{row.n_missing:,} missing"] * bool(row.n_missing)
        return ", ".join([row.verdict, *remarks])

    columns = {
        title: names,
        "difference": [_points(row.difference) for row in rows],
        "interval": [_interval(row) for row in rows],
        "lost": [f"{row.n_lost:,}" for row in rows],
        "gained": [f"{row.n_gained:,}" for row in rows],
        "items": [f"{row.n_items:,}" for row in rows],
        "verdict": [verdict(row) for row in rows],
    }
    return Passage(columns=columns, left=(title, "verdict"))


def _parts(rows: Sequence[Row], top: int) -> Iterator[Passage]:
    """The worst `top`, and with them every group and every part that is shown to be worse."""
    shown = [row for k, row in enumerate(rows) if k < top or row.worse or row.kind == "group"]
    if shown:
        which = f"{len(shown):,} of {len(rows):,} parts" if len(shown) < len(rows) else "Parts"
        yield Passage([f"{which}, worst first. The intervals hold all at once, with 95%."])
        names = [row.benchmark + " (group)" * (row.kind == "group") for row in shown]
        yield _table("benchmark", names, shown)


def _losses(flips: Sequence[Flip], top: int) -> Iterator[Passage]:
    def change(flip: Flip) -> str:
        scores, answers = (
            (flip.baseline, flip.candidate),
            (flip.baseline_answer, flip.candidate_answer),
        )
        if scores != (1, 0):
            return " to ".join(f"{score:.2g}" for score in scores)
        return f"{answers[0] or 'right'} to {answers[1] or 'wrong'}"

    def brief(text: str) -> str:
        text = " ".join(text.split())
        return text if len(text) <= _QUESTION_WIDTH else text[: _QUESTION_WIDTH - 3] + "..."

    lost = [flip for flip in flips if flip.candidate < flip.baseline]
    if shown := lost[:top]:
        which = f"{len(shown):,} of the {len(lost):,}" if len(shown) < len(lost) else "The"
        columns = {
            "benchmark": [flip.benchmark for flip in shown],
            "item": [flip.item for flip in shown],
            "answer": [change(flip) for flip in shown],
        }
        if any(flip.question for flip in shown):
            columns["question"] = [brief(flip.question or "") for flip in shown]
        yield Passage([f"{which} answers lost, largest first. --json lists all that changed."])
        yield Passage(columns=columns, left=tuple(columns))


def _markdown(block: Passage) -> str:
    if block.columns:
        rule = [":--" if name in block.left else "--:" for name in block.columns]
        cells = zip(*(map(_escaped, column) for column in block.columns.values()), strict=True)
        return "\n".join(f"| {' | '.join(row)} |" for row in (block.columns, rule, *cells))
    first, *rest = lines = [_escaped(line) for line in block.lines]
    if block.titled:
        return "\n".join([f"### {first}", "", *(f"- {line}" for line in rest)])
    return "\n\n".join(lines)


def _escaped(text: str) -> str:
    """Text that Markdown shows as it is, and that mentions no one and no issue on GitHub."""
    text = html.escape(re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text), quote=False)
    text = re.sub(r"[\\`*|~$]|(?<=\])[(\[]", r"\\\g<0>", text)
    text = re.sub(r"([^\W_]_+(?=[^\W_]))|_", lambda match: match[1] or r"\_", text)  # not in a_b
    return re.sub(r"[@#](?=\w)", r"\g<0>&#8203;", text)
