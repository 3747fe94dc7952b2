"""Fusion changes no output of a random graph, and never needs the check to save it."""

import random
import re
from collections import Counter

import numpy as np
import pytest

from tests.graphs import normal, parse_model
from tests.optimizer.fusion.harness import always_faster, assert_same_answers, fuse_model

# Every value is [N,4,4,4]: with equal axes, a rule that mixes them up still yields a valid model.
BROADCASTS = [(), (1,), (4,), (4, 1), (4, 1, 1), (1, 4, 1, 1), (4, 4, 4)]


class RandomGraph:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines, self.values, self.constants = [], ["x"], {}
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        for _ in range(self.random.randint(4, 20)):
            self.values.append(self.random.choice(steps)(self.operand()))

    def model(self):
        words = Counter(re.findall(r"v\d+", " ".join(self.lines)))
        unread = [name for name in self.values[1:] if words[name] == 1]
        outputs = {*unread, *self.random.sample(self.values[1:], self.random.randint(0, 1))}
        declared = ", ".join(f"float[N,4,4,4] {name}" for name in sorted(outputs))
        text = f"g (float[N,4,4,4] x, bool pick) => ({declared}) {{ {' '.join(self.lines)} }}"
        return parse_model(text, opset=self.random.choice([13, 17, 21]), **self.constants)

    def operand(self):
        return self.values[-1] if self.random.random() < 0.75 else self.random.choice(self.values)

    def node(self, call):
        self.lines.append(f"v{len(self.lines)} = {call}")
        return f"v{len(self.lines) - 1}"

    def constant(self, array):
        self.constants[name := f"k{len(self.constants)}"] = array
        return name

    def floats(self, *shape, positive=False):
        """Away from zero, and sometimes shared with an earlier node."""
        like = [k for k, a in self.constants.items() if np.shape(a) == shape and k[0] == "f"]
        if like and not positive and self.random.random() < 0.2:
            return self.random.choice(like)
        numbers = normal(*shape, seed=self.random.randrange(1000))
        size = (0.6 + np.abs(numbers) / 2) / np.sqrt(np.prod(shape[1:]) if len(shape) == 4 else 1)
        name = f"f{len(self.constants)}"
        self.constants[name] = np.float32(size if positive else size * np.sign(numbers))
        return name

    def bias(self):
        return self.random.choice(["", f", {self.floats(4)}"])

    def step_conv(self, x):
        op, group = (
            self.random.choice(["Conv", "Conv", "ConvTranspose"]),
            self.random.choice([1, 1, 2, 4]),
        )
        pad = self.random.choice([0, 1])
        weight = self.floats(4, 4 // group, 1 + 2 * pad, 1 + 2 * pad)
        return self.node(f"{op}<group={group}, pads={[pad] * 4}>({x}, {weight}{self.bias()})")

    def step_padded_conv(self, x):
        pads = self.constant(
            self.random.choice([[0, 0, 1, 1, 0, 0, 1, 1], [0, 0, 3, 2, 0, 0, -1, 0]])
        )
        padded = self.node(f'Pad<mode="{self.random.choice(["constant", "edge"])}">({x}, {pads})')
        return self.node(f"Conv({padded}, {self.floats(4, 4, 3, 3)}{self.bias()})")

    def step_concat(self, x):
        a, b = (self.node(f"Conv({v}, {self.floats(2, 4, 1, 1)})") for v in (x, self.operand()))
        return self.node(f"Concat<axis=1>({a}, {b})")

    def step_matmul(self, x):
        return self.node(f"MatMul({x}, {self.floats(4, 4)})")

    def step_gemm(self, x):
        rows = self.node(f"Reshape({x}, {self.constant([-1, 4])})")
        attributes = f"alpha=0.5, beta=1.5, transB={self.random.randint(0, 1)}"
        product = self.node(f"Gemm<{attributes}>({rows}, {self.floats(4, 4)}{self.bias()})")
        shape = self.node(f"Shape({self.operand()})")
        return self.node(f"Reshape({self.step_batchnorm(product)}, {shape})")

    def step_batchnorm(self, x):
        statistics = ", ".join(self.floats(4, positive=index == 3) for index in range(4))
        return self.node(f"BatchNormalization({x}, {statistics})")

    def step_arithmetic(self, x):
        for _ in range(self.random.randint(1, 3)):
            op = self.random.choice(["Add", "Sub", "Mul", "Div"])
            operands = [x, self.floats(*self.random.choice(BROADCASTS))]
            if op != "Div":
                self.random.shuffle(operands)
            x = self.node(f"{op}({', '.join(operands)})")
        return x

    def step_residual(self, x):
        return self.node(f"Add({x}, {self.random.choice(self.values)})")

    def step_unary(self, x):
        op = self.random.choice(["Relu", "LeakyRelu", "Softsign", "Identity", "Dropout", "Neg"])
        return self.node(f"{op}({x})")

    def step_transpose(self, x):
        return self.node(f"Transpose<perm={[0, *self.random.sample([1, 2, 3], 3)]}>({x})")

    def step_reshape(self, x):
        flat = self.node(f"Flatten<axis={self.random.randint(1, 3)}>({x})")
        return self.node(f"Reshape({flat}, {self.constant([-1, 4, 4, 4])})")

    def step_if(self, x):
        condition = self.random.choice(["pick", self.constant(np.True_)])
        tag = len(self.lines)
        branches = [
            f"{side}_branch = {side} () => (float[N,4,4,4] {side}{tag}) {{ {side}{tag} = {call} }}"
            for side, call in (("then", f"Identity({x})"), ("else", f"Abs({self.operand()})"))
        ]
        return self.node(f"If<{', '.join(branches)}>({condition})")


@pytest.mark.parametrize("seed", range(100))
def test_fusion_changes_no_output(seed, tmp_path):
    outcome = fuse_model(RandomGraph(seed).model(), tmp_path, is_faster=always_faster)
    assert outcome.left_out == {}
    assert_same_answers(outcome, tmp_path)
