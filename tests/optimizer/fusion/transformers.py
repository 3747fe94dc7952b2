"""One block of an encoder and of a decoder, as PyTorch exports them."""

import numpy as np

from fusewright.optimizer.graph.shapes import Shapes
from tests.graphs import normal, parse_model


def encoder(mask=False):
    shares = (
        "scores = Add(product, scale)  shares = Softmax(scores)"
        if mask
        else "shares = Softmax(product)"
    )
    model = parse_model(
        f"""g (float[B,T,16] x) => (float[B,T,16] y) {{
            k = MatMul(x, wk)  v = MatMul(x, wv)
            qh = Reshape(x, heads)  kh = Reshape(k, heads)  vh = Reshape(v, heads)
            qt = Transpose<perm = [0, 2, 1, 3]>(qh)  kt = Transpose<perm = [0, 2, 3, 1]>(kh)
            vt = Transpose<perm = [0, 2, 1, 3]>(vh)
            qs = Mul(qt, scale)  ks = Mul(kt, scale)  product = MatMul(qs, ks)
            {shares}  m = MatMul(shares, vt)
            mt = Transpose<perm = [0, 2, 1, 3]>(m)  mixed = Reshape(mt, merged)
            total = Add(mixed, x)  y = LayerNormalization(total, gamma)
        }}""",
        wk=normal(16, 16, scale=0.3),
        wv=normal(16, 16, seed=1),
        heads=[0, 0, -1, 8],
        merged=[0, 0, 16],
        scale=0.4,
        gamma=normal(16),
    )
    Shapes(model).annotate()
    return model


def encoder_feed(batch, length):
    return {"x": normal(batch, length, 16)}


def _rotated(x):
    return f"""
        {x}1 = Slice({x}, zero, four, three)  {x}2 = Slice({x}, four, end, three)
        {x}n = Neg({x}2)  {x}t = Concat<axis = -1>({x}n, {x}1)
        {x}c = Mul({x}, cos)  {x}s = Mul({x}t, sin)  {x}r = Add({x}c, {x}s)"""


def _repeated(x, axis):
    """Two heads become six."""
    counts = "two, three" if axis == 2 else "three, two"
    return f"""
        {x}z = Shape({x})  {x}b = Gather({x}z, zero)  {x}l = Gather({x}z, two)
        {x}w = Concat<axis = 0>({x}b, {counts}, {x}l, eight)
        {x}e = Equal({x}w, unset)  {x}t = Where({x}e, ones, {x}w)
        {x}u = Unsqueeze({x}, {"two" if axis == 2 else "one"})  {x}x = Expand({x}u, {x}t)
        {x}f = Concat<axis = 0>({x}b, six, {x}l, eight)  {x}6 = Reshape({x}x, {x}f)"""


def decoder(second_half="angles", repeated_axis=2):
    """Six heads of queries on two of keys and values, with a cache and any mask."""
    lists = {"zero": 0, "one": 1, "two": 2, "three": 3, "four": 4, "six": 6, "eight": 8}
    return parse_model(
        f"""g (float[B,S,48] x, float[?,S,1] positions, float[B,1,S,?] mask, float[B,2,P,8] past)
            => (float[B,6,S,8] y, float[B,2,L,8] keys) {{
            angles = Mul(positions, rates)  other = Neg(angles)
            both = Concat<axis = -1>(angles, {second_half})
            c = Cos(both)  s = Sin(both)  cos = Unsqueeze(c, one)  sin = Unsqueeze(s, one)
            qh = Reshape(x, heads)  q = Transpose<perm = [0, 2, 1, 3]>(qh)
            kw = MatMul(x, w)  kh = Reshape(kw, heads)  k = Transpose<perm = [0, 2, 1, 3]>(kh)
            {_rotated("q")} {_rotated("k")}
            keys = Concat<axis = -2>(past, kr)  values = Concat<axis = -2>(past, k)
            {_repeated("keys", repeated_axis)} {_repeated("values", repeated_axis)}
            sizes = Shape(keys6)  length = Gather(sizes, two)
            cut = Slice(mask, zero, length, three)
            swapped = Transpose<perm = [0, 1, 3, 2]>(keys6)
            left = Mul(qr, scale)  right = Mul(swapped, scale)  product = MatMul(left, right)
            scores = Add(product, cut)  shares = Softmax(scores)  y = MatMul(shares, values6)
        }}""",
        w=normal(48, 16, scale=0.2),
        rates=[1.0, 0.3, 0.1, 0.03],
        heads=[0, 0, -1, 8],
        scale=0.6,
        end=[2**63 - 1],
        unset=[-1] * 5,
        ones=[1] * 5,
        **{name: [number] for name, number in lists.items()},
    )


def decoder_feed(batch, length, earlier, position_rows=None):
    """With holes anywhere in the mask, and positions in any order."""
    return {
        "x": normal(batch, length, 48),
        "positions": np.abs(normal(position_rows or batch, length, 1, scale=9)),
        "mask": np.float32(-1e4) * (normal(batch, 1, length, earlier + length + 2) > 0.5),
        "past": normal(batch, 2, earlier, 8),
    }
