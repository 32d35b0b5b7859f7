"""CPU for each poll and each gigabyte, beside nginx. Each proxy has one worker on a core of its own."""

import re
import subprocess
from statistics import median

from harness import PAGES, Bench, Server, one_backend, page_url

ROUNDS = 7
SMALL, LARGE = 1024, 1 << 20
HEADERS = ["X-Trino-User: ann", "X-Trino-Source: bench", "User-Agent: wrk", "Accept: */*"]


def cpu_per_request(proxy: Server, url: str, connections: int) -> float:
    wrk = ["taskset", "-c", "1", "wrk", "-t1", f"-c{connections}", "-d3s", url]
    before = proxy.cpu_seconds()
    output = subprocess.check_output(wrk + [part for header in HEADERS for part in ["-H", header]], text=True)
    requests = re.search(r"(\d+) requests in", output)
    if not requests or "Non-2xx" in output or "Socket errors" in output:
        raise RuntimeError(output)
    return (proxy.cpu_seconds() - before) / int(requests[1])


def run(bench: Bench) -> None:
    origin = bench.origin([SMALL, LARGE], core=1)
    nginx = bench.nginx_proxy(origin.port, core=0)
    segue = bench.segue(f"threads: 1\n{one_backend(origin.port)}", core=0)
    for size, connections, unit, scale, target in [
        (SMALL, 64, "µs of CPU for a 1 KB poll", 1e6, 2.3),
        (LARGE, 16, "ms of CPU for a GB of 1 MB pages", 1e3 * 1e9 / LARGE, 1.2),
    ]:
        urls = [(nginx, f"{nginx.url}{PAGES}/{size}"), (segue, page_url(segue, size))]
        rounds = [[cpu_per_request(proxy, url, connections) for proxy, url in urls] for _ in range(ROUNDS)]
        bench.report(f"nginx: {unit}", median(theirs for theirs, _ in rounds) * scale)
        bench.report(f"Segue: {unit}", median(ours for _, ours in rounds) * scale)
        bench.report("Segue / nginx", median(ours / theirs for theirs, ours in rounds), at_most=target)
