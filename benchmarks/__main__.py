"""Times polyacc beside library code on the same hardware, and checks every result."""

from __future__ import annotations

import argparse
import importlib.util
import os
import shlex
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks import report
from benchmarks.ceilings import measure_machine
from benchmarks.kernels import GROUPS, KERNELS, SIZES, Kernel
from benchmarks.kernels.definition import Extents
from benchmarks.peers import PEERS
from benchmarks.results import Machine, Run, as_json, read_run
from benchmarks.runner import Budget, Plan, compile_kernel, run_kernel
from polyacc.cli.output import replacing
from polyacc.cli.usage import seconds
from polyacc.errors import PerformanceWarning
from polyacc.measuring.machine import choose_target, describe_cpu
from polyacc.measuring.measurement import warm_up
from polyacc.options import Options
from polyacc.settings import TARGETS, Settings

_DEFAULT_SIZES = {"cuda": ["extralarge"], "cpu": ["medium"], "sim": ["small"]}
#: Small arrays would show these kernels' overheads, not their traffic.
_MEMORY_BOUND_SIZES = {"cuda": ["extralarge", "huge"], "cpu": ["extralarge"], "sim": ["large"]}
_INTERRUPTED = 130

Job = tuple[Kernel, Extents]


def main(argv: Sequence[str] | None = None) -> int:
    options = _parse(sys.argv[1:] if argv is None else list(argv))
    try:
        if options.compare:
            print(report.compare(*map(read_run, options.compare)))
            return 0
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", PerformanceWarning)  # The report has them as notes.
            run = _run(options)
        print(report.as_text(run))
        _save(run, options)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except (MemoryError, OSError, RuntimeError, ValueError) as error:
        print(f"benchmarks: {error}", file=sys.stderr)
        return 1
    return int(any(result.failed for result in run.results))


def _run(options: argparse.Namespace) -> Run:
    target = "cuda" if options.compile_only else choose_target(Settings(options.target))
    jobs = list(_jobs(options, target))
    # On `sim`, NumPy only gives the outputs to check against.
    peers = [] if options.compile_only else ["numpy"] if target == "sim" else options.peers
    budget = Budget(options.budget, options.cap, len(jobs) * (len(peers) + 1))
    # polyacc and the driver would else keep code on disk, and only the first run's compile would be cold.
    os.environ.setdefault("POLYACC_CACHE", "0")
    os.environ.setdefault("CUDA_CACHE_DISABLE", "1")
    warm_up(target)
    if options.compile_only:
        machine, step = Machine(f"{Options(target).arch} on {describe_cpu()}"), compile_kernel
    else:
        machine, step = measure_machine(target), run_kernel
    plan = Plan(target, machine, peers, budget, options.seconds, dict(options.peer_cap))
    results = [step(kernel, extents, plan) for kernel, extents in _with_progress(jobs)]
    load = os.getloadavg()[0] / (os.cpu_count() or 1)
    return Run(options.command, target, not options.compile_only, machine, results, load)


def _jobs(options: argparse.Namespace, target: str) -> Iterator[Job]:
    for name in dict.fromkeys(options.kernels or KERNELS):
        kernel = KERNELS[name]
        sizes = options.size or (_MEMORY_BOUND_SIZES if kernel.is_memory_bound else _DEFAULT_SIZES)[target]
        yield from ((kernel, extents) for extents in dict.fromkeys(map(kernel.extents, sizes)))


def _with_progress(jobs: Sequence[Job]) -> Iterator[Job]:
    if sys.stderr.isatty() and importlib.util.find_spec("tqdm"):
        from tqdm import tqdm

        tqdm.monitor_interval = 0  # Its thread would not survive a fork.
        with tqdm(jobs, unit="kernel", leave=False) as bar:
            for job in bar:
                bar.set_description(f"{job[0].name:<14}")
                yield job
    else:
        for done, job in enumerate(jobs):
            print(f"[{done + 1}/{len(jobs)}] {job[0].name}", file=sys.stderr, flush=True)
            yield job


def _save(run: Run, options: argparse.Namespace) -> None:
    if options.json:
        with replacing(options.json) as file:
            file.write(as_json(run).encode())
    if options.chart:
        from benchmarks.chart import draw

        draw(run, options.chart)


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("kernels", nargs="*", metavar="KERNEL", help=f"of {', '.join([*KERNELS, *GROUPS])}; by default all")
    add("--target", choices=TARGETS, default="auto", help="default: a GPU if there is one")
    add("--size", type=_size, action="append", help=f"{', '.join(SIZES)}, or extents as in 512,512,64")
    add("--peers", type=_peers, default=PEERS, help=f"some of {','.join(PEERS)}, or none")
    add("--compile-only", action="store_true", help="report on the GPU code and run nothing; needs no GPU")
    add("--seconds", type=seconds, default=0.2, help="for each contender's timed runs (default: %(default)s)")
    add("--cap", type=seconds, default=40, help="seconds for each contender in all (default: %(default)s)")
    add(
        "--peer-cap",
        type=_peer_cap,
        action="append",
        default=[],
        metavar="PEER=S",
        help="a lower cap for one",
    )
    add("--budget", type=seconds, default=450, help="seconds for the whole run (default: %(default)s)")
    add("--json", type=_output, metavar="OUT", help="also write the results here")
    add("--chart", type=_chart, metavar="OUT", help="also draw them, as .svg, .png or .pdf")
    add("--compare", type=Path, nargs=2, metavar=("OLD", "NEW"), help="compare two JSON files; runs nothing")
    options = parser.parse_intermixed_args(argv)
    options.kernels = [name for word in options.kernels for name in GROUPS.get(word, [word])]
    if unknown := [name for name in options.kernels if name not in KERNELS]:
        parser.error(f"no kernel {unknown[0]!r}: choose from {', '.join(KERNELS)}")
    if options.chart and options.compile_only:
        parser.error("--compile-only measures nothing to chart")
    options.command = f"{parser.prog} {shlex.join(argv)}".rstrip()
    return options


def _size(text: str) -> str | Extents:
    if text.lower() in SIZES:
        return text.lower()
    if not all(part.isdecimal() and int(part) > 2 for part in text.split(",")):
        raise argparse.ArgumentTypeError(f"choose from {', '.join(SIZES)}, or give extents of 3 or more")
    return tuple(map(int, text.split(",")))


def _peers(text: str) -> list[str]:
    names = set(text.split(",")) - {"none"}
    if not names <= set(PEERS):
        raise argparse.ArgumentTypeError(f"choose from {', '.join(PEERS)}, or none")
    return [name for name in PEERS if name in names]


def _peer_cap(text: str) -> tuple[str, float]:
    name, _, cap = text.partition("=")
    if name not in PEERS:
        raise argparse.ArgumentTypeError(f"name one of {', '.join(PEERS)}, as in numpy=5")
    return name, seconds(cap)


def _output(text: str) -> Path:
    path = Path(text)
    if path.is_dir() or not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a file in a folder that exists")
    return path


def _chart(text: str) -> Path:
    if Path(text).suffix not in (".svg", ".png", ".pdf"):
        raise argparse.ArgumentTypeError("the name must end in .svg, .png or .pdf")
    if not importlib.util.find_spec("matplotlib"):
        raise argparse.ArgumentTypeError('a chart needs matplotlib: pip install ".[bench]"')
    return _output(text)


if __name__ == "__main__":
    sys.exit(main())
