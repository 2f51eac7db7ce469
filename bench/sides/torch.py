from typing import Any

import torch

from .. import torch_ops
from ..cases import Case, digest
from . import GPU_ARITHMETIC, Call, Side, Unsupported


def to_tensor(array: Any, case: Case, device: str) -> Any:
    tensor = torch.from_numpy(array).to(device)
    tensor = tensor.to(getattr(torch, case.dtype)) if tensor.is_floating_point() else tensor.long()
    if case.channels_last and tensor.ndim > 3:
        return tensor.to(memory_format=torch.channels_last if tensor.ndim == 4 else torch.channels_last_3d)
    return tensor


def digest_in_place(tensor: Any) -> list[float]:
    """The digest, computed on the tensor's own device."""
    return digest(tensor.detach().float(), lambda weights: torch.from_numpy(weights).to(tensor.device))


class Contestant(Side):
    def __init__(self, device: str, threads: int) -> None:
        self.device = "cuda" if device == "gpu" else "cpu"
        self.version = f"PyTorch {torch.__version__}"
        torch.set_num_threads(threads)
        if device == "gpu":
            self.version += f" on {torch.cuda.get_device_name()}"

    def bind(self, case: Case) -> Call:
        torch.backends.cudnn.allow_tf32 = GPU_ARITHMETIC["allow_tf32"]
        torch.backends.cudnn.deterministic = GPU_ARITHMETIC["deterministic"]
        if case.is_fused and case.column != "f32-nchw" and self.device == "cpu":
            raise Unsupported("it has no fused convolution, and only gives the expected results")
        inputs = [to_tensor(array, case, self.device) for array in case.inputs()]
        forward = torch_ops.bind(case.op, inputs[0], case.attrs)
        if case.op.startswith("fractional") and inputs[0].element_size() == 2:
            raise Unsupported("rounds u to 16 bits, which moves the windows")

        def run_forward() -> Any:
            results = forward(*inputs)
            return results if isinstance(results, tuple) else (results,)

        if case.direction == "forward":
            return run_forward
        leaves = [tensor.requires_grad_() for tensor in inputs if tensor.is_floating_point()]
        out = run_forward()[0]
        out_grad = to_tensor(case.out_grad(out.shape), case, self.device)
        node = out.grad_fn
        layout = (
            torch.channels_last if case.channels_last and leaves[0].ndim == 4 else torch.contiguous_format
        )
        # It is the engine that sums the gradient of a broadcast operand.
        broadcasts = case.family == "elementwise" and any(leaf.shape != out.shape for leaf in leaves)
        if broadcasts or any(parent and not hasattr(parent, "variable") for parent, _ in node.next_functions):
            return lambda: torch.autograd.grad(out, leaves, out_grad, retain_graph=True)

        if case.family == "reduction":  # PyTorch gives an expanded view, and we write the gradient out
            return lambda: (node(out_grad).clone(memory_format=layout),)

        # A gradient that is one node is called directly, which spares it the autograd engine's overhead.
        out_grads = [out_grad] + [None] * (len(node._input_metadata) - 1)  # none for a norm's statistics

        @torch.no_grad()
        def run_node() -> Any:
            results = node(*out_grads)
            return results[: len(leaves)] if isinstance(results, tuple) else (results,)

        return run_node

    def digest(self, tensor: Any, case: Case) -> list[float]:
        return digest_in_place(tensor)

    def synchronize(self) -> None:
        if self.device == "cuda":
            torch.cuda.synchronize()
