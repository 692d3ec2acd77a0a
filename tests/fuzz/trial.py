"""One program with its calls and options, and the comparison with its reference."""

import tempfile
import textwrap
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import polyacc
from tests.frontend_python.helpers import define
from tests.fuzz.arguments import materialise
from tests.fuzz.references import reference

_ERRORS = (AssertionError, IndexError, OverflowError, ValueError, ZeroDivisionError)
_SCRIPT = '''\
import numpy as np

from tests.fuzz.arguments import Data
from tests.fuzz.trial import Trial

SOURCE = """\\
{trial.source}"""

Trial(
    {trial.language!r},
    SOURCE,
    calls=(
{calls}
    ),
    target={trial.target!r},
    tiny_tiles={trial.tiny_tiles},
    exact={trial.exact},
    variation={trial.variation},
    arch={trial.arch!r},
).run()
'''


class Difference(AssertionError):
    pass


@dataclass(frozen=True)
class Trial:
    language: str
    source: str
    #: For each call, the arguments by name.
    calls: tuple
    target: str = "sim"
    tiny_tiles: bool = False
    exact: bool = False
    #: Unless 0, it selects one of the candidates that the tuner would try.
    variation: int = 0
    arch: str = "sm_90"

    def run(self):
        """Raises at the first difference. Gives the strategies of the kernels that the calls reached."""
        reached = set()
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
            warnings.simplefilter("ignore", polyacc.PerformanceWarning)
            ours, theirs = self._compile(Path(folder)), reference(self.language, self.source)
            if self.variation:
                ours = self._compile(Path(folder), self._pin(ours))
            for number, call in enumerate(self.calls):
                wanted = _observe(theirs, call)
                # The third time, a call can take a shortcut. Checked code has none.
                for _ in range(1 if self.target == "sim" else 3):
                    self._compare(number, _observe(ours, call), wanted)
                kernels = ours.explain(*materialise(call)[0]).to_dict()["kernels"]
                reached |= {kernel["strategy"] for kernel in kernels}
        return reached

    def _pin(self, function):
        choices = function.explain(*materialise(self.calls[0])[0]).to_dict()["choices"]
        pins = [
            {each["name"]: value}
            for each in choices
            for value in each["candidates"]
            if value != each["value"]
        ]
        return pins[self.variation % len(pins)] if pins else None

    def _compile(self, folder, pin=None):
        options = {"pin": pin, "target": self.target, "exact": self.exact, "_tiny_tiles": self.tiny_tiles}
        options |= {"_checked": self.target == "sim", "_debug": True, "_arch": self.arch}
        if self.language == "python":
            return polyacc.jit(define(self.source), **options)
        (folder / "kernel.c").write_text(self.source)
        return polyacc.load(folder / "kernel.c", **options).kernel

    def _compare(self, number, ours, theirs):
        if isinstance(ours, Exception) or isinstance(theirs, Exception):
            # Of several errors any one may be raised, and only the first is known.
            if not (isinstance(ours, Exception) and isinstance(theirs, Exception)):
                got, want = (
                    repr(one) if isinstance(one, Exception) else "no error" for one in (ours, theirs)
                )
                raise Difference(f"call {number}: {got}, not {want}") from (
                    ours if isinstance(ours, Exception) else None
                )
            return
        for name, want in theirs.items():
            got = ours[name]
            if got.shape != want.shape:
                raise Difference(f"call {number}: {name} has another size")
            same = (got == want) | ((got != got) & (want != want))
            if self.exact and want.dtype.kind == "f":
                same &= (want != 0) | (np.signbit(got) == np.signbit(want))
            if not same.all():
                at = int(same.argmin())
                raise Difference(
                    f"call {number}: {name}[{at}] is {got[at]}, not {want[at]} ({np.sum(~same)} differ)"
                )

    def reproducer(self):
        """A script that runs this trial."""
        lines = []
        for call in self.calls:
            lines += ["dict(", *(f"    {name}={value!r}," for name, value in call.items()), "),"]
        return _SCRIPT.format(trial=self, calls=textwrap.indent("\n".join(lines), " " * 8))


def _observe(function, call):
    """The error, or else every buffer and the returned values, each as a flat array."""
    arguments, buffers = materialise(call)
    try:
        with np.errstate(all="ignore"):
            result = function(*arguments)
    except _ERRORS as error:
        if _is_internal(error):
            raise
        return error
    values = result if isinstance(result, tuple) else (result,)
    numbers = [[np.ndim(value), *np.shape(value), *np.ravel(value).tolist()] for value in values]
    return buffers | {f"result {at}": np.array(one, object) for at, one in enumerate(numbers)}


def _is_internal(error):
    """An error of the compiler's own, which names no line of the program."""
    traceback = error.__traceback__
    while traceback.tb_next:
        traceback = traceback.tb_next
    raised_by_polyacc = traceback.tb_frame.f_globals.get("__name__", "").startswith("polyacc")
    return raised_by_polyacc and not any(file in str(error) for file in ("<module ", "kernel.c"))
