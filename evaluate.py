"""The same program as `pdjax evaluate`. Try --help."""

import sys

from pdjax.cli.main import main

if __name__ == "__main__":
    main(["evaluate", *sys.argv[1:]])
