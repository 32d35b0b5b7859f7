"""CPU for each poll, connection and gigabyte, beside nginx and HAProxy, with trino-python-client's headers."""

import re
from collections.abc import Callable
from functools import partial
from statistics import median

from harness import PYTHON_HEADERS, RELAYED, Bench, Server, fetch, one_backend, output, page_url

ROUNDS = 5
SMALL, LARGE = 1024, 1 << 20
HEADERS = [f"{name}: {value}" for name, value in PYTHON_HEADERS.items()]
GZIP = "-HAccept-Encoding: gzip, deflate"
Load = Callable[[str], int]


def wrk(url: str, connections: int, seconds: int, *options: str) -> int:
    """Runs on the second core, and returns the number of requests."""
    closes = "-HConnection: close" in options
    headers = [f"-H{header}" for header in HEADERS if not (closes and header.startswith("Connection"))]
    told = output(
        "taskset", "-c", "1", "wrk", "-t1", f"-c{connections}", f"-d{seconds}s", *headers, *options, url
    )
    requests = re.search(r"(\d+) requests in", told)
    if not requests or "Non-2xx" in told or "Socket errors" in told:
        raise RuntimeError(told)
    return int(requests[1])


def h2load(url: str, connections: int, seconds: int, *options: str) -> int:
    """The same over HTTP/2, with one request at a time on each connection."""
    headers = [
        f"-H{header}" for header in HEADERS if not header.startswith(("Connection", "X-Trino-Session"))
    ]
    told = output("taskset", "-c", "1", "h2load", f"-c{connections}", f"-D{seconds}", *headers, *options, url)
    requests = re.search(r"(\d+) succeeded, 0 failed", told)
    if not requests or "protocol: h2" not in told:
        raise RuntimeError(told)
    return int(requests[1])


def polls(url: str, *options: str, tool: Callable[..., int] = wrk) -> int:
    return tool(url, 64, 2, GZIP, *options)


def pages(url: str, *options: str, tool: Callable[..., int] = wrk) -> int:
    """They are not compressed, so that every proxy sends the same bytes."""
    return tool(url, 16, 2, *options)


def cpu_per_request(proxy: Server, url: str, load: Load) -> float:
    before = proxy.cpu_seconds()
    requests = load(url)
    return (proxy.cpu_seconds() - before) / requests


def compare(
    bench: Bench, what: str, urls: dict[str, tuple[Server, str]], load: Load, target: float | None = None
) -> None:
    """The last of `urls` is held against the first."""
    rounds = [{name: cpu_per_request(*way, load) for name, way in urls.items()} for _ in range(ROUNDS)]
    scale = 1e12 / LARGE if "GB" in what else 1e6
    for name in urls:
        bench.report(f"{name}: {what}", median(each[name] for each in rounds) * scale)
    first, *_, last = urls
    bench.report(f"{last} / {first}", median(each[last] / each[first] for each in rounds), at_most=target)


def page_through(
    proxies: dict[str, Server], page: int | str, sql: str = RELAYED
) -> dict[str, tuple[Server, str]]:
    urls = {name: (proxy, page_url(proxy, page, sql)) for name, proxy in proxies.items()}
    if any(b'"data":[[' not in fetch(url) for _, url in urls.values()):
        raise RuntimeError("a proxy does not give the page")
    return urls


def common(bench: Bench, proxies: dict[str, Server], poll_target: float) -> None:
    compare(bench, "µs for a 1 KB poll", page_through(proxies, SMALL), polls, poll_target)
    read = page_through(proxies, SMALL, "SELECT 1")
    compare(bench, "µs for a 1 KB poll of a resumable read", read, polls, poll_target)
    closing = page_through(proxies, SMALL)
    compare(
        bench, "µs for a poll on a new connection", closing, lambda url: polls(url, "-HConnection: close")
    )
    compare(bench, "ms for a GB of 1 MB pages", page_through(proxies, LARGE), pages, 0.9)


def plain(bench: Bench) -> None:
    origin = bench.origin([SMALL, LARGE], core=1)
    proxies = bench.proxies(origin)
    common(bench, proxies, 1.25)
    compare(bench, "ms for a GB of chunked pages", page_through(proxies, f"{LARGE}.chunked"), pages, 0.9)


def other_paths(bench: Bench) -> None:
    origin = bench.origin([SMALL, LARGE], core=1)
    proxies = bench.proxies(origin)
    backend = page_url(proxies["Segue"], SMALL).split("?")[1].split(".")[0]
    segments = {name: (it, f"{it.url}/v1/spooled/download/1?{backend}") for name, it in proxies.items()}
    compare(bench, "ms for a GB of spooled segments", segments, pages)

    druid = f"backends: [{{name: a, url: '{origin.url}', engine: druid}}]\nprobes: {{enabled: false}}"
    brokers = {"nginx": proxies["nginx"], "Segue": bench.segue(f"threads: 1\n{druid}", core=0)}
    script = bench.folder / "druid.lua"
    script.write_text("""wrk.method, wrk.body = "POST", '{"query": "SELECT 1"}'""")
    urls = {name: (proxy, f"{proxy.url}/druid/v2/sql") for name, proxy in brokers.items()}
    compare(bench, "ms for a GB of Druid's replies", urls, lambda url: pages(url, f"-s{script}"))

    # Neither is kept to one core, so the two threads run at the same time and contend.
    threads = {
        f"{count} threads": bench.segue(f"threads: {count}\nstate_dir: t{count}\n{one_backend(origin.port)}")
        for count in [1, 2]
    }
    compare(bench, "µs for a 1 KB poll", page_through(threads, SMALL), polls)


def over_tls(bench: Bench) -> None:
    proxies = bench.with_tls().proxies(bench.origin([SMALL, LARGE], core=1))
    common(bench, proxies, 1.1)
    compare(
        bench, "µs for a 1 KB poll over HTTP/2", page_through(proxies, SMALL), partial(polls, tool=h2load)
    )
    compare(bench, "ms for a GB over HTTP/2", page_through(proxies, LARGE), partial(pages, tool=h2load))
