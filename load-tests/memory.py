"""Peak memory under a huge page for a slow reader, and under many large statements at once."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

from harness import DIRECT, Bench, fetch, one_backend, page_url

PAGE = 100_000_000
STATEMENTS, STATEMENT_SIZE, BUDGET_MB = (
    200,
    10_000_000,
    (256 + 64) * 2**20 / 1e6,
)  # For statements, and for history.


def run(bench: Bench) -> None:
    origin = bench.origin([PAGE])
    segue = bench.segue(one_backend(origin.port))
    url = page_url(segue, PAGE)

    before, received = segue.peak_mb(), 0
    with DIRECT.open(url) as reply:
        while piece := reply.read(100_000):
            received += len(piece)
            time.sleep(0.005)
    if received < PAGE:
        raise RuntimeError(f"only {received} bytes arrived")
    bench.report("MB added by a 100 MB page to a reader at 20 MB/s", segue.peak_mb() - before, at_most=10)

    before, sql = segue.peak_mb(), "x" * STATEMENT_SIZE
    with ThreadPoolExecutor(STATEMENTS) as clients:
        pages = list(clients.map(lambda _: fetch(f"{segue.url}/v1/statement", sql), range(STATEMENTS)))
    bench.report(
        "statements refused", sum("/refused/" in json.loads(page)["nextUri"] for page in pages), at_most=0
    )
    added = segue.peak_mb() - before
    bench.report(f"MB added by {STATEMENTS} statements of 10 MB at once", added, at_most=BUDGET_MB * 1.5)
