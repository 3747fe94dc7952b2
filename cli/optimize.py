"""`fusewright optimize`: a whole job in this process, with no server."""

import json
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, NoReturn

import typer
from typer import Argument, Option

from cli import flags
from cli.exits import ExitCode, fail


def optimize(
    context: typer.Context,
    model: Annotated[
        Path,
        Argument(metavar="MODEL", help="An .onnx file, or an archive or folder with its weights."),
    ],
    out: Annotated[Path, Option(metavar="DIR", help="Where the models and reports go.")],
    calibration: Annotated[
        Path | None,
        Option(metavar="PATH", help="Samples that INT8 is fitted to: .npz, archive or folder."),
    ] = None,
    evaluation: Annotated[
        Path | None,
        Option(metavar="PATH", help="Samples that judge the result; by default some held out."),
    ] = None,
    plan: Annotated[
        Path | None,
        Option(metavar="PATH", help="An earlier plan.json, or its folder, to skip the search."),
    ] = None,
    options: flags.OptionsJson = None,
    precision: flags.Precision = None,
    task: flags.Task = None,
    native: flags.Native = None,
    threads: flags.Threads = None,
    preprocess: flags.Preprocess = None,
    calibration_method: flags.CalibrationMethod = None,
    exclude: flags.Exclude = None,
    min_sqnr_db: flags.MinSqnrDb = None,
    min_agreement: flags.MinAgreement = None,
    max_top1_drop: flags.MaxTop1Drop = None,
    min_cosine: flags.MinCosine = None,
    min_mask_iou: flags.MinMaskIou = None,
    min_box_f1: flags.MinBoxF1 = None,
    min_speedup: flags.MinSpeedup = None,
    max_latency_ms: flags.MaxLatencyMs = None,
    max_size_mb: flags.MaxSizeMb = None,
    time_budget_s: flags.TimeBudgetS = None,
    seed: flags.Seed = None,
    as_json: Annotated[
        bool, Option("--json", help="Print the report, or the error, as JSON.")
    ] = False,
) -> None:
    """Optimize a model on this machine, with no server.

    Exits with 0 when done, 1 if it failed, 2 for bad input, and 3 if the gate failed.
    """
    with _failures_as_exits(as_json):
        import optimizer
        from cli.progress import show_progress
        from cli.result import print_result
        from optimizer.artifacts import PLAN
        from optimizer.render.write import render_json

        # The flags above reach the options by their names.
        chosen = flags.options_from(options, context.params)
        with show_progress() as on_progress:
            report = optimizer.optimize(
                model,
                out,
                calibration=calibration,
                evaluation=evaluation,
                plan=plan / PLAN if plan and plan.is_dir() else plan,
                options=chosen,
                on_progress=on_progress,
            )
    if as_json:
        typer.echo(render_json(report).encode(), nl=False)
    else:
        print_result(report, out)
    if not report.gate.passed:
        raise typer.Exit(ExitCode.GATE_FAILED)


@contextmanager
def _failures_as_exits(as_json: bool) -> Iterator[None]:
    """Only an unforeseen fault of ours shows its traceback, for the bug report."""
    from optimizer.errors import BadInputError, ErrorCode, OptimizerError

    def end(code: ErrorCode, message: str, exit_code: ExitCode) -> NoReturn:
        if as_json:
            typer.echo(json.dumps({"error": {"code": code, "message": message}}))
        fail(message, exit_code)

    try:
        yield
    except BadInputError as error:
        end(error.code, str(error), ExitCode.BAD_INPUT)
    except OptimizerError as error:
        end(error.code, str(error), ExitCode.FAILED)
    except MemoryError:
        advice = "The job ran out of memory. Free some, or send smaller samples."
        end(ErrorCode.OUT_OF_MEMORY, advice, ExitCode.FAILED)
    except OSError as error:
        end(ErrorCode.INTERNAL, f"A file could not be read or written: {error}", ExitCode.FAILED)
    except Exception as error:
        traceback.print_exception(error)
        fault = f"Fusewright hit a fault of its own ({type(error).__name__}: {error!s:.500})."
        end(ErrorCode.INTERNAL, f"{fault} Please report it with its traceback.", ExitCode.FAILED)
    except KeyboardInterrupt:
        typer.echo("Interrupted.", err=True)
        raise typer.Exit(ExitCode.INTERRUPTED) from None
