"""How new runs were made and marked, against how a bank's were."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from nrmjax.data.matching.find import Matched
from nrmjax.data.responses import Responses

MARKING = ("filter", "metric")  # each tool has its own names for these
_ASKING = ("shots", "scoring", "chat_template", "cot", "reading", "prompt")


def protocol_gaps(bank: Responses, new: Responses, matched: Matched) -> dict[str, dict[str, str]]:
    """For each new LLM, the settings that no LLM of the fleet had on those items, in words."""
    known: defaultdict[tuple[Any, ...], set[str]] = defaultdict(set)
    for run in bank.runs:
        for field, tool, value in _settings(run):
            known[run.get("benchmark"), field, tool].add(value)
    gaps: defaultdict[str, dict[str, str]] = defaultdict(dict)
    pairs = set(
        zip(new.benchmark[matched.source].tolist(), matched.data.benchmark.tolist(), strict=True)
    )
    for run in new.runs:
        for benchmark in sorted(theirs for mine, theirs in pairs if mine == run.get("benchmark")):
            for field, tool, value in _settings(run):
                if (usual := known.get((benchmark, field, tool))) and value not in usual:
                    said = f"{field.replace('_', ' ')} {value}, not {' or '.join(sorted(usual))}"
                    gaps[str(run.get("model"))][field] = field if field == "prompt" else said
    return dict(gaps)


def _settings(run: Mapping[str, Any]) -> Iterator[tuple[str, Any, str]]:
    for field in (*_ASKING, *MARKING):
        if (value := run.get(field)) is not None and value != "N/A":
            tool = run.get("tool") if field in MARKING else None
            yield field, tool, str(value).removesuffix(" log-likelihood")
