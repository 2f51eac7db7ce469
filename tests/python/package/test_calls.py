"""Calls, plans and their arguments."""

import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import libkernels as lk
import numpy as np
import pytest
import random_calls

rng = np.random.default_rng(0)
X, W, DY = rng.normal(size=(2, 3, 7, 7)), rng.normal(size=(4, 3, 3, 3)), rng.normal(size=(2, 4, 3, 3))
WINDOWS = np.lib.stride_tricks.sliding_window_view(X, (3, 3), (2, 3))[:, :, ::2, ::2]
Y, DW, DB = (
    np.einsum("nchwij,ocij->nohw", WINDOWS, W),
    np.einsum("nchwij,nohw->ocij", WINDOWS, DY),
    DY.sum((0, 2, 3)),
)


@pytest.mark.parametrize("backend", [None, "CPU", "reference"])
def test_call_by_name_and_by_function(backend):
    assert np.allclose(lk.call("conv2d", X, W, strides=2, backend=backend), Y)
    assert np.allclose(lk.conv2d(X, W, None, strides=(2, 2), backend=backend), Y)
    assert np.allclose(
        lk.conv2d(filter=W, input=X, bias=DB, strides=2, backend=backend), Y + DB[:, None, None]
    )


@pytest.mark.parametrize("strides", [np.int32(2), np.array([2, 2]), [np.int64(2)] * 2, range(2, 3), (2,)])
def test_attributes_as_people_hold_them(strides):
    assert np.allclose(lk.conv2d(X, W, strides=strides, groups=np.int8(1), paddings=None), Y)


def test_outputs_are_chosen_and_ordered():
    dx, dw = lk.conv2d_grad(X, W, DY, strides=2)
    assert dx.shape == X.shape and np.allclose(dw, DW)
    assert np.allclose(lk.conv2d_grad(X, W, DY, strides=2, outputs=["bias_grad"]), DB)
    db, dw = lk.conv2d_grad(X, W, DY, strides=2, outputs=("bias_grad", "filter_grad"))
    assert np.allclose(db, DB) and np.allclose(dw, DW)


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_masks_may_be_int64(backend):
    window = {"kernel_size": 3, "strides": 2, "backend": backend}
    out, narrow = lk.max_pool2d_with_index(X, **window)
    wide = lk.max_pool2d_with_index(X, mask_dtype="int64", **window)[1]
    given = np.empty_like(wide)
    lk.max_pool2d_with_index(X, out=(None, given), **window)
    assert (narrow.dtype, wide.dtype) == (np.int32, np.int64)
    assert np.array_equal(wide, narrow) and np.array_equal(given, narrow)
    gradients = [lk.max_pool2d_with_index_grad(X, mask, out, **window) for mask in (narrow, wide)]
    assert np.array_equal(*gradients)
    wide[0, 0, 0, 0] = 2**32
    with pytest.raises(lk.Error, match="4294967296"):
        lk.max_pool2d_with_index_grad(X, wide, out, **window)


def test_a_plan_tells_its_memory():
    x, w = np.ones((1, 64, 8, 8), "float32"), np.ones((64, 64, 3, 3), "float32")
    assert 0 < lk.prepare("conv2d", x, w).memory_bytes < w.nbytes
    assert lk.prepare("conv2d", x, w, constant_filter=True).memory_bytes > w.nbytes


def test_out_follows_the_schema_or_the_outputs_named():
    dw, db = np.zeros_like(DW), np.zeros_like(DB)
    assert lk.conv2d_grad(X, W, DY, strides=2, out=(None, dw)) is dw and np.allclose(dw, DW)
    made, given = lk.conv2d_grad(X, W, DY, strides=2, outputs=["filter_grad", "bias_grad"], out=[None, db])
    assert given is db and np.allclose(db, DB) and np.allclose(made, DW)


