"""MNN, on a model of two inputs and a PriorBox. Its Python package has no schema, so fields go by slot number."""

import tempfile
from pathlib import Path

import numpy as np
import pytest

flatbuffers = pytest.importorskip("flatbuffers")
expr = pytest.importorskip("MNN").expr
INPUT, PRIOR_BOX = (34, 21), (50, 33)  # the type of an operator, and the kind of its parameter table
CHILD = "UOffsetTRelative"


def _table(builder, fields):
    builder.StartObject(max(fields) + 1)
    for slot, (kind, value) in fields.items():
        getattr(builder, f"Prepend{kind}Slot")(slot, value, None)
    return builder.EndObject()


def _numbers(builder, values, dtype):
    return CHILD, builder.CreateNumpyVector(np.array(values, dtype))


def _children(builder, offsets):
    builder.StartVector(4, len(offsets), 4)
    for offset in reversed(offsets):
        builder.PrependUOffsetTRelative(offset)
    return CHILD, builder.EndVector()


def _operator(builder, kinds, parameters, name, inputs, output):
    fields = {
        0: _numbers(builder, inputs, np.int32),
        1: ("Uint8", kinds[1]),
        2: (CHILD, _table(builder, parameters)),
        3: (CHILD, name),
        4: _numbers(builder, [output], np.int32),
        5: ("Int32", kinds[0]),
    }
    return _table(builder, fields)


def _model(shapes, attributes):
    builder = flatbuffers.Builder()
    names = [builder.CreateString(name) for name in ("feature", "image", "priors")]
    operators = [
        _operator(builder, INPUT, {0: _numbers(builder, shape, np.int32), 2: ("Int8", 0)}, names[index], [], index)
        for index, shape in enumerate(shapes)
    ]
    fields = [
        *(
            _numbers(builder, attributes[name], "f4")
            for name in ("min_sizes", "max_sizes", "aspect_ratios", "variances")
        ),
        *(("Bool", attributes[name]) for name in ("flip", "clip")),
        *(("Int32", attributes[name]) for name in ("image_width", "image_height", "step_width", "step_height")),
        ("Float32", attributes["offset"]),
    ]
    operators.append(_operator(builder, PRIOR_BOX, dict(enumerate(fields)), names[2], [0, 1], 2))
    builder.Finish(_table(builder, {3: _children(builder, operators), 7: _children(builder, names)}))
    return builder.Output()


def prior_box(feature, image, *, keep_duplicate_ratios, **attributes):
    assert not keep_duplicate_ratios
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "priors.mnn")
        file.write_bytes(_model((feature, image), attributes))
        variables = expr.load_as_dict(str(file))
    for name, shape in ("feature", feature), ("image", image):
        variables[name].write([0.0] * int(np.prod(shape)))
    priors = expr.convert(variables["priors"], expr.NCHW)
    return np.array(priors.read())
