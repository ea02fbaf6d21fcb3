"""`kernel`, the decorator for functions that Numba compiles once and keeps on disk."""

from functools import cache, partial
from typing import TYPE_CHECKING, Any

from numba import njit

from subgcon.store.fingerprints import fingerprint, source_files


def _kernel(function: Any = None, **options: Any) -> Any:
    if function is None:
        return partial(_kernel, **options)
    # No kernel is passed as a value, and the wrapper for that takes a tenth of the time to compile.
    compiled: Any = njit(nogil=True, cache=True, no_cfunc_wrapper=True, **options)(function)  # type: ignore[call-overload]
    # Numba checks only the kernel's own file, so after an upgrade it would run the old code of what the kernel calls.
    constants = {name: value for name, value in function.__globals__.items() if isinstance(value, int | float)}
    compiled._cache._cache_file._source_stamp = _fingerprint_of_kernels(), constants
    return compiled


@cache
def _fingerprint_of_kernels() -> str:
    sources = (path.read_text("utf-8") for path in source_files("subgcon"))
    return fingerprint(sorted(source for source in sources if "numba" in source or "@kernel" in source))


if TYPE_CHECKING:  # So that each kernel keeps its signature.
    kernel = njit
else:
    kernel = _kernel
