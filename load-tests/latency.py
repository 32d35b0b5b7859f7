"""What a proxy adds to the latency of a poll, at a steady rate that slow answers do not lower."""

import gc
import os
import select
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median, quantiles

from cpu import HEADERS, LARGE, SMALL, wrk
from harness import Bench, Server, page_url

ROUNDS, A_SECOND, SECONDS = 7, 5000, 2
CONNECTIONS, LARGE_READERS = 200, 8


def p99_ms(server: Server) -> float:
    target = page_url(server, SMALL).removeprefix(server.url)
    lines = [f"GET {target} HTTP/1.1", f"Host: 127.0.0.1:{server.port}", *HEADERS, "", ""]
    request = "\r\n".join(lines).encode()
    idle = [socket.create_connection(("127.0.0.1", server.port)) for _ in range(CONNECTIONS)]
    asked: dict[socket.socket, tuple[float, bytes]] = {}
    times: list[float] = []
    time.sleep(0.2)
    due = time.perf_counter()
    while len(times) < A_SECOND * SECONDS:
        if idle and (now := time.perf_counter()) >= due:
            # Time spent waiting for a free connection counts.
            connection = idle.pop()
            asked[connection], due = (now if idle else due, b""), due + 1 / A_SECOND
            connection.sendall(request)
        for connection in select.select(list(asked), [], [], max(0, due - time.perf_counter()))[0]:
            since, reply = asked.pop(connection)
            reply += connection.recv(4096)
            if not reply.startswith(b"HTTP/1.1 200"):
                raise RuntimeError(reply)
            if b'"stats":{}}' in reply:
                times.append((time.perf_counter() - since) * 1000)
                idle.append(connection)
            else:
                asked[connection] = (since, reply)
    for connection in [*idle, *asked]:
        connection.close()
    return quantiles(times, n=100)[98]


def run(bench: Bench) -> None:
    origin = bench.origin([SMALL, LARGE], core=1)
    servers = {"direct": origin} | bench.proxies(origin)
    bench.cleanup.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
    os.sched_setaffinity(0, {1})
    bench.cleanup.callback(gc.enable)
    gc.disable()
    rounds = [{name: p99_ms(server) for name, server in servers.items()} for _ in range(ROUNDS)]
    direct = median(each["direct"] for each in rounds)
    bench.report("ms at the 99th percentile, direct", direct)
    added_by = {name: median(each[name] - each["direct"] for each in rounds) for name in list(servers)[1:]}
    for name, added in added_by.items():
        bench.report(f"ms added by {name}", added, at_most=added_by["nginx"] if name == "Segue" else None)

    compressing = {
        "nginx": bench.nginx_proxy(origin.port, "gzip on; gzip_comp_level 1; gzip_types *;", core=0),
        "Segue": servers["Segue"],
    }
    for name, proxy in compressing.items():
        seconds, url = ROUNDS * (SECONDS + 1), page_url(proxy, LARGE)
        with ThreadPoolExecutor() as background:
            pages = background.submit(wrk, url, LARGE_READERS, seconds, "-HAccept-Encoding: gzip")
            added = median(p99_ms(proxy) for _ in range(ROUNDS)) - direct
        bench.report(f"MB a second that {name} compresses", pages.result() * LARGE / 1e6 / seconds)
        bench.report(f"ms added by {name} meanwhile", added, at_most=2 if name == "Segue" else None)
