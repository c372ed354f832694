"""A fingerprint of an item's text, by which it is recognised across tools and files."""

import hashlib
import unicodedata
from collections.abc import Iterable, Sequence

_BREAKS = "\n\t\r\v\f\x1c\x1d\x1e\x1f"  # ASCII's white space, but for the space


def _is_plain(text: str) -> bool:
    """A quick test that most text passes. It does not look at the ends."""
    return text.isascii() and not any(map(text.__contains__, _BREAKS)) and "  " not in text


def plain(text: str) -> str:
    """Text in composed Unicode with each run of white space reduced to one space."""
    return text.strip() if _is_plain(text) else " ".join(unicodedata.normalize("NFC", text).split())


def all_plain(texts: Sequence[str]) -> Sequence[str]:
    """Each text made `plain`."""
    return texts if _is_plain(f" {' '.join(texts)} ") else [plain(text) for text in texts]


def digest(parts: Iterable[str]) -> str:
    """The hash of pieces of text that are already `plain`."""
    text = "\n".join(parts).encode("utf-8", "surrogatepass")
    return hashlib.blake2b(text, digest_size=12).hexdigest()


def content_hash(question: str, options: Sequence[str]) -> str:
    """24 hex digits that depend on the question and its options, in order, but not on spacing.

    The order counts because an item's parameters belong to option positions. Saved fits hold
    these hashes, so the recipe must never change.
    """
    return digest(map(plain, (question, *options)))


def positions(
    options: Sequence[str], key: int, reference: Sequence[str], reference_key: int
) -> list[int] | None:
    """Where each option stands in `reference`; None unless both hold the same options and key.

    Among options of equal text, the key is matched to the key and the rest in order.
    """
    mine, theirs = (
        sorted((plain(text), k != right, k) for k, text in enumerate(texts))
        for texts, right in ((options, key), (reference, reference_key))
    )
    if [entry[:2] for entry in mine] != [entry[:2] for entry in theirs]:
        return None
    place = {a[2]: b[2] for a, b in zip(mine, theirs, strict=True)}
    return [place[k] for k in range(len(options))]
