import numpy as np
import pytest

from tests.graphs import normal, parse_model
from tests.optimizer.fusion.harness import fuse_model

IMAGES = "g (float[N,4,6,6] x) => (float[N,4,6,6] y)"
ROWS = "g (float[B,T,8] x, float[B,T,8] z) => (float[B,T,8] y)"
VECTORS = {"gamma": normal(8), "beta": normal(8, seed=1), "b": normal(8, seed=2)}


@pytest.mark.parametrize(
    ("activation", "op_type"),
    [
        ('"Relu"', "Relu"),
        ('"Tanh"', "Tanh"),
        ('"LeakyRelu", activation_params = [0.3]', "LeakyRelu"),
        ('"Clip", activation_params = [-0.5, 2.0]', "Clip"),
        ('"HardSigmoid", activation_params = [0.3, 0.1]', "HardSigmoid"),
    ],
)
def test_a_fused_conv_is_a_conv_with_its_residual_and_activation(raised, activation, op_type):
    outcome = raised(
        f"""{IMAGES} {{ [it] y = com.microsoft.FusedConv
            <pads = [1, 1, 1, 1], activation = {activation}> (x, w, b, x) }}""",
        w=normal(4, 4, 3, 3),
        b=normal(4),
    )
    assert outcome.shared_ops == f"Conv Add {op_type}"
    assert outcome.fused.model.graph[0].name == "it"


def test_a_fused_gemm_keeps_its_factors(raised):
    outcome = raised(
        """g (float[N,8] x) => (float[N,4] y) { y = com.microsoft.FusedGemm
            <transB = 1, alpha = 0.5, activation = "LeakyRelu", activation_alpha = 0.2> (x, w, b)
        }""",
        w=normal(4, 8),
        b=normal(4),
    )
    assert outcome.shared_ops == "Gemm LeakyRelu"


@pytest.mark.parametrize(
    ("attributes", "ops"),
    [
        ("transB = 1, alpha = 0.25", "Transpose MatMul Mul"),
        ("transA = 1", "Transpose MatMul"),
        ("transBatchA = 1, transBatchB = 1, transB = 1", "Transpose Transpose MatMul"),
    ],
)
def test_a_fused_matmul_transposes_what_it_says(raised, attributes, ops):
    outcome = raised(
        f"""g (float[3,3,3,3] x, float[3,3,3,3] z) => (float[3,3,3,3] y) {{
            y = com.microsoft.FusedMatMul <{attributes}> (x, z) }}"""
    )
    assert outcome.shared_ops == ops


@pytest.mark.parametrize(
    ("call", "ops"),
    [
        ("Gelu(x)", "Gelu"),
        ("BiasGelu(x, b)", "Add Gelu"),
        ("FastGelu(x, b)", "Add Gelu"),
        ("QuickGelu(x)", "Mul Sigmoid Mul"),
        ("QuickGelu<alpha = 1.0>(x)", "Sigmoid Mul"),
        ("SkipLayerNormalization(x, z, gamma, beta, b)", "Add Add LayerNormalization"),
        ("SkipLayerNormalization<epsilon = 0.1>(x, z, gamma)", "Add LayerNormalization"),
        (
            "SkipSimplifiedLayerNormalization<epsilon = 0.1>(x, z, gamma, b)",
            "Add Add Pow ReduceMean Add Sqrt Div Mul",
        ),
    ],
)
def test_activations_and_norms_become_standard_ops(raised, call, ops):
    assert raised(f"{ROWS} {{ y = com.microsoft.{call} }}", **VECTORS).shared_ops == ops


def test_the_sum_of_a_skip_norm_goes_on_to_the_next(raised):
    outcome = raised(
        f"""{ROWS} {{
            n, , , total = com.microsoft.SkipSimplifiedLayerNormalization(x, z, gamma)
            m = SimplifiedLayerNormalization(total, beta)
            y = Mul(n, m)
        }}""",
        **VECTORS,
    )
    assert len(outcome.fired("raise-rmsnorm")) == 2


def test_a_norm_whose_statistics_are_read_stays(tmp_path):
    model = parse_model(
        """g (float[B,T,8] x) => (float[B,T,8] y, float[B,T,1] s) {
            y, s = SimplifiedLayerNormalization(x, gamma) }""",
        **VECTORS,
    )
    assert "statistics" in fuse_model(model, tmp_path).declined("raise-rmsnorm")


@pytest.mark.parametrize("positions", ["", ", at"])
def test_an_embedding_becomes_gathers_and_counts_its_tokens(raised, positions):
    mask = np.int32([[1, 1, 0], [1, 0, 0]])
    outcome = raised(
        f"""g (int32[B,T] ids, int32[B,T] mask, int32[B,T] at) => (float[B,T,8] y, int32[B] n) {{
            [it] y, n = com.microsoft.EmbedLayerNormalization
                (ids, mask, words, places, segments, gamma, beta, mask{positions}) }}""",
        feed={"ids": 7 * mask + 1, "mask": mask, "at": 2 * mask},
        words=normal(10, 8),
        places=normal(5, 8),
        segments=normal(2, 8),
        **VECTORS,
    )
    table = next(node for node in outcome.fused.model.graph if node.name == "it")
    assert (table.op_type, table.inputs[0].name) == ("Gather", "words")


def test_the_float_model_keeps_the_runtimes_ops_and_the_raised_one_drops_their_domain(raised):
    outcome = raised(f"{ROWS} {{ y = com.microsoft.BiasGelu(x, b) }}", **VECTORS)
    assert outcome.ops == "BiasGelu"
    assert list(outcome.fused.model.opset_imports) == [""]
