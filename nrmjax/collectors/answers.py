"""What one reply says: the first token's probabilities, or generated text."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

from nrmjax.collectors.prompts import Prompt
from nrmjax.data.responses import UNPARSED
from nrmjax.replies import labels
from nrmjax.replies.answers import by_text, choice_of_text
from nrmjax.replies.completions import MOST_MASS, mean_bound, measured, option_mass

_LISTED = re.compile(r"[\s*(]*[A-Z]([.):]|$)")


@dataclasses.dataclass(frozen=True)
class Answer:
    """One reply.

    Attributes:
        mass: Each option's probability before normalising; None if it was outside the top-k.
        bound: The most probability that the options outside the top-k can have, on average.
        text: What was generated, in choices mode.
        served: The name that the server gave its LLM.
        provider: Who ran that LLM, where a gateway chooses.
        cut: Whether `text` was stopped before the LLM ended it.
        prompt_tokens: The prompt's length, as the server counted it.
        sampled: Whether `text` was generated at a temperature above 0.
    """

    mass: list[float | None] | None = None
    bound: float | None = None
    text: str | None = None
    served: str | None = None
    provider: str | None = None
    cut: bool = False
    prompt_tokens: int | None = None
    sampled: bool = False

    def choice(self, options: Sequence[str]) -> int:
        """The option that `text` names.

        A cut reply may be reasoning that names options on its way. It counts only if its first
        line is an option and nothing else, and does not open a list of them.
        """
        text = self.text or ""
        if self.cut:
            text, _, rest = text.strip().partition("\n")
            alone = labels.label(text.strip()) or by_text(text, options) != UNPARSED
            if not alone or _LISTED.match(rest) or "</think>" in rest:
                return UNPARSED
        return choice_of_text(text, len(options), options)


class NoAnswerError(Exception):
    """This question got no usable reply; others still may."""


Deliver = Callable[[Prompt, Answer | NoAnswerError], None]


class Backend(Protocol):
    """An LLM. `settings` holds whatever changes its answers, and no secret."""

    settings: dict[str, Any]

    def ask(self, prompts: Sequence[Prompt], deliver: Deliver, resumed: bool) -> None:
        """Call `deliver` once for each prompt, as soon as its reply is in, from any thread.

        `resumed` says that other questions of this collection have their answers.
        """
        ...


def from_top_tokens(
    top: Iterable[tuple[str, float]], n_options: int, top_k: int, spelling: str | None = None
) -> Answer:
    """Add up the spellings of each letter among (token, log-probability) pairs."""
    listed = measured(top)
    probs = [prob for _, prob in listed]
    if not probs:
        raise NoAnswerError("the reply has no log-probabilities")
    if sum(probs) > MOST_MASS:
        raise NoAnswerError("the reply's probabilities add up to more than 1, so they are not real")
    mass = option_mass(listed, n_options, spelling)
    # Some servers append the sampled token, which says nothing about the tokens between.
    bound = mean_bound(probs[:top_k][-1], sum(probs), mass)
    return Answer(mass=mass, bound=bound if None in mass else None)
