"""About 100 MB of rows from a real engine's memory connector: directly, through nginx and through Segue."""

import http.client
import json
import re
import subprocess
import time
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median

import prestodb.dbapi  # type: ignore[import-untyped]
import trino.dbapi
import zstandard

from harness import CACHE, PYTHON_HEADERS, Bench, one_backend

ROUNDS, CLIENT_ROUNDS = 5, 5
ROWS = 680_000
SQL = "SELECT * FROM memory.default.result"
NEXT_URI = re.compile(rb'"nextUri":"http://[^/]+([^"]+)"')
NGINX_GZIP = "proxy_set_header Accept-Encoding identity; gzip on; gzip_comp_level 1; gzip_types *;"
DECODERS: dict[str | None, Callable[[bytes], bytes]] = {
    None: bytes,
    "gzip": partial(zlib.decompress, wbits=31),
    "zstd": lambda body: zstandard.ZstdDecompressor().decompressobj().decompress(body),
}


def pages(engine: str, port: int, encoding: str, sql: str = SQL) -> Iterator[tuple[int, bytes]]:
    """Each page, inflated, with its size on the wire."""
    headers = {"Accept-Encoding": encoding} | (
        PYTHON_HEADERS if engine == "trino" else {"X-Presto-User": "bench"}
    )
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
    connection.request("POST", "/v1/statement", sql, headers)
    while True:
        reply = connection.getresponse()
        body = reply.read()
        page = DECODERS[reply.getheader("Content-Encoding")](body)
        yield len(body), page
        next_uri = NEXT_URI.search(page, 0, 2000)
        if not next_uri:
            if error := json.loads(page).get("error"):
                raise RuntimeError(error["message"])
            return
        connection.request("GET", next_uri[1].decode(), headers=headers)


def measure(engine: str, port: int, encoding: str, sql: str = SQL) -> tuple[float, int, int]:
    """Seconds, bytes on the wire, and bytes once inflated."""
    start = time.perf_counter()
    sizes = [(wire, len(page)) for wire, page in pages(engine, port, encoding, sql)]
    return time.perf_counter() - start, sum(wire for wire, _ in sizes), sum(plain for _, plain in sizes)


def digest(engine: str, port: int, encoding: str) -> tuple[int, int]:
    found = (json.loads(page).get("data", []) for _, page in pages(engine, port, encoding))
    hashes = [hash(tuple(row)) for rows in found for row in rows]
    return len(hashes), sum(hashes)


def client_seconds(engine: str, port: int) -> float:
    """The engine's own Python client, with its defaults."""
    library = {"trino": trino.dbapi, "presto": prestodb.dbapi}[engine]
    cursor = library.connect(host="127.0.0.1", port=port, user="bench").cursor()
    start = time.perf_counter()
    cursor.execute(SQL)
    if sum(1 for _ in iter(cursor.fetchone, None)) != ROWS:
        raise RuntimeError("rows are missing")
    return time.perf_counter() - start


def java_client(bench: Bench, engine: str) -> Callable[[int], float]:
    """The library under the engine's JDBC driver, in one JVM. Returns a function that times a read from a port."""
    home = CACHE / "engines" / engine
    command = [f"{home}/bin/java", "-cp", f"{CACHE}/java/{engine}:{home}/opt/{engine}-server/lib/*", "Read"]
    java = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    bench.cleanup.callback(java.kill)

    def seconds(port: int) -> float:
        start = time.perf_counter()
        print(f"http://127.0.0.1:{port} 0 {SQL}", file=java.stdin, flush=True)
        if not java.stdout or json.loads(java.stdout.readline())["rows"] != ROWS:
            raise RuntimeError("rows are missing")
        return time.perf_counter() - start

    return seconds


def start_with_memory(bench: Bench, engine: str) -> int:
    """With room for large tables in its memory connector, and the JIT of production."""
    (bench.folder / "etc/catalog").mkdir(parents=True, exist_ok=True)
    (bench.folder / "etc/catalog/memory.properties").write_text(
        "connector.name=memory\nmemory.max-data-per-node=1GB\n"
    )
    return bench.engine(engine, ENGINES_HEAP="4g", ENGINES_JIT="4", ENGINES_ETC=str(bench.folder / "etc"))


def run(bench: Bench, engine: str) -> None:
    port = start_with_memory(bench, engine)
    create = f"CREATE TABLE memory.default.result AS SELECT * FROM tpch.sf1.lineitem LIMIT {ROWS}"
    measure(engine, port, "gzip", create)
    config = f"probes: {{timeout: 20s}}\n{one_backend(port)}"
    proxies = {
        "nginx": bench.nginx_proxy(port, NGINX_GZIP),
        "Segue": bench.segue(config),
        "Segue, relaying": bench.segue(
            f"database: sqlite://relaying.db\ngroups: {{adhoc: {{resume: false}}}}\n{config}"
        ),
    }
    segue = proxies["Segue"]
    ways = {"direct": (port, "gzip")} | {name: (proxy.port, "gzip") for name, proxy in proxies.items()}
    ways["Segue, zstd"] = (segue.port, "zstd")
    # This also warms every path up.
    digests = {digest(engine, *way) for way in ways.values()}
    if len(digests) > 1 or digests.pop()[0] != ROWS:
        raise RuntimeError("the rows differ")

    def with_cpu(name: str) -> tuple[float, int, int, float]:
        proxy = proxies.get(name, segue)
        before = proxy.cpu_seconds()
        return *measure(engine, *ways[name]), proxy.cpu_seconds() - before

    rounds = [{name: with_cpu(name) for name in ways} for _ in range(ROUNDS)]
    size = rounds[0]["direct"][2]
    bench.report("MB of rows", size / 1e6)
    for name in ways:
        bench.report(f"seconds: {name}", median(each[name][0] for each in rounds))
        bench.report("  MB on the wire", median(each[name][1] for each in rounds) / 1e6)
        if name != "direct":
            bench.report("  seconds of CPU for a GB", median(each[name][3] for each in rounds) / size * 1e9)
    for other, faster, larger in [("direct", 2, 1.3), ("nginx", 1, 1)]:
        speed = median(each[other][0] / each["Segue"][0] for each in rounds)
        bytes_sent = median(each["Segue"][1] / each[other][1] for each in rounds)
        bench.report(f"times as fast as {other}", speed, at_least=faster)
        bench.report(f"times the bytes of {other}", bytes_sent, at_most=larger)
    for name, most in [("Segue, relaying", 0.33), ("Segue", 0.45)]:
        cost = median(each[name][3] / each["nginx"][3] for each in rounds)
        bench.report(f"times the CPU of nginx: {name}", cost, at_most=most)

    java = java_client(bench, engine)
    for _ in range(2):
        java(segue.port)
    clients: dict[str, Callable[[int], float]] = {"Python": partial(client_seconds, engine), "Java": java}
    for name, seconds in clients.items():
        pairs = [(seconds(port), seconds(segue.port)) for _ in range(CLIENT_ROUNDS)]
        bench.report(f"seconds: the {name} client, direct", median(direct for direct, _ in pairs))
        bench.report("  through Segue", median(ours for _, ours in pairs))
        target = 1.9 if (name, engine) == ("Python", "trino") else None
        bench.report("  times as fast", median(direct / ours for direct, ours in pairs), at_least=target)


def run_trino(bench: Bench) -> None:
    run(bench, "trino")


def run_presto(bench: Bench) -> None:
    run(bench, "presto")
