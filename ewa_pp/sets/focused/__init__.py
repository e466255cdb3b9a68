"""Intervals for single coefficients, which do not pay for all the others."""
