"""Settings of the allocator, the garbage collector and OpenMP, for the processes that subgcon runs."""

import atexit
import ctypes
import gc
import os
import sys
from contextlib import suppress


def reuse_freed_memory() -> None:
    """glibc returns large blocks to the kernel at once, and every step would fault them in again."""
    trim_threshold, top_pad, mmap_threshold = -1, -2, -3
    with suppress(AttributeError):
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(mmap_threshold, 1 << 28)
        mallopt(trim_threshold, 1 << 30)
        mallopt(top_pad, 1 << 27)  # Keeps the heaps of threads other than the main one, where Ray runs us.


def collect_less_often() -> None:
    """Sweeping torch's objects, as it is imported and again at exit, would cost a command over a second."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


def spin_briefly() -> None:
    """Torch's idle threads would spin for milliseconds, on cores that our own threads need. It reads this at import."""
    if "torch" not in sys.modules and "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "5000")
