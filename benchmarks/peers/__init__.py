"""What polyacc is timed beside.

Each module here serves one library. It has `load`, `fetch` and `wait` for that library's arrays, and
a rewrite under the name of each function of loops. A rewrite takes that function's arguments and
returns its outputs. It may overwrite only arguments that the loops write.
"""

from __future__ import annotations

import functools
import importlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from benchmarks.kernels import Kernel
from polyacc.options import Target

#: In the order in which they run. The first to finish gives the result that the others must match.
PEERS = ("numpy", "numba", "prange", "library")

#: The fastest library for each kernel on a GPU, where that is not PyTorch.
_BEST = {
    **dict.fromkeys(("deriche", "csr_product", "histogram", "sliced_diffusion"), "cupy"),
    **dict.fromkeys(("jacobi-1d", "adi", "seidel-2d", "floyd-warshall", "nussinov"), "jax"),
    **dict.fromkeys(("mandelbrot", "kmeans"), "numba_cuda"),
}


class Absent(Exception):
    """A peer cannot run here. The message says why."""


@dataclass(frozen=True)
class Peer:
    #: What it calls.
    method: str
    run: Callable[..., Any]
    #: Copies a NumPy array to the device, and back.
    load: Callable[[Any], Any]
    fetch: Callable[[Any], Any]
    #: Returns once the given outputs are computed.
    wait: Callable[[Any], object]
    #: Whether a call on small arrays pays all that only a first call costs.
    warms_up_small: bool = False

    def outputs(self, returned: Any) -> list[Any]:
        """What `run` gave, as NumPy arrays."""
        return [self.fetch(array) for array in (returned if isinstance(returned, tuple) else [returned])]


def find_peer(name: str, kernel: Kernel, target: Target) -> Peer:
    """Imports the library, but starts no device, so that the caller may still fork."""
    library = _BEST.get(kernel.name, "torch") if name == "library" else name
    if library == "numba_cuda" and target != "cuda" and not os.environ.get("NUMBA_ENABLE_CUDASIM"):
        raise Absent("its kernel needs a GPU")
    try:
        module = importlib.import_module(f"{__name__}.with_{library}")
        if library == "cupy":
            module.libraries(target)
    except ImportError as error:
        raise Absent(f"{error.name or library} is not installed") from None
    run = module.compiled(kernel) if name in ("numba", "prange") else getattr(module, kernel.loops.__name__)
    method = run.__doc__ if name == "library" else library
    load = functools.partial(module.load, target=target)
    return Peer(method, run, load, module.fetch, module.wait, warms_up_small=name != "library")
