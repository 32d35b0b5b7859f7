"""How long a backend that has died, or frozen, stays in use under the default settings."""

import random
import signal
import time

from harness import Bench, fetch_json, one_backend, wait_until

ROUNDS = 5


def seconds_until_out(bench: Bench, fault: signal.Signals) -> float:
    origin = bench.origin([])
    segue = bench.segue(one_backend(origin.port))
    time.sleep(random.random())
    origin.process.send_signal(fault)
    start = time.monotonic()
    wait_until(lambda: fetch_json(f"{segue.admin}/api/v1/backends")[0]["health"] == "down")
    return time.monotonic() - start


def run(bench: Bench) -> None:
    for fault, word in [(signal.SIGKILL, "killed"), (signal.SIGSTOP, "frozen")]:
        worst = max(seconds_until_out(bench, fault) for _ in range(ROUNDS))
        bench.report(f"seconds until a {word} backend is out, worst of {ROUNDS}", worst, at_most=5)
