import numpy as np
import pytest

from fusewright.optimizer.calibration.padding import real_tokens, without_padding
from tests.graphs import normal

MASK = np.array([[1, 1, 1, 0], [0, 0, 1, 1]])
POOLED = {"logits": normal(2, 5), "sequence": [normal(2, 4)]}


@pytest.mark.parametrize("dtype", [np.int64, np.float32, bool])
def test_right_and_left_padding_is_found(dtype):
    feed = {"input_ids": MASK, "attention_mask": MASK.astype(dtype)}
    np.testing.assert_array_equal(real_tokens(feed, POOLED), MASK.astype(bool), strict=True)


def test_a_mask_that_singles_out_tokens_does_not_hide_the_others():
    feed = {"global_attention_mask": np.eye(4, dtype=int)[[0, 3]], "attention_mask": MASK}
    np.testing.assert_array_equal(real_tokens(feed, POOLED), MASK)


@pytest.mark.parametrize(
    "feed",
    [
        {"token_type_ids": MASK},
        {"key_padding_mask": 1 - MASK},
        {"masked_positions": np.array([[0, 1, 0, 0]])},
        {"additive_mask": (MASK - 1) * 1e4},
        {"mask": 0 * MASK},
        {"mask": MASK[None]},
    ],
)
def test_other_inputs_are_not_taken_for_an_attention_mask(feed):
    assert real_tokens(feed, POOLED) is None


def test_padding_counts_where_it_reaches_an_output():
    assert real_tokens({"attention_mask": MASK}, {"hidden": normal(2, 4, 5)}) is None


@pytest.mark.parametrize("arrange", [np.asarray, lambda t: t.swapaxes(0, 1), np.vstack])
def test_padded_rows_are_dropped_in_every_layout(arrange):
    tensor = np.repeat(MASK[..., None], 3, axis=2)
    assert without_padding(arrange(tensor), MASK == 1).tolist() == [[1, 1, 1]] * 5


def test_a_tensor_without_a_row_for_each_token_is_left_whole():
    pooled = normal(2, 4)
    assert without_padding(pooled, MASK == 1) is pooled
