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
import shutil
import stat
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath
from typing import IO, Any

from nrmjax.errors import InputError
from nrmjax.files import limits

Opener = Callable[[], contextlib.AbstractContextManager[IO[bytes]]]

_ZSTD = 93
_BUFFER = 1 << 16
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
    opener: Opener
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

    def siblings(self) -> dict[str, "Source"]:
        return self.folder(self.path.parent)

    @contextlib.contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The file's bytes, unpacked if they are gzipped."""
        try:
            with self.opener() as stream:
                if stream.peek(2)[:2] == b"\x1f\x8b":  # type: ignore[attr-defined]
                    stream = _capped(gzip.GzipFile(fileobj=stream), self.size, self)
                yield stream
        except (FileNotFoundError, PermissionError) as error:
            raise self.error(f"{error.strerror}. Check the path.") from None
        except _DAMAGE as error:
            raise self.error(
                f"the file is truncated or damaged ({error}). Copy it again."
            ) from None

    @contextlib.contextmanager
    def seekable(self) -> Iterator[IO[bytes]]:
        """As `open`, for formats that are read out of order."""
        with self.open() as stream:
            if stream.seekable():
                yield stream
                return
            with tempfile.TemporaryFile() as unpacked:
                shutil.copyfileobj(stream, unpacked)
                unpacked.seek(0)
                yield unpacked

    def head(self, size: int) -> bytes:
        with self.open() as stream:
            return stream.read(size)

    def utf8(self) -> bytes:
        """The file's text, which is kept until `release`."""
        if self._text is None:
            from charset_normalizer import from_bytes

            with self.open() as stream:
                raw = stream.read() if self.size <= limits.MAX_FILE_BYTES else None
            if raw is None or len(raw) > limits.MAX_FILE_BYTES:
                raise self.error(
                    f"it is past the limit of {limits.MAX_FILE_BYTES:,} bytes. Split it."
                )
            # The first encoding that decodes it all wins: code and formulas would look like noise.
            found = from_bytes(raw, 1, 1, math.inf, _ENCODINGS, preemptive_behaviour=False).best()
            if found is None:
                raise self.error("a character is damaged, or this is not text. Save it as UTF-8.")
            self._text, self.encoding = str(found).encode(), found.encoding
        return self._text

    def release(self) -> None:
        self._text = self.document = None


class _Capped(io.RawIOBase):
    def __init__(self, stream: Any, packed: int, source: Source) -> None:
        self._stream, self._packed, self._source, self._count = stream, packed, source, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = getattr(self._stream, "read1", self._stream.read)(len(buffer))
        self._count += len(data)
        check_unpacked(self._source, self._count, self._packed)
        buffer[: len(data)] = data
        return len(data)


def _capped(stream: Any, packed: int, source: Source) -> IO[bytes]:
    return io.BufferedReader(_Capped(stream, packed, source), _BUFFER)


def check_unpacked(source: Source, size: int, packed: int) -> None:
    if size > (limit := limits.unpacked_limit(packed)):
        raise source.error(
            f"it unpacks to more than the limit of {limit:,} bytes for a file of its size. "
            "If it really is a log, unpack it first."
        )


class Disk:
    """Files on disk. It remembers the folders listed last, since logs share companions."""

    def __init__(self) -> None:
        self._folder = functools.lru_cache(4)(self._list)

    def file(self, path: Path) -> Source:
        return self._source(path, _status(path))

    def _source(self, path: Path, status: os.stat_result) -> Source:
        absolute = os.path.abspath(path)  # noqa: PTH100
        return Source(
            str(path),
            PurePath(absolute.removesuffix(".gz")),
            lambda: path.open("rb", _BUFFER),
            self._folder,
            status.st_size,
            (status.st_dev, status.st_ino or absolute),
        )

    def _list(self, folder: PurePath) -> dict[str, Source]:
        try:
            with os.scandir(folder) as entries:
                files = [self._source(Path(e.path), e.stat()) for e in entries if e.is_file()]
        except OSError:
            return {}
        return {source.path.name: source for source in sorted(files, key=lambda s: s.name)}

    def walk(self, root: Path) -> Iterator[Source]:
        """Every file below `root` that is not hidden, in order of name. Links are followed once."""
        seen: set[Path] = set()
        pending = [root]
        while pending:
            status = _status(path := pending.pop())
            if stat.S_ISREG(status.st_mode):
                yield self._source(path, status)
            elif stat.S_ISDIR(status.st_mode) and path.resolve() not in seen:
                seen.add(path.resolve())
                try:
                    with os.scandir(path) as entries:
                        kinds = {e.name: e.is_dir() for e in entries if e.is_file() or e.is_dir()}
                except OSError as error:
                    raise InputError(f"{path}: {error.strerror}. Check the path.") from None
                shown = (name for name in kinds if not is_hidden(name, folder=kinds[name]))
                pending += [path / name for name in sorted(shown, reverse=True)]


def _status(path: Path) -> os.stat_result:
    try:
        return path.stat()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from None


def is_hidden(name: str, *, folder: bool) -> bool:
    """A folder is not hidden by a dot alone: lm-eval writes the LLM `./llm` to `.__llm/`."""
    return bool(_HOUSEKEEPING.fullmatch(name)) if folder else name.startswith((".", "~$"))


@contextlib.contextmanager
def open_zip(source: Source) -> Iterator[dict[str, Source]]:
    """The members of a zip file, by name. Of two with one name, the last counts."""
    if source.depth >= limits.MAX_CONTAINERS:
        raise source.error(
            f"zip files are nested past the limit of {limits.MAX_CONTAINERS}. Unpack them first."
        )
    with source.seekable() as stream, zipfile.ZipFile(stream) as archive:
        entries = [info for info in archive.infolist() if not info.is_dir()]
        check_unpacked(source, sum(info.file_size for info in entries), source.size)
        folders: dict[PurePath, dict[str, Source]] = {}
        members: dict[str, Source] = {}
        for info in entries:
            parts = [
                part for part in info.filename.replace("\\", "/").split("/") if part.strip(".")
            ]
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
    if info.flag_bits & 1:
        raise source.error("the zip file is encrypted. Unpack it first.")
    try:
        member = _zstd(source, archive, info) if info.compress_type == _ZSTD else archive.open(info)
    except NotImplementedError as error:
        raise source.error(f"{info.filename}: {error}. Unpack the zip file first.") from None
    return _capped(member, source.size, source)


def _zstd(source: Source, archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> IO[bytes]:
    """Inspect writes a member as several zstd frames. `zipfile` reads at most the first."""
    import zstandard

    if info.file_size > (limit := limits.MAX_FILE_BYTES):
        raise source.error(f"{info.filename} is past the limit of {limit:,} bytes. Unpack it.")
    stored: Any = copy.copy(info)
    stored.compress_type, stored.file_size, stored.CRC = 0, info.compress_size, None
    frames = zstandard.ZstdDecompressor().stream_reader(
        archive.open(stored), read_across_frames=True
    )
    try:
        data = frames.read(info.file_size + 1)
    except zstandard.ZstdError as error:
        raise zipfile.BadZipFile(f"{info.filename}: {error}") from None
    if zlib.crc32(data) != info.CRC:
        raise zipfile.BadZipFile(f"{info.filename} fails its checksum")
    return io.BytesIO(data)
