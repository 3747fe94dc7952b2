import pytest


def on_cube(body, output="float[?,?,?] y"):
    return f"g (float[N,3,4] x) => ({output}) {{ t = Tanh(x) {body} }}"


@pytest.mark.parametrize(
    ("body", "ops"),
    [
        ("a = Transpose<perm=[1,2,0]>(t) y = Transpose<perm=[2,0,1]>(a)", "Tanh"),
        ("a = Transpose<perm=[1,2,0]>(t) y = Transpose<perm=[1,0,2]>(a)", "Tanh Transpose"),
        ("a = Transpose(t) b = Elu<alpha=0.3>(a) c = Neg(b) y = Transpose(c)", "Tanh Elu Neg"),
        ("a = Transpose(t) b = Softmax(a) y = Transpose(b)", "Tanh Transpose Softmax Transpose"),
        ("a = Unsqueeze(t, one) y = Squeeze(a, one)", "Tanh"),
        ("a = Flatten(t) y = Reshape(a, keep_first)", "Tanh Reshape"),
        ("a = Reshape(t, keep_first) y = Reshape(a, keep_second)", "Tanh Reshape Reshape"),
    ],
)
def test_layout_changes_cancel_or_merge(fused, body, ops):
    outcome = fused(on_cube(body), one=[1], keep_first=[0, 6, 2], keep_second=[-1, 0, 1])
    assert outcome.ops == ops


@pytest.mark.parametrize(("axis", "wrapped"), [(2, False), (-1, False), (1, True)])
def test_an_old_softmax_over_the_last_axis_stays_one_node(fused, axis, wrapped):
    outcome = fused(on_cube(f"y = Softmax<axis={axis}>(t)"), opset=11)
    assert (outcome.ops != "Tanh Softmax") == wrapped
