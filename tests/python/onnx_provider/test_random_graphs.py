"""Seeded random graphs give ONNX Runtime's answer, or its kind of error."""

import os
from collections import Counter

import libkernels as lk
import numpy as np
import pytest
from graphs import IS_RECENT, Graph, assert_close, ours, theirs
from host_stats import counting

CASES = int(os.environ.get("KERNELS_TEST_CASES", 150))


class RandomGraph(Graph):
    def __init__(self, seed):
        super().__init__(seed)
        self.opset = self.pick(7, 9, 11, 13, 17, 19, 21, 22, 24)
        self.axes = self.pick(1, 2, 2, 3)
        self.channels = self.pick(1, 2, 3, 4, 6, 16, 24)
        shape = [self.pick(0, *[1, 1, 2] * 5), self.channels, *self.each(1, (40, 14, 7)[self.axes - 1])]
        self.extents = shape[2:]  # of the latest image
        free = [None, self.channels, *[None] * self.axes]
        self.x = self.input(shape, self.pick("static", "static", free, free, [None] * len(shape)))

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def each(self, low, high):
        return self.random.integers(low, high + 1, self.axes).tolist()

    def window(self, kernel, dilates=True):
        attrs = {"strides": self.each(1, self.pick(1, 2, 3))}
        if dilates and self.pick(0, 0, 1):
            attrs["dilations"] = self.each(1, 2)
        padding = self.pick("pads", "pads", "pads", None, "VALID", "SAME_UPPER", "SAME_LOWER")
        if padding == "pads":
            attrs["pads"] = [int(self.random.integers(size)) for size in kernel * 2]
        elif padding:
            attrs["auto_pad"] = padding
        return attrs

    def convolution(self, x, op):
        kernel = self.each(1, 4)
        groups = self.pick(1, 1, self.channels, np.gcd(self.channels, 2).item())
        inputs, outputs = self.channels // groups, self.pick(1, 2, 5, 16 if groups < 3 else 1)
        attrs = self.window(kernel) | {"group": groups}
        shape = (outputs * groups, inputs, *kernel)
        if op == "ConvTranspose":
            shape = (self.channels, outputs, *kernel)
            if self.pick(0, 1):
                attrs["output_padding"] = [int(self.random.integers(step)) for step in attrs["strides"]]
            if IS_RECENT and x == self.x and self.pick(0, 0, 1):
                extents = np.array(self.feeds[x].shape[2:]) * attrs["strides"] + self.each(-1, 1)
                attrs["output_shape"] = np.maximum(extents, 1).tolist()
        self.channels = outputs * groups
        weights = self.input(shape) if self.pick(0, 0, 0, 1) else self.weights(*shape)
        return self.node(op, x, weights, *[self.weights(self.channels)] * self.pick(0, 1), **attrs)

    def pooling(self, x, op):
        if op.startswith("Global"):
            return self.node(op, x, **({"p": self.pick(2, 3, 4)} if op == "GlobalLpPool" else {}))
        kernel = self.each(1, 4)
        if self.axes > 1:  # where ONNX Runtime divides by zero if no window fits
            kernel = np.minimum(kernel, (np.array(self.extents) + 1) // 2).tolist()
        dilates_since, ceils_since = {"MaxPool": (10, 10), "AveragePool": (19, 10), "LpPool": (18, 18)}[op]
        attrs = self.window(kernel, self.opset >= dilates_since) | {"kernel_shape": kernel}
        if "dilations" in attrs and op != "MaxPool":
            attrs.pop("pads", None)  # a window of padding alone has no defined average
        if self.opset >= ceils_since:
            attrs["ceil_mode"] = self.pick(0, 1)
        if op == "AveragePool":
            attrs["count_include_pad"] = self.pick(0, 1)
        if op == "LpPool":
            attrs["p"] = self.pick(1, 2, 2, 4)
        return self.node(op, x, **attrs)

    def norm(self, x, op):
        if op == "BatchNormalization":
            variance = self.constant(np.abs(self.values(self.channels)))
            return self.node(op, x, *(self.weights(self.channels) for _ in range(3)), variance, epsilon=0.1)
        if self.opset < 21:
            op = "InstanceNormalization"
        attrs = {"num_groups": np.gcd(self.channels, 2).item()} if op == "GroupNormalization" else {}
        return self.node(
            op, x, self.weights(self.channels), self.weights(self.channels), epsilon=0.1, **attrs
        )

    def block(self, x):
        """A convolution that keeps the shape, with a residual."""
        y = self.node(
            "Conv", x, self.weights(self.channels, self.channels, *[3] * self.axes), pads=[1, 1] * self.axes
        )
        pooled = self.pick(0, 0, 0, 1) and self.node("GlobalAveragePool", x)
        return self.node("Add", *self.pick((pooled or x, y), (y, pooled or x), (y, y)))

    def activation(self, x):
        op = self.pick(None, "Relu", "LeakyRelu", "Tanh", "Sigmoid", "HardSigmoid", "Elu")
        if op is None:
            return x
        y = self.node(op, x, **self.pick({}, {"alpha": 1 / 6}) if op in ("LeakyRelu", "HardSigmoid") else {})
        return self.node("Mul", *self.pick((x, y), (y, x))) if self.pick(0, 0, 1) else y

    def layer(self, x, op):
        if op == "block":
            return self.block(x)
        return (self.convolution if "Conv" in op else self.pooling if "Pool" in op else self.norm)(x, op)


def outcome(create, model, feeds):
    try:
        return create(model).run(None, feeds)
    except Exception as error:
        return error


def check(graph, *outputs):
    model = graph.model(*outputs)
    expected, results = outcome(theirs, model, graph.feeds), outcome(ours, model, graph.feeds)
    if any(words in str(expected) for words in ("NOT_IMPLEMENTED", "cannot be reshaped")):
        return  # it lacks GlobalLpPool of opset 22, and its group norm fails on an empty batch
    if isinstance(expected, Exception):
        assert isinstance(results, type(expected) if IS_RECENT else Exception), (expected, graph.nodes)
    else:
        assert not isinstance(results, Exception), graph.nodes
        assert_close(results, expected)


OPS = ["Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool", "GlobalMaxPool", "GlobalAveragePool"]
OPS += ["GlobalLpPool", "BatchNormalization", "InstanceNormalization", "GroupNormalization"]


@pytest.mark.parametrize("op", OPS)
def test_one_node(op):
    with counting(lk.onnxruntime) as stats:
        for seed in range(CASES):
            graph = RandomGraph(seed)
            graph.layer(graph.x, op)
            print("seed", seed)
            check(graph)
    assert stats.ran[op] > CASES / 6


def test_networks():
    with counting(lk.onnxruntime) as stats:
        for seed in range(2 * CASES):
            graph = RandomGraph(seed)
            x = graph.x
            for _ in range(4):
                x = graph.activation(
                    graph.layer(x, graph.pick(*OPS[:5], *OPS[-3:], "Conv", "block", "block"))
                )
                so_far = outcome(theirs, graph.model(), graph.feeds)
                if isinstance(so_far, Exception) or so_far[0].size == 0:
                    break  # ONNX Runtime's own kernels can crash on an empty image
                graph.extents = so_far[0].shape[2:]
            print("seed", seed)
            check(graph, *{x, graph.pick(*graph.nodes).output[0]})  # an output may lie inside a chain
    assert stats.ran > Counter(Conv=CASES, Add=10, Relu=10, Mul=1)
