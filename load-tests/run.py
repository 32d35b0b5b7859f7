"""Runs the load tests on loopback and prints each figure beside its target.

usage: run.py SEGUE_BINARY [NAME...]
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import abuse
import cache
import chaos
import compare
import cpu
import detection
import fleet
import fuzzing
import history
import kerberos
import latency
import memory
import outage
import queues
import quotas
import releases
import replay
import resume
import scale
import shapes
import soak
import tools
import training
import transfer
import upgrade
import verdicts
from harness import Bench
from packages import chart, image, install, systemd

TESTS: dict[str, Callable[[Bench], None]] = {
    "cpu": cpu.plain,
    "cpu-tls": cpu.over_tls,
    "cpu-other": cpu.other_paths,
    "releases": releases.run,
    "latency": latency.run,
    "connections": scale.connections,
    "queries": scale.queries,
    "policies": scale.policies,
    "queues": queues.run,
    "backends": scale.backends,
    "start-up": scale.start_up,
    "memory": memory.run,
    "detection": detection.run,
    "history": history.on_sqlite,
    "history-mariadb": history.on_mariadb,
    "history-postgresql": history.on_postgresql,
    "outage": outage.run,
    "transfer-trino": transfer.run_trino,
    "transfer-presto": transfer.run_presto,
    "shapes": shapes.run,
    "resume": resume.run,
    "cache": cache.run,
    "quotas": quotas.run,
    "on-demand": fleet.on_demand,
    "rollouts": fleet.rollouts,
    "verdicts": verdicts.run,
    "replay": replay.run,
    "compare": compare.run,
    "chaos-trino": chaos.run_trino,
    "chaos-presto": chaos.run_presto,
    "upgrade": upgrade.run,
    "tools": tools.run,
    "kerberos": kerberos.run,
    "simulation": chaos.simulate,
    "abuse": abuse.run,
    "fuzz": fuzzing.run,
    "soak": soak.run,
}
BY_NAME = {
    "systemd": systemd.run,
    "image": image.run,
    "chart": chart.run,
    "install": install.run,
    "training": training.run,
}


def stolen_seconds() -> float:
    """CPU time that a virtual machine's host gave to others, which spoils latencies and rates."""
    return int(Path("/proc/stat").read_text().split()[8]) / os.sysconf("SC_CLK_TCK")


def main() -> int:
    names = sys.argv[2:] or list(TESTS)
    known = TESTS | BY_NAME
    if len(sys.argv) < 2 or not set(names) <= set(known):
        sys.exit(f"{__doc__}\nNAME is one of: {', '.join(known)}")
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    missed = 0
    for name in names:
        print(f"\n{name}", flush=True)
        with tempfile.TemporaryDirectory() as folder, ExitStack() as cleanup:
            bench = Bench(Path(sys.argv[1]).resolve(), Path(folder), cleanup)
            start, stolen_before = time.monotonic(), stolen_seconds()
            try:
                known[name](bench)
            except Exception:
                subprocess.run(["tail", "-n", "30", bench.folder / "log"], check=False)
                raise
            stolen = (stolen_seconds() - stolen_before) / (time.monotonic() - start)
            bench.report("% of a core stolen by the host meanwhile", stolen * 100)
            missed += bench.missed
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
