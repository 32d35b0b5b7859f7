"""Twenty minutes of bad clients and bad backends, beside clients that must not notice."""

import http.client
import json
import os
import random
import signal
import socket
import struct
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from statistics import median, quantiles

from harness import Bench, Server, fetch, fetch_json, free_port, output, wait_until
from history import ORIGIN

MINUTES = float(os.environ.get("SOAK_MINUTES", "20"))
PAGE, STATEMENT_LIMIT, HEADER_LIMIT = 20_000_000, 16 << 20, 1 << 20
SETTINGS = """
threads: 2
timeouts: {client: 10s, abandoned_query: 1m}
routing: {rules: {file: rules.yml, dialect: trino_gateway}}
groups:
  adhoc: {shadow: {group: shaky, sample: 0.02}}
  narrow: {max_running_per_backend: 1, max_waiting: 100}
  cached: {cache: {max_age: 20s, catalogs: [hive]}}
  sleepy: {scaling: {idle: 2s}}
"""
RULES = """
name: by header
condition: 'request.getHeader("X-Trino-Routing-Group") != null'
actions: ['result.put("routingGroup", request.getHeader("X-Trino-Routing-Group"))']
"""
COLUMNS = '"columns":[{"name":"a","type":"bigint"}],'
# With these counts, a drain can end.
IDLE = "location = /metrics { return 200 'QueryManager_RunningQueries 0\\nQueryManager_QueuedQueries 0'; }"


