"""`segue replay --compare` looks for one changed value in a million rows of real Trino."""

import json
import os
import subprocess
import time

from harness import Bench, fetch_json

ROWS, CHANGED = 1_000_000, 654_321
# Each type's value, and the same with the least change that must be found.
COLUMNS = {
    "bigint": ("k * 7", "k * 7 + 1"),
    "double": ("k / 7e0", "k / 7e0 * (1 + 3e-9)"),
    "varchar": ("format('row %s', k)", "format('row %s ', k)"),
    "timestamp": ("TIMESTAMP '2026-01-01 00:00:00.000001'", "TIMESTAMP '2026-01-01 00:00:00.000002'"),
    "array": ("ARRAY[1e0, k / 3e0]", "ARRAY[1e0, k / 3e0 * (1 + 3e-9)]"),
}


def execute(url: str, sql: str) -> None:
    page = fetch_json(f"{url}/v1/statement", sql, {"X-Trino-User": "bench"})
    while "nextUri" in page:
        page = fetch_json(page["nextUri"], None, {"X-Trino-User": "bench"})
    if "error" in page:
        raise RuntimeError(page["error"]["message"])


def fill(url: str, schema: str, is_reversed: bool, changed: str | None) -> None:
    values = ", ".join(
        f"if(k = {CHANGED if name == changed else -1}, {other}, {value}) c_{name}"
        for name, (value, other) in COLUMNS.items()
    )
    steps = "999, 0, -1" if is_reversed else "0, 999"
    keys = f"SELECT a * 1000 + b k FROM UNNEST(sequence({steps})) x(a), UNNEST(sequence({steps})) y(b)"
    execute(url, f"DROP TABLE IF EXISTS memory.default.{schema}")
    execute(url, f"CREATE TABLE memory.default.{schema} AS SELECT {values} FROM ({keys})")


def run(bench: Bench) -> None:
    url = f"http://127.0.0.1:{bench.engine('trino')}"
    (bench.folder / "history.csv").write_text("create_time,query\n1709283600,EXECUTE rows\n")
    # One cluster plays both sides, each with a table of its own behind the same prepared statement.
    table = "X-Trino-Prepared-Statement: rows=SELECT+*+FROM+memory.default."
    sides = [
        "--target",
        url,
        "--header",
        f"{table}control",
        "--compare",
        url,
        "--compare-header",
        f"{table}test",
    ]
    command = [str(bench.binary), "replay", "history.csv", "--writes", "--json", "r.json", *sides]
    fill(url, "control", False, None)
    for changed in [None, *COLUMNS]:
        fill(url, "test", True, changed)
        began = time.monotonic()
        process = subprocess.Popen(
            command, cwd=bench.folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        _, _, usage = os.wait4(process.pid, 0)
        query = json.loads((bench.folder / "r.json").read_text())["queries"][0]
        found = query.get("difference", {})
        is_right = query["control"]["rows"] == ROWS and (
            (found.get("columns"), found.get("rows")) == ([f"c_{changed}"], 1)
            if changed
            else query["verdict"] == "match"
        )
        bench.report(f"{changed or 'nothing'} changed: the verdict is right", is_right, at_least=1)
        bench.report("  seconds in all", time.monotonic() - began)
        bench.report("  seconds of CPU", usage.ru_utime + usage.ru_stime)
        bench.report("  MB at the peak", usage.ru_maxrss * 1024 / 1e6, at_most=300)
