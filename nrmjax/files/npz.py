"""Versioned `.npz` files without pickles, shared by the responses archive and saved fits."""

import contextlib
import json
import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from nrmjax.errors import InputError
from nrmjax.files.writing import PathLike, atomic

MAX_ARRAY_BYTES = 4_000_000_000
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, tokenize.TokenError, OSError)


class Arrays:
    """The arrays of an open file. Shapes are known before any array is read."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._names = {n.removesuffix(".npy") for n in archive.namelist() if n.endswith(".npy")}

    def __contains__(self, name: str) -> bool:
        return name in self._names

    def shape(self, name: str) -> tuple[int, ...]:
        if name not in self:
            raise InputError(f"it has no array named '{name}'. Write the file again with it.")
        with self._archive.open(f"{name}.npy") as member:
            first = npy.read_magic(member) == (1, 0)
            header = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
            shape, _, dtype = header(member)
        if dtype.hasobject:
            raise InputError(
                f"array '{name}' holds pickled objects, which are never loaded. "
                "Save text as np.array(names, dtype=str)."
            )
        size = math.prod(shape) * dtype.itemsize
        if size > MAX_ARRAY_BYTES:
            raise InputError(
                f"array '{name}' of shape {shape} unpacks to {size:,} bytes, past the limit of "
                f"{MAX_ARRAY_BYTES:,}. Keep a random sample of the items."
            )
        return shape

    def __getitem__(self, name: str) -> np.ndarray:
        self.shape(name)
        with self._archive.open(f"{name}.npy") as member:
            return npy.read_array(member, allow_pickle=False)

    def get(self, name: str) -> np.ndarray | None:
        return self[name] if name in self else None  # noqa: SIM401

    def json(self, name: str) -> Any:
        return json.loads(self[name].tobytes())

    def check_version(self, newest: int) -> None:
        version = self.get("format_version")
        if version is None:
            return
        if version.size != 1 or version.dtype.kind not in "iuf" or not version.item() >= 1:
            raise InputError("its format_version is not a number from 1. Write the file again.")
        if version.item() > newest:
            raise InputError(
                f"its format version is {version.item()}, newer than this release reads "
                f"(up to {newest}). Upgrade nrmjax."
            )


@contextlib.contextmanager
def open_npz(source: PathLike | IO[bytes], name: str | None = None) -> Iterator[Arrays]:
    """Open a file. Any failure inside the block becomes an `InputError` that names the file."""
    name = name or str(source)
    try:
        with zipfile.ZipFile(source) as archive:
            yield Arrays(archive)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"{name}: {error.strerror}. Check the path.") from None
    except _DAMAGE as error:
        raise InputError(
            f"{name}: the file is truncated, damaged or not an .npz archive ({error}). "
            "Copy or write it again."
        ) from None


def as_json(value: Any) -> np.ndarray:
    """Nested values and long text, as the bytes of their JSON."""
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def write_npz(path: PathLike, arrays: Mapping[str, Any], halved: str | None = None) -> None:
    """Write the arrays that are not None, atomically; the one named `halved` as float16."""
    with (
        atomic(path) as temporary,
        zipfile.ZipFile(temporary, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        for name, value in arrays.items():
            if value is not None:
                value = np.asarray(value)
                # Floats compress little and slowly, so large arrays of them are stored as they are.
                bulky = value.dtype.kind == "f" and value.nbytes > 20_000_000
                archive.compression = zipfile.ZIP_STORED if bulky else zipfile.ZIP_DEFLATED
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    if name == halved:
                        _write_halved(member, value)
                    else:
                        npy.write_array(member, value, allow_pickle=False)


def _write_halved(member: IO[bytes], value: np.ndarray) -> None:
    """A row at a time, since a whole copy would set the peak memory of a large fit."""
    header = {"descr": "<f2", "fortran_order": False, "shape": value.shape}
    npy.write_array_header_1_0(member, header)
    member.writelines(row.astype("<f2").tobytes() for row in value)
