"""From files and data frames to columns: readers, cells and formulas."""
