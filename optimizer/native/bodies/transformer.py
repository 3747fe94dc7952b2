"""The float ops between a transformer's MatMuls."""

# Only models that hold a LayerNormalization get this op, so their opset has it.
LAYER_NORM_BODY = "output = LayerNormalization <epsilon: float = @epsilon> (input, scale, bias)"


def attention_body(has_mask: bool) -> str:
    return f"""
        asking = Transpose <perm = [0, 2, 1, 3]> (queries)
        answering = Transpose <perm = [0, 2, 3, 1]> (keys)
        offered = Transpose <perm = [0, 2, 1, 3]> (values)
        products = MatMul (asking, answering)
        factor = Constant <value_float: float = @scale> ()
        scores = Mul (products, factor)
        masked = {"Add (scores, mask)" if has_mask else "Identity (scores)"}
        shares = Softmax <axis = -1> (masked)
        mixed = MatMul (shares, offered)
        output = Transpose <perm = [0, 2, 1, 3]> (mixed)
    """
