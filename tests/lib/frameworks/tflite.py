"""LiteRT, on a model of one operator."""

import numpy as np
import pytest
from references.storage import Quantized

flatbuffers = pytest.importorskip("flatbuffers")
flexbuffers = pytest.importorskip("flatbuffers.flexbuffers")
schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
Interpreter = pytest.importorskip("ai_edge_litert.interpreter").Interpreter


def _table(kind, **fields):
    table = getattr(schema, f"{kind}T")()
    vars(table).update(fields)
    return table


def _as_unsigned(tensor):
    """The operator takes no int8, so that is shifted to the uint8 of the same values."""
    if isinstance(tensor, Quantized) and tensor.data.dtype == np.int8:
        return Quantized(tensor.data.view(np.uint8) ^ 128, tensor.scale, tensor.zero_point + 128)
    return tensor


def _declare(tensor):
    if not isinstance(tensor, Quantized):
        return _table("Tensor", shape=list(tensor.shape), type=schema.TensorType.FLOAT32)
    quantization = _table("QuantizationParameters", scale=[tensor.scale], zeroPoint=[tensor.zero_point])
    return _table("Tensor", shape=list(tensor.data.shape), type=schema.TensorType.UINT8, quantization=quantization)


def _model(tensors, options):
    ends, custom = {"inputs": [0, 1, 2], "outputs": [3, 4, 5, 6]}, schema.BuiltinOperator.CUSTOM
    code = _table(
        "OperatorCode", builtinCode=custom, deprecatedBuiltinCode=custom, customCode="TFLite_Detection_PostProcess"
    )
    operator = _table("Operator", customOptions=list(flexbuffers.Dumps(options)), **ends)
    declared = [_declare(tensor) for tensor in (*tensors, *np.zeros(4, np.float32))]
    graph = _table("SubGraph", tensors=declared, operators=[operator], **ends)
    model = _table("Model", version=3, operatorCodes=[code], subgraphs=[graph], buffers=[_table("Buffer")])
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def detection_postprocess(*tensors, **options):
    """Rows that LiteRT leaves uninitialised are zeroed."""
    tensors = [_as_unsigned(tensor) for tensor in tensors]
    interpreter = Interpreter(model_content=_model(tensors, options), num_threads=1)
    interpreter.allocate_tensors()
    for index, tensor in enumerate(tensors):
        interpreter.set_tensor(index, tensor.data if isinstance(tensor, Quantized) else tensor)
    interpreter.invoke()
    *tables, count = map(interpreter.get_tensor, range(3, 7))
    rows_of_each = 1 if options["use_regular_nms"] else options["max_classes_per_detection"]
    detection, rank = np.divmod(np.arange(tables[0].shape[1]), rows_of_each)
    for table in tables:
        table[0, (detection >= count) | (rank >= options["num_classes"])] = 0
    return *tables, count
