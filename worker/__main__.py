"""`python -m fusewright.worker PARENT_PID`: a worker that stops with `fusewright serve`."""

import signal
import sys

import structlog

from fusewright.optimizer.process.child import die_with_parent
from fusewright.store.backends import open_backends
from fusewright.store.errors import SetupError
from fusewright.store.logs import configure_logging
from fusewright.store.settings import load_settings
from fusewright.worker.main import run_worker
from fusewright.worker.registration import describe_worker

if __name__ == "__main__":
    die_with_parent(int(sys.argv[1]), signal.SIGTERM)
    settings = load_settings()
    configure_logging(as_json=settings.log_format == "json")
    try:
        backends, profile = open_backends(settings), describe_worker(settings)
    except SetupError as error:
        structlog.get_logger().error("A worker cannot start", error=str(error))
        sys.exit(2)
    sys.exit(run_worker(backends, profile))
