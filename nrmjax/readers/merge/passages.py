"""Find the items that share a passage. Their answers are not independent, so they are one unit."""

from collections import Counter
from collections.abc import Iterator, Sequence

from nrmjax.data.content import digest, plain
from nrmjax.readers.record import PASSAGE, Item

_PARAGRAPH = 200  # characters; a shorter line that two questions share is a stock phrase
_LARGEST = 100  # text that more items share is an instruction or a worked example


def _candidates(items: Sequence[Item]) -> Iterator[tuple[int, str]]:
    """By item, the passage that its data names, or else the opening of each of its paragraphs."""
    for i, item in enumerate(items):
        if item.cluster is not None:
            if str(item.cluster).startswith(PASSAGE):
                yield i, item.cluster
        elif item.question and len(item.question) > _PARAGRAPH:
            for line in item.question.split("\n"):
                if len(line) >= _PARAGRAPH:
                    yield i, line[:_PARAGRAPH]


def clusters(items: Sequence[Item]) -> list[str | None]:
    """Each item's cluster: the one that it was given, or its last passage that others have too."""
    found = [item.cluster for item in items]
    times = Counter(hash((items[i].benchmark, text)) for i, text in _candidates(items))
    sizes = Counter(item.benchmark for item in items)
    for i, text in _candidates(items):
        size, named = sizes[items[i].benchmark], items[i].cluster
        most = size - 1 if named else min(size / 2, _LARGEST)
        if 1 < times[hash((items[i].benchmark, text))] <= most:
            found[i] = named or PASSAGE + digest([plain(text)])
        elif named:
            found[i] = None
    return found
