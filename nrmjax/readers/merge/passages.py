"""Find the items that share a passage. Their answers are not independent, so they are one unit."""

from collections import Counter
from collections.abc import Sequence

from nrmjax.data.content import digest, plain
from nrmjax.readers.record import PASSAGE, Item

_PARAGRAPH = 200  # characters; a shorter line that two questions share is a stock phrase
_LARGEST = 100  # text that more items share is an instruction or a worked example


def _candidates(item: Item) -> list[str]:
    """The passage that the item's data names, or else its paragraphs' openings, last first."""
    if item.cluster is not None or not item.question or len(item.question) <= _PARAGRAPH:
        return [item.cluster] if str(item.cluster).startswith(PASSAGE) else []  # type: ignore[list-item]
    lines = reversed(item.question.split("\n"))
    return list(dict.fromkeys(line[:_PARAGRAPH] for line in lines if len(line) >= _PARAGRAPH))


def clusters(items: Sequence[Item]) -> list[str | None]:
    """Each item's cluster: the one that it was given, or a passage that some others have too."""
    candidates = [_candidates(item) for item in items]
    pairs = list(zip(items, candidates, strict=True))
    times = Counter((item.benchmark, text) for item, texts in pairs for text in texts)
    sizes = Counter(item.benchmark for item in items)

    def cluster(item: Item, texts: list[str]) -> str | None:
        most = (
            sizes[item.benchmark] - 1 if item.cluster else min(sizes[item.benchmark] / 2, _LARGEST)
        )
        for text in texts:
            if 1 < times[item.benchmark, text] <= most:
                return item.cluster or PASSAGE + digest([plain(text)])
        return None

    return [cluster(item, texts) if texts else item.cluster for item, texts in pairs]
