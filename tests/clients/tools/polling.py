"""Polls a statement with PyHive as Apache Superset does, and prints its rows and what it saw on the way.

usage: polling.py PORT SQL
"""

import json
import sys
import time

from pyhive import trino

cursor = trino.connect("127.0.0.1", int(sys.argv[1]), username="pyhive").cursor()
cursor.execute(sys.argv[2])
pages = []
while page := cursor.poll():
    stats = page["stats"]
    if stats["state"] == "FINISHED":
        break
    pages.append(
        {
            "state": stats["state"],
            "splits": [float(stats["completedSplits"]), float(stats["totalSplits"])],
            "waits_in_segue": "/waiting/" in page.get("nextUri", ""),
        }
    )
    time.sleep(0.1)
print(json.dumps({"rows": cursor.fetchall(), "pages": pages}))
