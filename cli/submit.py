"""`fusewright submit`: `optimize`, on a server."""

from typing import Annotated

from typer import Option

from fusewright.cli import flags, remote
from fusewright.cli.groups import with_groups


@with_groups
def submit(
    *,
    connecting: remote.Connecting,
    out: remote.Out = None,
    inputs: flags.Inputs,
    building: flags.Building,
    judging: flags.Judging,
    baseline_job: Annotated[
        str | None,
        Option(metavar="ID", help="Gate: an earlier job, whose model is timed beside this one."),
    ] = None,
    submitting: remote.Submitting,
    waiting: remote.Waiting,
    as_json: remote.AsJson = False,
) -> None:
    """Optimize a model on a server, and download the result.

    The key comes from FUSEWRIGHT_API_KEY. Exits with 0 when done, 1 if it failed, 2 for bad input,
    and 3 if the gate failed.
    """
    with remote.session(connecting, as_json, waiting, out) as session:
        from fusewright.optimizer.options import check_baseline_options

        options = flags.options_from(
            judging, building, baseline_job=baseline_job, webhook=submitting.webhook
        )
        check_baseline_options(options, has_baseline=options.gate.baseline_job is not None)
        job = session.client.optimize(
            inputs.model,
            out,
            calibration=inputs.calibration,
            evaluation=inputs.evaluation,
            plan=inputs.plan,
            options=options,
            idempotency_key=submitting.idempotency_key,
            wait=submitting.wait,
            timeout_s=waiting.timeout_s,
        )
        session.conclude(job, has_waited=submitting.wait)
