"""The hot loops are NEON, in the assembly that LLVM emits."""

import re

import pytest
from support.covering import slow

from tvm_detops.runtime.targets import load_target
from tvm_detops.schedules.spaces import default_knobs, search_space
from tvm_detops.spec.registry import KERNELS

# The name of each operation on whole registers, on aarch64 and on armv7.
NEON = {
    "float maximum": (r"fmax\s+v\d+\.4s", r"vmax\.f32\s+q"),
    "byte maximum": (r"umax\s+v\d+\.16b", r"vmax\.u8\s+q"),
    "float minimum": (r"fmin\s+v\d+\.4s", r"vmin\.f32\s+q"),
    "float product": (r"fmul\s+v\d+\.4s", r"vmul\.f32\s+q"),
    "key comparison": (r"cmgt\s+v\d+\.4s", r"vcgt\.s32\s+q"),
    "mask test": (r"umaxp\s+v", r"vpmax\.u32"),
}
# For each kernel, its hot loops, as the fewest of each operation that one run of straight code has.
HOT_LOOPS = {
    "multiclass_nms": {"scan": {"float maximum": 7, "mask test": 1}},
    "decoded_pipeline_float32": {"scan": {"float maximum": 16}},
    "decoded_pipeline_q8": {"scan": {"byte maximum": 16}},
    "yolo_box": {"sigmoid": {"float product": 10}},
    "nms": {"sort": {"key comparison": 8}, "overlap": {"float minimum": 2, "float product": 1, "mask test": 1}},
}


def _assembly(kernel, target):
    from tvm_detops.compiler.lowering import compile_variant

    variant = KERNELS[kernel].variants[0]
    return compile_variant(variant, target, default_knobs(search_space(variant, target))).inspect_source("asm")


@pytest.mark.parametrize("kernel", HOT_LOOPS)
@pytest.mark.parametrize("name", ["aarch64", slow("armv7")])
def test_hot_loops_are_neon(name, kernel):
    assembly = _assembly(kernel, load_target(name))
    assert not re.search(r"\b(fml[as]|fn?m(add|sub)|vfn?m[as])\b", assembly), "a multiplication was fused"
    blocks = re.split(r"^\.LBB\w+:", assembly, flags=re.MULTILINE)
    for loop, needs in HOT_LOOPS[kernel].items():
        patterns = {NEON[operation][name == "armv7"]: least for operation, least in needs.items()}
        assert any(all(len(re.findall(one, block)) >= patterns[one] for one in patterns) for block in blocks), loop


@pytest.mark.parametrize("name", [slow("cortex-a53"), slow("cortex-a72"), "cortex-a76"])
def test_a_board_lists_the_features_of_its_core_and_uses_neon(name):
    assert re.search(NEON["mask test"][0], _assembly("nms", load_target(name)))
