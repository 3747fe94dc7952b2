"""Small decoders, and blockwise products, as exporters and quantizers write them."""

import numpy as np

from tests.graphs import normal, parse_model

HEADS, SHARED, WIDTH, DEPTH, WORDS = 4, 2, 16, 64, 96


def runtime_model(graph, opset=21, **weights):
    """Each node is named after its first output."""
    model = parse_model(graph, opset=opset, domains={"com.microsoft": 1}, **weights)
    for node in model.graph:
        node.name = f"{node.outputs[0].name}.node"
    return model


class Blocks:
    """Spells out MatMulNBits nodes, and collects their weights."""

    def __init__(self):
        self.weights = {}

    def __call__(self, result, source, channels, bits=8, block=32, depth=DEPTH, **more):
        """`zeros` and `bias` add those inputs. Any other keyword is an attribute."""
        random, blocks = np.random.default_rng(len(self.weights)), -(-depth // block)
        scales = random.uniform(0.5, 1, channels * blocks) / 2 ** (bits - 2) / np.sqrt(depth)
        zeros = random.integers(0, 256, (channels, -(-blocks * bits // 8)), np.uint8)
        arrays = {
            "levels": random.integers(0, 256, (channels, blocks, block * bits // 8), np.uint8),
            "scales": scales,
            "zeros": zeros if more.pop("zeros", False) else None,
            "order": None,
            "bias": normal(channels) if more.pop("bias", False) else None,
        }
        self.weights |= {f"{result}_{k}": v for k, v in arrays.items() if v is not None}
        inputs = ", ".join("" if v is None else f"{result}_{k}" for k, v in arrays.items())
        sizes = {"K": depth, "N": channels, "bits": bits, "block_size": block, "accuracy_level": 4}
        attributes = ", ".join(f"{name} = {value}" for name, value in (sizes | more).items())
        return (
            f"{result} = com.microsoft.MatMulNBits<{attributes}>({source}, {inputs.rstrip(', ')})"
        )


def rms_norm(result, source, opset=21):
    """It reads the constants `two`, `last`, `epsilon` and `gain`."""
    mean = "($_square, last)" if opset >= 18 else "<axes = [-1]>($_square)"
    return f"""
        $_square = Pow(#, two)  $_power = ReduceMean{mean}
        $_safe = Add($_power, epsilon)  $_root = Sqrt($_safe)
        $_unit = Div(#, $_root)  $ = Mul($_unit, gain)
    """.replace("$", result).replace("#", source)


NORM = {"two": 2.0, "last": [-1], "epsilon": 1e-5, "gain": 1 + normal(DEPTH, scale=0.2)}


def angles():
    turns = np.arange(80)[:, None] * 0.5 ** np.arange(WIDTH // 2)
    return {"cosines": np.cos(turns), "sines": np.sin(turns)}


def attention(result, parts, rotates=True, **attributes):
    attributes = {
        "num_heads": HEADS,
        "kv_num_heads": SHARED,
        "do_rotary": int(rotates),
        **attributes,
    }
    return f"""
        lengths = ReduceSum<keepdims = 0>(attention_mask, first)  lasts = Sub(lengths, first)
        last_tokens = Cast<to = 6>(lasts)
        sizes = Shape(attention_mask)  longest = Gather(sizes, first)
        length = Cast<to = 6>(longest)
        {result}, present_key, present_value = com.microsoft.GroupQueryAttention
            <{", ".join(f"{name} = {value}" for name, value in attributes.items())}>
            ({parts}, past_key, past_value, last_tokens, length{", cosines, sines" * rotates})
    """


def with_cache(source, result, body, opset=21, **weights):
    past, present = (
        ", ".join(f"float[B, {SHARED}, {length}, {WIDTH}] {when}_{x}" for x in ("key", "value"))
        for when, length in (("past", "P"), ("present", "T"))
    )
    signature = f"g ({source}, int64[B, T] attention_mask, {past}) => ({result}, {present})"
    return runtime_model(f"{signature} {{ {body} }}", opset, first=[1], **weights)


def cache_feed(lengths, slots, seed=0):
    """`lengths` count each sequence's real tokens, the new ones too."""
    mask = (np.arange(max(lengths)) < np.c_[lengths]).astype(np.int64)
    key, value = (normal(len(lengths), SHARED, slots, WIDTH, seed=seed + i) for i in (1, 2))
    return {"attention_mask": mask, "past_key": key, "past_value": value}


def _decoder(product, weights, opset):
    """One layer. product(result, source, channels, depth) spells a product, into `weights`."""
    shared = SHARED * WIDTH
    body = f"""
        x = Gather(table, input_ids)  {rms_norm("n", "x", opset)}
        {product("q", "n", DEPTH, DEPTH)}
        {product("k", "n", shared, DEPTH)}  {product("v", "n", shared, DEPTH)}
        {attention("mixed", "q, k, v")}
        {product("o", "mixed", DEPTH, DEPTH)}  h = Add(x, o)  {rms_norm("m", "h", opset)}
        {product("gate", "m", 128, DEPTH)}  {product("up", "m", 128, DEPTH)}
        share = Sigmoid(gate)  silu = Mul(gate, share)  inner = Mul(silu, up)
        {product("down", "inner", DEPTH, 128)}  y = Add(h, down)
        {rms_norm("final", "y", opset)}
        {product("logits", "final", WORDS, DEPTH)}
    """
    ends = ("int64[B, S] input_ids", f"float[B, S, {WORDS}] logits")
    return with_cache(*ends, body, opset, table=normal(WORDS, DEPTH), **NORM, **angles(), **weights)


def blockwise_decoder(opset=21):
    """In mixed widths."""
    blocks = Blocks()

    def product(result, source, channels, depth):
        return blocks(result, source, channels, 4 if result in ("k", "up") else 8, depth=depth)

    return _decoder(product, blocks.weights, opset)


def float_decoder():
    """Its last product is tied to its table."""
    weights = {}

    def product(result, source, channels, depth):
        own = normal(depth, channels, seed=len(weights), scale=depth**-0.5)
        weights[f"{result}_w"] = normal(WORDS, DEPTH).T if result == "logits" else own
        return f"{result} = MatMul({source}, {result}_w)"

    return _decoder(product, weights, 21)


def decoder_feed(tokens, past, seed=0):
    ids = np.random.default_rng(seed).integers(0, WORDS, (1, tokens))
    return {"input_ids": ids, **cache_feed([past + tokens], past, seed)}
