"""The cells of a delimited text file."""

import csv
import io
import re
from collections.abc import Collection
from pathlib import Path

import pandas as pd
import pyarrow
import pyarrow.csv

from bayeskit._internal.validation import warn
from bayeskit.tables.cells import MISSING, NUMERIC_CELL, TEXT_PREFIX, ZERO_PADDED
from bayeskit.tables.layout import FENCE

_SAMPLE_CHARACTERS = 10_000
_QUOTED = re.compile(r'"[^"]*"')
_LEADING_COMMENTS = re.compile(r"(?:[ \t]*\n)*(?:#.*\n\s*?)+(?=(?P<next>[^#\n].*))")
# Arrow needs a delimiter for a single column too.
_UNIT_SEPARATOR = "\x1f"
# These are obsolete, and chardet mistakes short cp1252 files for them.
_EXCLUDED_ENCODINGS = ("iso8859-3", "iso8859-4", "iso8859-10", "iso8859-14")


def read_delimited(
    path: Path, encoding: str | None, needed: Collection[str]
) -> tuple[pd.DataFrame, str | None, bool]:
    """Read each record of a text file as a row of strings.

    Returns the cells, the separator (None for a single column), and whether the file quotes only
    text, as opposed to every field.
    """
    text = _blank_leading_comments(_decode_file(path, encoding))
    lines = io.StringIO(text[: 10 * _SAMPLE_CHARACTERS]).readlines(_SAMPLE_CHARACTERS)
    if len(lines) < 2:  # a header longer than the sample
        lines = text.split("\n", 2)[:2]
    lines = [line.strip("\n") for line in lines if line.strip()]
    lines = [line for line in lines if not FENCE.fullmatch(line.strip())]
    lines = lines[:1] + [line for line in lines[1:] if not line.startswith("# ")]
    separator = _detect_separator(lines, needed)
    if separator == " ":
        text = re.sub(r'("[^"]*")|(?m:^ +| +$)|( ) *', r"\1\2", text)
        lines = [line.strip() for line in lines]
    delimiter = separator or _UNIT_SEPARATOR
    records = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    if _has_row_names(records, lines, separator):
        text = text.replace(lines[0], delimiter + lines[0], 1)
    cells = _split_records(text, delimiter, max(map(len, records), default=1))
    quotes_only_text = bool(re.search(r"\d", _QUOTED.sub("", "\n".join(lines[1:][-5:]))))
    return cells, separator, quotes_only_text


def _decode_file(path: Path, encoding: str | None) -> str:
    import chardet

    content = path.read_bytes()
    if encoding is None:
        detected = chardet.detect(
            content,
            max_bytes=len(content) + 1,
            prefer_superset=True,
            exclude_encodings=_EXCLUDED_ENCODINGS,
        )
        if (encoding := detected["encoding"]) is None:
            raise ValueError("it is not a text, Parquet or Excel file. If it is, set --encoding.")
        if not (content.isascii() or encoding.lower().startswith("utf")):
            warn(
                f"{path} is not UTF-8, and was decoded as {encoding}. If its labels are garbled, "
                "set --encoding, such as cp1252 for Western European text.",
                UnicodeWarning,
            )
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding).read()
    except (LookupError, UnicodeError) as error:
        raise ValueError(f"it can't be decoded with --encoding {encoding} ({error}).") from None
    return text.removeprefix("\ufeff").replace("\0", "")


def _blank_leading_comments(text: str) -> str:
    """Keep the line count, and keep the last `#` line if it is the header, as NumPy writes it."""
    if not (match := _LEADING_COMMENTS.match(text)):
        return text
    comments = match[0].rstrip()
    header = ""
    if any(map(NUMERIC_CELL.fullmatch, re.split(r"[,;|\s]", match["next"]))):
        header = comments.rpartition("\n")[2].removeprefix("# ")
    return "\n" * comments.count("\n") + header + text[len(comments) :]


def _detect_separator(lines: list[str], needed: Collection[str]) -> str | None:
    import clevercsv

    header, *body = [_QUOTED.sub("_", line).strip() for line in lines] or [""]
    names = {name.casefold() for name in needed}
    is_single_column = bool(lines) and names == {lines[0].strip('" ').casefold()}
    has_row_names = bool(body) and all(line.startswith("_ ") for line in body)
    if is_single_column and not has_row_names:
        return None
    # A comma between digits may be a decimal mark.
    has_separator = re.search(r"[;\t|]|(?<!\d),|,(?!\d)", "\n".join(body))
    if not (has_separator or re.search(r"[,;\t|]", header)):
        header_count, *counts = (len(line.split()) for line in (header, *body))
        is_aligned = header_count > 1 and {*counts} in ({header_count}, {header_count + 1})
        has_fields = re.search(r"(?m)(^| )(_|[-+]?[\d.,]*\d\S*)( |$)", "\n".join(body))
        return " " if has_row_names or (is_aligned and has_fields) else None
    dialect = clevercsv.Sniffer().sniff("\n".join(lines), delimiters=list(",;\t|"))
    return dialect.delimiter if dialect and dialect.delimiter else ","


def _has_row_names(records: list[list[str]], lines: list[str], separator: str | None) -> bool:
    """R's `write.table` starts each record with a unique row name that has no header field."""
    header, *body = records or [[]]
    return (
        {len(record) for record in body} == {len(header) + 1}
        and len({record[0] for record in body}) == len(body)
        and any(record[-1].strip() for record in body)
        and not any(map(NUMERIC_CELL.fullmatch, header))
        and any(map(NUMERIC_CELL.fullmatch, body[0]))  # so the first line is not a title
        and (separator != "," or lines[1].startswith('"'))  # so these are not decimal commas
    )


def _split_records(text: str, delimiter: str, field_count: int) -> pd.DataFrame:
    """Arrow parses the records that have `field_count` fields, and `csv` parses the others."""
    ragged_records = {}

    def collect_ragged_record(record: pyarrow.csv.InvalidRow) -> str:
        ragged_records[record.number - 1] = record.text
        return "skip"

    if '"' in text:
        # Arrow recognises a quote only as the first character of a field.
        opening = rf' (?<=[{delimiter}] ) *(?="[^"{delimiter}\n]|""[{delimiter}\n])'
        text = re.sub(opening, "", text)
        tokens = "|".join([ZERO_PADDED, *map(re.escape, filter(None, MISSING))])
        quoted_token = rf'"(?<![^{delimiter}\n]")(?=(?:{tokens})"(?![^{delimiter}\n]))'
        text = re.sub(quoted_token, f'"{TEXT_PREFIX}', text)
    names = list(map(str, range(field_count)))
    cells = pyarrow.csv.read_csv(
        pyarrow.py_buffer(text.encode() + b"\n\n"),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=2**24),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=collect_ragged_record,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pyarrow.large_string())),
    ).to_pandas()
    if ragged_records:
        rows = [
            dict(enumerate([*fields[:field_count], "".join(fields[field_count:])]))
            for fields in csv.reader(ragged_records.values(), delimiter=delimiter)
        ]
        ragged = pd.DataFrame(rows, index=list(ragged_records), dtype=str).rename(columns=str)
        cells.index = pd.RangeIndex(len(cells) + len(ragged)).difference(ragged.index)
        cells = pd.concat([cells, ragged]).sort_index()
    if cells.iloc[-1].fillna("").any():  # the appended empty line ended up inside a field
        raise ValueError(f"a quote in row {len(cells)} is never closed.")
    return cells