class Soak:
    def __init__(self, bench: Bench) -> None:
        self.bench, self.over = bench, threading.Event()
        self.origins = {name: bench.nginx(free_port(), ORIGIN) for name in ["sound", "flapping", "hung"]}
        members = [
            ("adhoc", self.origins["sound"]),
            ("narrow", self.origins["sound"]),
            ("cached", bench.nginx(free_port(), ORIGIN.replace('"data"', COLUMNS + '"data"'))),
            ("rolled", self.origins["sound"]),
            ("pages", bench.origin([PAGE])),
            *(("shaky", origin) for origin in self.origins.values()),
        ]
        listed = "".join(
            f"  - {{name: b{number}, group: {group}, url: '{origin.url}'}}\n"
            for number, (group, origin) in enumerate(members)
        )
        sleeper, self.successor = (bench.nginx(free_port(), ORIGIN + IDLE) for _ in range(2))
        hooks = f"{{start: [kill, -CONT, {sleeper.process.pid}], stop: [kill, -STOP, {sleeper.process.pid}]}}"
        listed += f"  - {{name: sleeper, group: sleepy, url: '{sleeper.url}', on_demand: {hooks}}}\n"
        (bench.folder / "rules.yml").write_text(RULES)
        self.segue = bench.segue(f"{SETTINGS}backends:\n{listed}")
        wait_until(lambda: self.segue.metric("segue_database_up"))
        self.command("quota set all --each-user --max-running 5000 --rate 100000/m --cpu 1000h/d")
        self.counts: Counter[str] = Counter()
        self.times: list[float] = []

    def command(self, words: str) -> str:
        return output(self.bench.binary, *words.split(), "--admin", self.segue.admin)

    def connect(self) -> "closing[http.client.HTTPConnection]":
        return closing(http.client.HTTPConnection("127.0.0.1", self.segue.port, timeout=120))

    def query(self, group: str, sql: str = "SELECT 1", headers: dict[str, str] | None = None) -> str:
        """`rows`, or what came instead."""
        with self.connect() as connection:
            connection.request(
                "POST", "/v1/statement", sql, {"X-Trino-Routing-Group": group, **(headers or {})}
            )
            rows = []
            while (reply := connection.getresponse()).status == 200:
                page = json.loads(reply.read())
                rows += page.get("data", [])
                if "nextUri" not in page:
                    return "rows" if rows == [[1]] else str(page.get("error", {}).get("errorName"))
                connection.request("GET", page["nextUri"].removeprefix(self.segue.url))
            return str(reply.status)

    def submit(self, group: str) -> str:
        with self.connect() as connection:
            connection.request("POST", "/v1/statement", "SELECT 1", {"X-Trino-Routing-Group": group})
            return str(json.loads(connection.getresponse().read())["nextUri"]).removeprefix(self.segue.url)

    def send(self, start: str) -> socket.socket:
        connection = socket.create_connection(("127.0.0.1", self.segue.port), timeout=120)
        connection.sendall(start.encode())
        return connection

    def ask_for_page(self) -> socket.socket:
        target = self.submit("pages").replace("/0?", f"/{PAGE}?")
        encoding = random.choice(["identity", "gzip", "zstd"])
        return self.send(
            f"GET {target} HTTP/1.1\r\nHost: s\r\nConnection: close\r\nAccept-Encoding: {encoding}\r\n\r\n"
        )

    def expect(self, who: str, holds: bool) -> None:
        self.counts[who if holds else f"FAILED: {who}"] += 1

    def steady_client(self) -> None:
        start = time.perf_counter()
        self.expect("queries on a sound backend", self.query("adhoc") == "rows")
        self.times.append((time.perf_counter() - start) * 1000)

    def shaky_client(self) -> None:
        self.expect("queries among hung and flapping backends", self.query("shaky") == "rows")

    def dashboard(self) -> None:
        table, user = f"hive.web.t{random.randrange(5)}", {"X-Trino-User": f"user{random.randrange(3)}"}
        sql = f"INSERT INTO {table} VALUES 1" if random.random() < 0.002 else f"SELECT * FROM {table}"
        self.expect("queries of a group with a cache", self.query("cached", sql, user) == "rows")

    def waking_client(self) -> None:
        self.expect("queries of a group that sleeps", self.query("sleepy") == "rows")

    def rolled_client(self) -> None:
        self.expect("queries of a group in a rollout", self.query("rolled") == "rows")

    def operator(self) -> None:
        self.command(f"rollout start new {self.successor.url} --replace b3 --steps 25 --hold 1h")
        self.command("block add --user looping --for 5s --cancel")
        self.expect(
            "blocked queries", self.query("adhoc", headers={"X-Trino-User": "looping"}) == "QUERY_REJECTED"
        )
        for words in [
            "group pause narrow",
            "usage --by table",
            "query list",
            "reload",
            "group resume narrow",
        ]:
            self.command(words)
            self.over.wait(1)
        self.command("rollout abort")
        # No other can start until this one has been undone.
        wait_until(lambda: fetch_json(f"{self.segue.admin}/api/v1/rollouts")[0]["stage"] == "undone")
        self.counts["rounds of an operator's commands"] += 1

    def slow_reader(self) -> None:
        with self.ask_for_page() as connection:
            pause = random.choice([0.1, 0.1, 15])
            for _ in range(50 if pause < 1 else 1):
                connection.recv(20_000)
                self.over.wait(pause)
        self.counts["slow readers"] += 1

    def slow_sender(self) -> None:
        head = "POST /v1/statement HTTP/1.1\r\nHost: s\r\n"
        start = random.choice([f"{head}Slow: ", f"{head}Content-Length: 1000000\r\n\r\n{'x' * 100_000}"])
        with self.send(start) as connection, suppress(ConnectionError):
            for _ in range(30):
                connection.sendall(b"x")
                self.over.wait(1)
        self.counts["slow senders"] += 1

    def vanishing_client(self) -> None:
        self.submit(random.choice(["adhoc", "narrow", "narrow"]))
        with self.ask_for_page() as connection:
            connection.recv(random.randrange(1, 100_000))
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.counts["clients that vanish"] += 2

    def client_at_limits(self) -> None:
        def with_headers(count: int, size: int) -> str:
            try:
                return self.query("adhoc", headers={f"X-{number}": "x" * size for number in range(count)})
            except ConnectionError:
                return "431"

        within = [
            self.query("adhoc", "x" * STATEMENT_LIMIT),
            with_headers(240, 1),
            with_headers(1, 1_000_000),
        ]
        self.expect("inputs at a limit, served", within == ["rows"] * 3)
        beyond = [
            self.query("adhoc", "x" * (STATEMENT_LIMIT + 1)),
            with_headers(300, 1),
            with_headers(1, 3 * HEADER_LIMIT),
        ]
        self.expect("inputs past a limit, refused", beyond == ["QUERY_TEXT_TOO_LARGE", "431", "431"])

    def flap(self) -> None:
        origin = self.origins["flapping"]
        origin.process.kill()
        self.over.wait(random.uniform(0.5, 8))
        self.origins["flapping"] = self.bench.nginx(origin.port, ORIGIN)
        self.counts["deaths of a backend"] += 1

    def hang(self) -> None:
        self.origins["hung"].process.send_signal(signal.SIGSTOP)
        self.over.wait(random.uniform(1, 20))
        self.origins["hung"].process.send_signal(signal.SIGCONT)
        self.counts["hangs of a backend"] += 1

    def repeat(self, act: Callable[[], None], pause: float) -> None:
        while not self.over.wait(random.uniform(0, 2 * pause)):
            try:
                act()
            except (OSError, http.client.HTTPException) as error:
                self.counts[f"FAILED: {act.__name__}: {error!r}"] += 1


