"""What any analysis of a growing table does: intake, repeats, totals, looks, findings, saving."""
