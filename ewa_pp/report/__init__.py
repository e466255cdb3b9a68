"""Any analysis's results as text, for a terminal, and as HTML. It knows nothing of the analysis."""

from ewa_pp.core import only_if
from ewa_pp.report.summary import Summary, plain, table
from ewa_pp.report.text import counted, estimate, interval, joined, level, number, p_value, strict
