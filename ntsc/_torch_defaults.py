"""Computing as under torch's own defaults, whatever the caller has set, and without changing them for other threads."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

OF_FLOATS = {torch.empty, torch.eye, torch.linspace, torch.logspace, torch.ones, torch.rand, torch.randn, torch.zeros}
OF_GIVEN_VALUES = {torch.arange, torch.as_tensor, torch.asarray, torch.full, torch.scalar_tensor, torch.tensor}
OF_INTEGERS = {torch.randint, torch.randperm, torch.tril_indices, torch.triu_indices}
CONSTRUCTORS = OF_FLOATS | OF_GIVEN_VALUES | OF_INTEGERS
CASTS = {torch.Tensor.double, torch.Tensor.half, torch.Tensor.bfloat16}


@contextmanager
def torch_defaults() -> Iterator[None]:
    """In this thread: gradients on, no autocast, and new tensors in float32 on the CPU unless they say otherwise."""
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        for device in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            stack.enter_context(torch.autocast(device, enabled=False))
        probe = torch.empty(0)
        # The mode costs microseconds for each operation, so it is on only where it is needed.
        if probe.dtype != torch.float32 or not probe.is_cpu:
            stack.enter_context(Float32OnCpu())
        yield


class Float32OnCpu(TorchFunctionMode):
    """Stands in for `torch.set_default_dtype`, which would act on the whole process."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if func in CONSTRUCTORS and kwargs.get("device") is None:
            kwargs["device"] = args[0].device if args and isinstance(args[0], torch.Tensor) else "cpu"
        if func in OF_FLOATS and kwargs.get("dtype") is None and kwargs.get("out") is None:
            kwargs["dtype"] = torch.float32
        result = func(*args, **kwargs)
        default = torch.get_default_dtype()
        if default == torch.float32 or not isinstance(result, torch.Tensor) or result.dtype != default:
            return result
        if func in CASTS or _mentions([*args, *kwargs.values()], default):
            return result
        # Python's floats, and arithmetic on integer tensors, took the default.
        return func(*args, **{**kwargs, "dtype": torch.float32}) if func in OF_GIVEN_VALUES else result.float()


def _mentions(value: Any, dtype: torch.dtype) -> bool:
    if isinstance(value, list | tuple):
        return any(_mentions(each, dtype) for each in value)
    if isinstance(value, np.ndarray | np.generic):
        return f"torch.{value.dtype}" == str(dtype)
    return getattr(value, "dtype", value) is dtype
