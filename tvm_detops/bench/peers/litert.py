"""LiteRT, on a model of one operator, which is written here so that TensorFlow is not needed."""

from typing import Any

from tvm_detops.bench.measure import Implementation
from tvm_detops.ops._inputs import unwrapped
from tvm_detops.workloads.request import Request

INPUTS, OUTPUTS = [0, 1, 2], [3, 4, 5, 6]


def _model(call: Request) -> bytes:
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema
    from flatbuffers import flexbuffers

    def table(kind: str, **fields: Any) -> Any:
        made = getattr(schema, f"{kind}T")()
        vars(made).update(fields)
        return made

    def describe(tensor: Any) -> Any:
        values = unwrapped(tensor)
        made = table("Tensor", shape=list(values.shape), type=getattr(schema.TensorType, values.dtype.name.upper()))
        if values is not tensor:
            made.quantization = table("QuantizationParameters", scale=[tensor.scale], zeroPoint=[tensor.zero_point])
        return made

    custom, ends = schema.BuiltinOperator.CUSTOM, {"inputs": INPUTS, "outputs": OUTPUTS}
    name = "TFLite_Detection_PostProcess"
    code = table("OperatorCode", builtinCode=custom, deprecatedBuiltinCode=custom, customCode=name)
    operator = table("Operator", customOptions=list(flexbuffers.Dumps(call.attributes)), **ends)
    tensors = [*map(describe, call.tensors), *(table("Tensor", shape=[]) for _ in OUTPUTS)]
    graph = table("SubGraph", tensors=tensors, operators=[operator], **ends)
    model = table("Model", version=3, operatorCodes=[code], subgraphs=[graph], buffers=[table("Buffer")])
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def detection_postprocess(call: Request) -> Implementation:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES  # no delegate has this operator
    interpreter = Interpreter(model_content=_model(call), num_threads=1, experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()
    for index, tensor in zip(INPUTS, call.tensors, strict=True):
        interpreter.set_tensor(index, unwrapped(tensor))
    return Implementation(interpreter.invoke, lambda _: [*map(interpreter.get_tensor, OUTPUTS)])
