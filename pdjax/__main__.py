"""`python -m pdjax` is the `pdjax` program."""

from pdjax.cli.main import main

main()
