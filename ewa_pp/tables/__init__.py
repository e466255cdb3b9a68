"""From cells to the columns of a model: labels and numbers, dates and formulas."""

from ewa_pp.tables.cells import Place, Role, Table, label_of, listing, select, size
