"""One LLM's answers as `Responses`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nrmjax.collectors.answers import Answer
from nrmjax.collectors.questions import Question
from nrmjax.data.responses import MISSING, UNPARSED, Responses


def assemble(
    name: str,
    questions: Sequence[Question],
    answers: Sequence[Answer | None],
    protocol: Mapping[str, Any],
) -> Responses:
    """A question whose answer is None is missing. Each benchmark's run records `protocol`."""
    shape = (1, len(questions), max(len(question.options) for question in questions))
    choice = np.full(shape[:2], MISSING, np.int8)
    probs, unreported = np.full(shape, np.nan), np.zeros(shape, bool)
    letter_mass, bound = np.full(shape[:2], np.nan), np.full(shape[:2], np.nan)
    for i, (question, answer) in enumerate(zip(questions, answers, strict=True)):
        n = len(question.options)
        if answer is None:
            continue
        if answer.mass is None:
            choice[0, i] = answer.choice(question.options)
            continue
        mass = np.array([p or 0.0 for p in answer.mass])
        letter_mass[0, i] = min(mass.sum(), 1.0)
        if not mass.any():
            choice[0, i] = UNPARSED
            continue
        probs[0, i] = np.pad(mass / mass.sum(), (0, shape[2] - n))
        unreported[0, i, :n] = [p is None for p in answer.mass]
        bound[0, i] = np.nan if answer.bound is None else answer.bound
    benchmarks = [question.benchmark for question in questions]
    if providers := {answer.provider for answer in answers if answer and answer.provider}:
        protocol = {**protocol, "provider": ", ".join(sorted(providers))}
    if any(answer and answer.sampled for answer in answers):
        protocol = {**protocol, "sampled": True}
    return Responses.from_arrays(
        models=[name],
        items=[question.item for question in questions],
        benchmark=benchmarks,
        n_options=[len(question.options) for question in questions],
        key=[question.key for question in questions],
        choice=choice,
        probs=probs,
        letter_mass=None if np.isnan(letter_mass).all() else letter_mass,
        unreported=unreported if unreported.any() else None,
        bound=bound if unreported.any() else None,
        item_info={
            "question": [question.text for question in questions],
            "options": [list(question.options) for question in questions],
            "hash": [question.hash for question in questions],
            "source_task": [question.source_task for question in questions],
            "source_id": [question.source_id for question in questions],
        },
        runs=[{**protocol, "model": name, "benchmark": b} for b in dict.fromkeys(benchmarks)],
    )
