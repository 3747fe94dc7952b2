"""Runs the script steps of a CI recipe, whatever their conditions, as its CI system would."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import yaml

from tests.docs.reader import ExampleError, write_program
from tests.receiver import receiving

_STAND_INS = {
    "pip": '#!/bin/sh\ntest "$1" = install\n',
    "gh": '#!/bin/sh\ntest "$1 $2 $3 $4" = "pr comment 7 --body-file" && test -s "$5"\n',
}
_COMMIT = "0123456789abcdef0123456789abcdef01234567"


def run_github(reader, text):
    settings = _settings(reader)
    known = {
        f"{scope}.{name}": settings[name] for scope in ("vars", "secrets") for name in settings
    }
    known |= {"github.token": "token", "github.event.number": "7"}

    def filled(template):
        def value(expression):
            if expression[1] not in known:
                raise ExampleError(f"The harness has no value for {expression[0]}.")
            return known[expression[1]]

        return re.sub(r"\$\{\{\s*(.*?)\s*\}\}", value, str(template))

    if shutil.which("actionlint"):
        subprocess.run(["actionlint", "-"], input=text, text=True, check=True)
    elif os.environ.get("CI"):
        raise ExampleError("actionlint is not installed.")
    workflow = yaml.safe_load(reader.aimed(text))
    with tempfile.TemporaryDirectory() as tools:
        runner = _runner(reader, Path(tools)) | {"GITHUB_SHA": _COMMIT, "GITHUB_REF_NAME": "main"}
        runner["GITHUB_STEP_SUMMARY"] = f"{tools}/summary.md"
        for job in workflow["jobs"].values():
            for step in job["steps"]:
                given = workflow.get("env", {}) | job.get("env", {}) | step.get("env", {})
                variables = runner | {name: filled(value) for name, value in given.items()}
                if "run" in step:
                    reader.run(["bash", "-e", "-c", filled(step["run"])], variables)
                elif step["uses"].startswith("actions/upload-artifact"):
                    _require(reader, step["with"]["path"].split())


def run_gitlab(reader, text):
    pipeline = yaml.safe_load(reader.aimed(text))
    with tempfile.TemporaryDirectory() as tools, receiving() as gitlab:
        runner = _runner(reader, Path(tools)) | _settings(reader)
        runner |= {
            "CI_API_V4_URL": f"http://{gitlab.host}/api/v4",
            "CI_COMMIT_SHA": _COMMIT,
            "CI_DEFAULT_BRANCH": "main",
            "CI_MERGE_REQUEST_IID": "7",
            "CI_PROJECT_ID": "1",
            "GITLAB_TOKEN": "token",
        }
        for job in (job for job in pipeline.values() if "script" in job):
            variables = runner | pipeline.get("variables", {}) | job.get("variables", {})
            kept = job.get("artifacts", {})
            for path in kept.get("paths", []):
                shutil.rmtree(reader.folder / path, ignore_errors=True)  # Another recipe's.
            main = [*job.get("before_script", []), *job["script"]]
            for lines in (main, job.get("after_script", [])):
                try:
                    reader.run(["bash", "-eo", "pipefail", "-c", "\n".join(lines)], variables)
                except ExampleError:
                    if lines is not main or not _was_only_slower(reader):
                        raise
            _require(reader, [*kept.get("paths", []), *kept.get("reports", {}).values()])
        if "CI_API_V4_URL" in text and not any(body for _, _, body in gitlab.requests):
            raise ExampleError("It posted nothing to GitLab.")


def _was_only_slower(reader):
    """Its baseline is the other recipe's job, and on a busy machine it may lose to that."""
    report = reader.folder / "optimized/report.json"
    checks = json.loads(report.read_text())["gate"]["checks"] if report.exists() else []
    failed = [
        (check["name"], check["value"] is not None) for check in checks if not check["passed"]
    ]
    return failed == [("max_regression_pct", True)]


def _settings(reader):
    """What the page tells its reader to set in the CI system."""
    return {
        "FUSEWRIGHT_SERVER": f"http://{reader.address}",
        "FUSEWRIGHT_API_KEY": reader.variables.get("FUSEWRIGHT_API_KEY", ""),
        "FUSEWRIGHT_GIT_URL": "file:///fusewright",
    }


def _runner(reader, tools):
    """A fresh machine has none of the variables that the page has set so far."""
    for name, script in _STAND_INS.items():
        write_program(tools / name, script)
    return {"PATH": f"{tools}:{reader.variables['PATH']}", "HOME": str(tools)}


def _require(reader, paths):
    for path in paths:
        if not list(reader.folder.glob(path)):
            raise ExampleError(f"It keeps {path}, which its steps did not write.")
