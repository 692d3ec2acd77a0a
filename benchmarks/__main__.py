"""Times polyacc beside library code on the same hardware, and checks both results."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.kernels import KERNELS, SIZES
from benchmarks.measure import WrongResult, measure
from benchmarks.peers import Peer, peer_for
from benchmarks.report import as_json, as_table, hardware
from polyacc.options import Target
from polyacc.runtime.cuda import CudaError, find_device
from polyacc.settings import TARGETS, Settings, with_environment

DEFAULT_SIZES = {"cuda": "extralarge", "cpu": "medium", "sim": "mini"}


def main(argv: Sequence[str] | None = None) -> int:
    options = _parse(argv)
    # The driver would otherwise keep compiled PTX on disk, and only the first run's compile would be cold.
    os.environ.setdefault("CUDA_CACHE_DISABLE", "1")
    try:
        _run(options)
    except (CudaError, MemoryError, OSError, ValueError, WrongResult) as error:
        print(f"benchmarks: {error}", file=sys.stderr)
        return 1
    return 0


def _run(options: argparse.Namespace) -> None:
    asked = with_environment(Settings(options.target)).target
    target: Target = ("cuda" if find_device() else "cpu") if asked == "auto" else asked
    size, peer = options.size or DEFAULT_SIZES[target], peer_for(target)
    print(f"{target}: {hardware(target)}" + (f"; {peer}" if isinstance(peer, str) else ""), flush=True)
    measurements = []
    for name in options.kernels or KERNELS:
        kernel = KERNELS[name]
        extent = kernel.extents.get(size) or int(size)
        measurements.append(
            measure(kernel, extent, target, peer if isinstance(peer, Peer) else None, options.seconds)
        )
    print(as_table(measurements))
    if options.json:
        options.json.write_text(as_json(target, measurements), encoding="utf-8")


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "kernels", nargs="*", metavar="KERNEL", help=f"of {', '.join(KERNELS)}; by default all"
    )
    parser.add_argument(
        "--size", type=_size, help=f"{', '.join(SIZES)}, or an extent; by default one for the target"
    )
    parser.add_argument("--target", choices=TARGETS, default="auto")
    parser.add_argument("--seconds", type=float, default=1.0, help="to spend on each contender's timed runs")
    parser.add_argument("--json", type=Path, metavar="OUT", help="also write the results here")
    options = parser.parse_args(argv)
    if unknown := [name for name in options.kernels if name not in KERNELS]:
        parser.error(f"no kernel {unknown[0]!r}: choose from {', '.join(KERNELS)}")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"no folder {options.json.parent}")
    return options


def _size(text: str) -> str:
    if text.lower() not in SIZES and not (text.isdecimal() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"choose from {', '.join(SIZES)}, or give a positive extent")
    return text.lower()


if __name__ == "__main__":
    sys.exit(main())
