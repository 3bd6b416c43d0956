"""torch's intra-op thread count for the calling thread alone. `torch.set_num_threads` also affects other threads."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

import torch

# A symbol lookup on torch's extension module also searches the libraries that it links to.
_TORCH_LIBRARIES = ctypes.CDLL(torch._C.__file__)
# OpenMP's setting is per thread by its specification, and MKL has a thread-local one.
_SETTERS = [
    getattr(_TORCH_LIBRARIES, name)
    for name, backend in (
        ("omp_set_num_threads", torch.backends.openmp),
        ("MKL_Set_Num_Threads_Local", torch.backends.mkl),
    )
    if backend.is_available()
]


@contextmanager
def use_single_thread() -> Iterator[None]:
    previous_count = torch.get_num_threads()  # also runs torch's lazy initialisation, which would override the setters
    for set_thread_count in _SETTERS:
        set_thread_count(1)
    try:
        yield
    finally:
        for set_thread_count in _SETTERS:
            set_thread_count(previous_count)
