"""`python -m optimizer`: a job's child process. People want `fusewright optimize` instead."""

import sys

import optimizer
from optimizer.child import main

if __name__ == "__main__":
    sys.exit(main(lambda: optimizer.optimize))
