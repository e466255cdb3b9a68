"""The one way from files, or from a data frame, to the table that an analysis takes."""

import difflib
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ewa_pp.core import InputError, check_integer, only_if
from ewa_pp.options import ReadOptions, TableOptions, takes
from ewa_pp.readers import arrow, text
from ewa_pp.readers.copies import repeating_column, without_union
from ewa_pp.readers.grid import TEXT
from ewa_pp.readers.order import order_of
from ewa_pp.readers.part import Part
from ewa_pp.readers.request import NOTE, OPEN_ENDS, ORDER, READING, Reading, Request
from ewa_pp.readers.spelling import Speller, one_spelling
from ewa_pp.readers.totals import without_totals
from ewa_pp.tables.cells import UNSHARED, as_labels, listing, require_columns

_SUFFIXES = dict(parquet="parquet", pq="parquet", gz="gzip", bz2="bz2", xz="xz", zip="zip")
_SUFFIXES |= dict.fromkeys(["xlsx", "xlsm", "xlsb", "xls", "ods"], "workbook")
_FORMATS = *text.OPENERS, "parquet", "workbook"
_SEVERAL = "missing", "strip", "skip_marked", "sheet"


def _checked(given: Mapping[str, Any]) -> ReadOptions:
    """The options in one form. The mark for thousands may be any that is no decimal mark."""
    lists = {k: [v] if isinstance(v, str) else [*v] for k, v in given.items() if k in _SEVERAL}
    o = ReadOptions(**{**given, **lists})
    o = replace(o, sep="\t") if o.sep in ("tab", "\\t") else o
    if o.skip_rows is not None:
        check_integer("the rows to skip", o.skip_rows, 0)
    if o.sep is not None and (len(o.sep) != 1 or o.sep in '"\r\n'):
        raise InputError("--sep must be one character or 'tab'")
    known = o.thousands in (None, "", "none", "space", ".", ",", " ", "'")
    if not known or o.decimal not in (None, ".", ",") or o.decimal == o.thousands == ",":
        raise InputError(
            "--decimal must be '.' or ',', and --thousands another of . , ' space and none"
        )
    if o.format not in (None, *_FORMATS):
        raise InputError(f"--format is one of {', '.join(_FORMATS)}, not {o.format!r}")
    o = replace(o, thousands="none") if o.thousands == "" else o
    return replace(o, decimal=",") if o.thousands == "." else o


def _reading(given: Mapping[str, Any], earlier: Mapping[str, Any]) -> Reading:
    """Options that are left out are those of the `earlier` reading."""
    kept = dict(earlier.get("options", {}))
    if given.keys() & {"decimal", "thousands"}:
        kept = {key: value for key, value in kept.items() if key not in ("decimal", "thousands")}
    return Reading(_checked(kept | {k: v for k, v in given.items() if v is not None}))


def _parts(path: Path, request: Request, reading: Reading) -> list[Part]:
    usual = "parquet" if path.is_dir() else _SUFFIXES.get(path.suffix.lower()[1:], "csv")
    format = reading.options.format or usual
    try:
        if format == "parquet":
            return [arrow.read_parquet(path, request, reading)]
        if format == "workbook":
            from ewa_pp.readers import workbook

            return workbook.read(path, request, reading)
        from ewa_pp.readers import delimited

        return [delimited.read(path, format, request, reading)]
    except text.UNREADABLE as error:
        if getattr(error, "filename", None):
            raise
        raise InputError(f"{str(path)!r} cannot be read as {format}: {error}") from None


def _series(cells: Any, index: pd.Index) -> pd.Series:
    """Text becomes Python's strings, one object for each distinct cell."""
    if isinstance(cells, pa.ChunkedArray):
        coded = cells.combine_chunks().dictionary_encode()
        cells = np.array(coded.dictionary.to_pylist(), dtype=object)[np.asarray(coded.indices)]
    return pd.Series(cells, index, cells.dtype, copy=False)


