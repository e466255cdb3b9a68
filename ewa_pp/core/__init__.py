"""Errors, linear algebra, threads, the error budget, and the two stacks' differences."""