def test_a_spec_stands_in_for_an_input_of_which_only_the_shape_is_read():
    attrs = {"axes": [0], "starts": [1], "ends": [4], "strides": [2]}
    assert lk.strided_slice_grad(lk.Spec([4], "float64"), np.ones(2), **attrs).tolist() == [0, 1, 0, 1]
    with pytest.raises(lk.Error, match="data"):
        lk.strided_slice(lk.Spec([4], "float64"), **attrs)


def test_a_plan_runs_on_several_threads_and_refuses_other_shapes():
    plan = lk.prepare("conv2d", lk.Spec(X.shape, "float64"), W, strides=2)
    with ThreadPoolExecutor(4) as pool:
        assert all(np.allclose(y, Y * i) for i, y in enumerate(pool.map(lambda i: plan(X * i, W), range(16))))
    out = np.empty_like(Y, order="C")
    assert plan(X, W, out=out) is out and np.allclose(out, Y)
    assert plan.summary in repr(plan) and plan.workspace_bytes >= 0
    with pytest.raises(lk.Error, match="plan"):
        plan(X[:1], W)
    with pytest.raises(lk.Error, match="strides belongs to prepare"):
        plan(X, W, strides=1)


def test_a_plan_takes_out_as_it_was_prepared():
    dw = np.zeros(DW.shape)
    plan = lk.prepare("conv2d_grad", X, W, DY, strides=2, out=(None, dw))
    assert plan(X, W, DY, out=(None, dw)) is dw and plan(X, W, DY, out=dw) is dw and np.allclose(dw, DW)
    assert np.allclose(plan(X, W, DY), DW)


def test_a_filter_changed_in_place_is_read_again():
    x, w = X.astype(np.float32), W.astype(np.float32)
    first = lk.conv2d(x, w)
    w *= 2
    assert np.allclose(lk.conv2d(x, w), 2 * first)


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_a_plan_with_a_constant_filter_refuses_any_other(backend):
    w, out = W.copy(), np.zeros(Y.shape)
    plan = lk.prepare("conv2d", X, w, strides=2, constant_filter=True, backend=backend)
    assert np.allclose(plan(X, w), Y) and np.allclose(plan(X, filter=w[:]), Y)
    with pytest.raises(lk.Error, match="filter"):
        plan(X, 2 * w, out=out)
    assert not out.any()


def test_a_plan_keeps_its_constant_filter_alive_so_that_no_other_gets_its_address():
    x, w = X.copy(), W.copy()
    plan = lk.prepare("conv2d", x, w, constant_filter=True)
    x, w = weakref.ref(x), weakref.ref(w)
    assert x() is None and w() is not None
    del plan
    assert w() is None


def test_winograd_is_a_choice():
    x, w = np.ones((1, 32, 16, 16), "float32"), np.zeros((32, 32, 3, 3), "float32")
    x[:, :, 7, 7], w[:, :, 1, 1] = 1e8, np.eye(32)
    assert np.array_equal(lk.conv2d(x, w, paddings=1), x)
    assert not np.array_equal(lk.conv2d(x, w, paddings=1, allow_winograd=True), x)
    for allowed in (None, False, True):
        plan = lk.prepare("conv2d", x, w, paddings=1, allow_winograd=allowed)
        steps = lk.explain("conv2d", x, w, paddings=1, allow_winograd=allowed).steps
        (chosen,) = (step.kernel for step in steps if step.outcome == "chosen")
        assert chosen in plan.summary and ("winograd" in chosen) == bool(allowed)


@pytest.mark.parametrize("source", [np.ones((1, 1, 1, 1), "float32"), lk.empty(lk.Spec([1] * 4, "float32"))])
def test_a_result_too_large_to_allocate_is_an_error_and_a_memory_error(source):
    with pytest.raises(lk.Error, match="allocat") as caught:
        lk.conv2d(source, source, paddings=2**24)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(copy, MemoryError) and copy.status == "out_of_memory"