def _plain(part: Part, request: Request, reading: Reading) -> pd.DataFrame:
    """A part's rows of data, with the wanted cells written plainly."""
    frame = without_totals(part.frame, request, reading)
    if part.open_end in frame and frame.index[-1:].equals(part.frame.index[-1:]) and len(frame):
        reading.open_ends += [(int(frame.index[-1]), str(part.open_end))]
    changed = Speller(part._replace(frame=frame), request, reading).plain()
    for name, column in frame.items():
        cells = changed.get(name := str(name), column)
        if isinstance(cells, pd.Series) and cells.dtype == TEXT and request.wants(name):
            changed[name] = pa.chunked_array(pa.array(cells))
    if not changed:
        return frame
    columns = {
        name: cells if isinstance(cells, pd.Series) else _series(cells, frame.index)
        for name, cells in ({**frame} | changed).items()
    }
    return pd.DataFrame(
        {name: cells.array for name, cells in columns.items()}, copy=False
    ).set_axis(frame.index)


def _finished(
    frame: pd.DataFrame, request: Request, reading: Reading, parts: np.ndarray | None = None
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """With one spelling of each label, in the order of time; and what is known of that order."""
    for name, known in request.levels.items():
        if name in frame and (found := one_spelling(frame[name], known, reading)) is not None:
            frame = frame.assign(**{name: found.to_numpy()})
    order = order_of(frame, request, parts)
    if order.rows is not None and (np.diff(order.rows) < 0).any():
        frame = frame.iloc[order.rows]
        reading.say(f"rows put in the order of {order.time!r}")
    elif order.cuts == [] and order.time is None:
        reading.say("no order in time, so one look")
    facts: dict[str, Any] = {
        "rows": len(frame),
        "timed": order.time is not None,
        "cuts": order.cuts,
    }
    facts["copies"] = repeating_column(frame, request)
    return frame, facts | {"moved": order.rows is not None, "begins": order.begins}


def _marked(
    frame: pd.DataFrame, reading: Reading, source: str, order: dict[str, Any]
) -> pd.DataFrame:
    """With attrs that say how it was read. They hold only what JSON can."""
    left_out = only_if(reading.left_out, f". Left out: {'; '.join(reading.left_out)}")
    note = only_if(
        reading.facts or left_out, f"Read {source}: {'; '.join(reading.facts)}{left_out}"
    )
    given = {k: v for k, v in asdict(reading.options).items() if v not in (None, (), [])}
    kept = {"options": given, "settled": reading.settled, "left_out": reading.left_out}
    frame = frame.copy(deep=False)
    frame.attrs = {READING: kept, NOTE: note.replace(": .", "."), ORDER: order}
    frame.attrs[OPEN_ENDS] = reading.open_ends
    return frame


def _names(paths: Sequence[Path]) -> list[str]:
    stems = [path.name.removesuffix(".gz").rsplit(".", 1)[0] for path in paths]
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("a file is given twice, which would count its rows twice")
    return stems if len({*stems}) == len(stems) else [*map(str, paths)]


def _named(part: Part, names: dict[str, str], request: Request, reading: Reading) -> Part:
    """With the `names` of its file and sheet as columns, and in place of one that it lacks."""
    own = {key: name for key, name in names.items() if key not in part.header}
    absent = [name for name in request.columns if name not in (*part.header, *own)]
    if names and len(absent) == 1 and absent[0] not in (*request.outcomes, *request.counts):
        near = difflib.get_close_matches(absent[0], part.header, 1, 0.7)
        own |= {} if near else {absent[0]: [*names.values()][-1]}
        reading.say(only_if(not near, f"{absent[0]!r} from the name of each {[*names][-1]}"))
    advice = f" It was read as: {'; '.join(filter(None, reading.facts))}. --help has the options."
    require_columns(request.columns, [*part.header, *own], advice)
    added = {key: pd.Series(name, part.frame.index, TEXT) for key, name in own.items()}
    return part._replace(frame=part.frame.assign(**added))


def _joined(frames: dict[str, pd.DataFrame], request: Request) -> pd.DataFrame:
    """One after another. A column that is text in one is text in all."""
    first, *others = frames.values()
    shared = [name for name in first if all(name in frame for frame in others)]
    for name, frame in frames.items():
        if odd := [c for c in frame if request.wants(c) and c not in shared and c[0] != "("]:
            raise InputError(f"only some of the tables, such as {name!r}, have {listing(odd)}")
    mixed = [k for k in shared if len({frame[k].dtype.kind for frame in frames.values()}) > 1]
    parts = [f[shared].assign(**{k: as_labels(f[k]) for k in mixed}) for f in frames.values()]
    return pd.concat(parts, keys=[*frames], names=["file", "line"])


def from_files(
    source: Any, request: Request, given: Mapping[str, Any], earlier: Mapping[str, Any]
) -> pd.DataFrame:
    """The table in one or more files, read as `given`, or else as an `earlier` reading was."""
    paths = [Path(source)] if isinstance(source, str | os.PathLike) else [*map(Path, source)]
    if not paths:
        raise InputError("give at least one file")
    whole, frames, marks = _reading(given, earlier), {}, dict[str, set[str]]()
    seps = set[str | None]()
    for path, stem in zip(paths, _names(paths), strict=True):
        reading = replace(whole, left_out=[])
        try:
            for part in (parts := _parts(path, request, reading)):
                same = earlier.get("separators") == [part.sep or ""]  # or it was saved anew
                own = replace(
                    reading, settled=dict(earlier["settled"]) if same else {}, open_ends=[]
                )
                names = {"file": stem} if len(paths) > 1 else {}
                names |= {"sheet": part.name} if len(parts) > 1 else {}
                key = "/".join(names.values())
                frames[key] = _plain(_named(part, names, request, own), request, own)
                whole.open_ends += [([key, row] if names else row, k) for row, k in own.open_ends]
                seps.add(part.sep)
                for name, mark in own.settled.items():
                    marks.setdefault(name, set()).add(mark)
        except InputError as error:
            raise InputError(only_if(len(paths) > 1, f"in {str(path)!r}, ") + str(error)) from None
        whole.left_out += [only_if(len(paths) > 1, f"{stem}, ") + k for k in reading.left_out]
    whole.settled = {name: found.pop() for name, found in marks.items() if len(found) == 1}
    whole.facts[:] = filter(None, whole.facts)
    frames = without_union(frames, request, whole)
    frame, codes = next(iter(frames.values())), None
    if "" not in frames:
        frame = _joined(frames, request)
    if len(frames) > 1:
        codes = np.repeat(np.arange(len(frames)), [*map(len, frames.values())])
    frame, order = _finished(frame, request, whole, codes)
    wanted = (
        [k for k in frame if not k.startswith("(column ")] if request.every else request.columns
    )
    frame = _marked(frame[[*wanted]], whole, listing(path.name for path in paths), order)
    frame.attrs[READING]["separators"] = sorted(sep or "" for sep in seps)
    del parts, part  # the text, which is larger than its numbers
    pa.default_memory_pool().release_unused()
    return frame


def from_frame(frame: pd.DataFrame, request: Request, earlier: Mapping[str, Any]) -> pd.DataFrame:
    """The same for a data frame. Of one that came from a file, only what is left to do is done."""
    known, header = dict(frame.attrs), [*map(str, frame.columns)]
    frame = frame.set_axis(header := request.renamed(header), axis=1)
    frame.attrs = {}
    require_columns([name for name in (*request.columns, *header) if request.wants(name)], header)
    frame = frame if frame.columns.is_unique else frame.loc[:, ~frame.columns.duplicated(False)]
    reading = Reading(ReadOptions(), dict(earlier.get("settled", {})))
    if READING not in known:
        frame = _plain(Part("", frame, header), request, reading)
    frame, order = _finished(frame, request, reading)
    frame = _marked(frame, reading, "the table", order)
    if READING in known:
        kept = known[ORDER]["rows"] == len(frame) and not order["moved"]
        frame.attrs |= {k: known[k] for k in (READING, OPEN_ENDS, *[ORDER] * kept)}
        frame.attrs[UNSHARED] = known.get(UNSHARED, False)
    else:
        frame.attrs[READING] = {**earlier, "settled": reading.settled, "left_out": reading.left_out}
    return frame


@takes(TableOptions)
def read_table(given: dict[str, Any]) -> pd.DataFrame:
    """The table in one or more files: text such as CSV, workbooks, or Parquet.

    How a file is written is found from the file, and the options only override that. The index has
    each row's line, and ``attrs["note"]`` says how the file was read.
    """
    path, columns, labels = (given.pop(key, None) for key in ("path", "columns", "labels"))
    request = Request([*(columns or ())], columns is None, labels)
    return from_files(path, request, given, {})
