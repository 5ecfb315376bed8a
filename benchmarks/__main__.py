"""`python -m benchmarks [suite ...]` times the suites and rewrites their tables in the docs."""

import re
import sys
from importlib import import_module
from pathlib import Path

from benchmarks.harness import Row

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
HEADER = "| Case | bayeskit | Peer | Ratio | Notes |\n| --- | --- | --- | --- | --- |"


def format_duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 0.1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def format_row(row: Row) -> str:
    peer = f"{row.peer_name} {format_duration(row.peer)}" if row.peer else ""
    ratio = f"{row.peer / row.ours:.1f}" if row.peer else ""
    cells = (row.case, format_duration(row.ours), peer, ratio, row.note)
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def run_suite(suite: str) -> None:
    lines = [HEADER]
    for row in import_module(f"benchmarks.{suite}").rows():
        lines.append(format_row(row))
        print(lines[-1], flush=True)
    start, end = f"<!-- {suite} -->\n", f"<!-- /{suite} -->"
    before, rest = PAGE.read_text().split(start)
    PAGE.write_text(before + start + "\n".join(lines) + "\n" + rest[rest.index(end) :])


if __name__ == "__main__":
    for name in sys.argv[1:] or re.findall(r"<!-- ((?!calibration|gpu)\w+) -->", PAGE.read_text()):
        run_suite(name)
