"""Queries while MariaDB is up, stopped and frozen, and how soon one instance sees another's edit."""

import http.client
import signal
import time
from statistics import quantiles

from harness import Bench, Server, fetch, free_port, wait_until
from history import ORIGIN, run_query

SECONDS = 8


def latencies_ms(segue: Server) -> list[float]:
    connection, end = http.client.HTTPConnection("127.0.0.1", segue.port), time.monotonic() + SECONDS
    times: list[float] = []
    while (start := time.monotonic()) < end:
        run_query(connection, len(times))
        times.append((time.monotonic() - start) * 1000)
        time.sleep(0.001)
    return times


def run(bench: Bench) -> None:
    server = bench.mariadb()
    database, port = server.process, server.port
    segue, other = (bench.segue(f"database: mysql://root@127.0.0.1:{port}/test") for _ in range(2))
    wait_until(lambda: segue.metric("segue_database_up") and other.metric("segue_database_up"))

    origin = bench.nginx(free_port(), ORIGIN)
    fetch(f"{segue.admin}/gateway/backend/modify/add", f'{{"name": "a", "proxyTo": "{origin.url}"}}')
    delays = []
    for action in ["deactivate", "activate"] * 4:
        before = fetch(f"{segue.admin}/gateway/backend/active")
        wait_until(
            lambda: fetch(f"{other.admin}/gateway/backend/all") == fetch(f"{segue.admin}/gateway/backend/all")
        )
        fetch(f"{segue.admin}/gateway/backend/{action}/a", "")
        start = time.monotonic()
        while fetch(f"{other.admin}/gateway/backend/active") == before:
            time.sleep(0.01)
        delays.append(time.monotonic() - start)
    bench.report("seconds until another instance sees an edit, worst of 8", max(delays), at_most=2)

    def measure(state: str, at_most: float | None) -> float:
        percentiles = quantiles(latencies_ms(segue), n=100)
        bench.report(f"database {state}: median ms a query", percentiles[49], at_most=at_most)
        bench.report(f"database {state}: 99th percentile", percentiles[98])
        return percentiles[49]

    usual = measure("up", None)
    database.kill()
    database.wait()
    measure("stopped", usual * 1.25)
    database = bench.mariadb(port).process
    wait_until(lambda: segue.metric("segue_database_up"))
    database.send_signal(signal.SIGSTOP)
    measure("frozen", usual * 1.25)
    database.send_signal(signal.SIGCONT)
    wait_until(lambda: segue.metric("segue_history_waiting_events") == 0)
    bench.report("events dropped", segue.metric("segue_history_dropped_total"), at_most=0)
