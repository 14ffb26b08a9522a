"""detops.h. A kernel's struct has a member for each argument of its plan, and one for each named dimension."""

import re
import sys
from collections.abc import Iterable

from msgspec.structs import asdict

from tvm_detops.compiler.c import rules, text, values
from tvm_detops.spec.plans import Plan
from tvm_detops.spec.plans.detection import DetectionPlan, Table
from tvm_detops.spec.plans.heads import GEOMETRY, ROLES, HeadsPlan
from tvm_detops.spec.plans.sources import BOX_FORMATS
from tvm_detops.spec.registry import KERNELS, Kernel
from tvm_detops.spec.signature import SCRATCH, Part, Scalar, Signature, Tensor
from tvm_detops.spec.version import __version__

HEADER = "detops.h"
OPEN_C, CLOSE_C = '#ifdef __cplusplus\nextern "C" {\n#endif', "#ifdef __cplusplus\n}\n#endif"
_SPLIT_NOTES = {
    "part": "each of 0 to parts - 1, on any threads with one scratch; after all those, `parts`, which gives the result",
    "parts": "0 or 1 for a call that does the whole job",
}


def entry(kernel: str) -> str:
    return f"detops_kernel_{kernel}"


def members(plan: Plan) -> Signature:
    return tuple(one for one in plan.arguments if one != SCRATCH)


def size_member(dimension: str) -> str:
    """With a prefix, since a dimension may have the name of a tensor."""
    return f"n_{dimension}"


def size_members(plan: Plan) -> list[str]:
    extents = [extent for one in members(plan) if isinstance(one, Tensor) for extent in one.shape]
    return [size_member(extent) for extent in dict.fromkeys(extents) if isinstance(extent, str)]


def library_header(target: str, kernels: Iterable[str]) -> str:
    blocks = [
        text.comment("Detection operators. Link with -ldetops. `detops build` writes this file, so do not edit it."),
        "#ifndef DETOPS_H\n#define DETOPS_H",
        "#include <stddef.h>\n#include <stdint.h>",
        OPEN_C,
        f"#define DETOPS_VERSION {text.string(__version__)}\n#define DETOPS_TARGET {text.string(target)}",
        text.fixed_source("common.h").rstrip(),
        *(_declare(KERNELS[kernel]) for kernel in kernels),
        CLOSE_C,
        "#endif",
    ]
    return "\n\n".join(blocks) + "\n"


def _declare(kernel: Kernel) -> str:
    name, plan = entry(kernel.name), kernel.plan
    checked = [rule.meaning or rule.condition for rule in (*rules.stated_rules(plan), *values.stated_rules(plan))]
    lines = [
        text.comment(
            f"{kernel.name}, for {', '.join(kernel.operators)}.",
            *(paragraph for part in rules.parts(plan) for paragraph in _describe(part)),
            *["\n  ".join(["Checked:", *checked])] * bool(checked),
        ),
        f"#define DETOPS_HAS_{kernel.name.upper()} 1",
        f"typedef struct {name}_args {{",
        *(f"  int32_t {size};" for size in size_members(plan)),
        *(f"  {_member(plan, one)}" for one in members(plan)),
        f"}} {name}_args;",
        f"int64_t {name}_scratch(const {name}_args* args);",
        f"int64_t {name}(const {name}_args* args, void* scratch, size_t scratch_bytes);",
        f"const char* {name}_variant(const {name}_args* args);",
    ]
    return "\n".join(lines)


def _describe(part: Part) -> list[str]:
    """The stage's docstring, after its name and what was compiled in."""
    kind = type(part)
    own, module = (_paragraphs(holder.__doc__ or "") for holder in (kind, sys.modules[kind.__module__]))
    # These two leave it to their modules to say what their arguments mean.
    if isinstance(part, DetectionPlan):
        return module[1:]
    if not own[0]:
        return []
    options = [f"{key} = {value}" for key, value in asdict(part).items() if isinstance(value, str | bool)]
    title = kind.__name__ + f" ({', '.join(options)})" * bool(options)
    return [f"{title}: {own[0]}", *own[1:], *module[1:] * isinstance(part, HeadsPlan)]


def _paragraphs(doc: str) -> list[str]:
    """Each on one line, but for the items of a list."""
    doc = doc.replace("`ROLES`", f"({', '.join(ROLES)})").replace("`BOX_FORMATS`", f"({', '.join(BOX_FORMATS)})")
    return [re.sub(r"\n *(?=[^ -])", " ", paragraph).strip() for paragraph in re.split(r"\n\s*\n", doc)]


def _member(plan: Plan, one: Tensor | Scalar) -> str:
    if isinstance(one, Scalar):
        meanings = ", ".join(f"{value}: {meaning}" for value, meaning in enumerate(rules.choices(plan, one.name)))
        meanings = _SPLIT_NOTES.get(one.name, meanings)
        return f"{text.c_type(one.dtype)} {one.name};" + f" /* {meanings} */" * bool(meanings)
    shape = "".join(f"[{size_member(extent) if isinstance(extent, str) else extent}]" for extent in one.shape) or "[1]"
    columns = [column for part in rules.parts(plan) if isinstance(part, Table) for column in part.columns]
    contents = {
        "geometry": ", ".join(GEOMETRY),
        "pictures": "each as a detops_geometry",
        "image_sizes": "height, width",
        **{name: fields if isinstance(fields, str) else ", ".join(fields) for name, fields, *_ in columns},
    }
    notes = [shape, contents.get(one.name), "output" * one.is_output, "optional" * rules.is_optional(one)]
    return (
        f"{'const ' * (not one.is_output)}{text.c_type(one.dtype)}* {one.name}; /* {'; '.join(filter(None, notes))} */"
    )
