"""Runs the load tests on loopback and prints each figure beside its target.

usage: run.py SEGUE_BINARY [NAME...]
"""

import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import chaos
import cpu
import detection
import history
import memory
import outage
import replay
import transfer
import verdicts
from harness import Bench

TESTS: dict[str, Callable[[Bench], None]] = {
    "cpu": cpu.run,
    "memory": memory.run,
    "detection": detection.run,
    "history": history.run,
    "outage": outage.run,
    "transfer": transfer.run,
    "verdicts": verdicts.run,
    "replay": replay.run,
    "chaos-trino": chaos.run_trino,
    "chaos-presto": chaos.run_presto,
    "simulation": chaos.simulate,
}


def main() -> int:
    names = sys.argv[2:] or list(TESTS)
    if len(sys.argv) < 2 or not set(names) <= set(TESTS):
        sys.exit(f"{__doc__}\nNAME is one of: {', '.join(TESTS)}")
    missed = 0
    for name in names:
        print(f"\n{name}", flush=True)
        with tempfile.TemporaryDirectory() as folder, ExitStack() as cleanup:
            bench = Bench(Path(sys.argv[1]).resolve(), Path(folder), cleanup)
            TESTS[name](bench)
            missed += bench.missed
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
