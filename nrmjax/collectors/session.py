"""Asking a list of questions, or those that an adaptive test picks, through a journal."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from nrmjax.collectors.answers import Answer, Backend, NoAnswerError
from nrmjax.collectors.journal import Journal
from nrmjax.collectors.prompts import Prompt, render
from nrmjax.collectors.questions import Question
from nrmjax.data.responses import Responses
from nrmjax.errors import InputError
from nrmjax.progress import Tick

Ask = Callable[[list[tuple[str, str]]], list[Responses]]


class Interview(NamedTuple):
    """`conduct(available, ask)` puts the questions that it likes, by benchmark and item.

    `plan` says how it chooses. It is kept in the journal as it begins, and in the runs as it ends.
    """

    conduct: Callable[[Responses, Ask], object]
    plan: dict[str, Any] | None = None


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


def one_by_one(test: Examiner) -> Interview:
    def conduct(available: Responses, ask: Ask) -> None:
        test.restrict(available)
        unasked = set(zip(available.benchmark.tolist(), available.items.tolist(), strict=True))
        while (wanted := test.next_item()) is not None:
            if (name := (str(wanted[0]), str(wanted[1]))) not in unasked:
                raise InputError(
                    f"The adaptive test wants {wanted!r}, which is not on offer or was already "
                    "asked."
                )
            unasked.remove(name)
            test.tell(ask([name])[0])

    return Interview(conduct)


class Session:
    """Asks only what the journal lacks, and a prompt that two questions share once.

    Attributes:
        answers: The first answer to each question that was put, or None if there was none.
        n_new: The number of prompts answered in this session.
        failures: Why each unanswered prompt failed.
    """

    def __init__(self, backend: Backend, journal: Journal, template: str, tick: Tick) -> None:
        self._backend, self._journal, self._template, self._tick = backend, journal, template, tick
        self._lock = threading.Lock()
        self._times: Counter[Question] = Counter()
        self.answers: dict[Question, Answer | None] = {}
        self.n_new = 0
        self.failures: list[str] = []

    def ask(self, questions: Sequence[Question]) -> list[Answer | None]:
        prompts = [render(self._template, q, self._times[q]) for q in questions]
        self._times.update(questions)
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
        answers = [self._journal.get(prompt) for prompt in prompts]
        for question, answer in zip(questions, answers, strict=True):
            self.answers.setdefault(question, answer)
        return answers
