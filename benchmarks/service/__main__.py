"""`python -m benchmarks.service [--stack STACK] [SCENARIO ...]` prints a Markdown table."""

import argparse
import signal
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path

from benchmarks.service import chaos, listing, responsiveness
from benchmarks.service.bench import Bench
from testbed.servers import running_stack

SCENARIOS = {
    "upload": responsiveness.during_a_large_upload,
    "listing": listing.with_many_stored_jobs,
    "chaos": chaos.many_jobs_under_faults,
    "streams": responsiveness.with_many_open_streams,
    "cancel": responsiveness.to_a_cancel,
    "tiny": responsiveness.of_a_tiny_job,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.service")
    parser.add_argument("--stack", choices=["embedded", "production"], default="production")
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help=", ".join(SCENARIOS))
    arguments = parser.parse_args()
    if unknown := set(arguments.scenarios) - set(SCENARIOS):
        parser.error(f"no scenario is called {unknown.pop()}; there are {', '.join(SCENARIOS)}")

    # So that the servers are stopped then too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print("| scenario | figure | measured | target | met |\n|---|---|---|---|---|")
    all_met = True
    with running_stack() if arguments.stack == "production" else nullcontext() as stack:
        for name in arguments.scenarios or SCENARIOS:
            with tempfile.TemporaryDirectory(prefix="fusewright-benchmark-") as folder:
                for figure in SCENARIOS[name](Bench.create(Path(folder), stack)):
                    print(f"| {name} | {figure} |", flush=True)
                    all_met &= figure.is_met
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
