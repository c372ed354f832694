"""Files on disk or inside zip and gzip files, opened alike and held to the size limits."""

import contextlib
import copy
import dataclasses
import functools
import gzip
import io
import lzma
import math
import os
import re
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePath
from typing import IO, Any

from nrmjax.errors import InputError
from nrmjax.files import limits

_ZSTD = 93
_PIECE = 1 << 16
_HOUSEKEEPING = re.compile(
    r"__MACOSX|__pycache__|\.(git|github|hg|svn|dvc|venv|tox|idea|vscode|hypothesis|snapshots?"
    r"|ipynb_checkpoints|(\w+_)?cache|Trash.*)"
)
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, struct.error)
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]


@dataclasses.dataclass(eq=False)
class Source:
    """One file. `place` is where in it reading has got to, for messages.

    `path` is absolute, runs on inside a zip file, and has no `.gz`. `folder` gives the files
    of any folder, by name, so that a reader can find the companions of its log.
    """

    name: str
    path: PurePath
    opener: Callable[[], IO[bytes]]
    folder: Callable[[PurePath], dict[str, "Source"]]
    size: int
    identity: tuple[Any, ...]  # the same for one file, by whatever path it is reached
    depth: int = 0
    place: int | str | None = None
    encoding: str | None = None  # known once it has been read as text
    document: Any = None  # its JSON, kept between telling its format and reading it
    _text: bytes | None = None

    def where(self) -> str:
        place = f"line {self.place:,}" if isinstance(self.place, int) else self.place
        return f"{self.name}, {place}" if place else self.name

    def error(self, message: str) -> InputError:
        return InputError(f"{self.where()}: {message}")

    def numbered(self, unit: str, values: Iterable[Any]) -> Iterator[Any]:
        """The values, with `place` kept at the number of each."""
        for k, value in enumerate(values, 1):
            self.place = f"{unit} {k:,}"
            yield value

    def siblings(self) -> dict[str, "Source"]:
        return self.folder(self.path.parent)

    @contextlib.contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        try:
            with self.opener() as stream:
                packed = stream.read(2) == b"\x1f\x8b"
                stream.seek(0)
                yield gzip.GzipFile(fileobj=stream) if packed else stream  # type: ignore[misc]
        except (FileNotFoundError, PermissionError) as error:
            raise self.error(f"{error.strerror}. Check the path.") from None
        except _DAMAGE as error:
            raise self.error(f"it is truncated or damaged ({error}). Copy it again.") from None

    def head(self, size: int) -> bytes:
        with self._open() as stream:
            return stream.read(size)

    def _whole(self) -> bytes:
        pieces, total = [], 0
        with self._open() as stream:
            while not pieces or pieces[-1]:
                self.check_size(max(total, self.size), limits.MAX_FILE_BYTES)
                pieces.append(stream.read(self.size + _PIECE))
                total += len(pieces[-1])
        return b"".join(pieces[:-1])

    @contextlib.contextmanager
    def seekable(self) -> Iterator[IO[bytes]]:
        """The file's bytes, for formats that are read out of order."""
        with self._open() as stream:
            yield stream if isinstance(stream, io.BufferedReader) else io.BytesIO(self._whole())

    @contextlib.contextmanager
    def parquet(self) -> Iterator[Any]:
        import pyarrow as pa
        import pyarrow.parquet as pq

        with self.seekable() as stream:
            try:
                about = (file := pq.ParquetFile(stream)).metadata
                groups = map(about.row_group, range(about.num_row_groups))
                self.check_size(sum(group.total_byte_size for group in groups))
                yield file
            except pa.ArrowException as error:
                raise OSError(error) from None  # which is reported as damage

    def check_size(self, unpacked: int, most: int = limits.MAX_UNPACKED_BYTES) -> None:
        if unpacked > (limit := limits.ALLOWANCE_BYTES + limits.MAX_RATIO * self.size):
            raise self.error(
                f"it unpacks to more than the limit of {limit:,} bytes for a file of its size. "
                "If it really is a log, unpack it first."
            )
        if unpacked > most:
            raise self.error(f"it is past the limit of {most:,} bytes. Split it.")

    def utf8(self) -> bytes:
        """The file's text, which is kept until `release`."""
        if self._text is None:
            from charset_normalizer import from_bytes

            # The first encoding that decodes it all wins: code and formulas would look like noise.
            ways = from_bytes(self._whole(), 1, 1, math.inf, _ENCODINGS, preemptive_behaviour=False)
            if (found := ways.best()) is None:
                raise self.error("a character is damaged, or this is not text. Save it as UTF-8.")
            self._text, self.encoding = str(found).encode(), found.encoding
        return self._text

    def release(self) -> None:
        self._text = self.document = None


