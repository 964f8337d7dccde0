"""Limits on task data, well above real use. Past them loading stops before it allocates."""

MAX_FILE_BYTES = 2**26
MAX_NESTING = 32
MAX_FILES = 100_000
MAX_PAIRS = 500_000
MAX_TABLE_BYTES = 2**29
