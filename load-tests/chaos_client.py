"""Reads and writes through a real client until its input closes, and prints what became of each statement.

usage: chaos_client.py trino|presto PORT DIRECT_PORT
"""

import importlib
import itertools
import json
import sys
import threading
from collections import Counter
from typing import Any

READS = [
    "SELECT orderkey, linenumber FROM tpch.tiny.lineitem",
    "SELECT orderstatus, count(*), sum(custkey) FROM tpch.sf1.orders GROUP BY 1",
]
ENGINE, PORT, DIRECT_PORT = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
DBAPI = importlib.import_module("trino.dbapi" if ENGINE == "trino" else "prestodb.dbapi")


def execute(port: int, sql: str) -> tuple[Counter[tuple[Any, ...]], bool, str | None]:
    """The rows, whether any page had rows (clients read ahead), and the error."""
    rows: Counter[tuple[Any, ...]] = Counter()
    had_rows = []
    connection = DBAPI.connect(host="127.0.0.1", port=port, user="ann", max_attempts=1)
    connection._http_session.trust_env = False
    connection._http_session.hooks["response"] = [
        lambda page, **_: had_rows.append(b'"data":' in page.content)
    ]
    try:
        cursor = connection.cursor()
        cursor.execute(sql)
        for row in iter(cursor.fetchone, None):
            rows[tuple(row)] += 1
    except Exception as error:  # noqa: BLE001 - whatever a client raises is a failed query.
        return rows, any(had_rows), repr(error)
    return rows, True, None


def main() -> None:
    expected = {sql: execute(DIRECT_PORT, sql)[0] for sql in READS}
    numbers, stop, printing = itertools.count(), threading.Event(), threading.Lock()

    def work(read: str | None) -> None:
        while not stop.wait(0.2):
            number = next(numbers)
            rows, had_rows, error = execute(PORT, read or f"INSERT INTO mysql.test.writes VALUES {number}")
            result = {"write": None if read else number, "had_rows": had_rows, "error": error}
            if read:
                result["repeated"] = sum(count > expected[read][row] > 0 for row, count in rows.items())
                result["wrong"] = sum(row not in expected[read] for row in rows)
                result["lost"] = 0 if error else len(expected[read] - rows)
            with printing:
                print(json.dumps(result), flush=True)

    threads = [
        threading.Thread(target=work, args=[read]) for read in [*READS, READS[1], READS[1], None, None]
    ]
    for thread in threads:
        thread.start()
    sys.stdin.read()
    stop.set()


if __name__ == "__main__":
    main()
