"""Runs random trials under Hypothesis, counts them, and shrinks the first that fails."""

import itertools
import time
import traceback
from collections import Counter
from dataclasses import dataclass, field, replace

import hypothesis
from hypothesis import strategies as st

from tests.fuzz import whole_arrays
from tests.fuzz.arguments import draw_calls
from tests.fuzz.generate import Builder
from tests.fuzz.idioms import Idiomatic
from tests.fuzz.references import HAS_GCC, Undefined, needs_exact
from tests.fuzz.render import C, Python
from tests.fuzz.trial import Trial

LANGUAGES = ("python", "c") if HAS_GCC else ("python",)
TARGETS = ("sim", "cpu")


def render(program, language, watched=False):
    renderer = C if language == "c" else Idiomatic if program.idioms else Python
    return "\n".join(renderer(program, watched).text()) + "\n"


@st.composite
def trials(draw, languages=LANGUAGES, targets=TARGETS):
    """A trial, and its watched source."""
    builder = Builder(draw)
    language = builder.pick(languages)
    # The simulator checks more, and the GPU's schedules are the more intricate.
    target = builder.pick([*targets, *(["sim"] if "sim" in targets else [])])
    tiny_tiles, exact = builder.chance(50), builder.chance(8)
    variation = builder.between(1, 60) if builder.chance(20) else 0
    arch = builder.weighted({"sm_90": 3, "sm_80": 1, "sm_75": 1})
    if language == "python" and builder.chance(16):
        source, calls = whole_arrays.program(builder)
        return Trial(
            language, source, calls, target, tiny_tiles, False, variation, arch
        ), whole_arrays.WATCHED
    program = builder.program(language)
    calls = draw_calls(builder, program, language)
    trial = Trial(language, render(program, language), calls, target, tiny_tiles, exact, variation, arch)
    return trial, render(program, language, watched=True)


@dataclass(frozen=True)
class Failure:
    trial: Trial
    error: Exception

    @property
    def kind(self):
        """Failures of one kind probably have one cause."""
        frame = traceback.extract_tb(self.error.__traceback__)[-1]
        return type(self.error).__name__, frame.filename, frame.lineno

    def script(self):
        summary = f"{type(self.error).__name__}: {self.error}".splitlines()[:6]
        return "".join(f"# {line}\n" for line in summary) + self.trial.reproducer()


class _Enough(BaseException):
    """Ends a run. Hypothesis lets it through, as it is no Exception."""


@dataclass
class Campaign:
    languages: tuple = LANGUAGES
    targets: tuple = TARGETS
    #: Each program runs on every target, with both tile sizes, instead of in the one way that was drawn.
    everywhere: bool = False
    shrink_seconds: float = 60
    #: Called with each trial before it runs.
    announce: object = None

    #: The different programs that passed, and how many of them had each property.
    passed: set = field(default_factory=set)
    counts: Counter = field(default_factory=Counter)

    def run(self, programs, seed):
        """Tries that many more programs. Gives the smallest failure, if there is one."""
        failures, deadline, nonces = [], None, set()
        goal = len(self.passed) + programs

        @hypothesis.seed(seed)
        @hypothesis.settings(
            max_examples=20 * programs,
            deadline=None,
            database=None,
            derandomize=False,
            report_multiple_bugs=False,
            suppress_health_check=list(hypothesis.HealthCheck),
            phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
            verbosity=hypothesis.Verbosity.quiet,
        )
        @hypothesis.given(st.binary(min_size=8, max_size=8), trials(self.languages, self.targets))
        def attempt(nonce, drawn):
            nonlocal deadline
            if time.monotonic() > deadline if failures else len(self.passed) >= goal:
                raise _Enough
            # Hypothesis likes to vary an example a little, and a fresh program finds more.
            if not failures and (nonce in nonces or drawn[0].source in self.passed):
                return
            nonces.add(nonce)
            failure = self._try(*drawn, is_shrinking=bool(failures))
            if failure and (not failures or failure.kind == failures[0].kind):
                deadline = deadline or time.monotonic() + self.shrink_seconds
                failures.append(failure)
                raise AssertionError

        try:
            attempt()
        except _Enough:
            pass
        except (AssertionError, hypothesis.errors.Flaky):
            if not failures:
                raise
        return min(reversed(failures), key=lambda failure: len(failure.trial.source), default=None)

    def _try(self, trial, watched, is_shrinking):
        try:
            trial = replace(trial, exact=needs_exact(trial.language, watched, trial.calls) or trial.exact)
        except Undefined:
            return None
        ways = (
            itertools.product(self.targets, (False, True))
            if self.everywhere
            else [(trial.target, trial.tiny_tiles)]
        )
        properties = {trial.language, *(["exact"] if trial.exact else [])}
        for target, tiny_tiles in ways:
            trial = replace(trial, target=target, tiny_tiles=tiny_tiles)
            if self.announce:
                self.announce(trial)
            try:
                strategies = trial.run()
            except Exception as error:
                return Failure(trial, error)
            properties |= {
                target,
                "parallel" if strategies else "ordered",
                *(f"strategy {name}" for name in strategies),
            }
        if not is_shrinking:
            self.passed.add(trial.source)
            self.counts.update(properties)
        return None

    def summary(self):
        return f"{len(self.passed)} programs agree: " + ", ".join(
            f"{name} {count}" for name, count in sorted(self.counts.items())
        )
