"""Opening a Parquet file within the size limits."""

import contextlib
from collections.abc import Iterator
from typing import Any

from nrmjax.files.sources import Source, check_unpacked


@contextlib.contextmanager
def open_parquet(source: Source) -> Iterator[Any]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with source.seekable() as stream:
        try:
            file = pq.ParquetFile(stream)
            groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
            check_unpacked(source, sum(group.total_byte_size for group in groups), source.size)
            yield file
        except pa.ArrowException as error:
            raise source.error(
                f"the Parquet file is truncated or damaged ({error}). Copy it again."
            ) from None
