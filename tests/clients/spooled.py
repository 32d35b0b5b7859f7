"""Prints the rows of two queries that ask for Trino's spooled protocol, in order.

usage: spooled.py URL
"""

import json
import sys

import trino

connection = trino.dbapi.connect(sys.argv[1], user="ann", encoding="json")
print(json.dumps(sorted(connection.cursor().execute("SELECT 1").fetchall() for _ in range(2))))
