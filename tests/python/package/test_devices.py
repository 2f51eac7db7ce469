"""Arrays on a device, and their streams. device_plugin.cpp and the classes here stand in for a GPU."""

import ctypes
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_int32, c_uint32, c_void_p, py_object
from pathlib import Path

import libkernels as lk
import numpy as np
import pytest

CUDA, CUDA_MANAGED = 2, 13
CURRENT_STREAM = 40


def load_mock(device_type):
    lk.load_plugin(Path(lk.__path__[0]).parent / f"libkernels_python_{device_type}.so")


def on_mock(values):
    array = lk.empty(lk.Spec(values.shape, "float64", device=lk.device("mock")))
    lk.copy(values, array)
    return array


def fetch(array):
    return np.from_dlpack(array, device="cpu").tolist()


def tensor_in(capsule):
    """The address of the DLTensor in an unversioned capsule."""
    return ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))(
        capsule, b"dltensor"
    )


@CFUNCTYPE(c_int, py_object, c_void_p)
def describe(array, tensor):
    ctypes.memmove(tensor, tensor_in(array.capsule), 48)  # sizeof(DLTensor)
    return 0


@CFUNCTYPE(c_int, c_int32, c_int32, POINTER(c_void_p))
def current_stream(device_type, index, stream):
    stream[0] = CURRENT_STREAM
    return 0


class ExchangeApi(ctypes.Structure):
    _fields_ = [
        ("version", c_uint32 * 2),
        ("unused", c_void_p * 4),
        ("dltensor_from_py_object_no_sync", type(describe)),
        ("current_work_stream", type(current_stream)),
    ]


class WithCurrentStream:
    """An array whose library, like PyTorch, has DLPack's C exchange API."""

    api, name = ExchangeApi((1, 3), (), describe, current_stream), b"dlpack_exchange_api"
    __dlpack_c_exchange_api__ = ctypes.PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(
        ("PyCapsule_New", ctypes.pythonapi)
    )(ctypes.addressof(api), name, None)

    def __init__(self, array):
        self.capsule = array.__dlpack__()

    def __dlpack__(self):
        raise AssertionError("the exchange API comes first")


class Managed:
    """A CUDA array that says that its memory is managed, as CuPy's can."""

    def __init__(self, array):
        self.array, self.consumer = array, None

    def __dlpack_device__(self):
        return CUDA_MANAGED, 0

    def __dlpack__(self, stream=None):
        self.consumer, capsule = stream, self.array.__dlpack__()
        c_int32.from_address(tensor_in(capsule) + ctypes.sizeof(c_void_p)).value = CUDA_MANAGED
        return capsule


@pytest.fixture
def x():
    load_mock("ExtDev")
    return on_mock(np.arange(3.0))


def test_numpy_takes_a_device_array_only_as_an_explicit_copy(x):
    assert x.device == lk.device("mock") and f"device={x.device}" in repr(x)
    with pytest.raises(lk.Error, match=r'not in host memory.*from_dlpack\(array, device="cpu"\)'):
        np.asarray(x)
    with pytest.raises(BufferError, match="only as a copy"):
        np.from_dlpack(x, device="cpu", copy=False)
    assert fetch(x) == [0, 1, 2]


def test_a_call_runs_on_the_stream_given(x):
    assert (fetch(lk.which_stream(x)), fetch(lk.which_stream(x, stream=7))) == (0, 7)


@pytest.mark.parametrize("route", ["call", "plan", "out"])
def test_a_library_with_a_current_stream_is_served_on_no_other(x, route):
    def run(stream):
        if route == "out":
            lk.which_stream(x, out=WithCurrentStream(out := on_mock(np.zeros(()))), stream=stream)
            return out
        function = lk.which_stream if route == "call" else lk.prepare("which_stream", x)
        return function(WithCurrentStream(x), stream=stream)

    assert fetch(run(None)) == fetch(run(CURRENT_STREAM)) == CURRENT_STREAM
    for foreign in (0, 7):
        with pytest.raises(lk.Error, match=f"current stream is 40, but the call is on stream {foreign}"):
            run(foreign)


def test_managed_memory_mixes_with_that_of_its_own_device():
    def infer(index):
        x, w = (lk.Spec([1] * 4, "float32", device=device) for device in ((CUDA_MANAGED, 1), (CUDA, index)))
        return lk.infer("conv2d", x, w)["out"]

    assert infer(1).device == (CUDA, 1)
    with pytest.raises(lk.Error, match="mixed devices"):
        infer(0)


def call_on_managed_memory():
    load_mock("CUDA")
    plain = on_mock(np.arange(3.0))
    managed, copied = Managed(plain), np.zeros(3)
    lk.copy(managed, copied)
    result = lk.prepare("which_stream", plain)(managed, stream=7)
    return copied.tolist(), result.device, fetch(result), managed.consumer


@pytest.mark.skipif("gpu" in lk.backends(), reason="the GPU plugin has the device type that the mock needs")
def test_a_call_takes_managed_memory():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        assert process.submit(call_on_managed_memory).result() == ([0, 1, 2], (CUDA, 0), 7, 7)
