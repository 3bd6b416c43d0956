"""Which form of an operation runs, and how CPU kernels are compiled and called."""

import hashlib
import importlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from functools import cache, wraps
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
import torch
from torch import Tensor

_USE_REFERENCE = ContextVar("use_reference", default=False)
_USE_CUDA_KERNELS = ContextVar("use_cuda_kernels", default=False)
_SOURCE_HASH = hashlib.sha256(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.rglob("*.py"))))).hexdigest()


@contextmanager
def _set_temporarily(variable: ContextVar[bool], value: bool) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def plain_forms() -> AbstractContextManager[None]:
    """Run every operation in its reference form, which has higher-order gradients too."""
    return _set_temporarily(_USE_REFERENCE, True)


def use_cuda_kernels(enabled: bool) -> AbstractContextManager[None]:
    return _set_temporarily(_USE_CUDA_KERNELS, enabled)


def select_form(x: Tensor) -> str:
    """The name of the module whose form of an operation suits `x`: reference, cpu or cuda."""
    if x.dtype == torch.float64:
        return "reference"
    if x.is_cuda and _USE_CUDA_KERNELS.get() and _supports_triton(x.device):
        return "cuda"
    return "cpu" if x.is_cpu else "reference"


def dispatch[**P, R](reference: Callable[P, R]) -> Callable[P, R]:
    """The operation that `reference` defines, run in the form that suits its first tensor argument.

    Where the operation's package has no module for that form, `reference` runs.
    """

    @cache
    def load_form(form: str) -> ModuleType:
        name = f"{reference.__module__.rpartition('.')[0]}.{form}"
        return importlib.import_module(name if find_spec(name) else reference.__module__)

    @wraps(reference)
    def run_operation(*arguments: P.args, **keywords: P.kwargs) -> R:
        if _USE_REFERENCE.get():  # a live student's step is mostly call overhead
            return reference(*arguments, **keywords)
        first_tensor = next(x for x in (*arguments, *keywords.values()) if isinstance(x, Tensor))
        return getattr(load_form(select_form(first_tensor)), reference.__name__)(*arguments, **keywords)

    return run_operation


@cache
def _supports_triton(device: torch.device) -> bool:
    """The kernels use the matrix instructions of NVIDIA's Ampere and later cards."""
    return bool(torch.version.cuda and find_spec("triton")) and torch.cuda.get_device_capability(device) >= (8, 0)


def cast_to_autocast_dtype(x: Tensor) -> Tensor:
    """`x` in the autocast dtype of its device, or unchanged if autocast is off."""
    is_enabled = x.device.type != "meta" and torch.is_autocast_enabled(x.device.type)
    return x.to(torch.get_autocast_dtype(x.device.type)) if is_enabled else x


def jit_function(function: Callable[..., Any]) -> Any:
    """Compile a function that kernels call."""
    return numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)(function)


def jit_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function, and let it be called with contiguous tensors. It sees bfloat16 as uint16."""
    # numba's cache notices edits to the kernel's own file only, not to the functions compiled into it.
    function.__qualname__ += _SOURCE_HASH[:8]
    compiled = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    with suppress(RuntimeError):  # no cache directory is writable, so each process compiles for itself
        compiled.enable_caching()

    def to_array(x: Tensor) -> Any:
        assert x.is_contiguous()
        return (x.detach().view(torch.uint16) if x.dtype == torch.bfloat16 else x.detach()).numpy()

    return lambda *arguments: compiled(*(to_array(x) if isinstance(x, Tensor) else x for x in arguments))


def draw_seed() -> int:
    """From torch's generator, so that `torch.manual_seed` also seeds the kernels."""
    return int(torch.randint(2**31, ()))
