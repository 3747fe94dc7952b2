"""New virtual environments, away from the checkout."""

import os
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
GIT_URL = f"git+{CHECKOUT.as_uri()}"


def run(*command, cwd, check=True, **variables):
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        command, cwd=cwd, env=inherited | variables, capture_output=True, text=True
    )
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


class Environment:
    def __init__(self, folder):
        self.folder, self.bin = folder, folder / "venv/bin"
        run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=folder)

    def run(self, program, *arguments, **how):
        return run(self.bin / program, *arguments, cwd=self.folder, **how)

    def pip(self, *arguments, **variables):
        pip = (sys.executable, "-m", "pip", "--python", self.bin / "python")
        return run(*pip, *arguments, cwd=self.folder, **variables).stdout

    def install(self, *requirements, **variables):
        self.pip("install", "--quiet", "--no-compile", *requirements, **variables)

    def versions(self):
        lines = self.pip("list", "--format", "freeze").lower().replace("_", "-").split()
        return dict(line.split("==") for line in lines)
