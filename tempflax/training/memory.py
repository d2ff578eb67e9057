"""Keeping the process small between the large steps of a run."""

import ctypes
import platform


def return_freed_memory() -> None:
    """Compiling and saving free gigabytes in small pieces, which glibc would keep."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
