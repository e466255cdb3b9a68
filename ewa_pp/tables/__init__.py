"""From files and data frames to columns: readers, cells and formulas."""

from ewa_pp.tables.cells import Place, Role, Table, label_of, listing, select, size
