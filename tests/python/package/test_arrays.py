"""Arrays in and out, through DLPack."""

import gc
import sys
import weakref

import libkernels as lk
import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

FLIP = {"axes": [-1], "starts": [-1], "ends": [-(2**63)], "strides": [-1]}
DTYPES = ["bool", "u1", "i1", "i2", "i4", "i8", "f2", "f4", "f8", "c8", "c16"]


class Foreign:
    """An array of a library that we know nothing about, with DLPack's first signature."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


@pytest.mark.parametrize("dtype", [*DTYPES, ml_dtypes.bfloat16])
def test_every_dtype_comes_back_as_it_went(dtype):
    x = (np.arange(12) % 5).reshape(3, 4).astype(dtype)
    y = lk.strided_slice(x, **FLIP)
    assert type(y) is np.ndarray and y.dtype == x.dtype and y.flags.writeable
    assert y.tobytes() == x[:, ::-1].tobytes()


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.data())
def test_any_view_is_read_in_place(data):
    shape = data.draw(arrays.array_shapes(min_dims=1, max_dims=4, max_side=5))
    base = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    view = base[tuple(data.draw(st.slices(size)) for size in shape)]
    view = view.transpose(data.draw(st.permutations(range(len(shape)))))
    np.testing.assert_array_equal(lk.strided_slice(view, **FLIP), view[..., ::-1])


def test_a_strided_out_is_written_in_place_and_returned():
    x = np.arange(16.0).reshape(1, 1, 4, 4)
    whole = np.zeros((1, 1, 4, 4))
    out = whole[:, :, ::2, ::-2]
    assert lk.pool2d(x, kernel_size=2, strides=2, pooling_type="max", out=out) is out
    assert whole[0, 0].tolist() == [[0, 7, 0, 5], [0] * 4, [0, 15, 0, 13], [0] * 4]


@pytest.mark.parametrize("side", [4, 40])
def test_results_keep_the_memory_order_of_the_input(side):
    x = np.ones((2, side, side, 3), ml_dtypes.bfloat16).transpose(0, 3, 1, 2)
    out, mask = lk.max_pool2d_with_index(x, kernel_size=2)
    assert out.dtype == x.dtype and mask.dtype == np.int32
    assert out.transpose(0, 2, 3, 1).flags.c_contiguous and mask.transpose(0, 2, 3, 1).flags.c_contiguous


def test_a_read_only_array_is_an_input_but_no_output():
    x = np.broadcast_to(np.arange(3.0), (2, 3))
    assert lk.strided_slice(x, **FLIP).tolist() == [[2, 1, 0]] * 2
    out = np.zeros((2, 3))
    out.flags.writeable = False
    with pytest.raises(lk.Error, match="output out.*read-only"):
        lk.strided_slice(x, **FLIP, out=out)
    assert not out.any()


def test_empty_and_scalar_arrays():
    assert lk.conv2d(np.ones((0, 2, 5, 5)), np.ones((3, 2, 3, 3))).shape == (0, 3, 3, 3)
    assert lk.strided_slice(np.array(7.0), axes=[], starts=[], ends=[], strides=[]).tolist() == 7


@pytest.mark.parametrize(
    ("x", "reason"),
    [
        ([1.0, 2.0], "no __dlpack__"),
        (np.array(["a"]), "DLPack"),
        (np.ones(2, ">f4"), "byte order"),
        (np.ones((1,) * 17), "rank"),
        (np.zeros(3, "i1,f4")["f1"], "strides"),
        (np.ma.masked_array([1.0, 2.0], [True, False]), "mask"),
    ],
)
def test_what_dlpack_cannot_carry_is_refused(x, reason):
    with pytest.raises(lk.Error, match=f"strided_slice: cannot take x.*{reason}"):
        lk.strided_slice(x, **FLIP)


def test_an_unknown_library_gets_an_array_that_any_library_can_take():
    y = lk.strided_slice(Foreign(np.arange(3.0)), **FLIP)
    assert (type(y), y.shape, y.dtype, y.__dlpack_device__()) == (lk.Array, (3,), "float64", (1, 0))
    again = lk.strided_slice(y, **FLIP)
    taken = np.from_dlpack(y)
    del y
    gc.collect()
    assert taken.tolist() == [2, 1, 0] and np.from_dlpack(again).tolist() == [0, 1, 2]


def test_empty_and_copy():
    x = np.arange(6, dtype=np.int32).reshape(2, 3)
    array = lk.empty(lk.Spec((2, 3), "int32", (1, 2), lk.device("reference")))
    lk.copy(x, array)
    assert np.from_dlpack(array).flags.f_contiguous and np.array_equal(np.from_dlpack(array), x)


def test_an_array_describes_itself():
    array = lk.empty(lk.Spec((2, 3), "int32"))
    assert array.device == lk.device("cpu")
    assert repr(array) == "Array(shape=(2, 3), dtype='int32', strides=(3, 1), device=(1, 0))"


@pytest.mark.parametrize("convert", [np.from_dlpack, np.asarray])
@pytest.mark.parametrize("copy", [None, False, True])
@pytest.mark.parametrize("strides", [None, (1, 2), (8, -2)])
def test_numpy_shares_or_copies_an_array_as_asked(convert, copy, strides):
    x = np.arange(6.0).reshape(2, 3)
    array = lk.empty(lk.Spec(x.shape, "float64", strides))
    lk.copy(x, array)
    taken = convert(array, copy=copy)
    assert np.array_equal(taken, x) and np.shares_memory(taken, np.from_dlpack(array)) != bool(copy)
    assert np.asarray(array, "int8").dtype == np.int8


def test_calls_keep_no_reference():
    x, out = np.ones((1, 1, 4, 4)), np.ones((1, 1, 3, 3))
    before = sys.getrefcount(x), sys.getrefcount(out)
    result = weakref.ref(lk.pool2d(x, kernel_size=2, pooling_type="avg"))
    lk.pool2d(x, kernel_size=2, pooling_type="avg", out=out)
    with pytest.raises(lk.Error):
        lk.pool2d(x, kernel_size=3, pooling_type="avg", out=out)
    gc.collect()
    assert result() is None and (sys.getrefcount(x), sys.getrefcount(out)) == before
