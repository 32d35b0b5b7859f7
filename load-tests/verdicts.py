"""What a remembered verdict of the plan checker adds to a query."""

import http.client
import time
from statistics import median

from harness import Bench, Server, free_port
from history import ORIGIN, run_query

ROUNDS, QUERIES = 9, 300


def median_ms(segue: Server) -> float:
    connection, times = http.client.HTTPConnection("127.0.0.1", segue.port), []
    for _ in range(QUERIES):
        start = time.monotonic()
        run_query(connection, 0)
        times.append((time.monotonic() - start) * 1000)
    return median(times)


def run(bench: Bench) -> None:
    origin = bench.nginx(free_port(), ORIGIN)
    members = ", ".join(
        f"{{name: {name}, group: {name}, url: '{origin.url}'}}" for name in ["adhoc", "check", "java"]
    )
    plain = bench.segue(f"database: sqlite://plain.db\nbackends: [{members}]")
    checked = bench.segue(
        f"routing: {{plan_checker: {{checkers: check, native: adhoc, java: java}}}}\nbackends: [{members}]"
    )
    rounds = [(median_ms(plain), median_ms(checked)) for _ in range(ROUNDS)]
    bench.report("ms a query, unchecked", median(without for without, _ in rounds))
    bench.report(
        "ms added by a remembered verdict", median(it - without for without, it in rounds), at_most=1
    )
    bench.report(
        "verdicts reused", checked.metric("segue_verdicts_reused_total"), at_least=ROUNDS * QUERIES - 1
    )
