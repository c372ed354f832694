"""From the user's sources to sheets: find the files, read each, and say what is passed over."""

import contextlib
import glob
import os
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from nrmjax.data.responses import Responses, load_archive
from nrmjax.errors import InputError, some
from nrmjax.files.sources import Disk, Source, is_hidden, open_zip
from nrmjax.files.writing import ledger
from nrmjax.readers.archives import sheets_of
from nrmjax.readers.context import Context
from nrmjax.readers.detect import detect
from nrmjax.readers.formats.grading import Format
from nrmjax.readers.formats.metrics import rescale
from nrmjax.readers.record import UNKNOWN, Run, Skip
from nrmjax.readers.settings import Settings
from nrmjax.readers.sheet import Sheet
from nrmjax.readers.tables import paths

_MALFORMED = (
    *(KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError),
    *(RuntimeError, SyntaxError, zipfile.BadZipFile, re.error),
)
_PROSE = (".md", ".rst", ".html", ".py", ".sh", ".yaml", ".yml", ".toml", ".ipynb", ".log", ".tex")
_MARKDOWN_TABLE = re.compile(rb"(?:[^|\n]*\n){0,8}[^\n]*\|[^\n]*\n[ |:]*-[ |:-]*\r?\n")
_TABLES = ("text", "xlsx", "parquet", "json")
_BESIDE = "beside a tool's logs; to read it as responses, give it outright"
_HELP = "See docs/reading.md for logs, and docs/tables.md for tables."


@contextlib.contextmanager
def _located(source: Source) -> Iterator[None]:
    """Turn a record that is not shaped as its format says into an error that gives its place."""
    source.place = None
    try:
        yield
    except InputError:
        raise
    except _MALFORMED as error:
        cause = f"it has no field {error}" if isinstance(error, KeyError) else str(error)[:200]
        raise source.error(
            f"this record is not laid out as its format requires ({cause}). Correct or remove it."
        ) from None


def _tables() -> Any:
    """The table readers, imported on first use: Arrow is slow to load, and logs do without it."""
    from nrmjax.readers.tables import read

    return read


def _glob(pattern: Path) -> list[Path]:
    """The matches, but for those that a wildcard finds and a walk of their folder would not."""

    def is_shown(path: Path) -> bool:
        parts = (part for part in path.parts if part not in pattern.parts)
        return not any(is_hidden(p, folder=p != path.name or path.is_dir()) for p in parts)

    found = glob.glob(str(pattern), recursive=True, include_hidden=True)  # noqa: PTH207
    return list(filter(is_shown, map(Path, sorted(found))))


def _is_frame(value: Any) -> bool:
    return hasattr(value, "iloc") and hasattr(value, "columns")


def _is_prose(source: Source) -> bool:
    """Whether a file in a folder is passed over for its suffix. Markdown may be one table."""
    suffix, head = source.path.suffix.lower(), source.head
    if suffix == ".md" and source.path.stem.lower() != "readme":
        return not _MARKDOWN_TABLE.match(head(1 << 16))
    return suffix in _PROSE and head(1) != b"{"


def _sheets(source: Source, kind: Format | str, context: Context) -> list[Sheet]:
    with _located(source):
        if isinstance(kind, Format):
            sheets = list(kind.read(source, context))
        elif kind == "archive":
            with source.seekable() as stream:
                data = load_archive(stream, source.name)
            sheets = sheets_of(data, source.name, str(source.path), context)
        else:
            return _tables().read_file(source, kind, context)
    # A log or archive names its own benchmarks, so takes only its LLM's name from its path.
    found = paths.names_in(str(source.path), source.path.stem, source.name, context)
    return paths.named(sheets, found)


