"""This build beside the last release. Their CPU is measured at the same moments, and their clients take turns."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from statistics import median

import prestodb  # type: ignore[import-untyped]
import trino

from cpu import LARGE, SMALL, cpu_per_request, pages, polls, wrk
from harness import Bench, Server, earlier_binary, free_port, one_backend, page_url, side_by_side, wait_until
from history import LOAD, ORIGIN, statement

ROUNDS = 11


def start_both(bench: Bench, port: int, core: int | None) -> list[Server]:
    earlier = replace(bench, binary=earlier_binary())
    settings = f"{'' if core is None else 'threads: 1'}\n{one_backend(port)}"
    return [
        each.segue(f"database: sqlite://{free_port()}.db\n{settings}", core=core) for each in [earlier, bench]
    ]


def compare(
    bench: Bench, what: str, both: list[Server], cost: Callable[[Server], float], by_turns: bool = False
) -> None:
    rounds = []
    for number in range(ROUNDS):
        order = 1 if number % 2 else -1
        if by_turns:
            rounds.append([cost(segue) for segue in both[::order]][::order])
        else:
            rounds.append(side_by_side(both[::order], cost)[::order])
    bench.report(f"{what}: earlier", median(earlier for earlier, _ in rounds))
    bench.report("  now", median(now for _, now in rounds))
    bench.report("  ratio", median(now / earlier for earlier, now in rounds))


def seconds_to_read(client: Callable[..., trino.dbapi.Connection], sql: str, segue: Server) -> float:
    began = time.monotonic()
    cursor = client(host="127.0.0.1", port=segue.port, user="bench").cursor()
    cursor.execute(sql)
    if not cursor.fetchall():
        raise RuntimeError("no rows came")
    return time.monotonic() - began


def run(bench: Bench) -> None:
    both = start_both(bench, bench.origin([SMALL, LARGE], core=1).port, core=0)
    compare(
        bench,
        "µs of CPU for a 1 KB poll",
        both,
        lambda it: cpu_per_request(it, page_url(it, SMALL), polls) * 1e6,
    )
    compare(
        bench,
        "µs of CPU for a 1 KB poll of a read",
        both,
        lambda it: cpu_per_request(it, page_url(it, SMALL, "SELECT 1"), polls) * 1e6,
    )
    compare(
        bench,
        "µs of CPU for a 1 MB page",
        both,
        lambda it: cpu_per_request(it, page_url(it, LARGE), pages) * 1e6,
    )

    script = bench.folder / "queries.lua"
    script.write_text(LOAD.replace("STATEMENT", statement(777).replace("777", "%d")))

    def whole_query(segue: Server) -> float:
        before = segue.cpu_seconds()
        requests = wrk(segue.url, 4, 2, f"-s{script}")
        wait_until(lambda: segue.metric("segue_history_waiting_events") == 0)
        time.sleep(0.3)
        return (segue.cpu_seconds() - before) / requests * 2e6

    queried = start_both(bench, bench.nginx(free_port(), ORIGIN, core=1).port, core=0)
    compare(bench, "µs of CPU for a whole query, with its history", queried, whole_query)
    for segue in both + queried:
        segue.process.kill()

    for engine, client in [("trino", trino.dbapi.connect), ("presto", prestodb.dbapi.connect)]:
        both = start_both(bench, bench.engine(engine), core=None)
        for what, sql in [("one row", "SELECT 1"), ("60,175 rows", "SELECT * FROM tpch.tiny.lineitem")]:
            read = partial(seconds_to_read, client, sql)
            for segue in both * 5:
                read(segue)
            compare(bench, f"seconds for {engine}'s Python client to read {what}", both, read, by_turns=True)
