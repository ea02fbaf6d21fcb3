"""A setting of the C allocator, for processes that make the same large arrays over and over."""

import ctypes
from contextlib import suppress


def reuse_freed_memory() -> None:
    """glibc returns large blocks to the kernel at once, and every step would fault them in again."""
    trim_threshold, top_pad, mmap_threshold = -1, -2, -3
    with suppress(AttributeError):
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(mmap_threshold, 1 << 28)
        mallopt(trim_threshold, 1 << 30)
        mallopt(top_pad, 1 << 27)  # Keeps the heaps of threads other than the main one, where Ray Train runs us.
