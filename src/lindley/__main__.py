"""`python -m lindley` is the `lindley` command."""

from lindley.cli import main

main()