class Disk:
    """Files on disk. It remembers the folders listed last, since logs share companions."""

    def __init__(self) -> None:
        self._folder = functools.lru_cache(4)(self._list)

    def file(self, path: Path) -> Source:
        try:
            absolute, status = os.path.abspath(path), path.stat()  # noqa: PTH100
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}. Check the path.") from None
        identity, opener = (status.st_dev, status.st_ino or absolute), lambda: path.open("rb")
        bare = PurePath(absolute.removesuffix(".gz"))
        return Source(str(path), bare, opener, self._folder, status.st_size, identity)

    def _list(self, folder: PurePath) -> dict[str, Source]:
        try:
            files = [self.file(path) for path in sorted(Path(folder).iterdir()) if path.is_file()]
        except OSError:
            return {}
        return {source.path.name: source for source in files}

    def walk(self, root: Path) -> Iterator[Source]:
        """Every file below `root` that is not hidden, in order of name. Links are followed once."""
        seen: set[Path] = set()
        pending = [root]
        while pending:
            if (path := pending.pop()).is_file():
                yield self.file(path)
            elif path.is_dir() and path.resolve() not in seen:
                seen.add(path.resolve())
                try:
                    inside = sorted(path.iterdir(), key=lambda entry: entry.name, reverse=True)
                except OSError as error:
                    raise InputError(f"{path}: {error.strerror}. Check the path.") from None
                pending += [e for e in inside if not is_hidden(e.name, folder=e.is_dir())]


def is_hidden(name: str, *, folder: bool) -> bool:
    """A folder is not hidden by a dot alone: lm-eval writes the LLM `./llm` to `.__llm/`."""
    return bool(_HOUSEKEEPING.fullmatch(name)) if folder else name.startswith((".", "~$"))


@contextlib.contextmanager
def open_zip(source: Source) -> Iterator[dict[str, Source]]:
    """The members of a zip file, by name. Of two with one name, the last counts."""
    if source.depth >= limits.MAX_CONTAINERS:
        raise source.error(f"zips are nested past the limit of {limits.MAX_CONTAINERS}. Unpack it.")
    with source.seekable() as stream, zipfile.ZipFile(stream) as archive:
        entries = [info for info in archive.infolist() if not info.is_dir()]
        source.check_size(sum(info.file_size for info in entries))
        folders: dict[PurePath, dict[str, Source]] = {}
        members: dict[str, Source] = {}
        for info in entries:
            parts = [part for part in re.split(r"[/\\]", info.filename) if part.strip(".")]
            last = len(parts) - 1
            if not parts or any(is_hidden(p, folder=k < last) for k, p in enumerate(parts)):
                continue
            members[info.filename] = member = Source(
                f"{source.name}/{info.filename}",
                source.path.joinpath(*parts[:-1], parts[-1].removesuffix(".gz")),
                functools.partial(_member, source, archive, info),
                lambda folder: folders.get(folder, {}),
                info.compress_size,
                (source.identity, info.filename),
                source.depth + 1,
            )
            folders.setdefault(member.path.parent, {})[member.path.name] = member
        yield members


def _member(source: Source, archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> IO[bytes]:
    try:
        return _zstd(source, archive, info) if info.compress_type == _ZSTD else archive.open(info)
    except RuntimeError:
        raise source.error("it is encrypted, or packed in a rare way. Unpack it first.") from None


def _zstd(source: Source, archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> IO[bytes]:
    """Inspect writes a member as several zstd frames. `zipfile` reads at most the first."""
    import zstandard

    source.check_size(info.file_size, limits.MAX_FILE_BYTES)
    stored: Any = copy.copy(info)
    stored.compress_type, stored.file_size, stored.CRC = 0, info.compress_size, None
    reader = zstandard.ZstdDecompressor().stream_reader
    try:
        data = reader(archive.open(stored), read_across_frames=True).read(info.file_size + 1)
    except zstandard.ZstdError as error:
        raise zipfile.BadZipFile(f"{info.filename}: {error}") from None
    if zlib.crc32(data) != info.CRC:
        raise zipfile.BadZipFile(f"{info.filename} fails its checksum")
    return io.BytesIO(data)
