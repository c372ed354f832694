"""The replies of OpenAI-compatible servers: their text, and their top-k lists of tokens."""

import math
import re
from collections.abc import Iterable
from typing import Any

from nrmjax.data.limits import MAX_OPTIONS
from nrmjax.replies import labels
from nrmjax.replies.answers import in_reply

Top = list[tuple[str, float]]  # tokens, each with a probability or its log

UNREPORTED = -9999.0
SENTINEL = -9000.0  # servers write -9999 or the least float32 for "not among the top k"
MOST_MASS = 1.02  # a list that holds more than this is an artefact
_CUT = (
    *("length", "max_tokens", "model_length", "model_context_window_exceeded", "pause_turn"),
    *("content_filter", "refusal", "abort"),
)
# vLLM lists the token that ends the turn, which is no part of the reply.
_END = re.compile(r"\s*(?:<[|｜][^<>]*[|｜]>|</s>|<eos>|<end_of_turn>|<turn\|>|\[EOS\]|)")
_TOKEN = re.compile(r"\s*\(?([A-Za-z]|[0-9][0-9]?)[).]?\s*")


def text_of(reply: dict[str, Any]) -> str:
    """The text of one entry of `choices`, in the chat or the older completions layout."""
    content = reply["message"].get("content") if "message" in reply else reply["text"]
    if isinstance(content, list):
        return "".join(
            part.get("text") or "" for part in content if part.get("type") != "reasoning"
        )
    return str(content or "")


def is_cut(reply: dict[str, Any]) -> bool:
    """Whether one entry of `choices` was stopped by a limit or a filter before it had ended."""
    reason = reply.get("finish_reason") or reply.get("stop_reason")
    return str(reason.get("reason") if isinstance(reason, dict) else reason).lower() in _CUT


def _logprob(entry: dict[str, Any]) -> float:
    if entry.get("logprob") is not None:
        return float(entry["logprob"])
    # JSON has no infinity, so some servers write null; llama.cpp after sampling writes `prob`.
    return math.log(entry["prob"]) if (entry.get("prob") or 0) > 0 else -math.inf


def tokens_of(logprobs: Any) -> list[tuple[str, Top]]:
    """Each generated token and its alternatives, from either layout."""
    content = logprobs.get("content") if isinstance(logprobs, dict) else logprobs
    if not content and isinstance(logprobs, dict):
        tops = logprobs.get("top_logprobs") or ()
        listed = ([{"token": t, "logprob": v} for t, v in (top or {}).items()] for top in tops)
        pairs = zip(logprobs.get("tokens") or [""] * len(tops), listed, strict=False)
        content = [{"token": token, "top_logprobs": top} for token, top in pairs]
    found = []
    for entry in content or ():
        top = entry.get("top_logprobs") or entry.get("top_probs") or ()
        found.append((str(entry.get("token", "")), [(str(e["token"]), _logprob(e)) for e in top]))
    return found


def spaced(piece: str) -> str:
    """A tokenizer's raw piece as the text that it stands for."""
    return piece.replace("Ġ", " ").replace("▁", " ").replace("Ċ", "\n")


def option_of_token(token: str, spelling: str | None = None, base: int | None = None) -> int | None:
    """The option that a token spells, such as 0 for `A`, ` A`, `ĠA`, `a` or `(A`.

    With `spelling`, say " A", only tokens of that form count. Numbers count only with a `base`.
    """
    match = _TOKEN.fullmatch(token := spaced(token))
    if match is None or (spelling is not None and token != spelling.replace("A", match[1].upper())):
        return None
    option = labels.position(labels.label(match[1]), MAX_OPTIONS, base)
    return option if option >= 0 else None


def measured(top: Iterable[tuple[str, float]]) -> Top:
    """Log-probabilities as probabilities, largest first, without the sentinels."""
    probs = [(token, math.exp(min(value, 1.0))) for token, value in top if value > SENTINEL]
    return sorted(probs, key=lambda pair: -pair[1])


def option_mass(
    probs: Top, n_options: int, spelling: str | None = None, base: int | None = None
) -> list[float | None]:
    """Each option's probability, its spellings added up; None if it is not listed."""
    mass: list[float | None] = [None] * n_options
    for token, prob in probs:
        if (option := option_of_token(token, spelling, base)) is not None and option < n_options:
            mass[option] = (mass[option] or 0.0) + prob
    return mass


def mean_bound(least: float, listed: float, mass: list[float | None]) -> float:
    """The most that the unlisted options can hold on average.

    Each holds at most `least`, and together no more than the `listed` total of all tokens leaves.
    That total is rounded, so it never pushes the bound to 0.
    """
    return min(least, max(1 - listed, 1e-6) / max(mass.count(None), 1))


def option_scores(
    logprobs: Any, choice: int, n_options: int, base: int | None
) -> tuple[list[float], float]:
    """The log-probability of each option, and the bound on those that are not listed.

    There are no scores if the answer's token cannot be found, or if the values are artefacts
    that cannot be probabilities.
    """
    nothing: tuple[list[float], float] = ([], math.nan)
    tokens, at = tokens_of(logprobs), 0
    while len(tokens) > 1 and _END.fullmatch(tokens[-1][0]):
        tokens.pop()
    if len(tokens) != 1:
        reply = "".join(spaced(text) for text, _ in tokens)
        found = in_reply(reply, numbers=base is not None)
        if found is None or labels.position(found[0], n_options, base) != choice:
            return nothing
        offset = found[1]
        while (offset := offset - len(tokens[at][0])) >= 0:
            at += 1
    listed = measured(tokens[at][1])
    mass = option_mass(listed, n_options, base=base)
    total = sum(prob for _, prob in listed)
    if not any(mass) or total > MOST_MASS or (len(listed) == 1 and total == 1):
        return nothing
    if choice >= 0 and not mass[choice] and len(tokens) > 1:
        return nothing  # the label is fused with other text in its token
    bound = mean_bound(listed[-1][1], total, mass)
    return [math.log(prob) if prob else UNREPORTED for prob in mass], bound
