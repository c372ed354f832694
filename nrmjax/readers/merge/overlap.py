"""Remove an item from one benchmark when another has it with other options, as MMLU-Pro does."""

from collections import Counter, defaultdict

import numpy as np

from nrmjax.data.content import plain
from nrmjax.data.responses import MISSING, Responses
from nrmjax.readers.account import Account, count


def _folded(text: str) -> str:
    return plain(text).casefold()


def drop_shared(data: Responses, tables: bool, account: Account) -> Responses:
    """Of two copies that some LLM answered both of, the one with more options stays.

    Items of `tables` with as many options are no copies: they may differ in a picture.
    """
    questions, options = data.item_info.get("question"), data.item_info.get("options")
    benchmark, sizes = data.benchmark.tolist(), data.n_options
    if not questions or not options or len(set(benchmark)) < 2:
        return data
    stems = np.array([hash(_folded(text)) if text else 0 for text in questions])
    _, stem, times = np.unique(stems, return_inverse=True, return_counts=True)
    groups = defaultdict(list)
    repeated = np.flatnonzero((times[stem] > 1) & (stems != 0)).tolist()
    for i in repeated:
        if options[i]:
            groups[_folded(questions[i]), _folded(options[i][data.key[i]])].append(i)
    uses = Counter((stem[i], benchmark[i]) for i in repeated)

    def copies(i: int, kept: int) -> bool:
        if benchmark[i] == benchmark[kept] or (tables and sizes[i] == sizes[kept]):
            return False
        mine, theirs = (set(map(_folded, options[k])) for k in (i, kept))
        # "Which is true?" with "All of the above" is not one item unless its options agree too.
        generic = any(uses[stem[k], benchmark[k]] > 1 for k in (i, kept))
        if (generic or len(questions[i].split()) < 8) and 2 * len(mine & theirs) <= len(mine):
            return False
        return bool((data.choice[:, [i, kept]] != MISSING).all(1).any())

    keep = np.ones(data.n_items, bool)
    removed: Counter[tuple[str, str]] = Counter()
    for group in groups.values():
        group.sort(key=lambda i: (-sizes[i], benchmark[i], data.items[i]))
        for place, i in enumerate(group):
            twin = next((k for k in group[: min(place, 200)] if keep[k] and copies(i, k)), None)
            if twin is not None:
                keep[i] = False
                removed[benchmark[i], benchmark[twin]] += 1
    if keep.all():
        return data
    account.note(
        f"Removed {count(removed.total(), 'item')} that another benchmark has (see --keep-shared)",
        *(f"{n:,} of {loser} (in {winner})" for (loser, winner), n in removed.most_common()),
    )
    return data.subset(items=keep)
