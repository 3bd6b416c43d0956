"""The memory allocator's settings. They are process-wide, so only processes that knowtrace starts change them."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # glibc's malloc.h


def retain_freed_memory() -> None:
    """Otherwise glibc returns each step's tensors to the system, and every page faults again in the next step."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 2**25)
        ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 2**29)
