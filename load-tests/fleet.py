"""Clusters on demand and rollouts, on real Trino, through two instances of which the acting one is killed."""

import json
import os
import sqlite3
import subprocess
import time
from contextlib import closing
from typing import Any

from harness import SCRIPTS, Bench, Server, fetch, fetch_json, free_port, wait_until
from real_client import looping, rows, seconds

READ = "SELECT * FROM memory.default.t"


class Pair:
    """The first instance acts. Clients use the second, since one that never retries cannot outlive its instance."""

    def __init__(self, bench: Bench, config: str) -> None:
        self.bench, self.config = bench, config
        self.acting, self.serving = self.start(), self.start()

    def start(self) -> Server:
        return self.bench.segue(self.config)

    def holder(self) -> Any:
        with closing(sqlite3.connect(self.bench.folder / "segue.db")) as database:
            return database.execute("SELECT holder FROM segue_lease").fetchall()

    def kill_acting(self) -> None:
        before = self.holder()
        self.acting.process.kill()
        self.bench.report(
            "s until another instance acts, after kill -9",
            seconds(lambda: wait_until(lambda: self.holder() != before)),
        )
        self.acting, self.serving = self.serving, self.bench.segue(self.config, port=self.acting.port)

    def rollout(self) -> Any:
        return fetch_json(f"{self.serving.admin}/api/v1/rollouts")[0]


def on_demand(bench: Bench) -> None:
    port, engines = free_port(), SCRIPTS / "engines"
    bench.cleanup.callback(subprocess.call, [engines, "kill", str(port)])
    cache = f"SEGUE_CACHE={os.environ.get('SEGUE_CACHE', '')}"
    start = (
        f"{engines} start trino {port} 2>/dev/null || ! {engines} start trino {port} 2>&1 | grep -v already"
    )
    hooks = {
        "start": ["env", cache, "sh", "-c", start],
        "stop": ["env", cache, str(engines), "stop", str(port)],
    }
    backend = {"name": "a", "url": f"http://127.0.0.1:{port}", "on_demand": hooks}
    pair = Pair(bench, f"backends: [{json.dumps(backend)}]\ngroups: {{adhoc: {{scaling: {{idle: 5s}}}}}}")

    def state() -> Any:
        return fetch_json(f"{pair.acting.admin}/api/v1/backends")[0]

    with looping([pair.serving.port], "SELECT count(*) FROM tpch.tiny.nation") as client:
        wait_until(lambda: state()["health"] == "waking")
        time.sleep(1)
        pair.kill_acting()
        bench.report(
            "s more until the first result", seconds(lambda: wait_until(lambda: client.results, 180))
        )
    bench.report("queries that failed", len(client.errors), at_most=0)
    asleep = seconds(lambda: wait_until(lambda: state()["onDemand"]["phase"] == "asleep", 300))
    bench.report("s until it sleeps again, with idle: 5s", asleep)


def rollouts(bench: Bench) -> None:
    old, new = bench.engine("trino"), bench.engine("trino")
    pair = Pair(bench, f"backends: [{{name: old, url: 'http://127.0.0.1:{old}'}}]")

    def fill(port: int, last: int) -> None:
        rows(port, "DROP TABLE IF EXISTS memory.default.t")
        rows(port, f"CREATE TABLE memory.default.t AS SELECT * FROM (VALUES 1, 2, {last}) t (n)")

    def roll(what: str, names: tuple[str, str], port: int, kill_at: int, ends: str) -> None:
        # Only a rollout makes an instance take the lease, so the one that is to act must be alone at first.
        pair.serving.process.terminate()
        pair.serving.process.wait()
        body = {
            "replace": names[0],
            "name": names[1],
            "url": f"http://127.0.0.1:{port}",
            "hold": "5s",
            "maxSlowdown": 3,
        }
        fetch(f"{pair.acting.admin}/api/v1/rollouts", json.dumps(body | {"minQueries": 5}))
        wait_until(lambda: fetch_json(f"{pair.acting.admin}/api/v1/rollouts")[0]["stage"] == "running")
        pair.serving = pair.start()
        with looping([pair.serving.port] * 2, READ) as client:
            wait_until(lambda: pair.rollout()["step"] >= kill_at, 180)
            if what == "fails at 25%":
                subprocess.run([SCRIPTS / "engines", "kill", str(port)], check=True)
            pair.kill_acting()
            wait_until(lambda: pair.rollout()["stage"] in ("done", "undone"), 300)
        print(*(f"    {event['text']}" for event in pair.rollout()["events"]), sep="\n")
        wrong = sum(sorted(result) != [[1], [2], [3]] for result in client.results)
        bench.report(f"a cluster that {what}: ends as {ends}", pair.rollout()["stage"] == ends, at_least=1)
        bench.report(
            f"  reads that failed or were wrong, of {len(client.results)}",
            len(client.errors) + wrong,
            at_most=0,
        )

    fill(old, 3)
    fill(new, 4)
    roll("has a changed row", ("old", "new"), new, 0, "undone")
    reached = rows(
        new, f"SELECT count(*) FROM system.runtime.queries WHERE user = 'bench' AND query = '{READ}'"
    )
    bench.report("  clients' queries that reached it", reached[0][0], at_most=0)
    fill(new, 3)
    roll("is equal", ("old", "new"), new, 1, "done")
    roll("fails at 25%", ("new", "old"), old, 2, "undone")
