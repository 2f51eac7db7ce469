import importlib.metadata
from typing import Any

from ..cases import Case
from . import Call, Side, Unsupported


class Contestant(Side):
    """The process in which ONNX Runtime and OpenVINO run whole models. Its only layer is `matmul`."""

    def __init__(self, device: str, threads: int) -> None:
        self.version = f"ONNX Runtime {importlib.metadata.version('onnxruntime')}"
        self.threads = threads

    def bind(self, case: Case) -> Call:
        if (case.op, case.direction, case.dtype) != ("matmul", "forward", "float32"):
            raise Unsupported("only whole models and float32 products are timed")
        import onnxruntime
        from onnx import TensorProto, helper, numpy_helper

        feed = dict(zip("xy", case.inputs(), strict=True))
        constants = [numpy_helper.from_array(feed.pop("y"), "y")] if case.layer.get("constant") else []
        flags = {
            "transA": case.attrs.get("transpose_x", False),
            "transB": case.attrs.get("transpose_y", False),
        }
        # Its optimiser makes this node of a MatMul and its transpositions.
        node = helper.make_node("FusedMatMul", ["x", "y"], ["out"], "product", "", "com.microsoft", **flags)
        inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, feed[name].shape) for name in feed]
        output = helper.make_tensor_value_info("out", TensorProto.FLOAT, None)
        graph = helper.make_graph([node], "product", inputs, [output], constants)
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=9)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        return lambda: session.run(None, feed)

    def to_numpy(self, tensor: Any, case: Case) -> Any:
        return tensor
