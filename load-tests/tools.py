"""dbt, SQLAlchemy with pandas, PyHive and trino-rust-client on two real Trino clusters, of which one is drained.

Two instances of Segue share MariaDB, behind an nginx that alternates between them. Each tool works in turns,
and every turn's rows are checked. The first turn begins while no cluster is active, so it waits in Segue.
"""

import json
import os
import shutil
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from harness import SCRIPTS, Bench, fetch_json, wait_until

CACHE = Path(os.environ.get("SEGUE_CACHE", Path.home() / ".cache/segue"))
CLIENTS = SCRIPTS.parent / "tests/clients/tools"
PYTHON = CACHE / "tools/bin/python"
ITEMS = "SELECT orderkey, linenumber, quantity, comment FROM tpch.tiny.lineitem ORDER BY orderkey, linenumber"
LABELS = {"F": "fulfilled", "O": "open, it's said", "P": "partiellement expédiée"}
WAIT_SECONDS = 3


def output(command: Sequence[object], **environment: str) -> str:
    done = subprocess.run(
        list(map(str, command)),
        env=os.environ | {"no_proxy": "*"} | environment,
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    if done.returncode:
        raise RuntimeError(
            f"{command[0]} exited with {done.returncode}: {(done.stdout + done.stderr)[-3000:]}"
        )
    return done.stdout


def rows(port: int, sql: str) -> list[list[Any]]:
    """Straight from a coordinator."""
    page = fetch_json(f"http://127.0.0.1:{port}/v1/statement", sql, {"X-Trino-User": "direct"})
    found = []
    while "nextUri" in page:
        page = fetch_json(page["nextUri"])
        found += page.get("data", [])
    if "error" in page:
        raise RuntimeError(page["error"]["message"])
    return found


def expect(what: str, found: list[list[Any]], wanted: list[list[Any]]) -> None:
    if not wanted or found != wanted:
        raise RuntimeError(f"{what}: {len(found)} rows {found[:20]}, not {len(wanted)} rows {wanted[:20]}")


def rust_client() -> Path:
    target = CACHE / "rust-client"
    build = ["nice", "cargo", "build", "--quiet", "--locked", "-j1", "--target-dir", str(target)]
    subprocess.run(build, cwd=CLIENTS / "rust", check=True)
    return target / "debug/rust-client"


def cluster(bench: Bench) -> int:
    """All clusters share the folders of two Iceberg catalogs, one for each tool that writes."""
    etc = bench.folder / "etc"
    (etc / "catalog").mkdir(parents=True, exist_ok=True)
    for catalog in ["lake", "frames"]:
        (etc / f"catalog/{catalog}.properties").write_text(
            "connector.name=iceberg\niceberg.catalog.type=TESTING_FILE_METASTORE\n"
            f"hive.metastore.catalog.dir=file://{bench.folder / catalog}\n"
        )
    return bench.engine("trino", ENGINES_ETC=str(etc), ENGINES_PLUGINS="iceberg", ENGINES_HEAP="2g")


class Tools:
    """Each method is one turn of a tool, and is named after its user. It raises if anything is wrong."""

    def __init__(self, bench: Bench, port: int, direct: int, rust_binary: Path) -> None:
        self.port, self.direct, self.rust_binary = port, direct, rust_binary
        self.project = shutil.copytree(CLIENTS / "dbt", bench.folder / "dbt")
        self.items = rows(direct, ITEMS)
        self.orders = rows(direct, "SELECT orderstatus, count(*) FROM tpch.tiny.orders GROUP BY 1 ORDER BY 1")
        self.polled: list[dict[str, Any]] = []
        rows(direct, "CREATE SCHEMA frames.shop")

    def dbt(self, turn: int) -> None:
        folders = ["--project-dir", self.project, "--profiles-dir", self.project]
        build = [PYTHON.with_name("dbt"), "build", *folders, "--vars", f"turn: {turn}"]
        output(build, PORT=str(self.port), DO_NOT_TRACK="1")
        results = json.loads((self.project / "target/run_results.json").read_text())["results"]
        if Counter(result["status"] for result in results) != {"success": 4, "pass": 1}:
            raise RuntimeError(f"dbt's results: {results}")
        versions = sorted((10 * past + n, past) for past in range(turn + 1) for n in range(15))
        latest = dict(versions)
        for selection, wanted in {
            "label, orders, turn FROM lake.shop.totals": [[LABELS[code], n, turn] for code, n in self.orders],
            "id, turn FROM lake.shop.latest": [[key, past] for key, past in latest.items()],
            "id, turn, dbt_valid_to IS NULL FROM lake.shop.versions": [
                [key, past, past == latest[key]] for key, past in versions
            ],
        }.items():
            expect(selection, rows(self.direct, f"SELECT {selection} ORDER BY 1, 2"), wanted)

    def pandas(self, turn: int) -> None:
        output([PYTHON, CLIENTS / "frames.py", self.port, self.direct, turn])

    def pyhive(self, _turn: int) -> None:
        seen = json.loads(output([PYTHON, CLIENTS / "polling.py", self.port, ITEMS]))
        self.polled += seen["pages"]
        expect("lineitem", seen["rows"], self.items)

    def rust(self, _turn: int) -> None:
        expect("lineitem", json.loads(output([self.rust_binary, self.port, ITEMS])), self.items)


class Worker:
    """Repeats a tool's turn until it fails or is stopped."""

    def __init__(self, pool: ThreadPoolExecutor, turn: Callable[[int], None], stop: threading.Event) -> None:
        self.user, self.turns = turn.__name__, 0
        self.outcome: Future[None] = pool.submit(self.work, turn, stop)

    def work(self, turn: Callable[[int], None], stop: threading.Event) -> None:
        while not stop.wait(3 if self.turns else 0):
            turn(self.turns)
            self.turns += 1


def wait_for_turns(workers: list[Worker], more: int) -> None:
    goals = [(worker, worker.turns + more) for worker in workers]
    wait_until(lambda: all(worker.turns >= goal or worker.outcome.done() for worker, goal in goals), 900)


def run(bench: Bench) -> None:
    subprocess.run([SCRIPTS / "setup", "tools"], check=True)
    rust_binary = rust_client()
    ports = {name: cluster(bench) for name in "ab"}
    backends = ", ".join(f"{{name: {name}, url: 'http://127.0.0.1:{port}'}}" for name, port in ports.items())
    config = (
        f"database: mysql://root@127.0.0.1:{bench.mariadb().port}/test\nbackends: [{backends}]\n"
        "groups: {adhoc: {balancer: round_robin, warm_up: 1s}}"
    )
    instances = [bench.segue(config), bench.segue(config)]
    admin = instances[0].admin
    balancer = bench.nginx_proxy(instances[0].port, others=[instances[1].port])
    tools = Tools(bench, balancer.port, ports["b"], rust_binary)

    def backend(*arguments: str) -> None:
        output([bench.binary, "backend", *arguments, "--admin", admin])

    def history(user: str) -> list[dict[str, Any]]:
        return list(fetch_json(f"{admin}/api/v1/queries?user={user}&limit=1000")["queries"])

    for name in ports:
        backend("drain", name, "--wait", "--timeout", "1m")
    stop = threading.Event()
    with ThreadPoolExecutor(4) as pool:
        try:
            workers = [
                Worker(pool, turn, stop) for turn in [tools.dbt, tools.pandas, tools.pyhive, tools.rust]
            ]
            wait_until(lambda: all(history(it.user) or it.outcome.done() for it in workers), 180)
            time.sleep(WAIT_SECONDS)
            for name in ports:
                backend("activate", name)
            wait_for_turns(workers, 1)

            def dbt_runs_on_a() -> bool:
                return any(query["backend"] == "a" and not query["ended"] for query in history("dbt"))

            wait_until(lambda: workers[0].outcome.done() or dbt_runs_on_a(), 180)
            began = time.monotonic()
            backend("drain", "a", "--wait", "--timeout", "3m")
            bench.report("seconds that the drain took", time.monotonic() - began)
            drained = time.time() * 1000
            subprocess.run([SCRIPTS / "engines", "kill", str(ports["a"])], check=True)
            # The turn that met the drain, and a whole one after it.
            wait_for_turns(workers, 2)
        finally:
            stop.set()

    for worker in workers:
        user, error, queries = worker.user, worker.outcome.exception(), history(worker.user)
        if error:
            print(f"    {error}")
        bench.report(f"{user}: errors and wrong results", bool(error), at_most=0)
        bench.report(f"{user}: turns", worker.turns, at_least=3)
        first = fetch_json(f"{admin}/api/v1/queries/{queries[-1]['id']}")
        waited = max((run["began"] - first["created"] for run in first["attempts"]), default=0) / 1000
        bench.report(f"{user}: seconds that its first query waited in Segue", waited, at_least=WAIT_SECONDS)
        for name in ports:
            bench.report(
                f"{user}: queries on {name}", sum(it["backend"] == name for it in queries), at_least=1
            )
        bench.report(
            f"{user}: queries after the drain", sum(it["created"] > drained for it in queries), at_least=1
        )
        # SQLAlchemy's dialect reflects indexes by reading a table that may not exist.
        failed = [it for it in queries if it["errorName"] and "nation$partitions" not in it["sql"]]
        bench.report(f"{user}: queries that failed", len(failed), at_most=0)
    own = [page for page in tools.polled if page["waits_in_segue"]]
    queued = sum(page["state"] == "QUEUED" and page["splits"] == [0, 0] for page in own)
    bench.report(
        "pyhive: Segue's own queued pages whose statistics it read", queued, at_least=max(1, len(own))
    )
    for number, instance in enumerate(instances, 1):
        for name in ports:
            sent = instance.metric(f'segue_queries_submitted_total{{backend="{name}",group="adhoc"}}')
            bench.report(f"queries that instance {number} sent to {name}", sent, at_least=1)
