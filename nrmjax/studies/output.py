"""What a study hands back, and how it is written."""

import dataclasses
import math
import re
from pathlib import Path
from typing import Any

import pandas as pd

from nrmjax.files.writing import atomic, write_csv

_MARKUP = re.compile(r"[\\`*_|<>\[\]&~$#!]")


@dataclasses.dataclass(frozen=True)
class Output:
    """`shown` is the table for people, as text. `tables` and `figures` are by file name."""

    caption: str
    shown: pd.DataFrame
    tables: dict[str, pd.DataFrame]
    figures: dict[str, Any] = dataclasses.field(default_factory=dict)

    def noting(self, note: str) -> "Output":
        return dataclasses.replace(self, caption=f"{self.caption} {note}")

    def write(self, folder: Path, name: str, heading: str) -> None:
        for stem, table in self.tables.items():
            write_csv(table, folder / f"{stem}.csv")
        for stem, figure in self.figures.items():
            for suffix in ("png", "pdf"):
                with atomic(folder / f"{stem}.{suffix}") as temporary:
                    figure.savefig(temporary, dpi=200)
        pictures = [f"![{heading}]({stem}.png)" for stem in self.figures]
        blocks = [f"# {heading}", escaped(self.caption), *pictures, markdown(self.shown)]
        write_page(folder / f"{name}.md", blocks)


def write_page(path: Path, blocks: list[str]) -> None:
    with atomic(path) as temporary:
        temporary.write_text("\n\n".join(blocks) + "\n", encoding="utf-8")


def escaped(text: object) -> str:
    """Text that Markdown shows as it is, on one line."""
    return _MARKUP.sub(r"\\\g<0>", re.sub(r"[\x00-\x20\x7f-\x9f]+", " ", str(text)))


def markdown(table: pd.DataFrame) -> str:
    head, *rows = ([escaped(cell) for cell in row] for row in (table.columns, *table.to_numpy()))
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows))


def plus_minus(mean: float, sd: float, digits: int = 3) -> str:
    if math.isnan(mean):
        return "–"
    return f"{mean:.{digits}f}" + ("" if math.isnan(sd) else f" ± {sd:.{digits}f}")
