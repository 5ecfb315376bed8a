"""Printing a result as text, CSV or JSON."""

import json
import math
import sys
from collections.abc import Sequence
from typing import Any

import pandas as pd

from bayeskit.cli.console import escape_controls, print_message
from bayeskit.tables import write_csv


def print_result(
    output_format: str,
    text: str,
    table: pd.DataFrame,
    metadata: dict[str, Any],
    messages: Sequence[str],
) -> None:
    """Print `text`, `table`, or `table` with `metadata`; then `messages` to standard error."""
    if output_format == "csv":
        write_csv(table, sys.stdout)
    elif output_format == "json":
        records = table.rename(columns=str).reset_index().to_dict("records")
        document = _replace_non_finite({"table": records, **metadata})
        print(json.dumps(document, indent=2, ensure_ascii=False))
    else:
        print(escape_controls(text))
    sys.stdout.flush()
    for message in messages:
        print_message(message)


def _replace_non_finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, dict):
        return {key: _replace_non_finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_replace_non_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
