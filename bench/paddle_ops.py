"""Our forward ops as calls of Paddle's kernels, for the benchmark and the differential tests.

Lists have one entry per axis.
"""

from collections.abc import Callable
from typing import Any

import paddle
from paddle import _C_ops

from .sides import Unsupported

# The attributes that each kernel takes after its tensors, in its order.
_WINDOW = "strides paddings padding_algorithm"
_POOL = "kernel_size strides paddings ceil_mode exclusive data_format pooling_type global_pooling adaptive"
_SIGNATURES = {
    "conv2d": f"{_WINDOW} dilations groups data_format",
    "conv3d depthwise_conv2d depthwise_conv2d_bias depthwise_conv3d_bias": (
        f"{_WINDOW} groups dilations data_format"
    ),
    "conv2d_transpose conv3d_transpose depthwise_conv2d_transpose": (
        "strides paddings output_padding output_size padding_algorithm groups dilations data_format"
    ),
    "pool2d pool3d": f"{_POOL} padding_algorithm",
    "lp_pool2d": f"{_POOL} padding_algorithm norm_type",
    "max_pool2d_with_index max_pool3d_with_index": (
        "kernel_size strides paddings global_pooling adaptive ceil_mode"
    ),
    "fractional_max_pool2d fractional_max_pool3d": "output_size kernel_size random_u return_mask",
    "unpool unpool3d": "ksize strides paddings output_size data_format",
    "unfold": "kernel_sizes strides paddings dilations",
    "fold": "output_sizes kernel_sizes strides paddings dilations",
    "strided_slice": "axes starts ends strides",
}
SIGNATURES = {op: names.split() for ops, names in _SIGNATURES.items() for op in ops.split()}


def bind(op: str, x: Any, attrs: dict[str, Any]) -> Callable[..., Any]:
    """Return a function of the op's inputs, the first of which is like `x`."""
    rank = 3 if x.ndim == 5 else 2
    channels_last = attrs.get("data_format", "NCHW").endswith("C")
    channels = x.shape[-1 if channels_last else 1] if x.ndim > 1 else 1
    if op.endswith("_norm"):
        return _normalization(op, channels, x.dtype, attrs.get("groups"), attrs.get("data_format", "NCHW"))
    defaults = {
        "strides": [1] * rank,
        "dilations": [1] * rank,
        "paddings": [0] * (4 if op.endswith("fold") else rank),
        "kernel_size": [0 if op.startswith("fractional") else 1] * rank,
        "ksize": [1] * rank,
        "padding_algorithm": "EXPLICIT",
        "groups": channels if op.startswith("depthwise") else 1,
        "output_padding": [],
        "output_size": [],
        "pooling_type": "lp",
        "norm_type": 2.0,
        "exclusive": True,
        "return_mask": True,
        "ceil_mode": False,
        "adaptive": False,
        "global_pooling": False,
        "data_format": "NCHW",
    }
    if op.endswith("_bias") and x.place.is_cpu_place():
        # These fused kernels exist only on the GPU. This is what paddle.nn.functional does without them.
        op = "depthwise_conv2d" if rank == 2 else "conv3d"
    names = SIGNATURES[op]
    for name, value in attrs.items():
        if name not in names and value != defaults.get(name):
            raise Unsupported(f"{op} has no {name}")
    if channels_last and op.startswith("unpool"):
        raise Unsupported(f"{op} has no channels last")

    given = defaults | attrs
    if rank == 3:
        given["data_format"] = "NDHWC" if channels_last else "NCDHW"
    if op == "conv3d_transpose" and channels_last:
        given["data_format"] = "NHWC"  # this kernel reads "NDHWC" as channels first
    kernel, arguments = getattr(_C_ops, op), [given[name] for name in names]
    if op == "strided_slice":
        return lambda x: kernel(x, *arguments).contiguous()
    if "conv" not in op or op.endswith("_bias"):
        return lambda *tensors: kernel(*tensors, *arguments)

    def convolve(x: Any, weight: Any, bias: Any = None) -> Any:
        out = kernel(x, weight, *arguments)
        return out if bias is None else out + bias.reshape([-1] if channels_last else [-1] + [1] * rank)

    return convolve


def _normalization(
    op: str, channels: int, dtype: Any, groups: int | None, data_format: str
) -> Callable[..., Any]:
    """A function of x, scale and bias, in training mode."""
    if dtype not in (paddle.float32, paddle.float64):
        raise Unsupported("no 16-bit normalisation")
    if op == "group_norm":
        return lambda *tensors: _C_ops.group_norm(*tensors, 1e-5, groups, data_format)
    if op == "instance_norm":
        if data_format != "NCHW":
            raise Unsupported("instance_norm has no channels last")
        return lambda *tensors: _C_ops.instance_norm(*tensors, 1e-5)
    running = paddle.zeros([channels], dtype), paddle.ones([channels], dtype)
    return lambda x, *affine: _C_ops.batch_norm(
        x, *running, *affine, False, 0.9, 1e-5, data_format, False, False
    )
