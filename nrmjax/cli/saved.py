"""Telling a saved fit from responses, for the commands that take either."""

import zipfile
from pathlib import Path

from nrmjax.errors import some, warn
from nrmjax.files.writing import PathLike

_LOGS = {".json", ".jsonl", ".ndjson", ".eval", ".parquet"}


def is_fit(path: PathLike) -> bool:
    """Whether this is a fit's file, or a folder with `fit.npz` in it, whatever else it holds."""
    path = Path(path)
    if not path.is_dir():
        return "fit.npy" in _arrays(path)
    if not (path / "fit.npz").is_file():
        return False
    inside = (file.relative_to(path) for file in sorted(path.rglob("*")) if _holds_answers(file))
    if logs := [file for file in inside if not any(part[0] == "." for part in file.parts)]:
        warn(
            f"{path} holds a fit, which is used, and what may be logs ({some(logs, 2)}). To read "
            f"the logs instead, give '{path / '*'}'; to say that you mean the fit, give "
            f"'{path / 'fit.npz'}'."
        )
    return True


def _arrays(path: Path) -> list[str]:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.namelist()
    except (OSError, zipfile.BadZipFile):
        return []


def _holds_answers(file: Path) -> bool:
    if file.suffix == ".npz":
        names = set(_arrays(file))
        return bool(names & {"choice.npy", "probs.npy"}) and not names & {"fit.npy", "bank.npy"}
    return not _LOGS.isdisjoint(file.suffixes)
