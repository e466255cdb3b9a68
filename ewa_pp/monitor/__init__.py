"""Monitoring an experiment from tables: formulas, looks, checks, saved state and reports."""

from ewa_pp.monitor.checks import MonitorWarning
from ewa_pp.monitor.core import Monitor

__all__ = ["Monitor", "MonitorWarning"]
