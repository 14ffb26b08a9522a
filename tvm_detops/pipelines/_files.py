"""Pipeline files."""

import os
from dataclasses import MISSING, fields, replace
from pathlib import Path
from typing import Any, TypeVar

from tvm_detops.ops import _attributes as check
from tvm_detops.pipelines._yolo import YoloHead, YoloPipeline
from tvm_detops.spec.errors import suggestion
from tvm_detops.spec.toml_file import read_toml

FORMAT_VERSION = 1
FAMILIES = ("yolo_anchors",)
OVERRIDES = (
    "score_threshold",
    "iou_threshold",
    "max_detections",
    "multi_label",
    "class_agnostic",
    "pre_nms_top_k",
    "padded",
)
_PIPELINE_KEYS = ["format_version", "family", *(one.name for one in fields(YoloPipeline) if one.name != "padded")]

Record = TypeVar("Record", YoloHead, YoloPipeline)


def load_pipeline(path: str | os.PathLike[str], **overrides: Any) -> YoloPipeline:
    """The pipeline that a TOML file describes.

    `score_threshold`, `iou_threshold`, `max_detections`, `multi_label`, `class_agnostic` and `pre_nms_top_k` override
    the file's values. `padded=True` asks for results of a fixed size.
    """
    for name in overrides:
        if name not in OVERRIDES:
            raise TypeError(f"load_pipeline cannot override {name!r}; {suggestion(name, OVERRIDES)}")
    table = read_toml(Path(path))
    try:
        pipeline = _read_pipeline(table)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path}: {error}") from None
    return replace(pipeline, **overrides)


def _read_pipeline(table: dict[str, Any]) -> YoloPipeline:
    version = check.integer("format_version", table.pop("format_version", FORMAT_VERSION), 1)
    if version > FORMAT_VERSION:
        raise ValueError(f"format_version {version} is newer than this tvm_detops reads ({FORMAT_VERSION})")
    _refuse_unknown(table, _PIPELINE_KEYS)
    if "heads" in table:
        if not isinstance(table["heads"], list) or not all(isinstance(head, dict) for head in table["heads"]):
            raise ValueError("heads must be a list of tables: start each head with a line [[heads]]")
        table["heads"] = [_read_head(index, head) for index, head in enumerate(table["heads"])]
    if "family" not in table:
        raise ValueError(f"the key 'family' is missing; choose from {', '.join(FAMILIES)}")
    check.one_of("family", table.pop("family"), FAMILIES)
    return _create(YoloPipeline, table)


def _read_head(index: int, table: dict[str, Any]) -> YoloHead:
    try:
        for key in table:
            if key in _PIPELINE_KEYS:
                raise ValueError(f"{key!r} is a key of the whole pipeline, so it must stand above the first [[heads]]")
        _refuse_unknown(table, [one.name for one in fields(YoloHead)])
        return _create(YoloHead, table)
    except (TypeError, ValueError) as error:
        raise ValueError(f"heads[{index}]: {error}") from None


def _refuse_unknown(table: dict[str, Any], known: list[str]) -> None:
    for key in table:
        if key not in known:
            raise ValueError(f"unknown key {key!r}; {suggestion(key, known)}")


def _create(kind: type[Record], table: dict[str, Any]) -> Record:
    for one in fields(kind):
        if one.default is MISSING and one.name not in table:
            raise ValueError(f"the key {one.name!r} is missing")
    return kind(**table)
