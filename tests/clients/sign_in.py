"""Logs in through two instances that take turns, and prints what that gave access to.

usage: sign_in.py driver|oauth|trino|presto URL OTHER_URL QUERY_ID
"""

import itertools
import json
import re
import sys
import threading
import time

import requests
import trino

how, instances, query = sys.argv[1], sys.argv[2:4], sys.argv[4]


class ByTurns(requests.Session):
    def __init__(self):
        super().__init__()
        self.turns = itertools.cycle(instances)

    def send(self, request, **options):
        request.url = re.sub(r"^https://127.0.0.1:\d+", lambda _: next(self.turns), request.url)
        return super().send(request, **options)


def open_later(url):
    """After the driver's first poll has given up, so that it has to follow the link in the answer."""

    def browse():
        time.sleep(12)
        ByTurns().get(url).raise_for_status()

    threading.Thread(target=browse).start()


def driver():
    connection = trino.dbapi.connect(
        instances[0],
        user="ann",
        auth=trino.auth.OAuth2Authentication(open_later),
        http_headers={"X-Trino-Routing-Group": "secure"},
        http_session=ByTurns(),
    )
    cursor = connection.cursor()
    return {"rows": cursor.execute("SELECT current_user").fetchall(), "id": cursor.query_id}


def browser():
    session, ui = ByTurns(), f"{instances[0]}/ui"
    page = session.get(f"{ui}/query.html?{query}")
    if how == "trino":
        assert "login.html" in page.url
        session.post(
            f"{ui}/login", {"username": "ann", "password": "", "redirectPath": "/ui/"}
        ).raise_for_status()
    assets = re.findall(r'src="([^":]+\.js)"', session.get(f"{ui}/query.html?{query}").text)
    assert "dist/query.js" in assets
    for asset in assets:
        assert "javascript" in session.get(f"{ui}/{asset}").headers["Content-Type"]
    api = f"{instances[0]}/v1" if how == "presto" else f"{ui}/api"
    session.get(f"{api}/cluster").json()
    return session.get(f"{api}/query/{query}").json()


print(json.dumps(driver() if how == "driver" else browser()))
