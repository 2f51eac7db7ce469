from typing import Any

import numpy as np
import paddle

from .. import paddle_ops
from ..cases import Case
from . import Call, Side, Unsupported


class Contestant(Side):
    def __init__(self, device: str, threads: int) -> None:
        self.device = device
        self.version = f"Paddle {paddle.__version__}"
        paddle.set_device(device)
        paddle.base.core.set_num_threads(threads)

    def bind(self, case: Case) -> Call:
        if case.layer_set == "ops":
            raise Unsupported("it is not timed on these ops")
        try:
            return self._bind(case)
        except RuntimeError as error:
            if "is not registered" not in str(error):
                raise
            raise Unsupported(f"no {case.dtype} kernel") from None

    def _bind(self, case: Case) -> Call:
        if case.is_fused:
            raise Unsupported("its fused convolution is for GPUs")
        self.compared = 1 if case.is_norm and case.direction == "forward" else None
        x, *others = case.inputs()
        inputs = [self._tensor(x, case, image=True), *(self._tensor(array, case) for array in others)]
        attrs = case.attrs | ({"data_format": "NHWC"} if case.channels_last else {})
        forward = paddle_ops.bind(case.op, inputs[0], attrs)

        def run_forward() -> Any:
            results = forward(*inputs)
            return results if isinstance(results, tuple | list) else (results,)

        leaves = [tensor for tensor in inputs if tensor.is_floating_point()]
        for leaf in leaves:
            leaf.stop_gradient = case.direction == "forward"
        out = run_forward()[0]
        self.filter_shape = case.layer.get("filter")
        if case.direction == "forward":
            return run_forward
        shape = [out.shape[0], out.shape[-1], *out.shape[1:-1]] if case.channels_last else out.shape
        out_grad = self._tensor(case.out_grad(shape), case, image=True)
        return lambda: paddle.grad(out, leaves, out_grad, retain_graph=True)

    def _tensor(self, array: Any, case: Case, image: bool = False) -> Any:
        if image and case.channels_last:
            array = np.ascontiguousarray(np.moveaxis(array, 1, -1))
        tensor = paddle.to_tensor(array)
        return tensor.astype(case.dtype) if tensor.is_floating_point() else tensor

    def to_numpy(self, tensor: Any, case: Case) -> Any:
        array = tensor.astype("float32").numpy()
        is_image = array.ndim > 3 and list(array.shape) != self.filter_shape
        return np.moveaxis(array, -1, 1) if case.channels_last and is_image else array

    def synchronize(self) -> None:
        if self.device == "gpu":
            paddle.device.synchronize()
