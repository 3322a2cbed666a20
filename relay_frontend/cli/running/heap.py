"""The C allocator's settings for a process that makes and frees a large image again and again."""

import ctypes

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
_KEPT_BYTES = 128 << 20
_LARGEST_REUSED = 32 << 20  # the most that glibc allows


def keep_freed_memory() -> None:
    """Otherwise Linux zeroes each frame's pages anew, which is a fifth of the time at 1080p.

    It cannot be undone, so it is only for a process of our own.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_REUSED)
        mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)


def give_back_holes() -> None:
    """Images of many sizes leave holes in the heap, which would add 1 MB for each thousand."""
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(ctypes.c_size_t(0))
