"""Limits on input, well above real use. Past them gridscope refuses before it allocates."""

MAX_SIDE = 256
MAX_AGENTS = 256
MAX_STEPS = 2**31 - 1
MAX_LAYOUTS = 100_000
MAX_CELLS_IN_ALL_LAYOUTS = 2**26
MAX_LAYOUT_BYTES = 2**20
MAX_NESTING = 32
MAX_OBSERVATION_VALUES = 2**28
MAX_HEADER_BYTES = 2**28
MAX_SETTING_VALUES = 2**22
