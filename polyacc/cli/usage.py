"""The commands' options and help."""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Sequence
from importlib import metadata

from polyacc.options import Pins, as_pins
from polyacc.settings import TARGETS

_DESCRIPTION = "Compiles plain loops, in C or Python, to parallel code for NVIDIA GPUs and for CPUs."
_STATUSES = "exit status: 0 on success, 1 for bad input or a failed run or check, 2 for bad usage"
_VALUES = """\
values:
  n=1000  alpha=0.5    a scalar
  A=a.npy              an array from a file; A=data.npz takes its entry `A`
  A=float32[512,512]   an array of this type and shape, filled with seeded data
  data.npz             every entry that has the name of a parameter
"""
_SAMPLE = "Values that are not given for a C function are chosen large, and within its declared extents."


def _define(text: str) -> tuple[str, str]:
    name, has_value, value = text.partition("=")
    if not re.fullmatch(r"[^\W\d]\w*(\(.*\))?", name):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME or NAME=VALUE")
    return name, value if has_value else "1"


def _assignment(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not (name and value):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return name, value


def _pin(text: str) -> tuple[str, int | str]:
    name, value = _assignment(text)
    return name, int(value) if re.fullmatch(r"-?[0-9]{1,18}", value) else value


def pins_of(options: argparse.Namespace) -> Pins | None:
    return as_pins(dict(options.pins)) if options.pins else None


def _value(text: str) -> str:
    if not (re.match(r"[^\W\d][\w.]*=.", text) or text.endswith(".npz")):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE or a .npz file")
    return text


def seconds(text: str) -> float:
    if not float(text) >= 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds")
    return float(text)


def _command(name: str, description: str, *examples: str) -> argparse.ArgumentParser:
    """One that takes a source file."""
    lines = "".join(f"  polyacc {name} {example}\n" for example in examples)
    parser = argparse.ArgumentParser(
        prog=f"polyacc {name}",
        description=description,
        epilog=f"{_VALUES}\nexamples:\n{lines}\n{_STATUSES}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("file", metavar="FILE", help="a C file, or a Python file whose name ends in .py")
    add("values", metavar="NAME=VALUE", nargs="*", default=[], type=_value, help="the function's arguments")
    add("-f", "--function", metavar="F", help="default: the one with `#pragma scop`, or the obvious one")
    add(
        "-D",
        dest="defines",
        metavar="N[=V]",
        action="append",
        default=[],
        type=_define,
        help="define a macro",
    )
    add("-I", dest="include_dirs", metavar="DIR", action="append", default=[], help="search DIR for headers")
    add("--exact", action="store_true", help="keep the source's order of float operations")
    add("--ftz", action="store_true", help="flush float32 subnormals to zero in GPU kernels")
    add(
        "--pin",
        dest="pins",
        metavar="NAME=VALUE",
        action="append",
        type=_pin,
        help="fix a choice that `explain` lists",
    )
    add("--strict", action="store_true", help="fail, not warn, if the function does not run in parallel")
    add("--traceback", action="store_true", help="show Python's traceback on failure, for a bug report")
    return parser


def _add_arch(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--arch", default="sm_90", help="the GPU to compile for (default: %(default)s)")


def _add_call(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--target",
        choices=TARGETS,
        default="auto",
        help="where to run (default: a GPU if there is one and it pays)",
    )
    add("--seed", type=int, default=0, help="for the data that is filled in (default: %(default)s)")


def _compile() -> argparse.ArgumentParser:
    parser = _command(
        "compile",
        f"Writes a function's GPU kernels as PTX. It needs no GPU.\n{_SAMPLE}",
        "gemm.c -o gemm.ptx",
        "gemm.c -D N=4096 -I include --arch sm_80 --emit schedule",
    )
    _add_arch(parser)
    stages = ("ptx", "llvm", "ir", "model", "schedule", "kernels")
    parser.add_argument(
        "--emit", choices=stages, default="ptx", help="the stage to write (default: %(default)s)"
    )
    parser.add_argument("-o", "--output", metavar="OUT", help="default: standard output")
    return parser


def _explain() -> argparse.ArgumentParser:
    parser = _command(
        "explain",
        f"Says which loops run in parallel and how, and why the others do not. It runs nothing.\n{_SAMPLE}",
        "gemm.c",
        "gemm.c n=64 --json",
        "gemm.c --html > gemm.html",
    )
    _add_arch(parser)
    parser.add_argument("--target", choices=TARGETS[1:], default="cuda", help="default: %(default)s")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--json", action="store_true", help="write the report as JSON")
    add("--html", action="store_true", help="write the report as a web page, with pictures of the nests")
    return parser


def _export() -> argparse.ArgumentParser:
    parser = _command(
        "export",
        "Writes a function as C, PTX and a header, to be linked in place of the original. It needs no GPU,\n"
        f"and the program needs no Python.\n{_SAMPLE}",
        "gemm.c -o gpu",
        "spmv.c -o gpu --arch sm_80 --extent 'x=m' --extent 'values=offsets[n]'",
    )
    _add_arch(parser)
    add = parser.add_argument
    add("-o", "--output", metavar="DIR", required=True, help="the folder for the files")
    add(
        "--also",
        metavar="'NAME=VALUE ...'",
        action="append",
        default=[],
        type=lambda text: list(map(_value, text.split())),
        help="the values that differ in another call, which may need kernels of its own",
    )
    add(
        "--extent",
        dest="extents",
        metavar="POINTER=FORMULA",
        action="append",
        default=[],
        type=_assignment,
        help="the elements behind a pointer, where only the data tells",
    )
    return parser


def _run() -> argparse.ArgumentParser:
    parser = _command(
        "run",
        "Calls a function once, and prints its result and its times.\n"
        "The arrays of a C function that are not given are filled with seeded data.",
        "gemm.c n=1000 alpha=1.5 --check",
        "blur.c image=image.npy --target sim -o out.npz",
    )
    _add_call(parser)
    add = parser.add_argument
    add(
        "--check",
        action="store_true",
        help="compare with the C compiler ($CC or cc), or else with ordered code",
    )
    add("-o", "--output", metavar="OUT.npz", help="save all arrays, and the result as `return`")
    return parser


def _bench() -> argparse.ArgumentParser:
    parser = _command(
        "bench",
        "Times a function beside the C compiler's code, and checks its result. On `sim` it counts instead.\n"
        "The arrays of a C function that are not given are filled with seeded data.",
        "gemm.c n=2000 alpha=1.5 --json gemm.json",
    )
    _add_call(parser)
    add = parser.add_argument
    add("--seconds", type=seconds, default=1, help="for each contender's timed runs (default: %(default)s)")
    add("--cap", type=seconds, default=60, help="seconds for each step in all (default: %(default)s)")
    add("--json", metavar="OUT", help="also write the report here")
    return parser


def _tune() -> argparse.ArgumentParser:
    parser = _command(
        "tune",
        "Searches for a function's fastest strategies and sizes, and records them for later calls.\n"
        "The arrays of a C function that are not given are filled with seeded data.",
        "gemm.c n=4096 alpha=1.5 --budget 120",
    )
    _add_call(parser)
    parser.add_argument("--budget", type=float, default=30, metavar="SECONDS", help="default: %(default)s")
    return parser


def _doctor() -> argparse.ArgumentParser:
    description = (
        "Reports the libraries, tools and GPU that polyacc finds, and tries a small function on each target."
    )
    parser = argparse.ArgumentParser(prog="polyacc doctor", description=description, epilog=_STATUSES)
    parser.set_defaults(traceback=False)
    return parser


def _cache() -> argparse.ArgumentParser:
    description = "Describes the cache of compiled code, or empties it. Tuning records stay."
    parser = argparse.ArgumentParser(prog="polyacc cache", description=description, epilog=_STATUSES)
    parser.add_argument("action", choices=("info", "clear"))
    parser.set_defaults(traceback=False)
    return parser


_COMMANDS = {
    "compile": (_compile, "write a function's GPU kernels as PTX"),
    "explain": (_explain, "say what runs in parallel, and why the rest does not"),
    "export": (_export, "write a function as C and PTX, for a program without Python"),
    "run": (_run, "call a function on given or seeded data, and check it"),
    "bench": (_bench, "time a function beside the C compiler's code"),
    "tune": (_tune, "find and record the fastest strategies and tile sizes"),
    "cache": (_cache, "describe or empty the cache of compiled code"),
    "doctor": (_doctor, "check the installation and the GPU"),
}


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    argv = sys.argv[1:] if argv is None else list(argv)
    summaries = "".join(f"  {name:<9} {summary}\n" for name, (_, summary) in _COMMANDS.items())
    parser = argparse.ArgumentParser(
        prog="polyacc",
        usage="%(prog)s [-h] [--version] COMMAND ...",
        description=f"{_DESCRIPTION}\n\ncommands:\n{summaries}",
        epilog=f"`polyacc COMMAND --help` describes a command.\n{_STATUSES}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "--version", action="version", version=f"polyacc {version_of('polyacc') or '(not installed)'}"
    )
    parser.add_argument("command", metavar="COMMAND", choices=_COMMANDS, help=argparse.SUPPRESS)
    command = parser.parse_args(argv[:1]).command
    # argparse's own subcommands cannot mix options and values, as in `run f.c --check n=5`.
    return _COMMANDS[command][0]().parse_intermixed_args(argv[1:], argparse.Namespace(command=command))


def version_of(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None
