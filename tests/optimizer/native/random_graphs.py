"""Small random networks of every op that lowering takes or carries, with branches."""

import random
from dataclasses import dataclass

import numpy as np

from tests.graphs import normal, parse_model

_UNARY = (
    *("Abs", "Elu", "Erf", "HardSigmoid", "LeakyRelu", "Neg", "Relu", "Relu", "Selu", "Sigmoid"),
    *("Softplus", "Tanh", "Softmax", "Max"),
    "com.microsoft.Gelu",  # ONNX infers no types or shapes past it.
)
_UNARY_SINCE = {"HardSwish": 14, "Mish": 18, "Gelu": 20}


@dataclass(frozen=True)
class Image:
    name: str
    shape: tuple


class RandomNetwork:
    """Each public method but `model` adds a few nodes after an image, and returns the last."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.opset = self.pick([13, 14, 17, 18, 19, 20, 21, 22, 23])
        self.lines, self.constants = [], {}
        self.images = [Image("x", (self.pick([1, 2]), self.pick([3, 8]), 6, self.pick([5, 6])))]

    def model(self, is_dynamic=False):
        moves = [*[self.conv, self.unary, self.join] * 3, self.with_constant, self.with_constant]
        moves += [self.clip, self.normalize, self.gate, self.excite, self.positive, self.pool]
        moves += [self.reduce, self.resize, self.concat, self.slice, self.split, self.branch]
        self.images.append(self.conv(self.images[0]))
        for _ in range(self.random.randint(4, 12)):
            source = self.images[-1] if self.random.random() < 0.7 else self.pick(self.images)
            self.images.append(self.pick(moves)(source))
        extras = self.random.sample(self.images[1:-1], self.pick([0, 1, 2]))
        outputs = ", ".join(f"float[?,?,?,?] {each.name}" for each in [self.images[-1], *extras])
        sizes = f"N,{self.images[0].shape[1]},H,W" if is_dynamic else _listed(self.images[0].shape)
        graph = f"g (float[{sizes}] x) => ({outputs}) {{ {' '.join(self.lines)} }}"
        return parse_model(graph, opset=self.opset, domains={"com.microsoft": 1}, **self.constants)

    def conv(self, x, channels=None):
        batch, inputs, *sizes = x.shape
        group = 1 if channels else self.pick([1, 1, inputs, 2 - inputs % 2])
        kernel, stride = self.pick([1, 1, 3]), 1 if channels else self.pick([1, 1, 1, 2])
        channels = channels or group * self.pick([1, 8, 8, 17] if group == 1 else [1, 1, 2])
        shape = (channels, inputs // group, kernel, kernel)
        weights = self._normal(*shape, scale=1 / np.sqrt(np.prod(shape[1:])))
        bias = self.pick([[], [self._normal(channels, scale=0.3)]])
        pads = self.pick([f"pads=[{_listed([kernel // 2] * 4)}]", 'auto_pad="SAME_LOWER"'])
        op = f"Conv<group={group}, strides=[{stride},{stride}], {pads}>"
        return self._add(op, [x, weights, *bias], (batch, channels, *_strided(sizes, stride)))

    def unary(self, x):
        newer = [op for op, since in _UNARY_SINCE.items() if self.opset >= since]
        return self._add(self.pick([*_UNARY, *newer]), [x])

    def clip(self, x):
        low, high = self._constant(np.float32(-0.7)), self._constant(np.float32(0.9))
        return self._add("Clip", [x, *self.pick([[low, high], ["", high], [low]])])

    def positive(self, x):
        return self._add("Sqrt", [self._add("Exp", [self._add("Tanh", [x])])])

    def normalize(self, x):
        parts = [self._normal(x.shape[1]) for _ in range(3)]
        return self._add("BatchNormalization", [x, *parts, self._constant(np.ones(x.shape[1]))])

    def gate(self, x):
        gate = self._add(self.pick(["Sigmoid", "HardSigmoid", "Relu"]), [x])
        return self._add("Mul", self._shuffled(x, gate))

    def excite(self, x):
        gate = self._add("Sigmoid", [self.conv(self.reduce(x), x.shape[1])])
        return self._add("Mul", self._shuffled(x, gate), x.shape)

    def with_constant(self, x):
        _, channels, height, width = x.shape
        shape = self.pick([(), (1,), (channels, 1, 1), (width,), (1, channels, height, 1), x.shape])
        size = self.pick([-1, 1]) * (0.5 + np.abs(normal(*shape, seed=len(self.lines))))
        op, constant = self.pick(["Add", "Sub", "Mul", "Div", "PRelu", "Max"]), self._constant(size)
        return self._add(
            op, [x, constant] if op in ("Div", "PRelu") else self._shuffled(x, constant)
        )

    def join(self, x):
        other = self.pick([each for each in self.images if _broadcasts(each.shape, x.shape)])
        op = self.pick(["Add", "Add", "Sub", "Mul", "Max", "Min"])
        return self._add(op, self._shuffled(x, other), np.broadcast_shapes(x.shape, other.shape))

    def pool(self, x):
        stride = self.pick([1, 2])
        op = self.pick(["MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1, "])
        op += f"kernel_shape=[3,3], pads=[1,1,1,1], strides=[{stride},{stride}]>"
        return self._add(op, [x], (*x.shape[:2], *_strided(x.shape[2:], stride)))

    def reduce(self, x):
        if self.random.random() < 0.5:
            op = self.pick(["GlobalAveragePool", "GlobalMaxPool"])
            return self._add(op, [x], (*x.shape[:2], 1, 1))
        op, axes = self.pick(["ReduceMean", "ReduceMax"]), self.pick([[2, 3], [-1, -2], [1], [3]])
        shape = [1 if {axis, axis - 4} & {*axes} else size for axis, size in enumerate(x.shape)]
        if self.opset < 18:
            return self._add(f"{op}<axes=[{_listed(axes)}]>", [x], shape)
        return self._add(op, [x, self._constant(np.int64(axes))], shape)

    def resize(self, x):
        factors = [1, 1, self.pick([1, 2, 3]), 2] if max(x.shape[2:]) < 9 else [1, 1, 1, 1]
        shape = [size * factor for size, factor in zip(x.shape, factors, strict=True)]
        floored = '<coordinate_transformation_mode="asymmetric", nearest_mode="floor">'
        by = self.pick(
            [[self._constant(np.float32(factors))], ["", self._constant(np.int64(shape))]]
        )
        return self._add("Resize" + self.pick(["", floored]), [x, "", *by], shape)

    def concat(self, x):
        axis = self.pick([1, 1, -3, 0, 2, -1])
        others = np.delete(x.shape, axis).tolist()
        other = self.pick([i for i in self.images if np.delete(i.shape, axis).tolist() == others])
        size = x.shape[axis] + other.shape[axis]
        return self._add(f"Concat<axis={axis}>", self._shuffled(x, other), _with(x, axis, size))

    def slice(self, x):
        axis, step = self.pick([1, 2, -1]), self.pick([1, 2, -1])
        start, end = (-1, -999) if step < 0 else (x.shape[axis] // 3, 999)
        arguments = [self._constant(np.int64([each])) for each in (start, end, axis, step)]
        size = len(range(x.shape[axis])[start:end:step])
        return self._add("Slice", [x, *arguments], _with(x, axis, size))

    def split(self, x):
        axis = self.pick([1, -3, 2])
        if x.shape[axis] < 2:
            return self.unary(x)
        sizes = [x.shape[axis] - x.shape[axis] // 2, x.shape[axis] // 2]
        first, second = (
            Image(f"{n}{len(self.lines)}", _with(x, axis, sizes[n == "r"])) for n in "lr"
        )
        split = f"Split<axis={axis}>({x.name}, {self._constant(np.int64(sizes))})"
        self.lines.append(f"{first.name}, {second.name} = {split}")
        self.images.append(first)
        return second

    def branch(self, x):
        """A subgraph reads the image."""
        then, otherwise = (
            f"{name} () => (float[?,?,?,?] {name}) {{ {name} = {op}({x.name}) }}"
            for name, op in ((f"then{len(self.lines)}", "Neg"), (f"else{len(self.lines)}", "Abs"))
        )
        op = f"If<then_branch = {then}, else_branch = {otherwise}>"
        return self._add(op, [self._constant(np.array(True))], x.shape)

    def _add(self, op, inputs, shape=None):
        if shape is None:
            shape = next(each.shape for each in inputs if isinstance(each, Image))
        names = ", ".join(each.name if isinstance(each, Image) else each for each in inputs)
        self.lines.append(f"v{len(self.lines)} = {op}({names})")
        return Image(f"v{len(self.lines) - 1}", tuple(shape))

    def _constant(self, array):
        name = f"c{len(self.constants)}"
        self.constants[name] = array
        return name

    def _normal(self, *shape, scale=1.0):
        return self._constant(normal(*shape, seed=self.random.getrandbits(32), scale=scale))

    def _shuffled(self, *items):
        return self.random.sample(items, len(items))


def _listed(numbers):
    return ",".join(map(str, numbers))


def _strided(sizes, stride):
    return [-(-size // stride) for size in sizes]


def _with(image, axis, size):
    shape = list(image.shape)
    shape[axis] = size
    return tuple(shape)


def _broadcasts(first, second):
    return all(a == b or 1 in (a, b) for a, b in zip(first, second, strict=True))
