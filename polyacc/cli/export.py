"""`polyacc export`: which sample calls it compiles for, and how its files reach their folder."""

from __future__ import annotations

import argparse
import contextlib
import glob
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path

from polyacc import export
from polyacc.cli import output
from polyacc.cli.programs import Sample, load_source, sample_call
from polyacc.errors import PerformanceWarning
from polyacc.frontend.c import CSource
from polyacc.frontend.protocol import Source
from polyacc.options import Options

#: Besides the usual sample's: the sizes for which a C function gets code of their own, if they need it.
_OTHER_SIZES = (16, 128, 4096, 1 << 15, 1 << 22)


def export_function(options: argparse.Namespace, chosen: Options) -> None:
    folder = Path(options.output)
    if not (folder.is_dir() or (not folder.exists() and folder.resolve().parent.is_dir())):
        raise ValueError(
            f"cannot write to {folder}: it must be a folder, or a new one in a folder that exists"
        )
    source = load_source(options)
    first, *others = _samples(source, options)
    if any(each.function != first.function for each in others):
        raise ValueError("--also may change the sizes of the arguments, but not their types")
    if isinstance(source, CSource):
        interface = export.of_c(source)
    else:
        interface = export.of_python(first.function, source.argument_names())
    made = export.export(interface, (each.values for each in (first, *others)), dict(options.extents), chosen)
    if made.serial_reason:
        warning = PerformanceWarning(f"{source.name} has no kernels: {made.serial_reason}")
        if options.strict:
            raise warning
        warnings.warn(warning, stacklevel=1)
    _write(folder, made.files, stale=f"{glob.escape(source.name)}_gpu.*.ptx")
    print(f"{interface.prototype};", *(folder / name for name in made.files), sep="\n")


def _samples(source: Source, options: argparse.Namespace) -> Iterator[Sample]:
    yield sample_call(source, options.values)
    for words in options.also:
        changed = {word.partition("=")[0] for word in words}
        yield sample_call(
            source, [*(w for w in options.values if w.partition("=")[0] not in changed), *words]
        )
    if isinstance(source, CSource):
        yield from (sample_call(source, options.values, size) for size in _OTHER_SIZES)


def _is_generated(path: Path) -> bool:
    with path.open("rb") as file:
        return export.MARK.encode() in file.readline(200)


def _write(folder: Path, files: Mapping[str, str], stale: str) -> None:
    """No file takes its place until all are written, and none replaces what the user wrote."""
    for path in (folder / name for name in files):
        if path.exists() and not (path.is_file() and _is_generated(path)):
            raise ValueError(f"cannot write {path}: it exists, and `polyacc export` did not make it")
    is_new = not folder.exists()
    folder.mkdir(exist_ok=True)
    try:
        with contextlib.ExitStack() as stack:
            for name, text in files.items():
                file = stack.enter_context(output.replacing(str(folder / name)))
                file.write(text.encode())
                file.flush()
    except BaseException:
        if is_new and not any(folder.iterdir()):
            folder.rmdir()
        raise
    for path in folder.glob(stale):
        if path.name not in files and path.is_file() and _is_generated(path):
            path.unlink()
