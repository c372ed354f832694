"""Ragged fleets for tests and benchmarks: who answers what, and how, cut from complete answers.

A bank has nine subjects, from the easiest to the hardest. `DESIGNS` hide cells, and `HABITS` change
how some LLMs' answers are logged. Everything follows from the generator that is passed in.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
from scipy.special import expit

import nrmjax

SUBJECTS, LINK = 9, 4


class Bank(NamedTuple):
    """Complete answers, each item's subject, and each LLM's true ability in logits."""

    data: nrmjax.Responses
    subject: np.ndarray
    truth: np.ndarray


class Cut(NamedTuple):
    """Ragged answers; the LLMs that took the easier items; and who took the same ones."""

    data: nrmjax.Responses
    easy: np.ndarray
    group: np.ndarray


def subjects_of(size, link=None):
    return np.repeat(np.arange(SUBJECTS), [link or size if g == LINK else size for g in range(9)])


def responses(right, rng, **facts):
    """Four-option choices with these results. Each item has its own tempting distractors."""
    key = rng.integers(4, size=right.shape[1])
    lure = (rng.normal(size=(right.shape[1], 3)) + rng.gumbel(size=(*right.shape, 3))).argmax(2)
    choice = np.where(right, key, (key + 1 + lure) % 4)
    return nrmjax.Responses.from_arrays(choice=choice, key=key, n_options=4, **facts)


def simulated(rng, n_llms=24, size=150, link=None, spread=1.0, by_subject=0.0):
    """Rasch answers. `by_subject` is the sd of an LLM's ability from one subject to another."""
    subject = subjects_of(size, link)
    ease = np.linspace(2, -2, SUBJECTS)[subject] + 1.5 * rng.normal(size=len(subject))
    truth = spread * rng.normal(size=n_llms)
    logits = truth[:, None] + by_subject * rng.normal(size=(n_llms, SUBJECTS))[:, subject] + ease
    for _ in range(8):  # so that the true ability still gives the accuracy on the whole bank
        p = expit(logits)
        logits += ((expit(truth[:, None] + ease) - p).sum(1) / (p * (1 - p)).sum(1))[:, None]
    right = rng.random(logits.shape) < expit(logits)
    return Bank(responses(right, rng, benchmark=subject), subject, truth)


def _spans(*spans, by_strength=False):
    """Groups take runs of subjects. They are dealt by rank in turn, or else weakest first."""

    def design(bank, rank, rng):
        n = len(spans)
        group = rank * n // len(rank) if by_strength else (rank + rng.integers(n)) % n
        first, last = np.array(spans)[group].T[..., None]
        return (first <= bank.subject) & (bank.subject <= last), group < n // 2, group

    return design


def _crashed(bank, rank, rng):
    """Half of the runs stop early, before the hard subjects."""
    easy, n = (rank + rng.integers(2)) % 2 == 0, len(bank.subject)
    stop = np.where(easy, rng.uniform(0.1, 0.9, len(rank)) * n, n).astype(int)
    return np.arange(n) < stop[:, None], easy, stop


def _limited(bank, rank, rng):
    """Half of the runs take the first fifth of each subject."""
    easy = (rank + rng.integers(2)) % 2 == 0
    place = np.concatenate([np.arange(n) / n for n in np.bincount(bank.subject)])
    return ~easy[:, None] | (place < 0.2), easy, 1 * easy


def _halves(bank, rank, rng):
    """Each LLM takes its own half of the subjects."""
    took = rng.permuted(np.tile(np.arange(SUBJECTS), (len(rank), 1)), axis=1) < 5
    hardness = took @ np.arange(SUBJECTS)
    return took[:, bank.subject], hardness <= np.median(hardness), took @ 2 ** np.arange(SUBJECTS)


def _scattered(share):
    def design(bank, rank, rng):
        return rng.random(bank.data.choice.shape) < share, rank % 2 == 0, np.arange(len(rank))

    return design


def _failed(most):
    """Newcomers take only the items on which the older LLMs' accuracy is at most this."""

    def design(bank, rank, rng):
        older = (rank + rng.integers(2)) % 2 == 0
        score = bank.data.credit[older].mean(0)
        return older[:, None] | (score <= max(most, np.sort(score)[14])), older, 1 * older

    return design


DESIGNS = {
    "blocks": _spans((0, LINK), (LINK, 8)),
    "chain": _spans((0, 3), (3, 5), (5, 8)),
    "staircase": _spans((0, 2), (2, 4), (4, 6), (6, 8), by_strength=True),
    "crashed": _crashed,
    "limited": _limited,
    "halves": _halves,
    "gaps": _scattered(0.8),
    "rectangle": _scattered(1.0),
    "sparse": _scattered(0.02),
    "all failed": _failed(0.0),
    "most failed": _failed(0.49),
}


def cut(bank, design, rng, named=True):
    rank = (bank.truth + 1e-9 * rng.random(len(bank.truth))).argsort().argsort()
    seen, easy, group = DESIGNS[design](bank, rank, rng)
    data = bank.data.subset(cells=seen)
    if not named:
        data = dataclasses.replace(data, benchmark=np.full(data.n_items, "all"))
    return Cut(data, easy, group)


def with_repeats(data, llm, rng, epochs=8, slip=0.3):
    """The LLM is logged with several epochs, in each of which it may slip to a random option."""
    width, seen = int(data.n_options.max()), data.choice[llm] >= 0
    drawn = rng.integers(data.n_options, size=(epochs, data.n_items))
    drawn = np.where(rng.random(drawn.shape) < slip, drawn, data.choice[llm])
    probs, count = np.full((*data.choice.shape, width), np.nan), np.zeros(data.choice.shape)
    probs[llm, seen], count[llm, seen] = (
        (drawn[..., None] == np.arange(width)).mean(0)[seen],
        epochs,
    )
    return _like(data, data.choice, probs=probs, n_samples=count)


def with_refusals(data, llm, rng, share=0.5):
    """The LLM gives no usable answer to some of the items that it would get wrong."""
    choice = data.choice.copy()
    choice[llm, (data.answered & ~data.correct)[llm] & (rng.random(data.n_items) < share)] = -2
    return _like(data, choice)


def with_relatives(data, llm, rng, count=3):
    """Each keeps nine in ten of the LLM's answers, and takes the rest from other LLMs."""
    other = data.choice[rng.integers(data.n_llms, size=(count, data.n_items)), range(data.n_items)]
    kept = (rng.random(other.shape) < 0.9) | (other < 0) | (data.choice[llm] < 0)
    return _like(data, np.concatenate([data.choice, np.where(kept, data.choice[llm], other)]))


HABITS = {"repeats": with_repeats, "refusals": with_refusals, "relatives": with_relatives}


def lucky_passages(rng, n_llms=12, n_clusters=50, size=20):
    """Equal LLMs, each with its own luck on every declared cluster of items."""
    cluster = np.repeat(np.arange(n_clusters), size)
    logits = rng.normal(0.5, 1.5, len(cluster)) + rng.normal(size=(n_llms, n_clusters))[:, cluster]
    return responses(
        rng.random(logits.shape) < expit(logits), rng, item_info={"cluster": cluster.tolist()}
    )


def _like(data, choice, **cells):
    facts = {name: getattr(data, name) for name in ("key", "n_options", "benchmark", "items")}
    return nrmjax.Responses.from_arrays(choice=choice, **cells, **facts)
