"""History on SQLite: whether it keeps up with the queries, and how long a search of a million rows takes."""

import http.client
import json
import random
import sqlite3
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing
from statistics import median

from harness import Bench, Server, fetch_json, free_port, one_backend, wait_until

ROWS, SECONDS = 1_000_000, 10
SEARCHES = [
    "",
    "user=user7",
    "user=nobody",
    "outcome=failed&backend=b3",
    "outcome=running",
    "source=dbt&user=nobody",
    "group=adhoc&outcome=cancelled",
    "group=adhoc&text=table_4242",
    "text=select",
    "text=table_4242",
    "text=no_such_text",
    "text=customer_id&user=user7",
]
# No index helps with these: one is too short, and the other has only common trigrams yet matches nothing.
FULL_SCANS = ["text=zq", "text=customer_id+%3D+"]
# Each query is a POST and a last page, with an id of its own.
ORIGIN = """
location = /v1/info { return 200 '{"nodeVersion":{"version":"434"},"starting":false}'; }
location = /v1/statement { return 200 '{"id":"$request_id","nextUri":"http://$http_host/v1/statement/queued/$request_id/y/1"}'; }
location ~ /queued/(\\w+) { return 200 '{"id":"$1","data":[[1]],"stats":{}}'; }
"""
# The delay holds 16 connections to under 4,000 queries a second.
LOAD = """
polls, number = {}, 0
function delay() return 2 end
function response(_, _, body) polls[#polls + 1] = body:match('"nextUri":"http://[^/]+([^"]+)') end
function request()
  if #polls > 0 then return wrk.format("GET", table.remove(polls)) end
  number = number + 1
  return wrk.format("POST", "/v1/statement", {["X-Trino-User"] = "load"}, ("STATEMENT"):format(number, number))
end
"""


def statement(number: int) -> str:
    return (
        f"SELECT customer_id, count(*), sum(total_price) FROM hive.sales.table_{number % 50_000} "
        f"WHERE order_date > DATE '2026-01-01' AND region_id = {number} GROUP BY 1 ORDER BY 2 DESC LIMIT 100"
    )


def old_rows() -> Iterator[tuple[object, ...]]:
    rng, start = random.Random(1), int(time.time() * 1000) - ROWS * 1000
    for number in range(ROWS):
        at, outcome = start + number * 1000, "failed" if rng.random() < 0.02 else "finished"
        user, backend = f"user{rng.randrange(500)}", f"b{rng.randrange(8)}"
        yield (f"q{number:09}", at, at, at, outcome, user, "dbt", "adhoc", backend, statement(number))


def run_query(connection: http.client.HTTPConnection, number: int) -> None:
    connection.request("POST", "/v1/statement", statement(number), {"X-Trino-User": "load"})
    while next_uri := (page := json.loads(connection.getresponse().read())).get("nextUri"):
        connection.request("GET", next_uri[next_uri.index("/v1/") :])
    if "data" not in page:
        raise RuntimeError("a query failed")


def search_ms(segue: Server, search: str) -> float:
    start = time.monotonic()
    fetch_json(f"{segue.admin}/api/v1/queries?{search}")
    return (time.monotonic() - start) * 1000


def run(bench: Bench) -> None:
    segue = bench.segue(one_backend(bench.nginx(free_port(), ORIGIN).port))
    wait_until(lambda: segue.metric("segue_database_up"))
    database = bench.cleanup.enter_context(closing(sqlite3.connect(bench.folder / "segue.db", timeout=60)))
    columns = (
        "query_id, created, seen_at, ended, outcome, user_name, source, routing_group, backend, query_text"
    )
    database.execute("PRAGMA cache_size = -500000")
    with database:
        database.execute(f"CREATE TEMP TABLE made ({columns})")
        database.executemany(f"INSERT INTO made VALUES ({','.join('?' * 10)})", old_rows())
        database.execute(f"INSERT INTO segue_query ({columns}) SELECT * FROM made")
    database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    for search in SEARCHES + FULL_SCANS:
        bench.report(
            f"ms to search: {search}",
            median(search_ms(segue, search) for _ in range(5)),
            at_most=200 if search in SEARCHES else None,
        )

    script = bench.folder / "queries.lua"
    script.write_text(LOAD.replace("STATEMENT", statement(777).replace("777", "%d")))
    start = time.monotonic()
    subprocess.run(
        ["wrk", "-t1", "-c16", f"-d{SECONDS}s", "-s", script, segue.url], check=True, capture_output=True
    )
    sent = time.monotonic()
    count = segue.metric('segue_queries_ended_total{backend="a",group="adhoc",outcome="finished"}')
    finished = "SELECT count(*) FROM segue_query WHERE user_name = 'load' AND outcome = 'finished'"
    wait_until(lambda: segue.metric("segue_history_waiting_events") == 0)
    wait_until(lambda: database.execute(finished).fetchone()[0] >= count)
    bench.report("queries a second, run and recorded", count / (time.monotonic() - start), at_least=2000)
    bench.report("seconds from the last query to its row", time.monotonic() - sent, at_most=1)
    bench.report("events dropped", segue.metric("segue_history_dropped_total"), at_most=0)
