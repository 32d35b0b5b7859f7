"""Runs a statement with trino-python-client and a Kerberos ticket, and prints its rows or its error as JSON,
with the text of each 401 that a poll got.

It first prints the query's id, when it has a row. It then reads a line: "cancel", "leave", or anything else to go on.

usage: ticket.py URL CA_FILE LOGIN SQL
"""

import json
import os
import sys

import requests
import trino
from trino.auth import GSSAPIAuthentication, KerberosAuthentication

SERVICE = {"service_name": "trino", "hostname_override": "localhost"}
LOGINS = {
    "none": None,
    "gssapi": GSSAPIAuthentication(**SERVICE),
    "preemptive": GSSAPIAuthentication(**SERVICE, force_preemptive=True),
    "other-host": GSSAPIAuthentication(service_name="trino", hostname_override="coordinator.test"),
    "kerberos": KerberosAuthentication(
        service_name="trino", mutual_authentication=KerberosAuthentication.MUTUAL_DISABLED
    ),
    "mutual": KerberosAuthentication(service_name="trino"),
}

url, ca, login, sql = sys.argv[1:]
challenged_polls = []


def note_challenges(reply, **_):
    refusals = (it for it in [*reply.history, reply] if it.status_code == 401)
    challenged_polls.extend(it.text for it in refusals if it.request.method == "GET")


session = requests.Session()
session.trust_env, session.verify = False, ca
session.hooks["response"].append(note_challenges)
cursor = trino.dbapi.connect(url, user="ann", auth=LOGINS[login], http_session=session).cursor()
try:
    cursor.execute(sql)
    print(json.dumps({"id": cursor.query_id}), flush=True)
    order = sys.stdin.readline().strip()
    if order == "leave":
        os._exit(0)
    if order == "cancel":
        cursor.cancel()
    result = [] if order == "cancel" else cursor.fetchall()
except Exception as error:  # noqa: BLE001
    result = f"{type(error).__name__}: {error}"
print(json.dumps({"result": result, "challenged_polls": challenged_polls}))
