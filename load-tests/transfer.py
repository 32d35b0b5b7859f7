"""About 100 MB of rows from a real engine's memory connector, to a client that asks for gzip."""

import http.client
import json
import re
import time
import zlib
from collections.abc import Iterator
from statistics import median

from harness import Bench, one_backend

ROUNDS = 5
ROWS = 680_000
NEXT_URI = re.compile(rb'"nextUri":"http://[^/]+([^"]+)"')


def pages(engine: str, port: int, sql: str) -> Iterator[tuple[int, bytes]]:
    """Each page, inflated, with its size on the wire."""
    headers = {f"X-{engine}-User": "bench", "Accept-Encoding": "gzip"}
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
    connection.request("POST", "/v1/statement", sql, headers)
    while True:
        reply = connection.getresponse()
        body = reply.read()
        page = zlib.decompress(body, wbits=31) if reply.getheader("Content-Encoding") else body
        yield len(body), page
        next_uri = NEXT_URI.search(page, 0, 2000)
        if not next_uri:
            if error := json.loads(page).get("error"):
                raise RuntimeError(error["message"])
            return
        connection.request("GET", next_uri[1].decode(), headers=headers)


def measure(engine: str, port: int, sql: str) -> tuple[float, int, int]:
    """Seconds, bytes on the wire, and bytes once inflated."""
    start = time.perf_counter()
    sizes = [(wire, len(page)) for wire, page in pages(engine, port, sql)]
    return time.perf_counter() - start, sum(wire for wire, _ in sizes), sum(plain for _, plain in sizes)


def digest(engine: str, port: int, sql: str) -> tuple[int, int]:
    hashes = [
        hash(tuple(row)) for _, page in pages(engine, port, sql) for row in json.loads(page).get("data", [])
    ]
    return len(hashes), sum(hashes)


def run(bench: Bench) -> None:
    (bench.folder / "etc/catalog").mkdir(parents=True)
    (bench.folder / "etc/catalog/memory.properties").write_text(
        "connector.name=memory\nmemory.max-data-per-node=1GB\n"
    )
    engine, sql = "trino", "SELECT * FROM memory.default.result"
    port = bench.engine(engine, ENGINES_HEAP="4g", ENGINES_JIT="4", ENGINES_ETC=str(bench.folder / "etc"))
    measure(
        engine, port, f"CREATE TABLE memory.default.result AS SELECT * FROM tpch.sf1.lineitem LIMIT {ROWS}"
    )
    segue = bench.segue(f"probes: {{timeout: 20s}}\n{one_backend(port)}")
    # This also warms both paths up.
    expected = digest(engine, port, sql)
    if expected[0] != ROWS or digest(engine, segue.port, sql) != expected:
        raise RuntimeError("the rows differ")

    rounds = [(measure(engine, port, sql), measure(engine, segue.port, sql)) for _ in range(ROUNDS)]
    bench.report("MB of rows", rounds[0][0][2] / 1e6)
    for side, name in enumerate(["direct", "through Segue"]):
        bench.report(f"seconds {name}", median(pair[side][0] for pair in rounds))
        bench.report(f"MB on the wire {name}", median(pair[side][1] for pair in rounds) / 1e6)
    bench.report("times as fast", median(direct[0] / ours[0] for direct, ours in rounds), at_least=1.8)
    bench.report("times the bytes", median(ours[1] / direct[1] for direct, ours in rounds), at_most=1.3)
