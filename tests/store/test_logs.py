import subprocess
import sys

SCRIPT = r"""
import logging, structlog
from fusewright.store.logs import configure_logging
configure_logging(as_json=False)
name = "y\nFORGED\x1b[2K\u2028FORGED"
structlog.get_logger().info("Request", path=name, job="\x1b[2K")
logging.getLogger("a library").warning(name)
try:
    raise ValueError(name)
except ValueError:
    structlog.get_logger().exception("It failed")
"""


def test_a_name_cannot_forge_a_line_of_the_servers_log():
    log = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True).stderr
    lines = log.splitlines()
    assert sum("FORGED" in line for line in lines) == 3
    assert all(line.isprintable() and not line.startswith("FORGED") for line in lines)
