"""Stopping, capping and preferring users, through two instances on MariaDB and real Trino."""

import subprocess
import time
from functools import partial
from statistics import median

from harness import Bench, one_backend, wait_until
from real_client import looping, rows, seconds

SMALL = "SELECT count(*) FROM tpch.tiny.nation"
SLOW = "SELECT count(*) FROM blackhole.default.slow"


def run(bench: Bench) -> None:
    trino = bench.engine("trino")
    config = f"database: mysql://root@127.0.0.1:{bench.mariadb().port}/test\n{one_backend(trino)}"
    one, other = bench.segue(config), bench.segue(config)
    both = [one.port, other.port] * 4
    sizes = "split_count = 1, pages_per_split = 1, rows_per_page = 1, page_processing_delay = '1s'"
    rows(trino, f"CREATE TABLE blackhole.default.slow (n int) WITH ({sizes})")

    def segue(command: str) -> None:
        subprocess.run(
            [bench.binary, *command.split(), "--admin", one.admin], check=True, capture_output=True
        )

    def latency(times: int = 40) -> float:
        return median(seconds(partial(rows, other.port, SMALL, "ann")) for _ in range(times)) * 1000

    latency(150)
    bench.report("ms for another user's query, with nobody looping", latency())
    with looping(both, SMALL, "loop", pause=0.05) as client:
        bench.report("  while a client loops on eight threads", latency(15))
        began = time.monotonic()
        segue("block add --user loop --cancel")
        stopped = time.monotonic()
        while time.monotonic() < stopped + 3:
            count = len(client.results)
            time.sleep(0.02)
            stopped = time.monotonic() if len(client.results) > count else stopped
        bench.report("  while it is blocked, and goes on trying", latency())
    bench.report("s until the command has returned, and no more results come", stopped - began, at_most=2)

    segue("quota set cap --user capped --max-running 2")
    time.sleep(2)
    running = "SELECT count(*) FROM system.runtime.queries WHERE user = 'capped' AND state = 'RUNNING'"
    with looping(both, SLOW, "capped") as client:
        wait_until(lambda: len(client.results) > 4)
        most = max(rows(trino, running)[0][0] for _ in range(150))
    bench.report("most running at once under a cap of 2, after the first burst", most, at_most=2)

    segue("quota set first --user boss --priority 10")
    segue("group set adhoc max_running=1")
    time.sleep(2)
    with looping(both, SLOW, "crowd"):
        time.sleep(3)
        bench.report(
            "s for a query of high priority, behind seven of 1 s",
            seconds(partial(rows, other.port, SMALL, "boss")),
            at_most=3,
        )
