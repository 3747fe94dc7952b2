import numpy as np
import pytest

from tests.graphs import normal, parse_model
from tests.optimizer.fusion.harness import RUNTIME, fuse_model

WEIGHTS = {"w": normal(8, 24, scale=0.5), "b": normal(24)}
X = normal(2, 4, 8)
PADDED = np.int32([[1, 1, 1, 0], [0, 0, 1, 1]])
MASKS = {
    "ends": np.int32([3, 1]),
    "ends and starts": np.int32([3, 4, 0, 2]),
    "keys": PADDED,
    "queries and keys": (normal(2, 4, 4) > -0.5).astype(np.int32),
}


def declared(array):
    return f"int32[{','.join('?' * array.ndim)}]"


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("mask", MASKS.values(), ids=MASKS)
def test_attention_reads_every_kind_of_mask(raised, mask, causal):
    outcome = raised(
        f"""g (float[B,T,8] x, {declared(mask)} mask) => (float[B,T,8] y) {{
            [it] y = com.microsoft.Attention
                <num_heads = 2, unidirectional = {causal}> (x, w, b, mask) }}""",
        feed={"x": X, "mask": mask},
        **WEIGHTS,
    )
    assert next(n.op_type for n in outcome.fused.model.graph if n.name == "it") == "MatMul"


def test_attention_with_narrower_values_a_scale_and_a_bias(raised):
    raised(
        """g (float[B,T,8] x, float[B,2,T,T] bias) => (float[B,T,4] y) {
            y = com.microsoft.Attention
                <num_heads = 2, scale = 0.3, qkv_hidden_sizes = [10, 10, 4]> (x, w, b, , , bias)
        }""",
        feed={"x": X, "bias": normal(2, 2, 4, 4)},
        **WEIGHTS,
    )


@pytest.mark.parametrize("earlier", [0, 3])
def test_attention_extends_its_cache(raised, earlier):
    raised(
        """g (float[B,T,8] x, int32[B,L] mask, float[2,B,2,P,4] past)
            => (float[B,T,8] y, float[2,B,2,L,4] present) {
            y, present = com.microsoft.Attention
                <num_heads = 2, unidirectional = 1> (x, w, b, mask, past) }""",
        feed={
            "x": X,
            "mask": np.pad(PADDED, [(0, 0), (earlier, 0)], constant_values=1),
            "past": normal(2, 2, 2, earlier, 4),
        },
        **WEIGHTS,
    )


@pytest.mark.parametrize(("causal", "queries"), [(0, 3), (1, 4)])
def test_multi_head_attention_hands_its_bias_back(raised, causal, queries):
    outcome = raised(
        f"""g (float[B,S,8] q, float[B,T,8] x, int32[B,T] mask) => (float[B,S,8] y) {{
            y = com.microsoft.MultiHeadAttention
                <num_heads = 2, unidirectional = {causal}> (q, x, x, b, mask) }}""",
        feed={"q": normal(2, queries, 8, seed=1), "x": X, "mask": PADDED},
        **WEIGHTS,
    )
    assert outcome.fired("raise-multi-head-attention")


def test_multi_head_attention_with_a_cache_stays(tmp_path):
    model = parse_model(
        """g (float[B,T,8] x, float[B,2,P,4] past)
            => (float[B,T,8] y, float[B,2,L,4] k, float[B,2,L,4] v) {
            y, k, v = com.microsoft.MultiHeadAttention<num_heads = 2>(x, x, x, , , , past, past)
        }""",
        domains=RUNTIME,
    )
    assert "cache" in fuse_model(model, tmp_path).declined("raise-multi-head-attention")
