"""The largest files read. docs/formats.md states these."""

MAX_FILE_BYTES = 4_000_000_000  # of text, unpacked
MAX_CELL_BYTES = 64_000_000
MAX_CONTAINERS = 3  # zip and gzip files inside one another
MAX_UNPACKED_BYTES = 64_000_000_000
MAX_RATIO = 500  # unpacked size over packed size, beyond the allowance
ALLOWANCE_BYTES = 32_000_000
MAX_TABLE_CELLS = 300_000_000
