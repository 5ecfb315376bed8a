"""Printing text that may hold labels from a data file."""

import re
import sys

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def escape_controls(text: str) -> str:
    """Spell out control characters, so that a terminal does not execute escape sequences."""
    return _CONTROL_CHARACTER.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def print_message(message: str) -> None:
    """Print one message to standard error."""
    print(f"bayeskit: {escape_controls(message)}", file=sys.stderr)
