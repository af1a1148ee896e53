"""`python -m vfl` is the `vfl` command."""

from vfl.cli import main

main()
