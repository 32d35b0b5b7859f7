"""Runs scenario.json with one Python client, and prints what it got.

usage: scenario.py trino|prestodb|pyhive.trino|pyhive.presto URL SCENARIO
"""

import hashlib
import importlib
import json
import sys
import threading
import time
import uuid
from pathlib import Path
from urllib.parse import urlsplit

client, url, scenario = sys.argv[1], urlsplit(sys.argv[2]), json.loads(Path(sys.argv[3]).read_text())
is_pyhive = client.startswith("pyhive")


def connect(**options):
    if is_pyhive:
        return importlib.import_module(client).connect(
            url.hostname, url.port, username="ann", poll_interval=0
        )
    dbapi = importlib.import_module(f"{client}.dbapi")
    return dbapi.connect(host=url.hostname, port=url.port, user="ann", **options)


def run(sql, connection=None):
    cursor = (connection or connect()).cursor()
    cursor.execute(sql)
    return cursor.fetchall()


def error_of(sql):
    try:
        return run(sql)
    except Exception as error:  # noqa: BLE001 - each client has its own classes
        return getattr(error, "message", None) or error.args[0]["message"]


def transaction():
    levels = importlib.import_module(f"{client}.transaction").IsolationLevel
    connection = connect(isolation_level=levels.READ_UNCOMMITTED)
    results = [run(sql, connection) for sql in scenario["transaction"]]
    assert connection.transaction.id != "NONE"
    connection.commit()
    return results


def wait_for_state(mark, wanted):
    for _ in range(100):
        rows = run(scenario["state"].replace("MARK", mark))
        if rows and rows[0][0] == wanted:
            break
        time.sleep(0.1)
    return rows[0][0]


def state_after_cancel():
    mark = f"m{uuid.uuid4().hex}"
    cursor = connect().cursor()
    # presto-python-client's execute does not return before the last row.
    fetching = threading.Thread(
        target=cursor.execute, args=[scenario["endless"].replace("MARK", mark)], daemon=True
    )
    fetching.start()
    if client == "prestodb":
        wait_for_state(mark, "RUNNING")
    else:
        fetching.join()
        cursor.fetchone()
    cursor.cancel()
    return wait_for_state(mark, "FAILED")


results = {"values": repr(run(scenario["values"])), "error": error_of(scenario["error"])}
large = run(scenario["large"])
results["large"] = {"rows": len(large), "digest": hashlib.sha256(repr(large).encode()).hexdigest()}
if not is_pyhive:
    cursor = connect().cursor()
    cursor.execute("SELECT ? + 1, ?", [41, "it's"])
    results["parameters"] = cursor.fetchall()
results["transaction"] = None if is_pyhive else transaction()
results["cancelled"] = state_after_cancel()
print(json.dumps(results))
