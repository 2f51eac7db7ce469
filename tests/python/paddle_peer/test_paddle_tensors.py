"""Paddle tensors in the package's functions."""

import libkernels as lk
import numpy as np
import paddle
import pytest

FLIP = {"axes": [0], "starts": [-1], "ends": [-99], "strides": [-1]}


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64", "int32", "bool", "complex64"])
def test_views_of_every_dtype(dtype):
    array = (np.arange(60, dtype=np.float32) % 7).reshape(5, 3, 4)
    x = paddle.to_tensor(array).astype(dtype)[1:, :, ::2].transpose([0, 2, 1])
    assert not x.is_contiguous()
    y = lk.strided_slice(x, **FLIP)
    assert isinstance(y, paddle.Tensor) and y.dtype == x.dtype
    assert np.array_equal(y.numpy(), x.numpy()[::-1])


def test_results_in_either_memory_order_are_usable_by_paddle():
    x = paddle.randn([2, 6, 6, 3])
    expected = paddle.nn.functional.max_pool2d(x, 2, data_format="NHWC").numpy()
    last = lk.pool2d(x, kernel_size=2, strides=2, pooling_type="max", data_format="NHWC")
    first = lk.pool2d(x.transpose([0, 3, 1, 2]), kernel_size=2, strides=2, pooling_type="max")
    assert np.array_equal((last + 0).numpy(), expected)
    assert np.array_equal((first + 0).numpy(), expected.transpose(0, 3, 1, 2))


def test_a_view_is_written_in_place():
    whole = paddle.zeros([6])
    view = whole[1::2]
    assert lk.strided_slice(paddle.to_tensor([1.0, 2.0, 3.0]), **FLIP, out=view) is view
    assert whole.tolist() == [0, 3, 0, 2, 0, 1]


def test_a_gradient_is_never_lost():
    x = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
    with pytest.raises(lk.Error, match="gradient"):
        lk.strided_slice(x, **FLIP)
    with paddle.no_grad():
        assert lk.strided_slice(x, **FLIP).tolist() == [2, 1]
