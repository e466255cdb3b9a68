"""A Parquet file of any length, as the counts of its distinct rows in blocks of consecutive rows.

Blocks end at fixed row numbers, so a file that has grown gives the same blocks, and then more.
"""

import os
from collections.abc import Callable, Collection, Iterator
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ewa_pp import progress
from ewa_pp.core import InputError
from ewa_pp.data import COUNT, is_count
from ewa_pp.readers import counting
from ewa_pp.readers.arrow import as_frame, as_text, files_in, plain_type
from ewa_pp.readers.hidden import FirstRows, Watch
from ewa_pp.readers.order import may_tell_time, order_of
from ewa_pp.readers.request import Request
from ewa_pp.readers.spelling import without_missing
from ewa_pp.tables.cells import (
    BLOCK,
    UNITS,
    as_labels,
    matched,
    places_in,
    read_cells,
    require_columns,
)
from ewa_pp.tables.design import require

_ROW = "(row)"
MAX_POOLED = 2_000_000  # rows
_LEAST_BLOCK, _PER_DOUBLING, _BATCH = 256, 64, 2**18


def block_edges(rows: int) -> np.ndarray:
    """The number of rows before each block, up to the first that is at least `rows`."""
    edges = [0]
    while (last := edges[-1]) < rows:
        edges.append(last + max(_LEAST_BLOCK, 2 ** last.bit_length() // (2 * _PER_DOUBLING)))
    return np.array(edges)


def _pieces(files: list[Path], columns: list[str]) -> Iterator[Any]:
    from pyarrow import parquet

    for path in files:
        with open(path, "rb") as file:
            names = parquet.ParquetFile(file).schema_arrow.names
            at = matched(columns, names)
            require_columns([name for name in columns if name not in at], names)
            own = [names[at[name]] for name in columns]
            checked = {"pre_buffer": False, "page_checksum_verification": True}
            source = parquet.ParquetFile(file, read_dictionary=own, **checked)
            yield source.schema_arrow.empty_table().select(own).rename_columns(columns)
            for batch in source.iter_batches(_BATCH, columns=own):
                yield batch.select(own).rename_columns(columns)


def _batches(files: list[Path], columns: list[str]) -> Iterator[Any]:
    """An empty table, and then batches that are long, even if the row groups or files are short."""
    yield next(pieces := _pieces(files, columns))
    for schema, alike in groupby(filter(len, pieces), attrgetter("schema")):
        held, rows = [], 0
        for piece in alike:
            held.append(piece)
            rows += len(piece)
            if 2 * rows >= _BATCH:
                yield from pa.Table.from_batches(held).combine_chunks().to_batches()
                held, rows = [], 0
        yield from pa.Table.from_batches(held, schema).combine_chunks().to_batches()


def _is_category(kind: Any) -> bool:
    """Whether a column was saved with its labels in an order of their own."""
    from pyarrow.types import is_dictionary

    return is_dictionary(kind) and "string" in str(kind.value_type)


def _require_few(parts: list[Any], columns: list[str], rows: int) -> None:
    if (pooled := sum(map(len, parts))) > MAX_POOLED:
        counts = {name: len(parts[-1][name].unique()) for name in columns}
        worst = max(counts, key=counts.__getitem__)
        raise InputError(
            f"the first {rows:,} rows pool into {pooled:,}, and the limit is {MAX_POOLED:,}. "
            f"Pooling needs columns with few values, but {worst!r} has {counts[worst]:,} or "
            "more: round it or leave it out"
        )


def _distinct(batch: Any, edges: np.ndarray, start: int, end: int, watch: Watch) -> Any:
    """The counts of rows `start` to `end` of the file, with which a `batch` begins."""
    cuts, columns = np.unique(edges.clip(start, end)), [*map(counting.coded, batch.columns)]
    key = counting.kinds_of(columns)
    first, units = counting.distinct_rows(key, (cuts - start).tolist())
    watch.add(columns, key, first, cuts.tolist())
    table = pa.table(batch.take(first))
    table = table.append_column(BLOCK, pa.array(edges.searchsorted(start + first, "right")))
    table = table.append_column(_ROW, pa.array(start + first + 1))
    return table.append_column(UNITS, pa.array(units))


def _counts(
    files: list[Path], columns: list[str], growing: bool
) -> tuple[pd.DataFrame, int, dict[str, Any], pd.DataFrame | None]:
    """The pooled rows, how many rows wait, what they hide, and some rows for the checks."""
    from pyarrow import parquet

    rows = sum(parquet.read_metadata(path.absolute()).num_rows for path in files)
    batches, edges = _batches(files, columns), block_edges(rows)
    stop = int(edges[edges <= rows][-1]) if growing else rows
    plain = {
        f.name: plain_type(getattr(f.type, "value_type", f.type)) for f in next(batches).schema
    }
    schema = pa.schema({BLOCK: pa.int32(), **plain, _ROW: pa.int64(), UNITS: pa.int64()})
    written = parquet.read_schema(files[0].absolute())
    at = matched(columns, written.names)
    levels = {k: dict[Any, None]() for k in columns if _is_category(written.types[at[k]])}
    watch, head = Watch(columns, edges), FirstRows(rows, pa.schema(plain))
    parts, done = [schema.empty_table()], 0
    for batch in batches:
        head.add(batch)
        if (end := min(done + len(batch), stop)) == done:
            continue
        parts.append(_distinct(batch, edges, done, end, watch).select(schema.names).cast(schema))
        for name in levels:
            # Another file may hold a category as numbers, or as nothing but blanks.
            labels = counting.coded(batch[name]).values.cast(pa.string()).drop_null()
            levels[name] |= dict.fromkeys(labels.to_pylist())
        done = end
        _require_few(parts, columns, done)
        progress.report("reading rows", done, stop)
    groups = pa.concat_tables(parts).group_by([BLOCK, *columns], use_threads=False)
    table = groups.aggregate([(_ROW, "min"), (UNITS, "sum")])
    table = table.rename_columns({f"{_ROW}_min": _ROW, f"{UNITS}_sum": UNITS})
    frame = as_frame(table.sort_by(_ROW)).set_index(_ROW).rename_axis(None)
    frame = frame.astype({name: pd.CategoricalDtype([*own]) for name, own in levels.items()})
    return frame, rows - stop, watch.found(), head.frame()


def _merged(frame: pd.DataFrame, total: str | None, binary: bool) -> pd.DataFrame:
    """Rows that read alike but for the outcome `total`, as one.

    Its blanks stay apart. So do its values beside any other blank, whose worst case splits them.
    """
    others = (column for name, column in frame.items() if name not in (total, UNITS))
    keys = [as_labels(column) if column.dtype.kind == "O" else column for column in others]
    lost = np.any([pd.isna(column) | (column == "") for column in keys], axis=0)
    sums = {UNITS: frame[UNITS].to_numpy()}
    if total:
        try:
            y = read_cells(frame, {total: "number"}, {})[total]
        except InputError as error:
            raise InputError(f"pooling needs an outcome of numbers or booleans: {error}") from None
        allowed = np.isnan(y) | (is_count(y) & ((y <= 1) | (not binary)))
        require(allowed, total, y, "0 or 1" if binary else COUNT, places_in(frame))
        sums[total], keys = y * sums[UNITS], [*keys, np.isnan(y), np.where(lost, y, 0)]
    group = frame.groupby(keys, dropna=False, sort=False).ngroup().to_numpy()
    found = frame.iloc[np.unique(group, return_index=True)[1]].copy()
    for name, column in sums.items():
        found[name] = np.bincount(group, column)
    return found.sort_index().astype({UNITS: int})


def _with_first_column(head: pd.DataFrame, file: Path) -> pd.DataFrame:
    """The first rows, beside what may be an identifier by which copies show."""
    from pyarrow import parquet
    from pyarrow.types import is_nested

    with parquet.ParquetFile(file) as source:
        name = source.schema_arrow.names[0]
        batch = next(source.iter_batches(len(head), columns=[name]), ())
        if (
            name in head
            or is_nested(source.schema_arrow.types[0])
            or not len(batch) == len(head) == head.index[-1]
        ):
            return head
        return as_frame(batch).set_axis(head.index).join(head)


def _out_of_order(files: list[Path], columns: list[str]) -> str | None:
    """The column of times by which the rows would be sorted, judged from rows spread among them."""
    from pyarrow import parquet

    with parquet.ParquetFile(files[0]) as source:
        first = next(source.iter_batches(9), source.schema_arrow.empty_table())
    columns_at_first = zip(first.column_names, map(as_text, first.columns), strict=True)
    if not (times := [name for name, cells in columns_at_first if may_tell_time(name, cells)]):
        return None
    batches = filter(len, _batches(files, [*dict.fromkeys([*columns, *times])]))
    some = pd.concat(as_frame(pa.table(k.take(np.arange(0, len(k), 2048)))) for k in batches)
    order = order_of(some, Request(columns))
    return None if order.rows is None else order.time


def pool_table(
    path: str | os.PathLike[str],
    columns: Collection[str],
    *,
    events: str | None = None,
    counts: str | None = None,
    growing: bool = False,
    missing: Collection[str] = (),
    check: Callable[[pd.DataFrame], object] | None = None,
    timed: bool = False,
) -> pd.DataFrame:
    """Read a Parquet file or folder in batches, and count its repeated rows within blocks.

    A block has 256 rows, or if that is more, from 1/128 to 1/64 of the rows before it.

    Parameters
    ----------
    columns : collection of str
        Those that are read. Together they must have few distinct values.
    events, counts : str, optional
        One of them that holds a 0/1 outcome, or a count. It is summed over rows that are otherwise
        alike, for a binomial or a Poisson model.
    growing : bool
        Leave out the last block until it is full, so that later readings continue this one.
    missing : collection of str
        Cells that stand for a blank.
    check : function, optional
        It is given the first 65,536 rows as they stand, to look for faults that pooling would hide.
    timed : bool
        Refuse a file whose dates show that it is sorted newest first, or by arm.

    Returns
    -------
    DataFrame
        The `columns`, the number of the "(block)", and the "(units)" that a row stands for. The
        index is the first of those rows in the file, counting from 1. ``attrs["hidden"]`` has what
        the pooled rows cannot show: the columns whose mix is "moving" over time within the blocks,
        and whether a long run of rows is "copied".
    """
    wanted = [*dict.fromkeys(filter(None, [*columns, events, counts]))]
    if events and counts:
        raise InputError("give events or counts, not both")
    if taken := {BLOCK, UNITS, _ROW}.intersection(wanted):
        raise InputError(f"the name {taken.pop()!r} is kept for the pooled table's own column")
    try:
        files = files_in(Path(path))
        if timed and (name := _out_of_order(files, wanted)):
            raise InputError(f"the rows are not in the order of {name!r}, which pooling needs")
        frame, waiting, hidden, head = _counts(files, wanted, growing)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{os.fspath(path)!r} cannot be pooled as Parquet: {error}") from None

    def blanked(rows: pd.DataFrame) -> pd.DataFrame:
        return rows.assign(**{k: without_missing(rows[k], [*missing]) for k in wanted if missing})

    frame = _merged(blanked(frame), events or counts, bool(events))
    if check and head is not None:
        check(blanked(_with_first_column(head, files[0])))
    frame.attrs["hidden"] = hidden
    if waiting:
        frame.attrs["note"] = f"the last {waiting:,} rows wait until their block is full"
    return frame
