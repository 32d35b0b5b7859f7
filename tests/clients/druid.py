"""Prints what pydruid gets for SQL, for native queries and for a refusal.

usage: druid.py URL
"""

import json
import sys
from urllib.parse import urlsplit

from pydruid.client import PyDruid
from pydruid.db import connect, exceptions

url = urlsplit(sys.argv[1])
native = PyDruid(sys.argv[1], "druid/v2")


def sql(**context):
    try:
        return connect(url.hostname, url.port, context=context).execute("SELECT 1").fetchall()[0].broker
    except exceptions.ProgrammingError as error:
        return str(error)


def scan(intervals):
    return native.scan(datasource="clicks", granularity="all", intervals=intervals).result[0]["broker"]


results = [
    sql(priority=1),
    sql(brokerService="hot"),
    native.time_boundary(datasource="clicks").result[0]["broker"],
]
print(json.dumps([*results, scan("2000/2001"), scan("2000/3000"), sql(brokerService="none")]))
