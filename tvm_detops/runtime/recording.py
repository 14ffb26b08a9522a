"""What torch does with a call's tensors: it may record the call into a graph, or want its gradients.

torch cannot see into a kernel, so a graph would keep the example's result as a constant. Nothing here imports torch.
"""

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

from tvm_detops.runtime.imported import imported

Function = TypeVar("Function", bound=Callable[..., Any])

ADVICE = (
    "call it on the model's outputs, outside the graph. Only nms, nms_rotated, box_iou_rotated and the operators of "
    "tvm_detops.ops.torchvision can be in one, with tensors for their inputs and plain numbers for the rest"
)


def is_recorded(*values: Any) -> bool:
    """Whether one of them is or holds a tensor, while torch traces, exports, compiles or transforms this code."""
    if (torch := imported("torch")) is None:
        return False
    return _holds_tensor(torch, values) if _is_compiling(torch) else _is_traced(torch, values)


def _is_recent(torch: Any) -> bool:
    """2.3 or later. In an earlier one, only `torch.jit.trace` is seen."""
    return hasattr(torch, "compiler") and hasattr(torch.compiler, "is_dynamo_compiling")


def _is_compiling(torch: Any) -> bool:
    return _is_recent(torch) and torch.compiler.is_dynamo_compiling()


def _is_traced(torch: Any, values: Iterable[Any]) -> bool:
    """By anything but Dynamo, which alone can leave a call out of its graph."""
    if not _is_recent(torch):
        return bool(torch.jit.is_tracing()) and _holds_tensor(torch, values)
    if (
        torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
        or (torch.utils._python_dispatch._is_in_torch_dispatch_mode and _is_in_recording_mode(torch))
    ):
        return _holds_tensor(torch, values)
    for value in values:
        if value is None or type(value) is torch.Tensor or type(value) is np.ndarray:
            continue
        while type(value) in (list, tuple) and value:  # the first will do: a symbolic tensor has no values to freeze
            value = value[0]
        if isinstance(value, (torch.fx.Proxy, torch._subclasses.FakeTensor)):
            return True
    return False


def _is_in_recording_mode(torch: Any) -> bool:
    """Other modes, such as a counter of operations, only watch."""
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    return bool(get_proxy_mode() or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE))


def _holds_tensor(torch: Any, values: Iterable[Any]) -> bool:
    for value in values:
        if isinstance(value, torch.Tensor) or (isinstance(value, (list, tuple)) and _holds_tensor(torch, value)):
            return True
    return False


def refuse_recorded(what: str, *values: Any) -> None:
    """torch.compile only breaks its graph here."""
    if (torch := imported("torch")) is None:
        return
    if _is_compiling(torch):
        from tvm_detops.runtime.torch_uncompiled import call_uncompiled

        call_uncompiled(refuse_recorded, what, *values)
    elif _is_traced(torch, values):
        raise ValueError(f"torch is tracing, exporting, compiling or transforming, and cannot record {what}; {ADVICE}")


def outside_graphs(method: Function, name: str = "") -> Function:
    """torch.compile breaks its graph and leaves the call alone. Whatever else records its tensors is refused.

    The error has this `name`, or else that of the method's object.
    """

    @wraps(method)
    def guarded(*arguments: Any, **options: Any) -> Any:
        if (torch := imported("torch")) is not None:
            if _is_compiling(torch):
                from tvm_detops.runtime.torch_uncompiled import call_uncompiled

                return call_uncompiled(method, *arguments, **options)
            # Dynamo reads a frame that names `np`, even if its tensors are hidden in objects such as a Quantized.
            is_numpy = not options and {np.ndarray, type(None)}.issuperset(map(type, arguments[1:]))
            if not is_numpy and _is_traced(torch, (*arguments, *options.values())):
                refuse_recorded(f"a call of {name or type(arguments[0]).__name__}", *arguments, *options.values())
        return method(*arguments, **options)

    return cast(Function, guarded)


def unscriptable(function: Function) -> Function:
    """torch.jit.script would stop at some line of the function's source, with no word of what to do."""

    def refuse() -> None:
        raise ValueError(
            f"torch.jit.script cannot compile {function.__name__} of tvm_detops; trace or export the model"
        )

    function.__prepare_scriptable__ = refuse  # type: ignore[attr-defined]
    return function


def needs_gradients(value: Any) -> bool:
    if (torch := imported("torch")) is None or not isinstance(value, torch.Tensor):
        return False
    return bool(value.requires_grad and torch.is_grad_enabled()) or has_tangent(torch, value)


def has_tangent(torch: Any, tensor: Any) -> bool:
    """In forward mode, which `no_grad` does not stop."""
    forward = torch.autograd.forward_ad
    return bool(forward._current_level >= 0 and forward.unpack_dual(tensor).tangent is not None)
