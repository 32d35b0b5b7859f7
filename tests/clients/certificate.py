"""Prints current_user, as an engine's Python client with a certificate gets it.

usage: certificate.py trino|prestodb URL KEY_AND_CERTIFICATE
"""

import importlib
import sys
from urllib.parse import urlsplit

name, url, pem = sys.argv[1:]
connection = importlib.import_module(f"{name}.dbapi").connect(
    host=urlsplit(url).hostname,
    port=urlsplit(url).port,
    user="root",
    http_scheme="https",
    auth=importlib.import_module("trino.auth").CertificateAuthentication(pem, pem)
    if name == "trino"
    else None,
)
if name == "prestodb":
    # It has no setting for a certificate.
    connection._http_session.cert = pem
cursor = connection.cursor()
cursor.execute("SELECT current_user")
print(cursor.fetchall()[0][0])
