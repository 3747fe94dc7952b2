"""Carries out the Dockerfile's steps on this machine, with the image's paths moved into a folder.

The base image is not fetched: this machine's Debian and Python stand in for it.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from string import Template

CHECKOUT = Path(__file__).parents[2]
# The system's Python comes first, since the image's user may not be able to read another.
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
_IMAGE_PATH = re.compile(r"/opt/(source|fusewright)|/var/lib/fusewright")


@dataclass
class Stage:
    root: Path
    variables: dict = field(default_factory=lambda: {"PATH": SYSTEM_PATH})
    user: int = 0
    workdir: str = "/"
    entrypoint: list = field(default_factory=list)

    def moved(self, text):
        return _IMAGE_PATH.sub(lambda path: f"{self.root}{path[0]}", text)


def build(root, target, **arguments):
    """`arguments` replace the defaults of ARG instructions."""
    stages = {}
    text = re.sub(r"^#.*\n|\\\n", "", (CHECKOUT / "Dockerfile").read_text(), flags=re.MULTILINE)
    for instruction, rest in (line.split(" ", 1) for line in text.splitlines() if line):
        if instruction == "FROM":
            if target in stages:
                break
            stage = stages[rest.split()[-1]] = Stage(root)
        elif instruction == "ARG" and (name := rest.partition("=")[0]) in arguments:
            stage.variables[name] = arguments[name]
        else:
            _carry_out(instruction, stage.moved(rest), stage)
    return stages[target]


def _carry_out(instruction, rest, stage):
    match instruction, shlex.split(rest):
        case (("ARG" | "ENV"), pairs):
            for name, value in (pair.split("=", 1) for pair in pairs):
                stage.variables[name] = Template(value).substitute(stage.variables)
        case "RUN", _:
            subprocess.run(rest, shell=True, check=True, env=os.environ | stage.variables)
        case "COPY", [".", destination]:
            _copy_context(Path(destination))
        case "COPY", ["--from=build", source, destination] if source == destination:
            # All else of that stage is gone.
            for other in set((stage.root / "opt").iterdir()) - {Path(source)}:
                shutil.rmtree(other)
        case "USER", [ids]:
            stage.user = int(ids.partition(":")[0])
        case "WORKDIR", [folder]:
            stage.workdir = folder
        case "ENTRYPOINT", _:
            stage.entrypoint = json.loads(rest)
        case (("CMD" | "EXPOSE" | "VOLUME"), _):
            pass
        case _:
            raise NotImplementedError(f"{instruction} {rest}")


def _copy_context(destination):
    destination.mkdir(parents=True)
    for name in re.findall(r"^!(.+)", (CHECKOUT / ".dockerignore").read_text(), re.MULTILINE):
        if (CHECKOUT / name).is_dir():
            caches = shutil.ignore_patterns("__pycache__")
            shutil.copytree(CHECKOUT / name, destination / name, ignore=caches)
        elif (CHECKOUT / name).exists():
            shutil.copy(CHECKOUT / name, destination)
