"""Make text from files and plugins safe to print."""

import re

# Control characters other than newline and tab, those that reorder text, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: object) -> str:
    """Spell out, as `\\x1b`, each character that a terminal would obey rather than show."""
    return _UNSAFE.sub(lambda match: ascii(match.group())[1:-1], str(text))
