"""Names that cli/ still imports from here."""

from pathlib import Path

from nrmjax.text.records import read_records, read_text

__all__ = ["decode", "read_records"]


def decode(raw: bytes, path: Path) -> str:
    return read_text(path)
