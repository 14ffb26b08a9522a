"""detops.h. A kernel's struct has a member for each argument of its plan, and one for each named dimension."""

import re
from collections.abc import Iterable, Iterator

from msgspec.structs import asdict

from tvm_detops.compiler.c import text
from tvm_detops.spec.registry import KERNELS
from tvm_detops.spec.rules import Rule, names_in, size_name
from tvm_detops.spec.settings import Scalar
from tvm_detops.spec.signature import SCRATCH, Plan, Signature, Stage, Tensor
from tvm_detops.spec.variants import Kernel
from tvm_detops.spec.version import __version__

HEADER = "detops.h"
OPEN_C, CLOSE_C = '#ifdef __cplusplus\nextern "C" {\n#endif', "#ifdef __cplusplus\n}\n#endif"


def entry(kernel: str) -> str:
    return f"detops_kernel_{kernel}"


def members(plan: Plan) -> Signature:
    return tuple(one for one in plan.arguments if one != SCRATCH)


def size_members(plan: Plan) -> list[str]:
    extents = [extent for one in members(plan) if isinstance(one, Tensor) for extent in one.shape]
    return [size_name(extent) for extent in dict.fromkeys(extents) if isinstance(extent, str)]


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
    lines = [
        text.comment(f"{kernel.name}, for {', '.join(kernel.operators)}.", *_describe(plan), *_checked(plan)),
        f"#define DETOPS_HAS_{kernel.name.upper()} 1",
        f"typedef struct {name}_args {{",
        *(f"  int32_t {size};" for size in size_members(plan)),
        *(f"  {_member(one)}" for one in members(plan)),
        f"}} {name}_args;",
        f"int64_t {name}_scratch(const {name}_args* args);",
        f"int64_t {name}(const {name}_args* args, void* scratch, size_t scratch_bytes);",
        f"const char* {name}_variant(const {name}_args* args);",
    ]
    return "\n".join(lines)


def _describe(stage: Stage) -> Iterator[str]:
    """The docstring of a plan and of each stage inside it, after its name and what was compiled in."""
    fields = asdict(stage)
    if doc := type(stage).__doc__:
        options = ", ".join(f"{key} = {value}" for key, value in fields.items() if isinstance(value, str | bool))
        title = f"{type(stage).__name__} ({options})" if options else type(stage).__name__
        # Each paragraph goes on one line, but for the items of a list.
        yield from (re.sub(r"\n *(?=[^ -])", " ", one).strip() for one in re.split(r"\n\s*\n", f"{title}: {doc}"))
    for inner in fields.values():
        if isinstance(inner, Stage):
            yield from _describe(inner)


def _checked(plan: Plan) -> Iterator[str]:
    """A rule that reads a tensor is put in words, since it calls a function that is private to the library."""
    tensors, lines = {one.name for one in plan.arguments if isinstance(one, Tensor)}, []
    for rule in plan.rules:
        if isinstance(rule, Rule) and tensors & names_in(rule.condition):
            lines.append(rule.meaning)
        else:
            lines.append(text.in_c(rule.condition, {}))
    if lines:
        yield "\n  ".join(["Checked:", *lines])


def _member(one: Tensor | Scalar) -> str:
    if isinstance(one, Scalar):
        return f"{text.c_type(one.dtype)} {one.name}; /* {one.domain.meaning} */"
    shape = "".join(f"[{size_name(extent) if isinstance(extent, str) else extent}]" for extent in one.shape) or "[1]"
    notes = shape, one.note, "output" if one.is_output else "", "optional" if one.is_optional else ""
    qualifier = "" if one.is_output else "const "
    return f"{qualifier}{text.c_type(one.dtype)}* {one.name}; /* {'; '.join(filter(None, notes))} */"
