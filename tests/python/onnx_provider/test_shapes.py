"""Seeded random graphs with shape arithmetic, each run at several sizes, give ONNX Runtime's answer."""

import os

import libkernels as lk
import numpy as np
import onnx
import pytest
from graphs import IS_RECENT, Graph, assert_close, compare, ours, theirs
from host_stats import counting
from onnx import TensorProto, numpy_helper

CASES = int(os.environ.get("KERNELS_TEST_CASES", 150))
CHANNELS = 8
COORDINATES = ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"]
ROUNDINGS = ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]


class Shaped(Graph):
    """Each of its blocks maps an image of eight channels to another."""

    def __init__(self, seed, opset=None, axes=None):
        super().__init__(seed)
        self.opset = opset or self.pick(11, 13, 18, 21)
        self.axes = axes or self.pick(1, 2, 2)
        self.x = self.input(self.size(), [None, CHANNELS, *[None] * self.axes])

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def size(self):
        return (self.pick(1, 1, 2, 3), CHANNELS, *self.random.integers(4, 24, self.axes).tolist())

    def integers(self, values):
        self.constants.append(numpy_helper.from_array(np.array(values, np.int64), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def with_list(self, op, x, name, values, since=13, **attrs):
        if self.opset >= since:
            return self.node(op, x, self.integers(values), **attrs)
        return self.node(op, x, **{name: values}, **attrs)

    def extent(self, x, axis):
        """As a list of one number, in one of the ways that exporters write it."""
        shape = self.node("Shape", x)
        if self.pick(0, 1):
            return self.with_list("Unsqueeze", self.node("Gather", shape, self.integers(axis)), "axes", [0])
        return self.node("Slice", shape, self.integers([axis]), self.integers([axis + 1]))

    def listed(self, *parts):
        return self.node(
            "Concat", *(it if isinstance(it, str) else self.integers([it]) for it in parts), axis=0
        )

    def conv(self, x, channels=CHANNELS):
        return self.node(
            "Conv", x, self.weights(CHANNELS, channels, *[3] * self.axes), pads=[1, 1] * self.axes
        )

    def foreign(self, x):
        return self.node("Atan", x)

    def shuffle(self, x):
        rest = [self.extent(x, 2 + i) for i in range(self.axes)]
        groups = self.node(
            "Reshape", self.pick(x, self.foreign(x)), self.listed(self.extent(x, 0), 2, -1, *rest)
        )
        moved = self.node("Transpose", groups, perm=[0, 2, 1, *range(3, 3 + self.axes)])
        return self.node("Reshape", self.pick(moved, moved, self.foreign(moved)), self.node("Shape", x))

    def group_norm(self, x):
        sets = self.node("Reshape", x, self.integers([0, 2, -1]))
        norm = self.node("InstanceNormalization", sets, self.weights(2), self.weights(2))
        return self.node("Reshape", norm, self.node("Shape", x))

    def attention(self, x):
        rows = self.node("Transpose", self.node("Reshape", x, self.integers([0, 0, -1])), perm=[0, 2, 1])
        scores = self.node(
            "MatMul",
            self.node("MatMul", rows, self.weights(CHANNELS, CHANNELS)),
            self.node("Transpose", rows, perm=[0, 2, 1]),
        )
        mixed = self.node(
            "MatMul", self.node("Softmax", self.node("Tanh", scores), axis=self.pick(-1, 1)), rows
        )
        return self.node("Reshape", self.node("Transpose", mixed, perm=[0, 2, 1]), self.node("Shape", x))

    def resize(self, x):
        attrs = {
            "mode": self.pick("nearest", "linear"),
            "nearest_mode": self.pick(*ROUNDINGS),
            "coordinate_transformation_mode": self.pick(*COORDINATES),
        }
        none = "" if self.opset >= 13 else self.constant([])
        if self.pick(0, 1):
            return self.node(
                "Resize",
                x,
                none,
                self.constant([1, 1, *(self.pick(1, 2, 2, 3, 1.7, 0.6) for _ in range(self.axes))]),
                **attrs,
            )
        sizes = [self.extent(self.x, 2 + i) for i in range(self.axes)]
        if self.pick(0, 1):
            scaled = self.node("Mul", self.node("Cast", sizes[0], to=TensorProto.FLOAT), self.constant(1.3))
            sizes[0] = self.node("Cast", self.node(self.pick("Floor", "Ceil"), scaled), to=TensorProto.INT64)
        return self.node(
            "Resize", x, none, none, self.listed(self.extent(x, 0), self.extent(x, 1), *sizes), **attrs
        )

    def pad(self, x):
        """To a multiple of 4, or to the first input's extent, which may crop."""
        last, mode = self.extent(x, 1 + self.axes), self.pick("constant", "constant", "edge", "reflect")
        missing = self.node("Mod", self.node("Neg", last), self.integers([2 if mode == "reflect" else 4]))
        if mode == "constant" and self.pick(0, 1):
            missing = self.node("Sub", self.extent(self.x, 1 + self.axes), last)
        return self.node(
            "Pad", x, self.listed(0, 0, *[1] * self.axes, *[0] * (1 + self.axes), missing), mode=mode
        )

    def crop(self, x):
        half = self.node("Div", self.extent(x, 2), self.integers([3]))
        start, end, step = self.pick(
            (half, 2**63 - 1, 1), (0, -1, 2), (-1, -(2**63) + 1, -1), (-100, -200, -1), (-1, half, -2)
        )
        return self.node(
            "Slice", x, self.listed(start), self.listed(end), self.integers([2]), self.integers([step])
        )

    def halves(self, x):
        self.with_list("Split", x, "split", [3, 5], axis=self.pick(1, -1 - self.axes))
        self.nodes[-1].output.append(self.nodes[-1].output[0] + "b")
        first, second = self.nodes[-1].output
        return self.node("Concat", self.node("Sigmoid", second), self.conv(first, 3), first, axis=1), 16

    def gate(self, x):
        mean = self.with_list(
            "ReduceMean", x, "axes", list(range(2, 2 + self.axes)), 18, keepdims=self.pick(0, 1)
        )
        scale = self.node(
            "Gemm",
            self.node("Flatten", mean),
            self.weights(CHANNELS, CHANNELS),
            self.weights(CHANNELS),
            transB=1,
        )
        return self.node("Mul", x, self.with_list("Unsqueeze", scale, "axes", list(range(2, 2 + self.axes))))

    def by_channel(self, x):
        return self.node(self.pick("PRelu", "Sub", "Max"), x, self.weights(CHANNELS, *[1] * self.axes))

    def block(self, x):
        blocks = (
            self.shuffle,
            self.group_norm,
            self.attention,
            self.resize,
            self.resize,
            self.pad,
            self.crop,
            self.gate,
            self.by_channel,
            self.foreign,
            self.conv,
        )
        return self.pick(*blocks)(x) if self.pick(0, *[1] * 9) else self.conv(*self.halves(x))


def test_random_graphs():
    compared = 0
    with counting(lk.onnxruntime) as stats:
        for seed in range(2 * CASES):
            print("seed", seed)
            graph = Shaped(seed)
            x = graph.conv(graph.x)
            for _ in range(3):
                x = graph.block(x)
            model = graph.model(
                graph.conv(x), *graph.pick([], [graph.node("Shape", x)], [graph.node("Size", x)])
            )
            sessions = theirs(model), ours(model)
            for _ in range(3):
                feeds = {graph.x: graph.values(graph.size())}
                try:
                    expected = sessions[0].run(None, feeds)
                except Exception:
                    continue
                assert_close(sessions[1].run(None, feeds), expected)
                compared += 1
    assert compared > 5 * CASES
    for op in (
        "Shape",
        "Size",
        "Mod",
        "Floor",
        "Ceil",
        "Neg",
        "Reshape",
        "Resize",
        "Pad",
        "Slice",
        "Split",
        "Softmax",
    ):
        assert stats.ran[op] > 20 * sum(count for (it, _), count in stats.declined.items() if it == op), op


@pytest.mark.parametrize(("op", "opset"), [("Upsample", 7), ("Upsample", 9), ("Resize", 10)])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_the_first_opsets_of_resizing(op, opset, mode):
    graph, scales = Shaped(0, opset, 2), [1.0, 1.0, 3.0, 1.5]
    x = graph.conv(graph.x)
    graph.node(op, x, mode=mode, scales=scales) if opset == 7 else graph.node(
        op, x, graph.constant(scales), mode=mode
    )
    with counting(lk.onnxruntime) as stats:
        compare(graph)
    assert stats.ran[op] == 1


def test_the_attributes_of_opset_7():
    graph = Shaped(0, 7, 2)
    x = graph.node(
        "Pad", graph.node("Clip", graph.conv(graph.x), min=-0.5), pads=[0, 0, 1, -1, 0, 1, 0, 2], value=3.0
    )
    x = graph.node("Slice", graph.node("Dropout", x), axes=[3], starts=[1], ends=[-1])
    graph.node("Squeeze", graph.node("ReduceSum", graph.node("Softmax", x, axis=2), axes=[3]), axes=[3])
    with counting(lk.onnxruntime) as stats:
        compare(graph)
    assert not stats.declined


def test_inner_extents_that_a_model_states_wrongly_are_not_believed():
    graph = Shaped(0, 13, 2)
    graph.conv(graph.foreign(graph.x))
    model = onnx.load_from_string(graph.model())
    model.graph.value_info.append(graph.info("v0", (1, CHANNELS, 224, 224)))
    assert_close(*(create(model.SerializeToString()).run(None, graph.feeds) for create in (ours, theirs)))


@pytest.mark.parametrize("block", ["Reshape", "Concat", "MatMul", "Squeeze", "Gather"])
def test_a_size_that_a_node_refuses_gets_onnx_runtimes_kind_of_error(block):
    graph = Shaped(0, 13, 2)
    x = graph.conv(graph.x)
    others = {
        "Reshape": graph.integers([-1, 40]),
        "Concat": graph.weights(1, 1, 1, 5),
        "MatMul": graph.weights(5, 2),
        "Squeeze": graph.integers([2]),
        "Gather": graph.integers(4),
    }
    graph.node(block, x, others[block], **{"Concat": {"axis": 1}, "Gather": {"axis": 3}}.get(block, {}))
    sessions, errors = (ours(graph.model()), theirs(graph.model())), []
    for session in sessions:
        with pytest.raises(Exception, match=block) as error:
            session.run(None, {graph.x: graph.values((1, CHANNELS, 3, 3))})
        errors.append(error.type)
    assert errors[0] == errors[1] or not IS_RECENT
    feeds = {graph.x: graph.values((1, CHANNELS, 1, 5))}
    assert_close(*(session.run(None, feeds) for session in sessions))
