"""Option scores from the top-k list at the token where a reply gives its answer."""

import math
import re
from typing import Any

from nrmjax.readers.sheet import UNREPORTED
from nrmjax.replies import completions, labels
from nrmjax.replies.answers import in_reply

# vLLM lists the token that ends the turn, which is no part of the reply.
_END = re.compile(r"\s*(?:<[|｜][^<>]*[|｜]>|</s>|<eos>|<end_of_turn>|<turn\|>|\[EOS\]|)")


def option_scores(
    logprobs: Any, choice: int, n_options: int, base: int | None
) -> tuple[list[float], float]:
    """The log-probability of each option, and the bound on those that are not listed.

    There are no scores if the answer's token cannot be found, or if the values are artefacts
    that cannot be probabilities.
    """
    nothing: tuple[list[float], float] = ([], math.nan)
    tokens, at = completions.tokens_of(logprobs), 0
    while len(tokens) > 1 and _END.fullmatch(tokens[-1][0]):
        tokens.pop()
    if len(tokens) != 1:
        reply = "".join(completions.spaced(text) for text, _ in tokens)
        found = in_reply(reply, numbers=base is not None)
        if found is None or labels.position(found[0], n_options, base) != choice:
            return nothing
        offset = found[1]
        while (offset := offset - len(tokens[at][0])) >= 0:
            at += 1
    listed = completions.measured(tokens[at][1])
    mass = completions.option_mass(listed, n_options, base=base)
    total = sum(prob for _, prob in listed)
    if not any(mass) or total > completions.MOST_MASS or (len(listed) == 1 and total == 1):
        return nothing
    if choice >= 0 and not mass[choice] and len(tokens) > 1:
        return nothing  # the label is fused with other text in its token
    bound = completions.mean_bound(listed[-1][1], total, mass)
    return [math.log(prob) if prob else UNREPORTED for prob in mass], bound
