"""The long mode: python -m tests.fuzz --programs 5000 --seed 1"""

import argparse
import faulthandler
import os
import sys
import tempfile
from pathlib import Path

from tests.fuzz.campaign import LANGUAGES, TARGETS, Campaign

_BATCH = 50
_HANG_SECONDS = 300


def _parse(arguments):
    parser = argparse.ArgumentParser(
        prog="python -m tests.fuzz", description="Compares random loop nests with CPython and gcc."
    )
    parser.add_argument("--programs", type=int, default=500, help="how many different programs must agree")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--language", choices=LANGUAGES, help="only this one")
    parser.add_argument("--target", choices=(*TARGETS, "cuda"), help="only this one")
    parser.add_argument(
        "--everywhere", action="store_true", help="run each program on all targets and tile sizes"
    )
    parser.add_argument("--failures", type=int, default=1, help="stop after this many")
    parser.add_argument("--shrink-seconds", type=float, default=60, help="the time to shrink each failure")
    parser.add_argument("--out", type=Path, help="the folder for reproducers (default: a new temporary one)")
    return parser.parse_args(arguments)


def main(arguments=None):
    options = _parse(arguments)
    os.environ["POLYACC_CACHE"] = "0"  # Its programs would crowd out the user's own.
    folder = options.out or Path(tempfile.mkdtemp(prefix="polyacc-fuzz-"))
    folder.mkdir(parents=True, exist_ok=True)
    running = folder / f"running_{options.seed}.py"
    print(f"After a crash or a hang, {running} repeats it.", flush=True)

    def announce(trial):
        running.write_text(trial.reproducer())
        faulthandler.dump_traceback_later(_HANG_SECONDS, exit=True, file=sys.__stderr__)

    languages = (options.language,) if options.language else LANGUAGES
    targets = (options.target,) if options.target else TARGETS
    campaign = Campaign(languages, targets, options.everywhere, options.shrink_seconds, announce)
    batch = failures = 0
    try:
        while len(campaign.passed) < options.programs and failures < options.failures:
            failure = campaign.run(
                min(_BATCH, options.programs - len(campaign.passed)), f"{options.seed}.{batch}"
            )
            batch += 1
            if failure:
                failures += 1
                path = folder / f"failure_{options.seed}_{batch}.py"
                path.write_text(failure.script())
                print(f"{failure.script()}\n# Saved as {path}")
            print(campaign.summary(), flush=True)
    finally:
        faulthandler.cancel_dump_traceback_later()
    running.unlink(missing_ok=True)
    return int(failures > 0)


if __name__ == "__main__":
    faulthandler.enable()
    sys.exit(main())
