"""Sends a statement with a new token, with that token again, and with one that has aged. Prints the statuses.

usage: token_twice.py URL CA_FILE SECONDS
"""

import base64
import sys
import time

import gssapi
import requests

url, ca, seconds = sys.argv[1:]
service = gssapi.Name("trino@localhost", gssapi.NameType.hostbased_service)
spnego = gssapi.OID.from_int_seq("1.3.6.1.5.5.2")
session = requests.Session()
session.trust_env, session.verify = False, ca


def post(token):
    headers = {"X-Trino-User": "ann", "Authorization": f"Negotiate {base64.b64encode(token).decode()}"}
    print(session.post(f"{url}/v1/statement", "SELECT 1", headers=headers).status_code)


new, aged = (gssapi.SecurityContext(name=service, mech=spnego, usage="initiate").step() for _ in range(2))
post(new)
post(new)
time.sleep(int(seconds))
post(aged)