def usage(segue: Server) -> tuple[float, float]:
    return segue.mb(), len(list(Path(f"/proc/{segue.process.pid}/fd").iterdir()))


def run(bench: Bench) -> None:
    soak = Soak(bench)
    cast: list[tuple[Callable[[], None], float, int]] = [
        (soak.steady_client, 0.05, 4),
        (soak.shaky_client, 0.2, 10),
        (soak.dashboard, 0.1, 3),
        (soak.waking_client, 20, 1),
        (soak.rolled_client, 0.1, 1),
        (soak.operator, 15, 1),
        (soak.slow_reader, 1, 30),
        (soak.slow_sender, 1, 50),
        (soak.vanishing_client, 0.5, 4),
        (soak.client_at_limits, 10, 1),
        (soak.flap, 15, 1),
        (soak.hang, 15, 1),
    ]
    samples = []
    with ThreadPoolExecutor(sum(count for _, _, count in cast)) as threads:
        actors = [threads.submit(soak.repeat, act, pause) for act, pause, count in cast for _ in range(count)]
        try:
            for _ in range(int(MINUTES * 60)):
                time.sleep(1)
                samples.append(usage(soak.segue))
        finally:
            soak.over.set()
    for actor in actors:
        actor.result()

    for what, count in sorted(soak.counts.items()):
        bench.report(what, count, at_most=0 if what.startswith("FAILED") else None)
    full = soak.segue.metric('segue_queries_refused_total{error="QUERY_QUEUE_FULL"}')
    bench.report("queries refused by a full queue", full, at_least=1)
    metrics = fetch(f"{soak.segue.admin}/metrics").decode().splitlines()
    for name in ['segue_cache_lookups_total{group="cached",result="hit"}', "segue_shadow_verdicts_total"]:
        bench.report(
            name, sum(float(line.split()[-1]) for line in metrics if line.startswith(name)), at_least=1
        )
    starts = (bench.folder / "log").read_text().count("backend is awake")
    bench.report("starts of the backend that sleeps", starts, at_least=1)
    bench.report("median ms of a query on a sound backend", median(soak.times))
    bench.report("ms at the 99th percentile", quantiles(soak.times, n=100)[98])
    quarter = len(samples) // 4
    for column, what in enumerate(["MB", "descriptors"]):
        levels = [median(sample[column] for sample in samples[n * quarter :][:quarter]) for n in range(4)]
        for number, level in enumerate(levels, 1):
            bench.report(f"median {what} in quarter {number}", level)
        bench.report(f"{what}, last quarter / second", levels[3] / levels[1], at_most=1.1)
