import sys

from benchmarks.workloads.command import main

sys.exit(main())
