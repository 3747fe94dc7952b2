import numpy as np
import onnx_ir as ir
import pytest

from benchmarks.language.export import Export
from benchmarks.language.measures import fidelity
from benchmarks.zoo.runners import Candidate
from tests.graphs import parse_model

# Its one logit is the sum of all tokens and positions so far.
SUMMING = """
g (int64[1,T] input_ids, int64[1,T] position_ids, float[1,1,P,1] "past_key_values.0.key")
=> (float[1,1,1] logits, float[1,1,L,1] "present.0.key") {
    both = Add(input_ids, position_ids)
    values = Cast<to=1>(both)
    outer = Constant<value_ints=[0, 3]>()
    keys = Unsqueeze(values, outer)
    "present.0.key" = Concat<axis=2>("past_key_values.0.key", keys)
    tokens = Constant<value_ints=[2]>()
    logits = ReduceSum<keepdims=0>("present.0.key", tokens)
}
"""


def test_kl_is_from_the_float_model_and_in_nats_a_token():
    want, got = np.log([[0.75, 0.25], [0.9, 0.1]]), np.log([[0.25, 0.75], [0.9, 0.1]])
    found = fidelity(want, got)
    assert (found.kl, found.agreement) == (pytest.approx(np.log(3) / 4), 50)


def test_an_optimum_export_gets_its_own_cache_and_positions(tmp_path):
    ir.save(parse_model(SUMMING), tmp_path / "model.onnx")
    export = Export(tmp_path)
    decoder = export.decoder(Candidate(export.model), slots=8, threads=1)
    assert decoder.feed([10, 20]) == [10 + 0 + 20 + 1]
    assert decoder.feed([30]) == [31 + 30 + 2]
    decoder.restart()
    assert decoder.feed([30]) == [30]
