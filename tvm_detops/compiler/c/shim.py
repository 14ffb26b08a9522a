"""The C source that stands between detops.h and the compiled variants."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from tvm_detops.compiler.c import rules, text, values
from tvm_detops.compiler.c.header import entry, members, size_member, size_members
from tvm_detops.spec.limits import MAX_BOXES
from tvm_detops.spec.plans import Plan
from tvm_detops.spec.plans.heads import MAX_TENSORS, ROLES
from tvm_detops.spec.registry import KERNELS
from tvm_detops.spec.signature import SPLIT, Scalar, Tensor
from tvm_detops.spec.variants import LARGEST, Variant

FIXED_SOURCES = ("cpu.c", "runtime.c", "geometry.c", "values.c", "nms.c")
EXPORTS = "{ global: detops_*; local: *; };\n"
_SCALAR_KINDS = {"int32": "INTEGER", "float32": "REAL", "float64": "WIDE_REAL"}
_CODES = {"i": "CODE_INT", "u": "CODE_UINT", "f": "CODE_FLOAT"}


def shim_source(cpu_features: Sequence[str], variants: Sequence[Variant]) -> str:
    kernels = list(dict.fromkeys(variant.kernel for variant in variants))
    band_ends = {one.shapes["boxes"][1] for one in variants if one.kernel.startswith("nms") and "boxes" in one.shapes}
    constants = {
        "CPU_FEATURES": text.string("".join(f" {feature}" for feature in cpu_features)),
        "CPU_FEATURE_LIST": "".join(f"{text.string(feature)}, " for feature in cpu_features),
        "MAX_ARGUMENTS": max(len(kernel.plan.arguments) for kernel in KERNELS.values()),
        "MAX_BOXES": MAX_BOXES,
        "MAX_TENSORS": MAX_TENSORS,
        "ROLES": len(ROLES),
        **{f"ROLE_{role.upper()}": position for position, role in enumerate(ROLES)},
        "NMS_BAND_ENDS": "".join(f"{end}, " for end in sorted(band_ends)),
    }
    lines = [
        *(f"#define {name} {value}" for name, value in constants.items()),
        *map(text.fixed_source, FIXED_SOURCES),
        *(line for kernel in kernels for line in _define(kernel, [one for one in variants if one.kernel == kernel])),
    ]
    return "\n".join(lines) + "\n"


def _define(kernel: str, variants: Sequence[Variant]) -> Iterator[str]:
    name, plan = entry(kernel), KERNELS[kernel].plan
    struct, typed = f"{name}_args", f"  const {name}_args* a = args;"
    yield from (f"packed_function __tvm_ffi_{variant.symbol};" for variant in variants)
    yield f"static const argument arguments_of_{kernel}[] = {{"
    yield from (f"  {{{_describe(struct, one)}}}," for one in members(plan))
    yield "};"

    for function, module in (("check", rules), ("check_values", values)):
        yield from (f"static int {function}_{kernel}(const void* args) {{", typed)
        for rule in (*module.plain_rules(plan), *module.stated_rules(plan)):
            yield f"  if (!({_over_members(plan, rule.condition)})) return {rule.error};"
        yield "  return 0;\n}"

    yield from (f"static const variant* choose_{kernel}(const void* args) {{", typed)
    for variant in sorted(variants, key=_looseness):
        yield f"  static const variant {variant.symbol} = {{{text.string(variant.name)}, __tvm_ffi_{variant.symbol}}};"
        yield f"  if ({_accepts(plan, variant)}) return &{variant.symbol};"
    yield "  return NULL;\n}"

    table, own = f"arguments_of_{kernel}", f"&kernel_{kernel}"
    functions = ", ".join(f"{name}_{kernel}" for name in ("check", "check_values", "choose"))
    part = members(plan).index(SPLIT[0]) if plan.can_split else -1
    yield f"static const kernel kernel_{kernel} = {{{table}, COUNT({table}), {part}, {functions}}};"
    yield f"int64_t {name}_scratch(const {struct}* a) {{ return scratch_for({own}, a); }}"
    yield f"int64_t {name}(const {struct}* a, void* scratch, size_t bytes) {{ return run({own}, a, scratch, bytes); }}"
    yield f"const char* {name}_variant(const {struct}* a) {{ return variant_for({own}, a); }}\n"


def _looseness(variant: Variant) -> tuple[int, int]:
    """The order in which `best_variant` prefers them."""
    return -len(variant.shapes), sum(most - least for least, most in variant.shapes.values())


def _accepts(plan: Plan, variant: Variant) -> str:
    settings, tests = {one.name for one in plan.arguments if isinstance(one, Scalar)}, []
    for name, (least, most) in variant.shapes.items():
        member = f"a->{name if name in settings else size_member(name)}"
        tests += [f"{member} >= {least}", *[f"{member} <= {most}"] * (most < LARGEST)]
    return " && ".join(tests) or "1"


def _describe(struct: str, one: Tensor | Scalar) -> str:
    """As an `argument` of runtime.c."""
    offset = f".offset = offsetof({struct}, {one.name})"
    if isinstance(one, Scalar):
        return f"{_SCALAR_KINDS[one.dtype]}, {offset}"
    dtype, kind = np.dtype(one.dtype), "OUTPUT" if one.is_output else "INPUT"
    extents = [f"offsetof({struct}, {size_member(n)})" if isinstance(n, str) else str(-n) for n in one.shape]
    facts = f"{kind}, {int(rules.is_optional(one))}, {_CODES[dtype.kind]}, {8 * dtype.itemsize}, {len(one.shape)}"
    return f"{facts}, {offset}, {{{', '.join(extents) or 0}}}"


def _over_members(plan: Plan, condition: str) -> str:
    integers = [*size_members(plan), *(one.name for one in members(plan) if one == Scalar(one.name, "int32"))]
    spelled = {one.name: f"a->{one.name}" for one in members(plan)} | {name: f"(int64_t)a->{name}" for name in integers}
    return re.sub(r"\w+", lambda word: spelled.get(word[0], word[0]), condition)
