"""Reports at the edges of the schema."""

import re

from fusewright.optimizer.report import Report
from tests.optimizer.reports import (
    make_candidate,
    make_fidelity,
    make_report,
    make_summary,
    make_timing,
)

# Syntax of HTML, XML, Markdown, Rich and Jinja, then characters that act instead of showing.
ODD_NAME = '<b id="x">]]>&amp;\'[red]|*a* _b_ `c` [d](e) {{ 7 }} :cat:\n\x00\x1b[2J\u202e\uffff'
ODD_NAME_AS_SHOWN = ODD_NAME.split("\n")[0] + r"\n\x00\x1b[2J\u202e\uffff"

_FIXED_CHOICES = {"kind", "role", "outcome", "precision", "created_at"}
_KEYED_BY_NAME = {"output_sqnr_db", "shapes", "options"}


def make_graphs(blocks=2):
    """Residual blocks of Conv, BatchNormalization and Add, each of which became one INT8 step."""
    before = [{"name": "image", "op": "input", "role": "input", "shape": "[1, 3]"}]
    after = [before[0] | {"sources": [0]}]
    for block in range(blocks):
        last, conv = len(before) - 1, {"name": f"block{block}.conv", "role": "layer"}
        before += [
            conv | {"op": "Conv", "inputs": [last]},
            {"name": f"block{block}.norm", "op": "BatchNormalization", "inputs": [last + 1]},
            {"name": f"block{block}.add", "op": "Add", "inputs": [last, last + 2]},
        ]
        sources = [last + 1, last + 2, last + 3]
        fused = {"op": "Conv+Add", "precision": "int8", "inputs": [block], "sources": sources}
        after.append(conv | fused | {"shape": "[1, 8]"})
    before, after = ({"nodes": nodes, "onnx_nodes": len(nodes)} for nodes in (before, after))
    return {"before": before, "after": after, "native": after}


def full_report(**overrides):
    """With graphs and a baseline."""
    regression = {
        "job": "job-1",
        "artifact": "model.onnx",
        "percent": {"value": 20, "interval": (17, 23), "samples": 30},
        "before": make_timing(10),
        "after": make_timing(12),
        "shapes": {"image": [1, 3, 224, 224]},
    }
    return make_report(**{"graphs": make_graphs(), "regression": regression} | overrides)


def comparison_report():
    job = make_report()
    shape = job.shapes[0].model_dump()
    del shape["timings"]["model.native.onnx"]
    return make_report(
        kind="comparison",
        verdict="B is 2.00x as fast as A.",
        compared=job.model.model_copy(update={"file_name": "theirs.onnx"}),
        summary=make_summary(outcome="compared", native=None, speedup_over_unoptimized=None),
        gate=job.gate.model_copy(update={"artifact": "theirs.onnx"}),
        shapes=[shape],
        graphs=make_graphs() | {"native": None},
        notes=[],
        warnings=[],
    )


def untimed_report():
    """For a target that could not be run."""
    times = ("baseline_ms", "optimized_ms", "baseline_p95_ms", "optimized_p95_ms")
    gains = ("speedup", "speedup_ci", "speedup_over_unoptimized")
    return make_report(
        summary=make_summary(**dict.fromkeys((*times, *gains, "native"))),
        candidates=[each.model_copy(update={"timing": None}) for each in make_report().candidates],
        shapes=[],
    )


def labels_only_report():
    """Of a model without a float output, whose SQNR stands at its cap."""
    fidelity = make_fidelity(150) | {"output_sqnr_db": {}, "worst_samples": []}
    check = {"name": "min_sqnr_db", "limit": 10, "value": 150, "passed": True}
    return make_report(
        task="generic",
        summary=make_summary(sqnr_db=150, fidelity=fidelity, native=None),
        candidates=[make_candidate("original", 24, 150, fidelity=fidelity)],
        gate={"passed": True, "checks": [check]},
    )


def odd_report(report=None):
    """Every free text of the report, and every key that a model names, is ODD_NAME."""

    def replace(value, key=None):
        if isinstance(value, dict):
            if key in _KEYED_BY_NAME and "timings" not in value:
                return {ODD_NAME: replace(next(iter(value.values())))}
            return {k: v if k in _FIXED_CHOICES else replace(v, k) for k, v in value.items()}
        if isinstance(value, list):
            return [replace(item, key) for item in value]
        return ODD_NAME if isinstance(value, str) else value

    fields = replace((report or make_report()).model_dump(mode="json"))
    fields["options"]["name"] = fields["fusions"][0]["left_out"] = ODD_NAME
    fields["summary"]["fidelity"]["output_sqnr_db"]["second"] = 30
    fields["native_verification"]["layers"][0]["problem"] = ODD_NAME
    return Report.model_validate(fields)


def sparse_reports(build=make_report):
    """One report for each field that may be null or empty, with that field so; then all at once."""
    everything = build().model_dump(mode="json")
    for place, blank in _blankable(build()):
        fields = build().model_dump(mode="json")
        for document in (fields, everything):
            _assign(document, place, blank)
        yield Report.model_validate(fields)
    yield Report.model_validate(everything)


def leaks_python(text):
    return re.search(r"\b(None|nan|inf|Undefined)\b", text)


def _blankable(record, place=()):
    for name, field in type(record).model_fields.items():
        value, here = getattr(record, name), (*place, name)
        children = {(0,): value[0]} if isinstance(value, list) and value else {(): value}
        for index, child in children.items():
            if hasattr(type(child), "model_fields"):
                yield from _blankable(child, (*here, *index))
        if type(None) in getattr(field.annotation, "__args__", ()):
            yield here, None
        elif isinstance(value, list | dict):
            yield here, type(value)()


def _assign(document, place, value):
    for step in place[:-1]:
        document = document[step]
    document[place[-1]] = value


def frontier_report():
    """Point 2 was delivered, 3 and 4 were built, and 5 and 6 are estimates."""
    built = [
        make_candidate("original", 24.0, 150, precision="fp32"),
        make_candidate("int8", 12.0, 24.6, has_plan=True, delivered_as="model.onnx"),
        make_candidate("faster", 10.0, 8.0, has_plan=True, within_budget=False),
        make_candidate("fused", 23.0, 130, precision="fp32"),
    ]
    estimates = [
        {"point": n, "name": "mixed", "native": False, "speedup": x, "metrics": {"sqnr_db": db}}
        for n, x, db in ((5, 1.7, 29.0), (6, 1.3, 36.0))
    ]
    numbered = [each | {"point": number} for number, each in enumerate(built, 1)]
    return make_report(candidates=numbered, frontier=estimates)
