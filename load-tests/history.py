"""A month of history: how long usage and searches take, and whether recording keeps up with the queries.

HISTORY_FOLDER names a folder in which to keep SQLite's rows for the next run, since they take long to make.
"""

import hashlib
import http.client
import json
import os
import sqlite3
import subprocess
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from statistics import median
from urllib.error import HTTPError

from harness import Bench, Server, fetch, fetch_json, free_port, one_backend, wait_until

MONTH, TABLES, SECONDS = 30 * 86_400_000, 50_000, 20
KEYS = ["user", "source", "group", "backend", "tag", "table", "fingerprint", "error", "day"]
SEARCHES = [
    "",
    "user=USER7",
    "user=nobody",
    "outcome=failed&backend=b3",
    "outcome=running",
    "source=dbt1&user=nobody",
    "group=g1&outcome=cancelled",
    "error=ERROR_3&user=user7",
    "fingerprint=0000000000001092",
    "table=table_4242",
    "table=sales.table_4242&user=user7",
    "tag=team3",
    "tag=nobody",
    "group=g1&text=table_4242",
    "text=select",
    "text=table_4242",
    "text=no_such_text",
    "text=customer_id&user=user7",
    "text=zq",
    "text=customer_id+%3D+",
    "text=%C3%A9t%C3%A9",
    "shadowed=true",
]
# Each query is a POST and a last page, with an id of its own.
ORIGIN = """
location = /v1/info { return 200 '{"nodeVersion":{"version":"434"},"starting":false}'; }
location = /v1/statement { return 200 '{"id":"$request_id","nextUri":"http://$http_host/v1/statement/queued/$request_id/y/1"}'; }
location ~ /queued/(\\w+) { return 200 '{"id":"$1","data":[[1]],"stats":{"cpuTimeMillis":5,"processedRows":1}}'; }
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
        f"SELECT customer_id, count(*), sum(total_price) FROM hive.sales.table_{number % TABLES} "
        f"WHERE order_date > DATE '2026-01-01' AND region_id = {number} GROUP BY 1 ORDER BY 2 DESC LIMIT 100"
    )


def month_of_rows(numbers: str, count: int) -> str:
    """SQL that all three databases take, with || for joining texts. `numbers` has the column n."""

    def pick(choices: int, salt: int) -> str:
        return f"((n * {salt} % 1000003) * (n % 7919 + {salt}) % 2147483647 % {choices})"

    start, table, failed = int(time.time() * 1000) - MONTH, pick(TABLES, 7793), f"{pick(50, 31)} = 0"
    created, millis = f"{start} + n * {MONTH // count}", f"(50 + {pick(300, 59)} * {pick(200, 61)})"
    text = statement(777).replace("'", "''").replace("777", "' || {} || '").format(table, "n")
    values = {
        "query_id": "'q' || (100000000 + n)",
        "created": created,
        "seen_at": created,
        "ended": f"{created} + {millis}",
        "outcome": f"CASE WHEN {failed} THEN 'failed' ELSE 'finished' END",
        "error_name": f"CASE WHEN {failed} THEN 'ERROR_' || {pick(20, 37)} END",
        "user_name": f"'user' || {pick(500, 41)}",
        "source": f"'dbt' || {pick(20, 43)}",
        "routing_group": f"'g' || {pick(4, 47)}",
        "backend": f"'b' || {pick(8, 53)}",
        "backend_url": "'http://b'",
        "client_tags": f"""'["team' || {pick(40, 67)} || '"]'""",
        "table_names": f"""'["hive.sales.table_' || {table} || '"]'""",
        "fingerprint": table,
        "query_text": f"'{text}'",
        "kept": "2",
        "running_millis": millis,
        "cpu_millis": pick(100_000, 71),
        "processed_rows": pick(10**8, 73),
        "processed_bytes": f"{pick(10**8, 73)} * 50",
        "peak_memory_bytes": pick(10**9, 79),
        "delivered_bytes": pick(10**6, 83),
    }
    digests = (hashlib.sha256(f"table_{n}".encode()).digest()[:8] for n in range(TABLES))
    listed = ",".join(f"({n},{int.from_bytes(digest, signed=True)})" for n, digest in enumerate(digests))
    return f"""
        INSERT INTO segue_query ({",".join(values)}) SELECT {",".join(values.values())} FROM {numbers};
        CREATE TEMPORARY TABLE digests (number BIGINT PRIMARY KEY, digest BIGINT);
        INSERT INTO digests VALUES {listed};
        INSERT INTO segue_query_table SELECT query_id, digest, created FROM segue_query JOIN digests ON number = fingerprint;
    """


def run_query(connection: http.client.HTTPConnection, number: int) -> None:
    connection.request("POST", "/v1/statement", statement(number), {"X-Trino-User": "load"})
    while next_uri := (page := json.loads(connection.getresponse().read())).get("nextUri"):
        connection.request("GET", next_uri[next_uri.index("/v1/") :])
    if "data" not in page:
        raise RuntimeError("a query failed")


def median_ms(url: str) -> float:
    def once() -> float:
        start = time.monotonic()
        fetch(url)
        return (time.monotonic() - start) * 1000

    return median(once() for _ in range(5))


def counted(segue: Server) -> int:
    return sum(row["queries"] for row in fetch_json(f"{segue.admin}/api/v1/usage?by=group&from=0"))


def on_sqlite(bench: Bench) -> None:
    file, count = Path(os.environ.get("HISTORY_FOLDER", bench.folder)) / "history.db", 10_000_000

    def fill() -> None:
        numbers = (
            f"(WITH RECURSIVE s(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM s LIMIT {count}) SELECT n FROM s)"
        )
        with closing(sqlite3.connect(file)) as database:
            database.executescript("PRAGMA journal_mode = OFF; PRAGMA cache_size = -4000000")
            database.executescript(month_of_rows(numbers, count))

    measure(bench, f"sqlite://{file}", count, fill)


def on_mariadb(bench: Bench) -> None:
    port, count = bench.mariadb().port, 1_000_000
    sql = "SET sql_mode = 'PIPES_AS_CONCAT';" + month_of_rows(
        f"(SELECT seq AS n FROM seq_0_to_{count - 1}) s", count
    )
    client = ["mariadb", "--no-defaults", "-h127.0.0.1", f"-P{port}", "-uroot", "test"]
    measure(
        bench,
        f"mysql://root@127.0.0.1:{port}/test",
        count,
        lambda: subprocess.run(client, input=sql, text=True, check=True),
    )


def on_postgresql(bench: Bench) -> None:
    url, count = f"postgres://root@127.0.0.1:{bench.postgresql().port}/postgres", 1_000_000
    sql = month_of_rows(f"generate_series(0::bigint, {count - 1}) s(n)", count) + "ANALYZE;"
    measure(bench, url, count, lambda: subprocess.run(["psql", "-q", url], input=sql, text=True, check=True))


def measure(bench: Bench, database: str, count: int, fill: Callable[[], object]) -> None:
    config = f"database: '{database}'\nhistory: {{retention: 40d}}\n" + one_backend(
        bench.nginx(free_port(), ORIGIN).port
    )

    def start() -> Server:
        segue = bench.segue(config)
        wait_until(lambda: segue.metric("segue_database_up"))
        return segue

    segue = start()
    if not fetch_json(f"{segue.admin}/api/v1/queries?limit=1")["queries"]:
        segue.process.terminate()
        segue.process.wait()
        fill()
        segue, began = start(), time.monotonic()
        while counted(segue) < count:
            time.sleep(2)
        bench.report("rows a second that usage catches up on", count / (time.monotonic() - began))
    for key in KEYS:
        usage = f"{segue.admin}/api/v1/usage?by={key}&from=30d"
        bench.report(
            f"ms for a month's usage by {key}, first 100", median_ms(f"{usage}&limit=100"), at_most=200
        )
        bench.report(
            f"ms for a month's usage by {key}, 50,000 keys", median_ms(f"{usage}&limit={TABLES}"), at_most=200
        )
    bench.report(
        "ms for a month's plots", median_ms(f"{segue.admin}/api/v1/activity?minutes=43200"), at_most=200
    )
    for search in SEARCHES:
        url = f"{segue.admin}/api/v1/queries?{search}"
        cut = " (asks to be narrowed)" if fetch_json(url)["notice"] else ""
        bench.report(f"ms to search: {search}{cut}", median_ms(url), at_most=500)
    described = fetch_json(f"{segue.admin}/api/v1/openapi.json")["paths"]
    for path in (path for path, methods in described.items() if "get" in methods and "{" not in path):
        # Those that need a parameter, or resource groups' tables, refuse at once.
        with suppress(HTTPError):
            bench.report(f"ms for GET {path}", median_ms(segue.admin + path), at_most=500)
    record_under_load(bench, segue)


def record_under_load(bench: Bench, segue: Server) -> None:
    before = counted(segue)
    script = bench.folder / "queries.lua"
    script.write_text(LOAD.replace("STATEMENT", statement(777).replace("777", "%d")))
    start = time.monotonic()
    subprocess.run(
        ["wrk", "-t1", "-c16", f"-d{SECONDS}s", "-s", script, segue.url], check=True, capture_output=True
    )
    sent = time.monotonic()
    count = segue.metric('segue_queries_ended_total{backend="a",group="adhoc",outcome="finished"}')
    wait_until(lambda: counted(segue) - before >= count, 300)
    bench.report(
        "queries a second, run, recorded and counted", count / (time.monotonic() - start), at_least=2000
    )
    bench.report("seconds from the last query to its sums", time.monotonic() - sent)
    bench.report("events dropped", segue.metric("segue_history_dropped_total"), at_most=0)
