"""What one reply says: the first token's probabilities, or generated text."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

from nrmjax.collectors.prompts import Prompt
from nrmjax.text.completions import MOST_MASS, mean_bound, measured, option_mass


@dataclasses.dataclass(frozen=True)
class Answer:
    """One reply.

    Attributes:
        mass: Each option's probability before normalising; None if it was outside the top-k.
        bound: The most probability that the options outside the top-k can have, on average.
        text: What was generated, in choices mode.
        served: The name that the server gave its LLM.
    """

    mass: list[float | None] | None = None
    bound: float | None = None
    text: str | None = None
    served: str | None = None


class NoAnswerError(Exception):
    """This question got no usable reply; others still may."""


Deliver = Callable[[Prompt, Answer | NoAnswerError], None]


class Backend(Protocol):
    """An LLM. `settings` holds whatever changes its answers, and no secret."""

    settings: dict[str, Any]

    def ask(self, prompts: Sequence[Prompt], deliver: Deliver) -> None:
        """Call `deliver` once for each prompt, as soon as its reply is in, from any thread."""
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
