"""A read of over a gigabyte from real Trino, whose coordinator is killed at 99%. Segue has its default limits."""

import json
import subprocess
import time

from harness import SCRIPTS, Bench
from transfer import pages

TABLE = 'tpch."sf1.2".lineitem'


def run(bench: Bench) -> None:
    first, second = (bench.engine("trino", ENGINES_HEAP="3g", ENGINES_JIT="4") for _ in range(2))
    segue = bench.segue(
        f"probes: {{timeout: 30s}}\nbackends: [{{name: a, url: 'http://127.0.0.1:{first}'}},"
        f"{{name: b, url: 'http://127.0.0.1:{second}', group: spare}}]\ngroups: {{adhoc: {{fallback: [spare]}}}}"
    )
    count = f"SELECT count(*) FROM {TABLE}"
    found = (json.loads(page).get("data", []) for _, page in pages("trino", second, "gzip", count))
    total = sum(row[0] for rows in found for row in rows)

    keys: set[int] = set()
    received, size, killed_at, pause = 0, 0, 0.0, 0.0
    for _, page in pages("trino", segue.port, "gzip", f"SELECT * FROM {TABLE}"):
        rows = json.loads(page).get("data", [])
        keys.update(row[0] * 8 + row[3] for row in rows)
        received, size = received + len(rows), size + (len(page) if rows else 0)
        if rows and killed_at and segue.metric('segue_reads_resumed_total{group="spare"}'):
            pause = pause or time.monotonic() - killed_at
        if not killed_at and received > total * 0.99:
            bench.report("MB on disk", segue.metric('segue_result_bytes{place="disk"}') / 1e6)
            subprocess.run([SCRIPTS / "engines", "kill", str(first)], check=True)
            killed_at = time.monotonic()
    bench.report("MB of rows", size / 1e6, at_least=1000)
    bench.report("reads resumed", segue.metric('segue_reads_resumed_total{group="spare"}'), at_least=1)
    bench.report("rows lost", total - len(keys), at_most=0)
    bench.report("rows repeated", received - len(keys), at_most=0)
    bench.report("seconds from the kill until rows came again", pause)
    bench.report("MB of memory, at the peak", segue.peak_mb())
