"""`fusewright optimize`: a whole job in this process, with no server."""

from pathlib import Path
from typing import Annotated

from typer import Context, Option

from fusewright.cli import flags, local
from fusewright.cli.groups import with_groups


@with_groups
def optimize(
    context: Context,
    out: Annotated[
        Path, Option(metavar="DIR", parser=flags.path, help="Where the models and reports go.")
    ],
    inputs: flags.Inputs,
    building: flags.Building,
    judging: flags.Judging,
    baseline: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            parser=flags.path,
            help="Gate: an earlier --out, whose model is timed beside this one.",
        ),
    ] = None,
    as_json: Annotated[
        bool, Option("--json", help="Print the report, or the error, as JSON.")
    ] = False,
) -> None:
    """Optimize a model on this machine, with no server.

    Exits with 0 when done, 1 if it failed, 2 for bad input, and 3 if the gate failed.
    """
    with local.running_a_job(context, as_json, out):
        from fusewright import optimizer
        from fusewright.cli.progress import show_progress
        from fusewright.optimizer.artifacts import PLAN
        from fusewright.optimizer.process.runtime_versions import select_runtime

        options, plan = flags.options_from(judging, building), inputs.plan
        select_runtime(options.runtime_version)
        with show_progress() as on_progress:
            report = optimizer.optimize(
                inputs.model,
                out,
                calibration=inputs.calibration,
                evaluation=inputs.evaluation,
                plan=plan / PLAN if plan and plan.is_dir() else plan,
                baseline=baseline,
                options=options,
                on_progress=on_progress,
            )
    local.conclude(report, out, as_json)
