"""The one way in which numerical loops are compiled."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import numba
from numba.core import caching, event
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])


class _Notice(event.Listener):
    """Logs the first time that one of our kernels is not found in the cache."""

    given = False

    def on_start(self, compiling: event.Event) -> None:
        package = str(compiling.data["dispatcher"].py_func.__module__).partition(".")[0]
        if package in ("simgen", "trainkit") and not self.given:
            self.given = True
            logging.getLogger(__name__).info("compiling on first use; this can take a minute.")

    def on_end(self, compiling: event.Event) -> None:
        pass


event.register("numba:compile", _Notice())


class _Cache(caching.FunctionCache):
    """Loads compiled code without first importing the compiler, which takes 0.15 s."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


def kernel(
    function: Function, *, reorder: bool = False, allocates: bool = True, inline: bool = False
) -> Function:
    """Compile with numba: cached on disk, free of the GIL, and with NumPy's division by zero.

    `reorder` lets sums be reordered so that they vectorise. NaN and infinity keep their meaning.
    `inline` such a sum if a kernel calls it. Otherwise it has two copies, which may round
    differently: the run that compiles uses one, and later runs use the other.
    """
    fastmath = {"reassoc", "contract", "nsz"} if reorder else False
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    options |= {} if allocates else {"_nrt": False, "no_rewrites": True}
    compiled: Any = numba.njit(fastmath=fastmath, forceinline=inline, **options)(function)
    with suppress(RuntimeError):  # Neither the install nor the home folder is writable.
        compiled._cache = _Cache(function)
    return compiled


def vector_kernel(function: Function) -> Function:
    """Compile a `kernel` whose sums may be reordered."""
    return kernel(function, reorder=True)


def loop(function: Function) -> Function:
    """Compile a `kernel` that neither makes nor returns an array, but fills those it is given.

    With no references to count and no NumPy functions to build, it compiles much sooner.
    """
    return kernel(function, allocates=False)


def vector_loop(function: Function) -> Function:
    """Compile a `loop` whose sums may be reordered."""
    return kernel(function, reorder=True, allocates=False)
