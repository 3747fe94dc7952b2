"""Turns plans into contenders: build, perhaps lower, save, and judge on the held-out samples."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import onnx_ir as ir

from optimizer.graph.files import save_model
from optimizer.job import Job
from optimizer.measure.examiner import Examiner
from optimizer.measure.profile import Profiler
from optimizer.measure.runtime import CPU, Runtime
from optimizer.measure.session import RuntimeRefusalError
from optimizer.native import ops
from optimizer.native.library import library_path
from optimizer.native.lower import Lowering, lower
from optimizer.quantization.plan import Form, Kernel, Plan
from optimizer.quantization.quantizer import Quantizer
from optimizer.search.budget import shortfalls
from optimizer.search.contender import Contender

_SECOND_OPINION_SAMPLES = 100
_FORM_NAMES = {
    Form.FLOAT: "in float",
    Form.STATIC: "static",
    Form.DYNAMIC: "dynamic",
    Form.PER_TOKEN: "per token",
    Form.WEIGHTS: "weights",
}


class BrokenRuleError(RuntimeRefusalError):
    """A candidate failed a check of its target, before any runtime saw it."""


@dataclass
class Workbench:
    job: Job
    quantizer: Quantizer
    examiner: Examiner
    calibration_s: float
    _saved: int = 0
    _tried: list[Contender] = field(default_factory=list)

    @cached_property
    def runtime(self) -> Runtime:
        """It judges the candidates. A CPU would spare a float16 model its rounding."""
        is_fit = self.job.runtime.guides_search and self.job.format != "fp16"
        return self.job.runtime if is_fit else self.job.target.stand_in

    @cached_property
    def simulator(self) -> Runtime:
        """It runs single layers, and models that show their inside."""
        return CPU if self.runtime is CPU else self.job.target.stand_in

    @cached_property
    def profiler(self) -> Profiler:
        job, source = self.job, self.quantizer.float_model()
        feeds, threads = job.timing_feeds, job.options.threads
        return Profiler.for_layers(
            source.model, source.layers, feeds, threads, job.scratch, job.runtime
        )

    def attempt(self, plan: Plan, native: bool = False) -> Contender:
        """A plan of which nothing can be lowered gives its portable model, even if `native`."""
        plan = self.quantizer.with_balanced_ranges(plan)
        for earlier in self._tried:
            if earlier.plan == plan and earlier.is_native == native:
                return earlier
        lowering = self.lowering(plan) if native else None
        if lowering and not lowering.layers:
            return self.attempt(plan.for_the_runtime())
        model = lowering.model if lowering else self.quantizer.build(plan)
        self._tried.append(self.judge(plan, model, native))
        return self._tried[-1]

    def lowering(self, plan: Plan) -> Lowering:
        model = self.quantizer.build(plan.for_native_kernels())
        return lower(model, plan.nodes_on(Kernel.RUNTIME), plan.nodes_on(Kernel.WINOGRAD))

    def path_of(self, plan: Plan) -> Path:
        """Of the plan's portable model, which need not be judged."""
        plan = self.quantizer.with_balanced_ranges(plan)
        built = (each.path for each in self._tried if each.plan == plan and not each.is_native)
        return next(built, None) or self.save(self.quantizer.build(plan))

    def judge(self, plan: Plan, model: ir.Model, native: bool) -> Contender:
        origin = self.quantizer.float_model().model
        if not native and (broken := self.job.target.violations(model, origin)):
            raise BrokenRuleError(str(broken[0]))
        path, library = self.save(model), library_path() if native else None
        assessment = self.examiner.examine(path, model, library, self.runtime)
        if assessment.fidelity.collapsed_channels:
            again = self._second_opinion.examine(path, None, library, self.runtime)
            assessment = assessment.also_seen_in(again)
        is_float = native and not ops.computes_in_int8(model)
        name = ("native " if native else "") + ("float" if is_float else _describe(plan))
        sqnr = assessment.fidelity.metrics["sqnr_db"].value
        self.job.tracker.log(f"Tried {name}: {sqnr:.1f} dB on the held-out samples")
        missed = shortfalls(self.job.limits, assessment)
        return Contender(name, path, assessment, missed, plan, model, library)

    @cached_property
    def _second_opinion(self) -> Examiner:
        """A channel that is rarely active may be silent on the held-out samples by chance."""
        samples = self.job.roles.calibration[:_SECOND_OPINION_SAMPLES]
        return self.job.examiner(self.quantizer.float_model().model, samples, "second-opinion")

    def save(self, model: ir.Model) -> Path:
        self._saved += 1
        return save_model(model, self.job.scratch / "candidates" / f"{self._saved}.onnx")


def _describe(plan: Plan) -> str:
    """Such as `int8 static`, or `mixed (4 in float, 12 dynamic)`."""
    if plan.format != "int8":
        return _describe_storage(plan)
    kinds = Counter(
        _FORM_NAMES[layer.precision] + (" balanced" if layer.balanced else "")
        for layer in plan.layers.values()
    )
    if not plan.quantized:
        return "int8 as uploaded"
    if len(kinds) == 1:
        return f"int8 {next(iter(kinds))}"
    counts = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common())
    return f"{'mixed' if 'in float' in kinds else 'int8'} ({counts})"


def _describe_storage(plan: Plan) -> str:
    """Such as `fp16`, or `int4 (3 in int8-weights)`."""
    others = Counter(x.precision for x in plan.layers.values() if x.precision != plan.format)
    counts = ", ".join(f"{count} in {form}" for form, count in others.most_common())
    return f"{plan.format} ({counts})" if counts else plan.format
