"""Writing files so that nothing is lost and a spreadsheet runs nothing."""

import contextlib
import os
import re
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from nrmjax.errors import InputError
from nrmjax.files.kinds import kind_of
from nrmjax.files.stopping import cleanup

if TYPE_CHECKING:
    import pandas as pd

PathLike = str | os.PathLike[str]

_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_PARTIAL = re.compile(r"\.[0-9a-f]{32}\.part\b")


class Ledger:
    """The files that one command reads and writes. Calls from Python have none."""

    def __init__(self) -> None:
        self.written: list[Path] = []
        self._inputs: set[object] = set()
        self._open: dict[Path, Path] = {}  # the target of each partial file
        self._midway = False
        self._turn = threading.Condition()

    def protect(self, *paths: PathLike) -> None:
        self._inputs.update(filter(None, map(file_identity, paths)))

    def release(self, path: PathLike) -> None:
        self._inputs.discard(file_identity(path))

    def check(self, path: PathLike) -> None:
        if file_identity(path) in self._inputs:
            raise InputError(
                f"{path}: this is also an input, so it is not replaced. Write somewhere else, or "
                "move that file."
            )

    @contextlib.contextmanager
    def writing(self, partial: Path, target: Path) -> Iterator[None]:
        with self._turn:
            self._open[partial] = target
        try:
            yield
        finally:
            with self._turn:
                del self._open[partial]
                self._midway &= bool(self._open)
                self._turn.notify_all()

    def replace(self, partial: Path, target: Path) -> None:
        with self._turn:
            for new, old in self._open.items() if self in _ledgers and not self._midway else ():
                if (kind := kind_of(old)) and kind != kind_of(new):
                    raise InputError(
                        f"{old}: this holds {kind}, so a result of another kind does not replace "
                        "it. Write somewhere else, or remove that file."
                    )
            partial.replace(target)
            self.written.append(target)
            self._midway = True

    def close(self) -> None:
        """Block all further writing, once files that were begun together are all in place."""
        self._turn.acquire()
        self._turn.wait_for(lambda: not self._midway)


_ledgers: list[Ledger] = []


def ledger() -> Ledger:
    """The running command's ledger; outside a command, one that nothing keeps."""
    return _ledgers[-1] if _ledgers else Ledger()


@contextlib.contextmanager
def keeping(book: Ledger) -> Iterator[None]:
    _ledgers.append(book)
    try:
        yield
    finally:
        _ledgers.pop()


def file_identity(path: PathLike) -> object:
    """The same for one file, by whatever name or link it is reached. None if there is none."""
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino or Path(path).resolve()


@contextlib.contextmanager
def naming(path: PathLike) -> Iterator[None]:
    """Give this name to a failure to write, which the system reports without one."""
    try:
        yield
    except OSError as error:
        if error.errno and (not error.filename or _PARTIAL.search(str(error.filename))):
            raise OSError(error.errno, os.strerror(error.errno), os.fspath(path)) from None
        raise
    except RuntimeError as error:
        if found := re.search(r"errno = (\d+)", str(error)):  # as HDF5 words it
            raise OSError(int(found[1]), os.strerror(int(found[1])), os.fspath(path)) from None
        raise


@contextlib.contextmanager
def locked(path: Path) -> Iterator[bool | None]:
    """Hold a lock file, and remove it afterwards.

    Yields False if another run holds it, and None where locks do not work.
    """
    import filelock

    lock = filelock.FileLock(path, blocking=False)
    with contextlib.ExitStack() as stack:
        free = True
        try:
            stack.enter_context(lock)
            stack.enter_context(cleanup(lambda: _remove(path)))
        except filelock.Timeout:
            free = False
        except (OSError, NotImplementedError):  # some network file systems have no locks
            free = None
            _remove(path)
        yield free


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()


def _clear_partials(folder: Path) -> None:
    """Remove what killed runs left. A run that is still writing holds its file's lock."""
    for path in folder.glob(".*.part*"):
        if found := _PARTIAL.match(path.name):
            with locked(folder / f"{found[0]}.lock") as free:
                if free:
                    _remove(path)


@contextlib.contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` only if the block ends without an error.

    Files whose blocks are nested are all written before any is replaced.
    """
    target, book = Path(os.path.realpath(path)), ledger()
    if _PARTIAL.match(target.name):  # an outer block will put it in place
        yield target
        _flush(target)
        return
    if target.exists() and not target.is_file():
        kind = "a folder" if target.is_dir() else "no ordinary file"
        raise InputError(f"{path}: this is {kind}. Give the name of a file to write.")
    book.check(path)
    stem = f".{os.urandom(16).hex()}.part"
    partial = target.with_name(stem + target.suffix)
    with book.writing(partial, target), contextlib.ExitStack() as stack:
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            _clear_partials(target.parent)
            stack.enter_context(locked(target.with_name(f"{stem}.lock")))
            stack.enter_context(cleanup(lambda: _remove(partial)))
            partial.touch()
        except OSError as error:
            raise InputError(
                f"{path}: cannot write here ({error.strerror}). Choose another place."
            ) from None
        with naming(path):
            yield partial
            _flush(partial)
            book.replace(partial, target)


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def guard(value: object) -> object:
    """Put an apostrophe before text that a spreadsheet would take for a formula."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def unguard(text: str) -> str:
    """The inverse of `guard`."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def write_csv(table: "pd.DataFrame", path: PathLike) -> None:
    """Write a table atomically, as UTF-8, with its text guarded."""
    import pyarrow as pa

    safe = table.copy()
    for name, column in table.items():
        if column.dtype == "float32":  # a model's parameters, which Arrow spells out far quicker
            safe[name] = pa.array(column).cast(pa.string()).to_numpy(zero_copy_only=False)
        elif column.dtype.kind not in "biuf":
            safe[name] = column.map(guard)
    with atomic(path) as temporary:
        safe.to_csv(temporary, index=False, header=[str(guard(c)) for c in safe.columns])
