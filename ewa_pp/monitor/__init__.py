"""Monitoring an experiment: the analysis that stands between tables, storage and the report."""

from ewa_pp.core import MonitorWarning
from ewa_pp.monitor.core import Monitor
from ewa_pp.monitor.results import Effect, Findings
