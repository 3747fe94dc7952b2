"""Decides which rules a model keeps, by running what they make of it."""

import shutil
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from optimizer.errors import UnsupportedModelError
from optimizer.fusion import catalogue
from optimizer.fusion.attention import AttentionGuard
from optimizer.fusion.build import build
from optimizer.fusion.catalogue import Keep
from optimizer.fusion.check import LosslessCheck
from optimizer.fusion.engine import apply_rules
from optimizer.fusion.rewriter import Rewriter
from optimizer.fusion.rule import Draft, Rule, RuleFailedError, contained_failures
from optimizer.graph.files import save_model
from optimizer.measure.session import Feed


@dataclass(frozen=True)
class Verified:
    draft: Draft
    path: Path
    error: float
    """Under default session options, in tolerances."""


class Trials:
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
        self._attention = AttentionGuard(original, path, feeds[0], scratch)
        self.left_out: dict[str, str] = {}
        """Why, by rule id."""

    def shared_rules(self) -> Verified:
        """All of them at once. While that fails, the first one that makes it fail is left out."""
        enabled = [rule.id for rule in catalogue.SHARED]
        while isinstance(outcome := self._attempt(enabled), str):
            culprit, fault = self._first_to_fail(enabled, outcome)
            enabled.remove(culprit)
            self.left_out[culprit] = fault
        return outcome

    def final_rules(self, shared: Verified) -> Verified:
        """One at a time, on top of those kept so far. Their record joins that of `shared`."""
        best, rewriter = shared, None
        for rule, keep in catalogue.FINAL:
            rewriter = rewriter or Rewriter(best.draft.model.clone(), self._scratch)
            trial = Draft(rewriter.model)
            try:
                with contained_failures():
                    apply_rules(trial, rewriter, [rule])
            except RuleFailedError as error:
                self.left_out[rule.id], rewriter = str(error), None
                continue
            best.draft.declined[rule.id] = trial.declined[rule.id]
            if trial.fired[rule.id]:
                rewriter.shapes.annotate()
                best, rewriter = self._better_of(best, trial, rule, keep), None
        return best

    def _attempt(self, rule_ids: Sequence[str]) -> Verified | str:
        """The model that these rules make, or what is wrong with it."""
        try:
            with contained_failures():
                draft = build(self._original, rule_ids, self._scratch)
        except RuleFailedError as error:
            return str(error)
        outcome = self._verify(draft, "shared")
        return (
            outcome
            if isinstance(outcome, str)
            else self._attention.loss_in(outcome.path) or outcome
        )

    def _first_to_fail(self, rule_ids: Sequence[str], fault: str) -> tuple[str, str]:
        faults = {len(rule_ids): fault}

        def fails(count: int) -> bool:
            if isinstance(outcome := self._attempt(rule_ids[:count]), str):
                faults[count] = outcome
            return count in faults

        count = bisect_left(range(len(rule_ids)), True, key=fails)
        if count == 0:
            raise UnsupportedModelError(
                f"The model does not give the same answers once it is saved again: {faults[0]}. "
                "Export it without ops whose results change from run to run."
            )
        return rule_ids[count - 1], faults[count]

    def _verify(self, draft: Draft, folder: str) -> Verified | str:
        path = save_model(draft.model, self._scratch / folder / "model.onnx")
        verdict = self._check.judge(draft.model, path)
        return verdict.fault or Verified(draft, path, verdict.error)

    def _better_of(self, best: Verified, trial: Draft, rule: Rule, keep: Keep) -> Verified:
        sites, outcome = trial.fired[rule.id], self._verify(trial, rule.id)
        if isinstance(outcome, str):
            self.left_out[rule.id] = outcome
        elif objection := self._objection(outcome, best, keep):
            best.draft.declined[rule.id].update(dict.fromkeys(sites, objection))
        else:
            shutil.rmtree(best.path.parent)
            best.draft.fired[rule.id] = sites
            trial.fired, trial.declined = best.draft.fired, best.draft.declined
            return outcome
        shutil.rmtree(self._scratch / rule.id)
        return best

    def _objection(self, candidate: Verified, incumbent: Verified, keep: Keep) -> str | None:
        if loss := self._attention.loss_in(candidate.path):
            return loss
        if keep is Keep.IF_FASTER and not self._is_faster(candidate.path, incumbent.path):
            return "it measured no faster"
        # The runtime's own integer kernels may saturate. Speed does not make up for that.
        repairs = incumbent.error > 0.5 and candidate.error < incumbent.error / 2
        if keep is Keep.UNLESS_SLOWER and not repairs:
            return "it measured slower" if self._is_faster(incumbent.path, candidate.path) else None
        return None
