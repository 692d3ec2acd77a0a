"""`polyacc export`: which sample calls it compiles for, and how its files reach their folder."""

from __future__ import annotations

import argparse
import contextlib
import glob
import random
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from polyacc import export
from polyacc.cli import output
from polyacc.cli.programs import load_source, sample_call
from polyacc.errors import PerformanceWarning
from polyacc.frontend.c import CSource
from polyacc.ir import Var
from polyacc.ir.evaluate import Values
from polyacc.options import Options

#: The sizes of a C function's least and greatest sample. A declared extent may allow less.
_LEAST, _GREATEST = 16, 1 << 22
#: Samples with sizes drawn at random. Most are taken by a variant that is there already, and cost nothing.
_MIXED_SAMPLES = 200


def export_function(options: argparse.Namespace, chosen: Options) -> None:
    folder = Path(options.output)
    if not (folder.is_dir() or (not folder.exists() and folder.resolve().parent.is_dir())):
        raise ValueError(
            f"cannot write to {folder}: it must be a folder, or a new one in a folder that exists"
        )
    source = load_source(options)
    asked = [sample_call(source, _changed(options.values, words)) for words in [(), *options.also]]
    function = asked[0].function
    if any(each.function != function for each in asked):
        raise ValueError("--also may change the sizes of the arguments, but not their types")
    if isinstance(source, CSource):
        interface, likely = export.of_c(source), list(_likely_calls(source, options.values))
    else:
        interface, likely = export.of_python(function, source.argument_names()), []
    samples = export.Samples([each.values for each in asked], likely)
    made = export.export(interface, samples, dict(options.extents), chosen)
    if made.serial_reason:
        warning = PerformanceWarning(f"{source.name} has no kernels: {made.serial_reason}")
        if options.strict:
            raise warning
        warnings.warn(warning, stacklevel=1)
    _write(folder, made.files, stale=f"{glob.escape(source.name)}_gpu.*.ptx")
    print(f"{interface.prototype};", *(folder / name for name in made.files), sep="\n")


def _changed(words: Sequence[str], changes: Sequence[str]) -> list[str]:
    names = {word.partition("=")[0] for word in changes}
    return [*(word for word in words if word.partition("=")[0] not in names), *changes]


def _likely_calls(source: CSource, words: Sequence[str]) -> Iterator[Values]:
    """Varies the sizes that are not given. One that a declaration limits is most likely at that limit."""
    greatest = sample_call(source, words, _GREATEST).values
    given = {word.partition("=")[0] for word in words}
    scalars = (item.name for item in source.function.parameters if isinstance(item, Var))
    free = [name for name in scalars if greatest[name] == _GREATEST and name not in given]
    yield greatest
    draw, most_bits = random.Random(0), max(15, 28 // max(len(free), 1))
    for _ in range(_MIXED_SAMPLES if free else 0):
        yield {**greatest, **{name: int(2 ** draw.uniform(5, most_bits)) for name in free}}
    yield sample_call(source, words, _LEAST).values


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
