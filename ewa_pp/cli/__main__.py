"""`python -m ewa_pp.cli` is `ewa-pp`."""

from ewa_pp.cli import main

main()
