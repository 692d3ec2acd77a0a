"""What the compiler knows of the CPU that it runs on."""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # `import polyacc` loads this module, and should not wait for the IR.
    from polyacc.ir import Type

_KB = 1024
_LINUX_CACHES = Path("/sys/devices/system/cpu/cpu0/cache")
_DARWIN_CACHES = {1: b"hw.l1dcachesize", 2: b"hw.l2cachesize", 3: b"hw.l3cachesize"}
#: What is taken from libmvec. Not `cbrt` and `log10`: they miss results that are whole numbers.
_VECTOR_MATH = (
    *("exp", "exp2", "expm1", "log", "log2", "log1p", "pow", "hypot", "erf", "erfc"),
    *(
        "sin",
        "cos",
        "tan",
        "asin",
        "acos",
        "atan",
        "atan2",
        "sinh",
        "cosh",
        "tanh",
        "asinh",
        "acosh",
        "atanh",
    ),
)


@dataclass(frozen=True, slots=True)
class Processor:
    """It has no count of cores, since neither code nor results may depend on that."""

    #: LLVM's name for it, and its instruction sets as in "+avx2,-avx512f".
    name: str = "generic"
    features: str = ""
    vector_bytes: int = 16
    vector_registers: int = 16
    #: The data caches. Several cores share the last.
    l1_bytes: int = 32 * _KB
    l2_bytes: int = 512 * _KB
    l3_bytes: int = 8192 * _KB
    line_bytes: int = 64
    #: The math functions that this process has for vectors: see `vector_symbol`.
    vector_math: tuple[str, ...] = ()

    def lanes(self, type: Type) -> int:
        """How many values a vector register holds."""
        return max(self.vector_bytes // type.size, 1)


@functools.cache
def this_processor() -> Processor:
    import llvmlite.binding  # slow to import

    features = llvmlite.binding.get_host_cpu_features()
    is_arm = llvmlite.binding.get_process_triple().startswith(("aarch64", "arm64"))
    vectors = vector_unit([name for name, is_present in features.items() if is_present], is_arm)
    found = _darwin_caches() if sys.platform == "darwin" else linux_caches(_LINUX_CACHES)
    usual = Processor()
    l1 = found.get(1, usual.l1_bytes)
    l2 = max(found.get(2, usual.l2_bytes), l1)
    l3 = max(found.get(3, usual.l3_bytes), l2)
    math = _load_vector_math() if features.get("avx2") and features.get("fma") else ()
    name = llvmlite.binding.get_host_cpu_name()
    return Processor(name, features.flatten(), *vectors, l1, l2, l3, vector_math=math)


def vector_symbol(function: str, is_double: bool) -> str:
    """The name in glibc's libmvec of a math function on the vectors of AVX2."""
    from polyacc.ir.operations import MATH_FUNCTIONS

    operands = "v" * MATH_FUNCTIONS[function]
    return f"_ZGVdN4{operands}_{function}" if is_double else f"_ZGVdN8{operands}_{function}f"


def _load_vector_math() -> tuple[str, ...]:
    try:
        library = ctypes.CDLL("libmvec.so.1", ctypes.RTLD_GLOBAL)
    except OSError:
        return ()
    return tuple(
        function
        for function in _VECTOR_MATH
        if all(hasattr(library, vector_symbol(function, is_double)) for is_double in (False, True))
    )


def vector_unit(features: Collection[str], is_arm: bool) -> tuple[int, int]:
    """The bytes of a vector register, and how many there are."""
    if is_arm:  # NEON, which macOS does not list
        return 16, 32
    if "avx512f" in features:
        return 64, 32
    return (32 if "avx" in features else 16), 16


def linux_caches(folder: Path) -> dict[int, int]:
    """The bytes of each level of data cache that can be read. A container may hide them."""
    sizes = {}
    for cache in sorted(folder.glob("index*")):
        try:
            kind, level, size = ((cache / name).read_text().strip() for name in ("type", "level", "size"))
            if kind != "Instruction" and (kilobytes := int(size.removesuffix("K"))) > 0:
                sizes[int(level)] = kilobytes * _KB
        except (OSError, ValueError):
            continue
    return sizes


def _darwin_caches() -> dict[int, int]:
    sizes, query = {}, ctypes.CDLL(None).sysctlbyname
    for level, name in _DARWIN_CACHES.items():
        size = ctypes.c_int64()
        length = ctypes.c_size_t(ctypes.sizeof(size))
        if query(name, ctypes.byref(size), ctypes.byref(length), None, ctypes.c_size_t()) == 0 and size.value:
            sizes[level] = size.value
    return sizes
