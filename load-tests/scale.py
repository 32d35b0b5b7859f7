"""How memory and the cost of a request grow with connections, live queries and backends."""

import http.client
import time
from collections.abc import Callable
from contextlib import ExitStack
from statistics import median

from cpu import SMALL, wrk
from harness import (
    PYTHON_HEADERS,
    UNCHECKED_TLS,
    Bench,
    Server,
    fetch,
    free_port,
    one_backend,
    output,
    page_url,
    side_by_side,
    wait_until,
)
from history import LOAD, ORIGIN, statement

ROUNDS = 7
CONNECTIONS, LIVE = 10_000, 100_000
# Long enough to include the writing of the whole table, which happens every 30 s.
SETTLE_SECONDS = 35


def connections(bench: Bench) -> None:
    origin = bench.origin([SMALL])
    for each, target in [(bench, 120), (bench.with_tls(), None)]:
        segue = each.segue(f"state_dir: {each.scheme}\n{one_backend(origin.port)}")
        poll = page_url(segue, SMALL).removeprefix(segue.url)
        with ExitStack() as opened:
            for _ in range(CONNECTIONS):
                connection = http.client.HTTPConnection("127.0.0.1", segue.port)
                opened.callback(connection.close)
                connection.connect()
                if each.pem:
                    connection.sock = UNCHECKED_TLS.wrap_socket(connection.sock)
                connection.request("GET", poll, headers=PYTHON_HEADERS)
                connection.getresponse().read()
            bench.report(
                f"{each.scheme} connections open", segue.metric("segue_connections"), at_least=CONNECTIONS
            )
            bench.report("MB in all", segue.mb(), at_most=target)


def start(bench: Bench, name: str, config: str) -> Server:
    return bench.segue(f"threads: 1\ndatabase: sqlite://{name}.db\n{config}", core=0)


def leave_open(segue: Server, count: int) -> None:
    """They write, so their statements are not kept for a retry."""
    connection = http.client.HTTPConnection("127.0.0.1", segue.port)
    for number in range(count):
        sql = f"INSERT INTO t {statement(number)}"
        connection.request("POST", "/v1/statement", sql, {"X-Trino-User": f"user{number % 500}"})
        connection.getresponse().read()
        if number % 1000 == 999:
            wait_until(lambda: segue.metric("segue_history_waiting_events") == 0)


def compare(
    bench: Bench,
    small: Server,
    large: Server,
    what: str,
    before_round: Callable[[], None] = lambda: None,
    target: float | None = 1.1,
) -> None:
    """By the CPU of the thread that serves queries, for a POST and its poll."""
    script = bench.folder / "queries.lua"
    script.write_text(LOAD.replace("STATEMENT", statement(777).replace("777", "%d")))

    def cost(segue: Server) -> float:
        before = segue.cpu_seconds("queries")
        requests = wrk(segue.url, 16, 2, f"-s{script}")
        return (segue.cpu_seconds("queries") - before) / requests * 2e6

    rounds = []
    for _ in range(ROUNDS):
        before_round()
        rounds.append(side_by_side([small, large], cost))
    bench.report("µs of CPU a query, with the few", median(few for few, _ in rounds))
    bench.report(f"µs of CPU a query, with {what}", median(many for _, many in rounds))
    bench.report("ratio", median(many / few for few, many in rounds), at_most=target)


def background_share(segue: Server) -> float:
    before = segue.cpu_seconds()
    time.sleep(SETTLE_SECONDS)
    return (segue.cpu_seconds() - before) / SETTLE_SECONDS * 100


def queries(bench: Bench) -> None:
    backend = one_backend(bench.nginx(free_port(), ORIGIN, core=1).port)
    few, many = start(bench, "few", backend), start(bench, "many", backend)
    leave_open(few, 1000)
    before = many.mb()
    leave_open(many, LIVE)
    bench.report("% of a core while they are idle", background_share(many))
    bench.report("live queries", many.metric("segue_queries_live"), at_least=LIVE)
    bench.report("MB added, at the peak", many.peak_mb() - before, at_most=100)
    compare(bench, few, many, f"{LIVE:,} live queries")


def policies(bench: Bench) -> None:
    rule = '- {name: r%d, condition: \'trinoQueryProperties.tablesContains("a.b.t%d")\', actions: [\'result.put("routingGroup", "adhoc")\']}\n'
    (bench.folder / "rules.yml").write_text("".join(rule % (number, number) for number in range(100)))
    backend = one_backend(bench.nginx(free_port(), ORIGIN, core=1).port)
    ruled = start(
        bench, "ruled", f"routing: {{rules: {{file: rules.yml, dialect: trino_gateway}}}}\n{backend}"
    )
    wait_until(lambda: ruled.metric("segue_database_up"))
    for number in range(100):
        covers = ["--user", f"user{number}"] if number > 2 else ["--each-user"]
        output(
            bench.binary,
            "quota",
            "set",
            f"q{number}",
            *covers,
            "--max-running",
            "5000",
            "--admin",
            ruled.admin,
        )
    compare(bench, start(bench, "plain", backend), ruled, "100 rules and 100 quotas", target=None)


def backends(bench: Bench) -> None:
    url = bench.nginx(free_port(), ORIGIN, core=1).url

    def fleet(size: int, balancer: str = "least_loaded") -> Server:
        listed = "".join(f"  - {{name: b{number}, url: '{url}'}}\n" for number in range(size))
        segue = start(
            bench, f"{balancer}{size}", f"groups: {{adhoc: {{balancer: {balancer}}}}}\nbackends:\n{listed}"
        )
        wait_until(lambda: fetch(f"{segue.admin}/api/v1/backends").count(b'"healthy"') >= size)
        return segue

    few, many = fleet(10), fleet(1000)
    bench.report("% of a core for the probes of 1,000 backends", background_share(many))
    bench.report("MB in all", many.mb())
    compare(bench, few, many, "1,000 backends")
    for segue in [few, many]:
        segue.process.kill()
    compare(bench, fleet(10, "user_hash"), fleet(1000, "user_hash"), "1,000 backends and user_hash")


def start_up(bench: Bench) -> None:
    url, seconds = bench.nginx(free_port(), ORIGIN, core=1).url, {}
    for size in [100, 1000, 2000, 4000]:
        listed = "".join(f"  - {{name: b{number}, url: '{url}'}}\n" for number in range(size))
        began = time.monotonic()
        segue = bench.segue(f"database: sqlite://start{size}.db\nbackends:\n{listed}")
        seconds[size] = time.monotonic() - began
        segue.process.kill()
        bench.report(f"seconds until ready, with {size:,} backends", seconds[size])
    bench.report("times as long for four times as many", seconds[4000] / seconds[1000], at_most=6)
