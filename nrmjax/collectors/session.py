"""Asking a list of questions, or those that an adaptive test picks, through a journal."""

import threading
from collections.abc import Sequence
from typing import Protocol

from nrmjax.collectors.answers import Answer, Backend, NoAnswerError
from nrmjax.collectors.journal import Journal
from nrmjax.collectors.prompts import Prompt, render
from nrmjax.collectors.questions import Question
from nrmjax.data.responses import Responses
from nrmjax.progress import Tick


class Examiner(Protocol):
    """Picks each question from the answers so far."""

    def restrict(self, available: Responses) -> None:
        """Called once, first, with the questions on offer: one LLM, every cell missing."""
        ...

    def next_item(self) -> tuple[str, str] | None:
        """The benchmark and item to ask next, as named in `available`; None to stop."""
        ...

    def tell(self, answer: Responses) -> None:
        """The answer to that item, 1 × 1. It may be unparsed, or missing if asking failed."""
        ...


class Session:
    """Asks only what the journal lacks, and each distinct prompt once.

    Attributes:
        n_new: The number of prompts answered in this session.
        failures: Why each unanswered prompt failed.
    """

    def __init__(self, backend: Backend, journal: Journal, template: str, tick: Tick) -> None:
        self._backend, self._journal, self._template, self._tick = backend, journal, template, tick
        self._lock = threading.Lock()
        self.n_new = 0
        self.failures: list[str] = []

    def ask(self, questions: Sequence[Question]) -> list[Answer | None]:
        prompts = [render(self._template, question) for question in questions]
        needed = [prompt for prompt in dict.fromkeys(prompts) if self._journal.get(prompt) is None]
        total = self.n_new + len(self.failures) + len(needed)

        def deliver(prompt: Prompt, result: Answer | NoAnswerError) -> None:
            with self._lock:
                if isinstance(result, Answer):
                    self._journal.add(prompt, result)
                    self.n_new += 1
                else:
                    self.failures.append(str(result))
                done = self.n_new + len(self.failures)
                self._tick(f"Asked {done:,}", done, total if len(questions) > 1 else None)

        if needed:
            self._backend.ask(needed, deliver, bool(self._journal))
        return [self._journal.get(prompt) for prompt in prompts]
