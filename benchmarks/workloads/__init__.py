"""Fusewright and its peers on what people deploy: exported folders, with raw samples.

Nothing here imports the product: it is run as a command, and its models are measured afresh.
"""

import benchmarks.zoo  # noqa: F401  (It turns every library's telemetry off.)
