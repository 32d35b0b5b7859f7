"""Callers with no login try to stall or fill Segue, while an ordinary client runs queries.

Each attack has a Segue of its own, which is killed if it passes the cap on memory or on CPU time.
"""

import json
import random
import resource
import socket
import string
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

from harness import Bench, Server, fetch, one_backend, wait_until

CAP_MB, CAP_CPU_SECONDS, HOLD_SECONDS = 600, 30, 3
POST = "POST {} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Length: {}\r\n{}\r\n"


def send(port: int, request: bytes) -> None:
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=30) as peer:
        peer.sendall(request)
        peer.recv(100)


def repeat(port: int, request: bytes, times: int) -> None:
    with ThreadPoolExecutor(8) as callers:
        list(callers.map(lambda _: send(port, request), range(times)))


def post(port: int, path: str, body: str, times: int, headers: str = "") -> None:
    repeat(port, (POST.format(path, len(body), headers) + body).encode(), times)


def hold(port: int, request: bytes, times: int) -> None:
    """Sends as much of it as each connection takes at once, and keeps them all open."""
    with ExitStack() as peers:
        for _ in range(times):
            peer = peers.enter_context(socket.create_connection(("127.0.0.1", port)))
            peer.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 << 20)
            peer.setblocking(False)
            with suppress(OSError):
                peer.send(request)
        time.sleep(HOLD_SECONDS)


def attacks() -> dict[str, Callable[[int, int], None]]:
    """Each takes the query port and the admin port."""
    noise = "".join(random.Random(1).choices(string.ascii_letters + string.digits + "!#$%&()*+", k=4_000_000))
    objects = "[" + '{"":0},' * 2_300_000 + "0]"
    commas = "".join(f"X-{number}: 1\r\n" for number in range(250)) + f"Connection: {',' * 900_000}\r\n"
    unfinished = b"GET / HTTP/1.1\r\nA: " + b"x" * 1_000_000
    declared = POST.format("/v1/statement", 16 << 20, "").encode()
    nowhere, tags = "X-Trino-Routing-Group: nowhere\r\n", f"X-Trino-Client-Tags: {'a,' * 450_000}\r\n"
    return {
        "4 MB of random text": lambda port, _: post(port, "/v1/statement", f"SELECT '{noise}'", 8),
        "refused statements of 15 MB": lambda port, _: post(
            port, "/v1/statement", "x" * 15_000_000, 40, nowhere
        ),
        "16 MB of JSON objects for Druid": lambda port, _: post(port, "/druid/v2", objects, 16),
        "900,000 commas in Connection": lambda port, _: repeat(
            port, f"GET / HTTP/1.1\r\n{commas}\r\n".encode(), 200
        ),
        "450,000 client tags": lambda port, _: post(port, "/v1/statement", "SELECT 1", 200, tags),
        "uploads that stall at 17 KB": lambda port, _: hold(port, declared + b"x" * 17_000, 500),
        "uploads that stall at 2 MB": lambda port, _: hold(port, declared + b"x" * 2_000_000, 300),
        "500 unfinished heads of 1 MB": lambda port, _: hold(port, unfinished, 500),
        "the same on the admin listener": lambda _, admin: hold(admin, unfinished, 500),
    }


def suffer(segue: Server, attack: Callable[[int, int], None]) -> float:
    """The longest that an ordinary statement took meanwhile, in seconds."""
    resource.prlimit(segue.process.pid, resource.RLIMIT_CPU, (CAP_CPU_SECONDS, CAP_CPU_SECONDS))
    attacker = threading.Thread(target=attack, args=(segue.port, urlsplit(segue.admin).port))
    attacker.start()
    longest = 0.0
    while attacker.is_alive():
        if segue.mb() > CAP_MB:
            segue.process.kill()
        began = time.monotonic()
        page = json.loads(fetch(f"{segue.url}/v1/statement", f"SELECT '{'x' * 20_000}'"))
        if "/refused/" in page["nextUri"]:
            raise RuntimeError("an ordinary statement was refused")
        longest = max(longest, time.monotonic() - began)
        time.sleep(0.02)
    return longest


def run(bench: Bench) -> None:
    origin = bench.origin([])
    backends = one_backend(origin.port).replace(
        "]", f", {{name: d, url: '{origin.url}', engine: druid, group: druid}}]"
    )
    for number, (name, attack) in enumerate(attacks().items()):
        settings = f"database: sqlite://abuse{number}.db\nengines: {{druid: {{default_group: druid}}}}\n"
        segue = bench.segue(settings + backends)
        wait_until(lambda: segue.metric("segue_database_up"))  # noqa: B023
        bench.report(f"{name}: slowest ordinary statement, s", suffer(segue, attack), at_most=3)
        time.sleep(1)
        bench.report("  MB at the peak", segue.peak_mb(), at_most=CAP_MB)
        bench.report("  CPU, s", segue.cpu_seconds(), at_most=CAP_CPU_SECONDS)
        bench.report("  history is being written", segue.metric("segue_database_up"), at_least=1)
        segue.process.kill()
