"""Items that ask the same question: by their text, or else by the answers that they drew."""

from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import numpy as np

from nrmjax.auditing import thresholds as limit
from nrmjax.auditing.evidence import Evidence
from nrmjax.data.content import plain
from nrmjax.data.responses import Responses
from nrmjax.model.equations import option_curves


def item_text(data: Responses, i: int) -> tuple[str, list[str]]:
    """An item's question and options, empty where unknown."""
    question, options = (_info(data, name, i) for name in ("question", "options"))
    whole = isinstance(options, list | tuple) and len(options) == data.n_options[i]
    return str(question or ""), [str(text) for text in options] if whole else []


def duplicates(seen: Evidence) -> dict[int, str]:
    """The reason why each duplicated item is taken for one."""
    data = seen.data
    known = [_content(data, i) for i in range(data.n_items)] if data.item_info else []
    reasons = {}
    for group in _groups((content, i) for i, content in enumerate(known) if content):
        answers = {i: _answer(data, i) for i in group}
        differ = ", but the keys differ" if len(set(answers.values())) > 1 else ""
        for i in group:
            reasons[i] = f"The question and options are those of {_others(data, group, i)}{differ}."

    unknown = [i for i in range(data.n_items) if not (known and known[i])]
    columns = np.ascontiguousarray(data.choice.T[unknown])
    for alike in _groups(zip(map(np.ndarray.tobytes, columns), unknown, strict=True)):
        for group in _groups((_vectors(data, i), i) for i in alike):
            if _telling(seen, group[0]):
                differ = ", but the keys differ" if np.ptp(data.key[group]) else ""
                for i in group:
                    reasons[i] = (
                        f"Every LLM answers exactly as on {_others(data, group, i)}, which is "
                        f"unlikely by chance{differ}."
                    )
    return reasons


def _info(data: Responses, name: str, i: int) -> Any:
    return data.item_info[name][i] if name in data.item_info else None


def _content(data: Responses, i: int) -> Hashable:
    question, options = item_text(data, i)
    if question and options:
        return plain(question), *sorted(map(plain, options))
    return str(_info(data, "hash", i) or "")


def _answer(data: Responses, i: int) -> Hashable:
    question, options = item_text(data, i)
    return plain(options[data.key[i]]) if question and options else int(data.key[i])


def _groups(pairs: Iterable[tuple[Hashable, int]]) -> Iterator[list[int]]:
    found: dict[Hashable, list[int]] = {}
    for mark, i in pairs:
        found.setdefault(mark, []).append(i)
    return (group for group in found.values() if len(group) > 1)


def _others(data: Responses, group: list[int], i: int) -> str:
    other = group[group[0] == i]
    where = "" if data.benchmark[other] == data.benchmark[i] else f" in {data.benchmark[other]}"
    more = f" and {len(group) - 2:,} more" if len(group) > 2 else ""
    return f"item {data.items[other]}{where}{more}"


def _vectors(data: Responses, i: int) -> Hashable:
    if data.probs is None:
        return int(data.n_options[i])
    return hash(data.probs[:, i].astype(np.float16).tobytes())


def _telling(seen: Evidence, i: int) -> bool:
    """Whether two different items would hardly ever draw this item's answers."""
    data, curves = seen.data, seen.curves
    if data.probs is not None:
        exact = slice(None) if data.n_samples is None else data.n_samples[:, i] == 0
        values = data.probs[exact, i]
        if len(np.unique(values[(values > 0.001) & (values < 0.5)])) >= limit.DUPLICATE_VALUES:
            return True
    picked = np.flatnonzero(data.choice[:, i] >= 0)
    a, c, width = (x[[i]] for x in (curves.slopes, curves.intercepts, data.n_options))
    probs = option_curves(a, c, width, seen.theta[picked])[:, 0]
    chosen = data.choice[picked, i]
    # Agreeing on the commonest answer is weak evidence, however many do.
    rare = chosen != np.bincount(chosen, minlength=1).argmax()
    surprise = -seen.weight[picked][rare] @ np.log(probs[rare, chosen[rare]])
    return bool(surprise > 2 * np.log(data.n_items) + limit.DUPLICATE_NATS)
