"""CSV and its kin: the header, the separator, and the lines that are no data."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute

from ewa_pp.core import InputError, only_if
from ewa_pp.readers import grid, text
from ewa_pp.readers.part import Part
from ewa_pp.readers.request import HEAD, Reading, Request
from ewa_pp.readers.splitting import split
from ewa_pp.tables.cells import places_in

_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}
_RULE = re.compile(rb"([^\n]*\n)[+=|: ]*---[-+=|: ]*(?=\n)")  # under a header that was printed
_ALIGNING = re.compile(rb"(?m)^ +| +$|( ) +")
_SEEN = 20  # lines


def _layout(lines: Sequence[str], request: Request, sep: str | None) -> tuple[int, str]:
    """The header's line and the separator: those that find most wanted names, and then cut most
    lines alike. A sniffer knows no names, and takes a file with a few odd lines for one column.
    """
    lines = [line if line.strip(' \t,;|"') else "" for line in lines]
    bare = [re.sub(r'"[^"]*"', "x", line) for line in lines]

    def rank(mark: str) -> tuple[int, int, int]:
        rows = [[cell.strip(' "') for cell in line.split(mark)] for line in lines]
        k = grid.header_among(rows, request)
        counts = [line.count(mark) for line in bare[k:] if line][:_SEEN]
        named = len({*request.renamed(rows[k])}.intersection(request.columns))
        return named, counts.count(counts[0]) if counts and counts[0] else 0, -k

    marks = sep or [mark for mark in "\t;|," if any(mark in line for line in bare)] or [","]
    ranks = {mark: rank(mark) for mark in marks}
    best = max(ranks, key=ranks.__getitem__)
    if not (sep or ranks[best][0]) and (spaced := rank(" "))[0] == len(request.columns) > 0:
        return -spaced[2], " "
    return -ranks[best][2], best


def _trimmed(column: pa.ChunkedArray, padded: bool) -> pa.ChunkedArray:
    return compute.utf8_trim_whitespace(column) if padded else column


def _lines(data: bytes, table: pa.Table, sep: str, width: int, first: int) -> pd.Index | None:
    """The line at which each row begins, if the rows of `table` account for all of `data`."""
    if data.count(b"\n") == len(table):
        return pd.RangeIndex(first, first + len(table), name="line")
    ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
    filled = first + np.flatnonzero(np.diff(ends, prepend=-1) > 1)
    spans, swallowed = np.ones(len(table), dtype=int), np.zeros(len(table), dtype=bool)
    row = rf"\n([^\n]*\x{{{ord(sep):x}}}){{{min(width - 1, 100)}}}"
    for column in table.columns if len(filled) > len(table) else ():
        cells = column.fill_null("")
        spans += compute.count_substring_regex(cells, r"\n+").to_numpy()
        swallowed |= compute.match_substring_regex(cells, row).to_numpy()
    starts = filled[np.minimum(spans.cumsum() - spans, len(filled) - 1)]
    if swallowed.any():
        line = starts[swallowed.argmax()]
        raise InputError(f"a quotation mark left open at line {line} has swallowed rows")
    return pd.Index(starts, name="line") if spans.sum() == len(filled) else None


def _whole_rows(
    frame: pd.DataFrame, table: pa.Table, sep: str, ended: bool, reading: Reading
) -> pd.DataFrame:
    """Without the short lines that are comments, notes below, or a last line that is unfinished."""
    width, place = int(table.column_names[-1]), places_in(frame)
    short = table[str(width - 1)].is_null().to_numpy()
    long = compute.not_equal(compute.utf8_trim_whitespace(table[-1]), "").fill_null(False)
    if short.any():
        filled, first = (frame != "").to_numpy(bool).sum(axis=1), frame.iloc[:, 0]
        last = np.logical_and.accumulate((short | (filled == 0))[::-1])[::-1]
        cut = short & (filled > 0) & (np.arange(len(frame)) == len(frame) - 1) & (not ended)
        remarks = first.str.match(r"#\D|#$").to_numpy(bool) | (last & first.str.match(r"\D.*[: ]"))
        words = last & (filled == 1) & ~first.str.match(r"#?\d+($|[-/.:]\d)").to_numpy(bool)
        notes = short & (filled > 0) & (np.asarray(remarks, bool) | words) & ~cut
        reading.without(frame[[]], cut, "unfinished", place)
        reading.without(frame[[]], notes, "notes", place)
        gone, short = cut | notes, short & (filled > 0) & ~cut & ~notes
    else:
        gone = short
    if (wrong := short | long.to_numpy()).any():
        row = int(wrong.argmax())
        raise InputError(
            f"{place(row)} has {'fewer' if short[row] else 'more'} cells than the header's {width}."
            f" Look there for a line that is cut off or is not data, or for an unquoted {sep!r}"
            + only_if(width == 1 and sep == ",", ". If that marks decimals, give --sep ';'")
        )
    return frame[~gone] if gone.any() else frame


def _has_row_names(lines: Sequence[str], header: Sequence[str], rows: list[list[str]]) -> bool:
    """R writes a quoted name before each row, and nothing above those names."""
    quoted = all(line.startswith('"') for line in lines if line)
    longer = {len(row) for row in rows} == {len(header) + 1} and any(row[-1] for row in rows)
    return quoted and longer and len({row[0] for row in rows}) == len(rows)


def _parsed(data: bytes, request: Request, reading: Reading) -> Part:
    skip, sep = reading.options.skip_rows, reading.options.sep
    lines = data[: 2 * text.MAX_LINE].split(b"\n", (skip or 0) + 2 * HEAD)[: (skip or 0) + 2 * HEAD]
    decoded = [line.decode(errors="ignore") for line in lines]
    if not any(line.strip(' \t,;|"') for line in decoded[skip:]):
        raise InputError("the file is empty: it needs at least a header line")
    top, sep = _layout(decoded[skip:], Request() if skip else request, sep)
    top += skip or 0
    if sep == " " != reading.options.sep and _ALIGNING.search(data):
        return _parsed(_ALIGNING.sub(rb"\1", data), request, reading)
    data, ended = data[sum(map(len, lines[:top])) + top :], data.endswith(b"\n")
    if rule := _RULE.match(data):
        data, lines[top + 1] = rule[1] + data[rule.end() :], b""
    if not ended:
        body, _, last = data.rpartition(b"\n")
        if body and last.count(b'"') % 2 and re.search(rb'[,;\t|] ?"[^"]*$|^"[^"]*$', last):
            line, data, ended = top + data.count(b"\n") + 1, body, True
            reading.left_out.append(f"line {line} (unfinished)")
        data += b"\n"
    first = b"\n".join([*lines[top:][:HEAD], b""]).decode(errors="ignore").encode()
    most = max(line.count(sep) for line in decoded[top:][:_SEEN]) + 1
    columns = split(first, sep, most, range(most)).to_pydict().values()
    written, *head = (
        [c.strip() for c in row if c is not None] for row in zip(*columns, strict=True)
    )
    while (
        len(written) > 1 and not written[-1] and not any(any(r[len(written) - 1 :]) for r in head)
    ):
        written.pop()
    if _has_row_names(decoded[top:][:_SEEN], written, head):
        written, data = ["", *written], b'""' + sep.encode() + data
    # In one column a blank cell is an empty line, unless the file is double spaced.
    if len(written) == 1 and re.search(rb"\n[^\n]+\n[^\n]|\n\n\n[^\n]", data):
        data = re.sub(rb"\n(?=\n)", b'\n""', data.rstrip(b"\n") + b"\n")
    header, width = grid.unique(request.renamed(written), request), len(written)
    padded = b" " in data or (sep != "\t" and b"\t" in data) or not data.isascii()
    some = grid.positions(request.renamed(written), head, request)
    for kept in [some, range(width)][bool(reading.options.skip_marked) :]:
        table = split(data, sep, width, kept)
        index = _lines(data, table, sep, width, top + 1)
        cells = [_trimmed(table[str(k)].fill_null(""), padded) for k in kept]
        unsure = index is None or compute.any(compute.equal(cells[0][1:], "")).as_py()
        if len(kept) == width or not (unsure or table[str(width - 1)].null_count):
            break  # otherwise only the other columns can tell what such rows are
    if index is None:
        raise InputError("its lines cannot be told apart: look for a quotation mark left open")
    frame = pa.table(cells, [header[k] for k in kept]).to_pandas(types_mapper=pd.ArrowDtype)
    frame = _whole_rows(frame.set_axis(index)[1:], table[1:], sep, ended, reading)
    frame = grid.data_rows(frame, [written[k] for k in kept], width == 1, reading)
    reading.say(f"separated by {_NAMES.get(sep, repr(sep))}{grid.above(top + 1)}")
    is_open = not ended and index[-1] in frame.index[-1:] and not data.endswith(b'"\n')
    return Part("", frame, header, head, sep, header[-1] if is_open else None)


def read(path: Path, format: str, request: Request, reading: Reading) -> Part:
    """The table in a text file."""
    data, encoding = text.read(path, format, reading.options.encoding)
    found = _parsed(data, request, reading)
    if encoding != "utf-8":
        reading.say(f"in the encoding {encoding}")
    return found
