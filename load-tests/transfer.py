"""About 100 MB of rows from a real engine's memory connector: directly, through nginx and through Segue."""

import http.client
import json
import re
import time
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median

import prestodb.dbapi  # type: ignore[import-untyped]
import trino.dbapi
import zstandard

from harness import Bench, one_backend

ROUNDS, CLIENT_ROUNDS = 5, 3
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
    headers = {f"X-{engine}-User": "bench", "Accept-Encoding": encoding}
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


def run(bench: Bench, engine: str) -> None:
    (bench.folder / "etc/catalog").mkdir(parents=True)
    (bench.folder / "etc/catalog/memory.properties").write_text(
        "connector.name=memory\nmemory.max-data-per-node=1GB\n"
    )
    port = bench.engine(engine, ENGINES_HEAP="4g", ENGINES_JIT="4", ENGINES_ETC=str(bench.folder / "etc"))
    create = f"CREATE TABLE memory.default.result AS SELECT * FROM tpch.sf1.lineitem LIMIT {ROWS}"
    measure(engine, port, "gzip", create)
    segue = bench.segue(f"probes: {{timeout: 20s}}\n{one_backend(port)}")
    ways = {
        "direct": (port, "gzip"),
        "nginx": (bench.nginx_proxy(port, NGINX_GZIP).port, "gzip"),
        "Segue": (segue.port, "gzip"),
        "Segue, zstd": (segue.port, "zstd"),
    }
    # This also warms every path up.
    digests = {digest(engine, *way) for way in ways.values()}
    if len(digests) > 1 or digests.pop()[0] != ROWS:
        raise RuntimeError("the rows differ")

    rounds = [{name: measure(engine, *way) for name, way in ways.items()} for _ in range(ROUNDS)]
    bench.report("MB of rows", rounds[0]["direct"][2] / 1e6)
    for name in ways:
        bench.report(f"seconds: {name}", median(each[name][0] for each in rounds))
        bench.report(f"MB on the wire: {name}", median(each[name][1] for each in rounds) / 1e6)
    for other, faster, larger in [("direct", 2, 1.3), ("nginx", 1, 1)]:
        speed = median(each[other][0] / each["Segue"][0] for each in rounds)
        size = median(each["Segue"][1] / each[other][1] for each in rounds)
        bench.report(f"times as fast as {other}", speed, at_least=faster)
        bench.report(f"times the bytes of {other}", size, at_most=larger)
    pairs = [(client_seconds(engine, port), client_seconds(engine, segue.port)) for _ in range(CLIENT_ROUNDS)]
    bench.report("seconds: the Python client, direct", median(direct for direct, _ in pairs))
    bench.report("seconds: the Python client, through Segue", median(ours for _, ours in pairs))


def run_trino(bench: Bench) -> None:
    run(bench, "trino")


def run_presto(bench: Bench) -> None:
    run(bench, "presto")