class Intake:
    """Collects `sheets`. Each file is read once, however many sources lead to it."""

    def __init__(self, context: Context, key_file: Any, per_input: Mapping[Any, Any]) -> None:
        self.sheets: list[Sheet] = []
        self._context, self._account, self._disk = context, context.account, Disk()
        self._seen: set[tuple[Any, ...]] = set()
        self._companions: list[tuple[str, Skip]] = []
        self._passed_over: list[Run] = []
        self._in_memory = 0
        self._settings = Settings(context, per_input, key_file, self._keys)

    def _keys(self, given: Any, context: Context, settings: Settings) -> Any:
        if _is_frame(given):
            return _tables().read_keys(given, "frame", context)
        if not isinstance(given, str | os.PathLike):
            raise InputError(f"key_file is a {type(given).__name__}. Give a path or a DataFrame.")
        source = self._disk.file(Path(given).expanduser())
        self._seen.add(source.identity)
        ledger().protect(Path(given).expanduser())
        context = settings.of(source.path, context.changed({"records": None}))
        try:
            with _located(source):
                if (kind := detect(source)) not in _TABLES:
                    raise Skip("not a table")
                return _tables().read_keys(source, kind, context)
        except Skip as skip:
            raise source.error(f"{skip}. A key file has the columns item and key.") from None

    def add(self, given: Any) -> None:
        if isinstance(given, Responses) or _is_frame(given):
            self._in_memory += 1
            self._add_object(given, f"{type(given).__name__} {self._in_memory}")
        elif not isinstance(given, str | os.PathLike):
            raise InputError(
                f"Cannot read a {type(given).__name__}. Give paths, globs, DataFrames or "
                "Responses; for arrays, use Responses.from_arrays."
            )
        elif not os.fspath(given):
            raise InputError("A path is empty. Give a file or a folder.")
        elif (path := Path(given).expanduser()).is_dir():
            self._group(self._disk.walk(path))
            folder = os.path.abspath(path)  # noqa: PTH100
            read = any(Path(s.run.path).is_relative_to(folder) for s in reversed(self.sheets))
            for place in self._vacant(path) if read else [path]:
                run = Run("", None, "", str(place), "")
                self._account.gap("skipped", run, "It has no answers.")
        elif path.is_file():
            self._outright(self._disk.file(path))
        elif path.exists():
            raise InputError(f"{path}: not a regular file. Save the data to a file first.")
        elif matches := _glob(path):
            self._group(file for match in matches for file in self._disk.walk(match))
        else:
            raise InputError(f"{given}: no such file or folder. Check the path.")

    def _vacant(self, folder: Path) -> Iterator[Path]:
        """Its empty folders and broken links, which may be all that is left of a run."""
        for entry in sorted(folder.iterdir()):
            shown = not is_hidden(entry.name, folder=True) and entry.name != "eval_cache"  # HELM's
            if shown and next(self._disk.walk(entry), None) is None:
                yield entry

    def finish(self) -> list[Sheet]:
        if unused := self._settings.unused:
            raise InputError(f"--for: no input is at {some(unused)}. Check the path.")
        account, sheets = self._account, rescale(self.sheets, self._context)
        if not any(len(sheet.item) for sheet in sheets):
            for name, companion in self._companions:
                account.skip(name, str(companion))
            reasons = "".join(f"\n  {line}" for line in account.skipped())
            raise InputError(f"Found no multiple-choice responses. {_HELP}{reasons}")
        for _, companion in self._companions:
            for run in companion.runs or ():
                if not {(run.path, run.benchmark), (run.path, None)} & self._context.claimed:
                    account.skip_run(run, f"totals without their answers; {companion}")
        read = {sheet.run.model for sheet in sheets}
        for run in (run for run in self._passed_over if run.model not in read):
            account.gap("skipped", run, f"It was not read: it lies {_BESIDE}.")
        for path in {sheet.run.path for sheet in sheets} | dict(self._companions).keys():
            ledger().protect(path, f"{path}.gz")  # no command may replace what was read
        paths.infer_names(sheets, self._context)
        return sheets

    def _add_object(self, given: Any, name: str) -> None:
        if self._context.path_pattern:
            raise InputError(f"{name} has no path. Give path_pattern for files, with per_input.")
        try:
            if isinstance(given, Responses):
                self._keep("Responses object", sheets_of(given, name, name, self._context))
            else:
                self._keep("DataFrame", _tables().read_frame(given, name, self._context))
        except Skip as skip:
            raise InputError(f"{name}: {skip}. {_HELP}") from None

    def _keep(self, kind: str, sheets: list[Sheet]) -> None:
        self.sheets += sheets
        if sheets:
            self._account.files[kind] += 1

    def _kind(self, source: Source) -> Format | str | None:
        """The format of a file not yet read; None for one that is passed over in silence."""
        if source.identity in self._seen:
            return None
        try:
            with _located(source):
                return detect(source)
        except Skip as companion:
            if companion.runs is None:
                raise
            if self._settings.of(source.path).records:
                return "json"
            self._companions.append((source.name, companion))
            return None

    def _outright(self, source: Source) -> None:
        try:
            if (kind := self._kind(source)) == "zip":
                self._group([source])
            elif kind:
                self._read(source, kind)
        except Skip as skip:
            source.place = 1 if str(skip).startswith(UNKNOWN) else None
            raise source.error(f"{skip}. {_HELP}") from None

    def _group(self, sources: Iterable[Source]) -> None:
        """The files of one folder, glob or zip file. Tables there yield to any tool's logs."""
        tables, beside_logs = [], False
        for source in sources:
            with self._skipping(source):
                if _is_prose(source):
                    raise Skip(UNKNOWN)
                if isinstance(kind := self._kind(source), Format):
                    beside_logs = True
                    self._read(source, kind)
                elif kind == "zip":
                    with open_zip(source) as members:
                        self._group(members.values())
                elif kind:
                    tables.append((source, kind))
        for source, kind in tables:
            with self._skipping(source):
                (self._pass_over if beside_logs else self._read)(source, kind)

    def _pass_over(self, source: Source, kind: str) -> None:
        trial = self._settings.of(source.path).scratch()
        with contextlib.suppress(Skip, InputError):
            self._passed_over += [sheet.run for sheet in _sheets(source, kind, trial)]
        raise Skip(_BESIDE)

    @contextlib.contextmanager
    def _skipping(self, source: Source) -> Iterator[None]:
        try:
            yield
        except Skip as skip:
            if skip.loud:
                run = Run("", None, "", source.name, str(source.path))
                self._account.skip_run(run, str(skip), loud=True)
            else:
                self._account.skip(source.name, str(skip))
        finally:
            source.release()

    def _read(self, source: Source, kind: Format | str) -> None:
        if source.identity not in self._seen:
            self._seen.add(source.identity)
            context = self._settings.of(source.path)
            name = f"{kind.tool} file" if isinstance(kind, Format) else kind
            self._keep("table" if kind in _TABLES else name, _sheets(source, kind, context))
            if source.encoding == "cp1252":
                text = "Not UTF-8, so read as Windows-1252; check the text"
                self._account.warn(text, source.name)