def test_infer_and_explain():
    assert lk.infer("conv2d", X, W, strides=2) == {"out": lk.Spec((2, 4, 3, 3), "float64", (36, 9, 3, 1))}
    explanation = lk.explain("conv2d", X, W, backend="reference")
    chosen = [step for step in explanation.steps if step.outcome == "chosen"]
    assert explanation.refusal is None and [step.op for step in chosen] == ["conv_forward"]
    assert chosen[0].kernel in str(explanation)


def test_the_seed_repeats_fractional_windows():
    def masks(seed):
        lk.seed(seed)
        return [lk.fractional_max_pool2d(X, output_size=5)[1].tolist() for _ in range(8)]

    assert masks(1) == masks(1) != masks(2)


@pytest.mark.parametrize(
    ("inputs", "keywords", "message"),
    [
        ((X,), {}, "filter"),
        ((X, W, None, 2), {}, "Attributes go by name"),
        ((X, W), {"filter": W}, "filter is given twice"),
        ((X, W), {"stride": 2}, "unknown attribute.*strides"),
        ((X, W), {"stride": None}, "unknown attribute"),
        ((X, W), {"strides": 1.5}, "strides must be"),
        ((X, W), {"strides": [1, "2"]}, "strides takes integers, not str"),
        ((X, W), {"strides": 2**64}, "64 bits"),
        ((X, W), {"strides": {1, 2}}, "strides is a set"),
        ((X, W), {"strides": range(2**40)}, "entries"),
        ((X, W), {"data_format": "NCHW\0"}, "null character"),
        ((X, W), {"backend": "tpu"}, "tpu"),
        ((X, W), {"backend": 3}, "backend must be a str"),
        ((X, W), {"layout": "CHWN"}, "CHWN"),
        ((X, W), {"threads": -1}, "threads"),
        ((X, W), {"allow_tf32": "yes"}, "allow_tf32"),
        ((X, W), {"allow_winograd": 2}, "allow_winograd"),
        ((X, W), {"outputs": ["y"]}, 'unknown output "y"'),
        ((X, W), {"outputs": []}, "no output"),
        ((X, W), {"out": (None,)}, "no array"),
        ((X, W), {"out": (Y, Y)}, "out has 2 entries"),
        ((X, W), {"out": np.zeros(3)}, "out"),
        ((X, W.astype(np.float32)), {}, "float32"),
    ],
)
def test_every_refusal_is_an_error_that_names_its_cause(inputs, keywords, message):
    with pytest.raises(lk.Error, match=f"conv2d.*{message}"):
        lk.conv2d(*inputs, **keywords)


def test_an_error_has_a_status_and_survives_pickling():
    with pytest.raises(lk.Error, match="conv2d") as caught:
        lk.call("conv2", X, W)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (str(copy), copy.status) == (str(caught.value), "not_found")


@pytest.mark.parametrize("op", random_calls.FORWARD_OPS)
def test_random_calls_agree_with_the_reference_backend(op):
    for seed in range(10):
        call = random_calls.random_call(op, seed)
        outputs = random_calls.forward(call, backend="reference")
        random_calls.assert_close(random_calls.forward(call), outputs, call)
        arguments = (call, outputs, random_calls.like(outputs[0], seed))
        expected = random_calls.gradients(*arguments, backend="reference")
        random_calls.assert_close(random_calls.gradients(*arguments), expected, call)


def test_batch_norm_leaves_out_absent_statistics_and_updates_given_ones_in_place():
    x, mean, variance = np.array([[1.0], [3.0]]), np.zeros(1), np.full(1, 3.0)
    assert [result.tolist() for result in lk.batch_norm(x, epsilon=0)] == [[[-1], [1]], [2], [1]]
    names = ["out", "mean_out", "variance_out"]
    y, _, _ = lk.batch_norm(x, mean, variance, momentum=0.5, outputs=names, out=(None, mean, variance))
    assert (y.shape, mean[0], variance[0]) == ((2, 1), 1, 2)
