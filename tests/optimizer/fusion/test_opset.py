import onnx_ir as ir
import pytest

from fusewright.optimizer.graph.query import standard_opset
from tests.graphs import normal, parse_model
from tests.optimizer.fusion.harness import assert_same_answers, fuse_model


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(
    ("opset", "step"),
    [
        (7, 'Upsample<mode="{}", scales=[1.0, 1.0, 1.5, 3.0]>(x)'),
        (9, 'Upsample<mode="{}">(x, larger)'),
        (10, 'Resize<mode="{}">(x, larger)'),
        (10, 'Resize<mode="{}">(x, smaller)'),
        (10, 'Resize<mode="{}">(x, mixed)'),
    ],
)
def test_old_resizing_samples_the_same_pixels(fused, opset, step, mode):
    outcome = fused(
        f"g (float[N,2,8,8] x) => (float[N,2,H,W] y) {{ y = {step.format(mode)} }}",
        opset=opset,
        ir_version=4,
        larger=[1, 1, 1.5, 3],
        smaller=[1, 1, 0.6, 0.75],
        mixed=[1, 1, 0.6, 1.5],
    )
    assert standard_opset(outcome.fused.model) == 13


@pytest.mark.parametrize(
    "step",
    [
        "Clip<min=0.0, max=0.5>(x)",
        "Pad<pads=[0,1,0,0,0,1], value=2.0>(x)",
        "Slice<starts=[1], ends=[3], axes=[2]>(x)",
        "ReduceSum<axes=[1]>(x)",
        "Hardmax(x)",
        "LogSoftmax(x)",
    ],
)
def test_ops_that_changed_are_really_converted(fused, step):
    outcome = fused(f"g (float[N,3,4] x) => (float[N,?,?] y) {{ y = {step} }}", opset=7)
    assert outcome.fused.lossless.opset_imports[""] == 13


def test_what_the_runtime_tolerates_does_not_stop_a_conversion(tmp_path):
    model = parse_model(
        """g (float[N,3,4] x) => (float[1,7] y) {
            t = com.microsoft.Gelu(x) u = Concat<axis=0>(x, t) s = Softmax<axis=2>(u) y = Flatten(s)
        }""",
        opset=11,
        domains={"com.microsoft": 1},
    )
    model.graph.inputs[0].shape = ir.Shape([-1, 3, 4])
    outcome = fuse_model(model, tmp_path)
    assert outcome.fused.lossless.opset_imports[""] == 13


TO_FIXED_SIZE = """g (float[1,1,{size}] x) => (float[1,1,?,?] y) {{
    s = Shape(x) f = Cast<to=1>(s) scales = Div(target, f) y = Resize(x, scales) }}"""


def test_a_resize_that_enlarged_the_samples_may_shrink_other_inputs(tmp_path):
    model = parse_model(TO_FIXED_SIZE.format(size="H,W"), opset=10, target=[1.0, 1, 6, 6])
    outcome = fuse_model(model, tmp_path)
    assert outcome.fused.lossless.opset_imports[""] == 13
    assert_same_answers(outcome, tmp_path, feed={"x": normal(1, 1, 16, 4)})


def test_scales_that_turn_out_constant_leave_one_resize(fused):
    outcome = fused(TO_FIXED_SIZE.format(size="4,4"), opset=10, target=[1.0, 1, 6, 6])
    assert outcome.ops == "Resize"


def test_a_layernorm_that_the_runtime_wrote_at_an_old_opset_is_converted_too(tmp_path):
    model = parse_model(
        """g (float[N,4] x) => (float[N,4] y) {
            n = LayerNormalization(x, gamma)  y = com.microsoft.Gelu(n)
        }""",
        opset=11,
        domains={"com.microsoft": 1},
        gamma=normal(4),
    )
    outcome = fuse_model(model, tmp_path)
    assert outcome.left_out == {}
    assert outcome.shared_ops == "LayerNormalization Gelu"
    assert outcome.fused.model.opset_imports == {"": 20}
