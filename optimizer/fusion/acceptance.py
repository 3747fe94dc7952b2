"""Decides which rules a model keeps, by running what they make of it."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import onnx_ir as ir

from fusewright.optimizer.errors import UnsupportedModelError
from fusewright.optimizer.fusion import catalogue
from fusewright.optimizer.fusion.attention import fused_attention_blocks, may_be_fused
from fusewright.optimizer.fusion.build import build
from fusewright.optimizer.fusion.catalogue import Keep
from fusewright.optimizer.fusion.check import LosslessCheck, Verdict, is_quantized
from fusewright.optimizer.fusion.engine import apply_rules
from fusewright.optimizer.fusion.normalize import RAISE_OPSET
from fusewright.optimizer.fusion.rewriter import Rewriter
from fusewright.optimizer.fusion.rule import Draft, Pass, Rule, RuleFailedError, contained_failures
from fusewright.optimizer.graph.drafts import save_draft
from fusewright.optimizer.graph.query import standard_opset
from fusewright.optimizer.runtimes.session import Feed, RuntimeRefusalError

_LOSES_ATTENTION = "the runtime would no longer fuse the float model's attention blocks"


@dataclass(frozen=True)
class Verified:
    draft: Draft
    path: Path
    verdict: Verdict
    attention_blocks: int
    """That the runtime fuses. Counted only where it fuses some in the original."""


# From rule ids to the model that they make, or to what is wrong with it.
Attempt = Callable[[Sequence[str]], Verified | str]


class Acceptance:
    def __init__(
        self,
        original: ir.Model,
        path: Path,
        feeds: Sequence[Feed],
        scratch: Path,
        is_faster: Callable[[Path, Path], bool],
    ) -> None:
        self._original = original
        self._scratch = scratch
        self._is_faster = is_faster
        self._check = LosslessCheck(original, path, feeds, scratch)
        self._count_attention = partial(fused_attention_blocks, feed=feeds[0], scratch=scratch)
        self._attention_blocks = self._count_attention(path) if may_be_fused(original) else 0

    def shared_rules(self) -> Verified:
        """A quantized model would fail the check by chance, and is raised by `unquantized`."""
        rules = catalogue.without_raising() if is_quantized(self._original) else catalogue.SHARED
        return _leave_out_faults(partial(self._attempt, 0), rules, {})

    def unraised(self, shared: Verified) -> Verified:
        """The runtime's own ops run no slower whole, so only quantization needs them apart."""
        if not catalogue.is_raised(shared.draft):
            return shared
        return _leave_out_faults(partial(self._attempt, 0), catalogue.without_raising(), {})

    def float_model(self, shared: Verified, skipped: Collection[str] = ()) -> Verified:
        """The final rules, one at a time, each on top of those kept so far."""
        best, rewriter = self._with_attention_fused(shared), None
        for rule, keep in catalogue.FINAL:
            if rule.id in skipped or (keep is Keep.IF_IT_REPAIRS and not best.verdict.drifts):
                continue
            rewriter = rewriter or Rewriter(best.draft.model.clone(), self._scratch)
            tried = Draft(rewriter.model)
            try:
                with contained_failures():
                    apply_rules(tried, rewriter, [rule])
            except RuleFailedError as error:
                best.draft.left_out[rule.id], rewriter = str(error), None
                continue
            best.draft.declined[rule.id] = tried.declined[rule.id]
            if tried.fired[rule.id]:
                rewriter.shapes.annotate()
                best, rewriter = self._better_of(best, tried, rule, keep), None
        return best

    def _with_attention_fused(self, shared: Verified) -> Verified:
        """Quantization needs the newer opset, but the float model can do without it."""
        if shared.attention_blocks >= self._attention_blocks:
            return shared
        left_out = dict(shared.draft.left_out)
        if standard_opset(shared.draft.model) != standard_opset(self._original):
            # The usual cause. Trying it first saves a bisection for each of these rules.
            suspects: tuple[Pass | Rule, ...] = (RAISE_OPSET, *catalogue.PATTERNS)
            left_out |= {r.id: _LOSES_ATTENTION for r in suspects if shared.draft.fired[r.id]}
        attempt = partial(self._attempt, self._attention_blocks)
        spared = _leave_out_faults(attempt, catalogue.without_raising(), left_out)
        return shared if self._is_faster(shared.path, spared.path) else spared

    def _attempt(self, attention: int, rule_ids: Sequence[str]) -> Verified | str:
        try:
            with contained_failures():
                draft = build(self._original, rule_ids, self._scratch)
        except RuleFailedError as error:
            return str(error)
        outcome = self._verify(draft, save_draft(draft.model, self._scratch))
        if isinstance(outcome, Verified) and outcome.attention_blocks < attention and rule_ids:
            return _LOSES_ATTENTION
        return outcome

    def _verify(self, draft: Draft, path: Path) -> Verified | str:
        verdict = self._check.judge(draft.model, path)
        if verdict.fault:
            return verdict.fault
        blocks = self._count_attention(path) if self._attention_blocks else 0
        return Verified(draft, path, verdict, blocks)

    def _better_of(self, best: Verified, tried: Draft, rule: Rule, keep: Keep) -> Verified:
        record, sites = best.draft, tried.fired[rule.id]
        path = save_draft(tried.model, self._scratch)
        # Most such rules lose, and then need no check.
        if keep is Keep.IF_FASTER and self._is_no_faster(path, best.path):
            record.declined[rule.id].update(dict.fromkeys(sites, "it measured no faster"))
        elif isinstance(outcome := self._verify(tried, path), str):
            record.left_out[rule.id] = outcome
        elif objection := self._objection(outcome, best, keep):
            record.declined[rule.id].update(dict.fromkeys(sites, objection))
        else:
            record.fired[rule.id] = sites
            return replace(outcome, draft=replace(record, model=tried.model))
        return best

    def _is_no_faster(self, candidate: Path, incumbent: Path) -> bool:
        try:
            return not self._is_faster(candidate, incumbent)
        except RuntimeRefusalError:
            return True  # What cannot be timed has not won.

    def _objection(self, candidate: Verified, incumbent: Verified, keep: Keep) -> str | None:
        if candidate.attention_blocks < incumbent.attention_blocks:
            return _LOSES_ATTENTION
        # The runtime's own integer kernels may saturate or misread an axis. No speed is worth that.
        if candidate.verdict.repairs(incumbent.verdict):
            return None
        match keep:
            case Keep.UNLESS_SLOWER if self._is_faster(incumbent.path, candidate.path):
                return "it measured slower"
            case Keep.IF_IT_REPAIRS:
                return "it did not bring the runtime's results closer"
        return None


def _leave_out_faults(
    attempt: Attempt, rules: Sequence[Pass | Rule], left_out: dict[str, str]
) -> Verified:
    """All other rules at once. While that fails, the first one that makes it fail is left out."""
    enabled = [rule.id for rule in rules if rule.id not in left_out]
    while isinstance(outcome := attempt(enabled), str):
        culprit, left_out[culprit] = _first_to_fail(attempt, enabled, outcome)
        enabled.remove(culprit)
    outcome.draft.left_out = left_out
    return outcome


def _first_to_fail(attempt: Attempt, rule_ids: Sequence[str], fault: str) -> tuple[str, str]:
    faults = {len(rule_ids): fault}

    def fails(count: int) -> bool:
        if isinstance(outcome := attempt(rule_ids[:count]), str):
            faults[count] = outcome
        return count in faults

    count = bisect_left(range(len(rule_ids)), True, key=fails)
    if count == 0:
        raise UnsupportedModelError(
            f"The model does not give the same answers once it is saved again: {faults[0]}. "
            "Export it without ops whose results change from run to run."
        )
    return rule_ids[count - 1], faults[count]
