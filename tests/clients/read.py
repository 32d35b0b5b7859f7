"""Reads results with an engine's Python client and its defaults.

usage: read.py trino|prestodb

Each line of input is a URL, a number of rows and a statement. After that many rows it says that it has paused, and
waits for another line. At the end it prints the count and digests of the rows, with any error. If the last
column is a whole number, `version` is its greatest value.
"""

import importlib
import json
import sys
import zlib
from urllib.parse import urlsplit

library = importlib.import_module(f"{sys.argv[1]}.dbapi")


def take(rows):
    for row in rows:
        text = repr(row).encode()
        result["anyOrder"] += zlib.crc32(text)
        result["inOrder"] = zlib.crc32(text, result["inOrder"])
        result["rows"] += 1
        if isinstance(row[-1], int):
            result["version"] = max(row[-1], result["version"])
        if result["rows"] == int(pause_at):
            print(json.dumps({"paused": True}), flush=True)
            sys.stdin.readline()
    return []


if sys.argv[1] == "prestodb":
    # It fetches the whole result inside `execute`, so the rows are taken as it gets them.
    query = importlib.import_module("prestodb.client").PrestoQuery
    fetch = query.fetch
    query.fetch = lambda self: take(fetch(self))

for line in sys.stdin:
    url, pause_at, sql = line.split(" ", 2)
    cursor = library.connect(host=urlsplit(url).hostname, port=urlsplit(url).port, user="ann").cursor()
    result = {"rows": 0, "anyOrder": 0, "inOrder": 0, "version": 0}
    try:
        cursor.execute(sql)
        take(iter(cursor.fetchone, None))
    except Exception as error:  # noqa: BLE001
        result["error"] = str(error)
    print(json.dumps(result), flush=True)
