"""What 8,000 waiting queries of one group cost the queries of another."""

import asyncio
import http.client
import json
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

from harness import Bench, Server, fetch, fetch_json, free_port, wait_until
from history import ORIGIN
from scale import compare, start

WAITING = 8000


def fill_queue(segue: Server) -> list[str]:
    """Returns the targets of the waiting queries' polls. The first query takes the one place, and keeps it."""
    connection, targets = http.client.HTTPConnection("127.0.0.1", segue.port), []
    for number in range(WAITING + 1):
        headers = {"X-Trino-User": f"user{number}", "X-Trino-Routing-Group": "busy"}
        connection.request("POST", "/v1/statement", f"SELECT {number}", headers)
        link = urlsplit(json.loads(connection.getresponse().read())["nextUri"])
        targets.append(f"{link.path}?{link.query}")
    return targets[1:]


async def poll_all(segue: Server, targets: list[str]) -> None:
    """Every client polls once, all at the same moment."""
    streams = [await asyncio.open_connection("127.0.0.1", segue.port) for _ in targets]
    for (_, writer), target in zip(streams, targets, strict=True):
        writer.write(f"GET {target} HTTP/1.1\r\nHost: segue\r\n\r\n".encode())
    for reader, writer in streams:
        await reader.readuntil(b'"QUEUED"')
        writer.close()


def run(bench: Bench) -> None:
    url = bench.nginx(free_port(), ORIGIN, core=1).url
    config = (
        f"backends: [{{name: a, url: '{url}'}}, {{name: b, url: '{url}', group: busy}}]\n"
        f"groups: {{busy: {{max_running_per_backend: 1, max_waiting: {WAITING}, queue_timeout: 1h}}}}\n"
        "timeouts: {abandoned_query: 1h}"
    )
    empty, full = start(bench, "empty", config), start(bench, "full", config)
    targets = fill_queue(full)
    bench.report("queries waiting", full.metric('segue_queries_waiting{group="busy"}'), at_least=WAITING)

    time.sleep(6)
    before, slowest = full.cpu_seconds("queries"), 0.0
    with ThreadPoolExecutor() as pool:
        polls = pool.submit(asyncio.run, poll_all(full, targets))
        while not polls.done():
            began = time.monotonic()
            fetch(fetch_json(f"{full.url}/v1/statement", "SELECT 1")["nextUri"])
            slowest = max(slowest, time.monotonic() - began)
            time.sleep(0.02)
        polls.result()
    bench.report(
        "s of CPU when all connect and poll at once, after a pause", full.cpu_seconds("queries") - before
    )
    bench.report("s for the slowest query of another group meanwhile", slowest)

    def before_round() -> None:
        """All then ask for a place. The closing of their connections is no part of another query's cost."""
        asyncio.run(poll_all(full, targets))
        wait_until(lambda: full.metric("segue_connections") < 10)

    compare(bench, empty, full, "8,000 waiting in another group", before_round)
