import sys

from benchmarks.zoo.command import main

sys.exit(main())
