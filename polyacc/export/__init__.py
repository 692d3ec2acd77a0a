"""A function as C, PTX and a header, which a C program links in place of the original.

`interface` says what the caller passes, and `extents` how much lies behind each pointer. `variants` compiles
for the sample calls. `files` writes each host program, and ordered code for all other calls, through
`statements` and `expressions`. The runtime's header has the driver, the transfers and the falling back.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import resources

from polyacc.export import files
from polyacc.export.extents import stated_extent
from polyacc.export.files import MARK, RUNTIME
from polyacc.export.interface import Interface, of_c, of_python
from polyacc.export.variants import Samples, compile_variants
from polyacc.options import Options

__all__ = ["MARK", "Export", "Interface", "Samples", "export", "of_c", "of_python"]


@dataclass(frozen=True)
class Export:
    #: The text of each file, by its name.
    files: Mapping[str, str]
    #: Set where no sample has kernels: why the first has none.
    serial_reason: str | None


def export(interface: Interface, samples: Samples, extents: Mapping[str, str], options: Options) -> Export:
    """`extents` has a formula for the first extent of some pointers. Raises CompileError or ValueError."""
    name = interface.function.name
    for pointer in extents:
        if not interface.open_extents or pointer not in interface.pointers:
            raise ValueError(f"--extent names `{pointer}`, which is no pointer of a C function `{name}`")
    stated = {pointer: stated_extent(interface, pointer, text) for pointer, text in extents.items()}
    variants = list(compile_variants(interface, samples, stated, options))
    parallel, stem = [each for each in variants if each.code], f"{name}_gpu"
    texts = {
        f"{stem}.h": files.header(interface, options),
        f"{stem}.c": files.source(interface, parallel, stem, options),
        RUNTIME: resources.files(__name__).joinpath(RUNTIME).read_text(encoding="ascii"),
    }
    for number, code in enumerate(filter(None, (each.code for each in parallel)), 1):
        texts[f"{stem}.{number}.ptx"] = f"{files.origin(interface, options)}\n{code.ptx}"
    return Export(texts, None if parallel else variants[0].variant.serial_reason)
