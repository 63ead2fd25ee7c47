"""The ``kernel`` decorator, which compiles a function with numba and stores it in our cache.

numba's own cache misses edits to a callee in another file, ignores ``NUMBA_BOUNDSCHECK``, loads
corrupt entries and raises an error if no directory is writable.
"""

import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, cast, overload

import numba
import numpy as np
from llvmlite.binding import Linkage, add_symbol
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, CompileResult
from numba.core.dispatcher import Dispatcher
from numba.core.runtime import nrt

from affybench.runtime.cache import hash_file, hash_values, load_cache_entry, save_cache_entry


@cache
def _hash_source_file(path: str) -> str:
    return hash_file(Path(path))


def _collect_inputs(function: Any, visited: set[Any]) -> list[Any]:
    """Return the file hash and global constants of ``function`` and, transitively, its callees."""
    visited.add(function)
    inputs: list[Any] = [_hash_source_file(function.__code__.co_filename)]
    for name in function.__code__.co_names:
        value = function.__globals__.get(name)
        if isinstance(value, Dispatcher) and value.py_func not in visited:
            inputs += _collect_inputs(value.py_func, visited)
        elif isinstance(value, int | float | np.ndarray):
            inputs.append(value)
    return inputs


@cache
def _link_runtime() -> None:
    """Register the symbols of numba's allocator, the only ones that cached machine code needs.

    numba's own initialisation also compiles code, which would add 0.2 s and 20 MB to every run.
    """
    for name, address in nrt._nrt.c_helpers.items():
        add_symbol(name if name.startswith("_") else f"NRT_{name}", address)


class _SelfContainedLibrary(JITCodeLibrary):  # type: ignore[misc]
    """Machine code that calls its own copies of its callees.

    numba links a callee in as a weak symbol and optimises it again, which under ``fastmath`` can
    reorder its sums. A weak symbol resolves to the first copy that the process loaded, so the run
    that compiles would call other code than a run that loads the caller from the cache.
    """

    def _optimize_final_module(self) -> None:
        # Optimise first: LLVM inlines internal functions differently, which changes rounding.
        super()._optimize_final_module()
        for function in self._final_module.functions:
            if function.linkage is Linkage.linkonce_odr and function.name.startswith("_ZN"):
                function.linkage = Linkage.internal


class _KernelCompiler(Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        codegen = self.state.targetctx.codegen()
        self.state.library = _SelfContainedLibrary(codegen, function.__qualname__)
        self.state.library.enable_object_caching()
        # numba compiles helpers such as ``**`` once per process, with the ``fastmath`` flags of the
        # first caller. A private cache makes a kernel independent of what was compiled before it.
        self.state.targetctx.cached_internal_func = {}
        return super().compile_extra(function)


class _KernelCache(NullCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def _get_cache_key(self, signature: Any, codegen: Any) -> str:
        return hash_values(
            (self._function.__module__, self._function.__qualname__),
            _collect_inputs(self._function, set()),
            _hash_source_file(__file__),
            str(signature),
            str(codegen.magic_tuple()),
            (sys.version, numba.__version__, np.__version__),
            (numba.config.BOUNDSCHECK, str(numba.config.OPT)),
        )

    def load_overload(self, signature: Any, context: Any) -> Any:
        payload = load_cache_entry("kernels", self._get_cache_key(signature, context.codegen()))
        if payload is None:
            return None
        _link_runtime()
        return CompileResult._rebuild(context, *serialize.cloudpickle.loads(payload))

    def save_overload(self, signature: Any, result: Any) -> None:
        if not result.library.has_dynamic_globals:
            key = self._get_cache_key(signature, result.codegen)
            save_cache_entry("kernels", key, serialize.dumps(result._reduce()))


@overload
def kernel[F: Callable[..., Any]](function: F, /) -> F: ...
@overload
def kernel[F: Callable[..., Any]](**options: Any) -> Callable[[F], F]: ...
def kernel[F: Callable[..., Any]](
    function: F | None = None, /, **options: Any
) -> F | Callable[[F], F]:
    """Compile a function that releases the GIL; ``options`` go to ``numba.njit``.

    Import a callee by name, not through its module, so that the cache key covers it. Kernels
    call no BLAS or LAPACK (``@``, ``np.linalg``) and divide by zero as NumPy does.
    """

    def compile_lazily(function: F) -> F:
        dispatcher: Any = numba.njit(
            nogil=True, error_model="numpy", pipeline_class=_KernelCompiler, **options
        )(function)
        dispatcher._cache = _KernelCache(function)
        return cast(F, dispatcher)

    return compile_lazily if function is None else compile_lazily(function)
