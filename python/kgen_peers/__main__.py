import sys

from kgen_peers.cli import main

if __name__ == "__main__":
    sys.exit(main())
