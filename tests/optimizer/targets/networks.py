"""Small models with the patterns that targets differ on, and a shortcut to run a job."""

import numpy as np

from fusewright import optimizer
from fusewright.optimizer.graph.files import save_model
from tests.graphs import normal, parse_model


def residual():
    """A plain skip, a projection shortcut, pooling, a Concat and a classifier."""
    return parse_model(
        """g (float[2, 8, 8, 8] x) => (float[2, 10] y) {
            a = Conv<pads = [1, 1, 1, 1]>(x, w1, b)  r = Relu(a)
            p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r)
            c = Conv(p, w2, b)  d = Add(c, p)  e = Relu(d)
            skip = Conv(e, w3)  main = Conv(e, w4, b)  f = Add(main, skip)  h = Relu(f)
            mean = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(h)
            side = Conv(h, w5)  both = Concat<axis = 1>(mean, side)
            last = Conv(both, w6)  pooled = GlobalAveragePool(last)  flat = Flatten(pooled)
            y = Gemm(flat, w7, b7)
        }""",
        w1=normal(16, 8, 3, 3, scale=0.1),
        **{f"w{n}": normal(16, 16, 1, 1, seed=n, scale=0.2) for n in range(2, 6)},
        w6=normal(16, 32, 1, 1, scale=0.2),
        w7=normal(16, 10),
        b=normal(16, scale=0.1),
        b7=normal(10),
    )


def text_model(width=64):
    """A table and two MatMuls. The first has outliers, which make it the most sensitive."""
    first = normal(width, 8, scale=0.1)
    first[::16] *= 12
    return parse_model(
        """g (int64[N, T] ids) => (float[N, T, 96] y) {
            rows = Gather(table, ids)
            narrow = MatMul(rows, first)  gate = Tanh(narrow)  lift = MatMul(gate, back)
            wide = MatMul(rows, second)  biased = Add(wide, b)  y = Add(biased, lift)
        }""",
        table=normal(200, width),
        first=first,
        back=normal(8, 96, scale=0.5),
        second=normal(width, 96, scale=0.05),
        b=normal(96),
    )


def in_pieces(width=4):
    """TensorRT lacks Compress, and ONNX's inference cannot tell how wide its result is."""
    return parse_model(
        f"""g (float[N, {width}] x) => (float[N, {width}] y) {{
            a = MatMul(x, w)  kept = Compress<axis = 1>(a, every)  y = Tanh(kept)
        }}""",
        w=normal(width, width, scale=width**-0.5),
        every=np.ones(width, bool),
    )


def run_job(folder, model, samples, name="out", plan=None, **options):
    np.savez(folder / "samples.npz", **samples)
    source = save_model(model, folder / "source.onnx")
    options = {"time_budget_s": 60, **options}
    return optimizer.optimize(
        source, folder / name, calibration=folder / "samples.npz", plan=plan, options=options
    )


IMAGES = {"x": normal(40, 2, 8, 8, 8)}
TOKENS = {"ids": np.random.default_rng(0).integers(0, 200, (40, 1, 12))}
