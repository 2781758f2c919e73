"""The same program as `pdjax train`. Try --help."""

import sys

from pdjax.cli.main import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
