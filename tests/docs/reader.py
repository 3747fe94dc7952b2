"""Someone who follows a page from top to bottom, in one terminal."""

import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import suppress
from pathlib import Path

from tests.conftest import lacking

_TIMEOUT_S = 900
_DOCUMENTED_ADDRESS = re.compile(r"\b(localhost|127\.0\.0\.1):8000\b")
_ADDRESS = re.compile(r"(?<=://)[\w.\[\]:@-]+|\b(?:localhost|\d+\.\d+\.\d+\.\d+):\d+")
# They would take the documented port, change this machine, or leave it.
_UNSAFE = re.compile(
    r"\bfusewright\s+(serve|worker)\b|\b(pip3?|uv|apt|apt-get)\s+\w*\s*install\b|\bgit\s+clone\b"
    r"|(^|[;&|(])\s*(\w+=\S*\s+)*(make|docker|kubectl|ssh|sudo|systemctl)\s",
    re.MULTILINE,
)
# Left alone, curl exits with 0 whatever the server answers.
_STRICT_CURL = """#!/bin/sh
for word; do case $word in --fail* | -f* | -[sSLO]*f*) exec {curl} "$@" ;; esac; done
exec {curl} --fail-with-body "$@"
"""


class ExampleError(Exception):
    pass


class Reader:
    def __init__(self, folder, tools, address):
        """`address` is the host and port that stand in for the documented ones."""
        self.address, self._tools = address, tools
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not re.match(r"FUSEWRIGHT_|AWS_|.*_proxy$", name, re.IGNORECASE)
        }
        path = os.pathsep.join([str(tools), sysconfig.get_path("scripts"), os.environ["PATH"]])
        self.variables = inherited | {"PATH": path, "PWD": str(folder)}
        self.variables["ORT_DISABLE_TELEMETRY"] = "1"
        (folder / ".venv").symlink_to(sys.prefix)
        if curl := shutil.which("curl"):
            write_program(tools / "curl", _STRICT_CURL.format(curl=curl))

    @property
    def folder(self):
        return Path(self.variables["PWD"])

    def shell(self, code):
        """Its variables, functions and working folder carry over."""
        code, state = self.aimed(code), self._tools / "state"
        _refuse_unsafe(code)
        # `export X=$(false)` hides its failure from -e, but not from a trap that subshells inherit.
        prologue = "set -aEeuo pipefail; trap 'kill $$' ERR"
        self.run(["bash", "-c", f"{prologue}\n{code}\nenv -0 > '{state}'"], self.variables)
        if state.exists():
            self.variables = dict(line.split("=", 1) for line in state.read_text().split("\0")[:-1])

    def python(self, code):
        self.run([sys.executable, "-c", self.aimed(code)], self.variables)

    def cpp(self, code):
        prefix = _setting("ONNXRUNTIME_PREFIX", "conda-forge's onnxruntime-cpp")
        (self.folder / "main.cc").write_text(code)
        self.shell(
            f"c++ -std=c++17 main.cc -I{prefix}/include/onnxruntime/core/session "
            f"-L{prefix}/lib -Wl,-rpath,{prefix}/lib -lonnxruntime -o main; ./main"
        )

    def js(self, code):
        _setting("NODE_PATH", "a node_modules with onnxruntime-node")
        self.run(["node", "--eval", self.aimed(code)], self.variables)

    def aimed(self, code):
        """The code, with its own service as the only server that it names."""
        code = _DOCUMENTED_ADDRESS.sub(self.address, code)
        if others := set(_ADDRESS.findall(_without_comments(code))) - {self.address}:
            raise ExampleError(f"It names {', '.join(sorted(others))}, so it was not started.")
        return code

    def run(self, command, variables):
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            process = subprocess.Popen(
                command,
                cwd=self.folder,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            try:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_TIMEOUT_S)
                status = process.returncode
            finally:
                # Also whatever it left in the background.
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
            if status != 0:
                output.seek(0)
                ending = "It hung" if status is None else "It failed"
                raise ExampleError(f"{ending}:\n{output.read()[-3000:]}")


def _setting(name, what):
    return os.environ.get(name) or lacking(f"{name} does not name {what}")


def write_program(path, text):
    path.write_text(text)
    path.chmod(0o755)


def _refuse_unsafe(code):
    if found := _UNSAFE.search(_without_comments(code)):
        raise ExampleError(f"It runs `{found[0].strip()}`, so it was not started.")


def _without_comments(code):
    return re.sub(r"(^|\s)# .*", "", code, flags=re.MULTILINE)
