"""CPU for each poll and each gigabyte, beside nginx and HAProxy."""

import re
import subprocess
from statistics import median

from harness import RELAYED, Bench, Server, fetch, page_url

ROUNDS = 7
SMALL, LARGE = 1024, 1 << 20
HEADERS = ["X-Trino-User: ann", "X-Trino-Source: bench", "User-Agent: wrk", "Accept: */*"]


def wrk(url: str, connections: int, seconds: int, *options: str) -> int:
    """Runs on the second core, and returns the number of requests."""
    command = ["taskset", "-c", "1", "wrk", "-t1", f"-c{connections}", f"-d{seconds}s", *options, url]
    output = subprocess.check_output(command + [f"-H{header}" for header in HEADERS], text=True)
    requests = re.search(r"(\d+) requests in", output)
    if not requests or "Non-2xx" in output or "Socket errors" in output:
        raise RuntimeError(output)
    return int(requests[1])


def cpu_per_request(proxy: Server, url: str, connections: int) -> float:
    before = proxy.cpu_seconds()
    requests = wrk(url, connections, 2)
    return (proxy.cpu_seconds() - before) / requests


def run(bench: Bench) -> None:
    proxies = bench.proxies(bench.origin([SMALL, LARGE], core=1))
    for page, sql, connections, unit, scale, target in [
        (str(SMALL), RELAYED, 64, "µs of CPU for a 1 KB poll", 1e6, 1.9),
        (str(SMALL), "SELECT 1", 64, "µs of CPU for a 1 KB poll of a resumable read", 1e6, 1.9),
        (str(LARGE), RELAYED, 16, "ms of CPU for a GB of 1 MB pages", 1e12 / LARGE, 1),
        (f"{LARGE}.chunked", RELAYED, 16, "ms of CPU for a GB of chunked pages", 1e12 / LARGE, 1),
    ]:
        urls = {name: page_url(proxy, page, sql) for name, proxy in proxies.items()}
        if any(b'"data":[[' not in fetch(url) for url in urls.values()):
            raise RuntimeError("a proxy does not give the page")
        rounds = [
            {name: cpu_per_request(proxy, urls[name], connections) for name, proxy in proxies.items()}
            for _ in range(ROUNDS)
        ]
        for name in proxies:
            bench.report(f"{name}: {unit}", median(each[name] for each in rounds) * scale)
        bench.report(
            "Segue / nginx", median(each["Segue"] / each["nginx"] for each in rounds), at_most=target
        )
