"""Restarts and kills real coordinators under reads and writes, and checks every result.

Two instances of Segue share MariaDB, behind an nginx that alternates between them. The writes go to a table
in that database, which outlives the coordinators.
"""

import json
import os
import re
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from harness import SCRIPTS, Bench, free_port, wait_until

SIMULATION_SEEDS = 1000


class Fleet:
    def __init__(self, bench: Bench, engine: str, builds: Sequence[Bench] = (), settings: str = "") -> None:
        """`builds` have the binaries of the two instances."""
        self.bench, self.engine, self.database = bench, engine, bench.mariadb()
        self.etc = bench.folder / f"etc-{engine}"
        (self.etc / "catalog").mkdir(parents=True)
        (self.etc / "catalog/mysql.properties").write_text(
            f"connector.name=mysql\nconnection-url=jdbc:mysql://127.0.0.1:{self.database.port}\nconnection-user=root\n"
        )
        self.sql("CREATE TABLE writes (n BIGINT)")
        self.ports = {name: free_port() for name in "ab"}
        for name in self.ports:
            self.start(name)
        backends = ", ".join(
            f"{{name: {name}, url: 'http://127.0.0.1:{port}'}}" for name, port in self.ports.items()
        )
        config = f"database: mysql://root@127.0.0.1:{self.database.port}/test\nbackends: [{backends}]"
        self.instances = [build.segue(f"{config}\n{settings}") for build in builds or [bench, bench]]
        self.balancer = bench.nginx_proxy(self.instances[0].port, others=[self.instances[1].port])

    def sql(self, statement: str) -> list[str]:
        client = [
            "mariadb",
            "--no-defaults",
            "-uroot",
            "-h127.0.0.1",
            f"-P{self.database.port}",
            "-N",
            "test",
        ]
        return subprocess.check_output([*client, "-e", statement], text=True).split()

    def start(self, name: str) -> None:
        self.bench.engine(self.engine, self.ports[name], ENGINES_ETC=str(self.etc), ENGINES_PLUGINS="mysql")

    def halt(self, name: str, how: str) -> None:
        subprocess.run([SCRIPTS / "engines", how, str(self.ports[name])], check=True)

    def backend(self, *arguments: str) -> None:
        command = [str(self.bench.binary), "backend", *arguments, "--admin", self.instances[0].admin]
        subprocess.run(command, check=True, capture_output=True)

    def restart(self, name: str) -> None:
        self.backend("drain", name, "--wait", "--timeout", "3m")
        self.halt(name, "stop")
        self.start(name)
        self.backend("activate", name)
        time.sleep(10)

    def total(self, series: str) -> float:
        return sum(instance.metric(series) for instance in self.instances)

    @contextmanager
    def under_load(self, title: str, nothing_may_fail: bool) -> Iterator[None]:
        self.sql("DELETE FROM writes")
        log = self.bench.folder / "results"
        client = [
            Path(__file__).with_name("chaos_client.py"),
            self.engine,
            self.balancer.port,
            self.ports["a"],
        ]
        with (
            log.open("w") as out,
            subprocess.Popen([sys.executable, *map(str, client)], stdin=subprocess.PIPE, stdout=out),
        ):
            wait_until(lambda: log.read_text().count("\n") > 10, 180)
            yield
        results = [json.loads(line) for line in log.read_text().splitlines()]
        reads = [result for result in results if result["write"] is None]
        writes = [result for result in results if result["write"] is not None]
        stored = Counter(map(int, self.sql("SELECT n FROM writes")))
        failed = [result for result in results if result["error"]]
        print(f"  {self.engine}: {title}")
        for error in {re.sub(r"\d{8}_\w+", "ID", result["error"])[:400] for result in failed}:
            print(f"    {error}")
        report = self.bench.report
        report("reads", len(reads))
        report("writes", len(writes))
        report("statements that failed", len(failed), at_most=0 if nothing_may_fail else None)
        for what, had_rows in [("with no row delivered", False), ("after their first rows", True)]:
            count = sum(bool(read["error"]) and read["had_rows"] == had_rows for read in reads)
            report(f"reads that failed {what}", count, at_most=None if had_rows else 0)
        for fault in ["lost", "wrong", "repeated"]:
            report(f"rows {fault}", sum(read[fault] for read in reads), at_most=0)
        report(
            "writes that succeeded and are missing",
            sum(not w["error"] and not stored[w["write"]] for w in writes),
            0,
        )
        report("writes that ran twice", sum(count > 1 for count in stored.values()), at_most=0)


def run_on(bench: Bench, engine: str) -> None:
    fleet = Fleet(bench, engine)
    with fleet.under_load("a rolling restart of two clusters", nothing_may_fail=True):
        fleet.restart("a")
        fleet.restart("b")
    with fleet.under_load("kill -9 of a coordinator", nothing_may_fail=False):
        fleet.halt("b", "kill")
        time.sleep(10)
        fleet.start("b")
    bench.report(
        "reads run again", fleet.total('segue_query_retries_total{backend="b",group="adhoc"}'), at_least=1
    )
    fleet.backend("drain", "b")
    fleet.halt("b", "stop")
    waited = fleet.total('segue_query_wait_seconds_count{group="adhoc"}')
    with fleet.under_load("a restart of the only cluster", nothing_may_fail=True):
        fleet.restart("a")
    waited = fleet.total('segue_query_wait_seconds_count{group="adhoc"}') - waited
    bench.report("queries that waited and then ran", waited, at_least=1)


def run_trino(bench: Bench) -> None:
    run_on(bench, "trino")


def run_presto(bench: Bench) -> None:
    run_on(bench, "presto")


def simulate(bench: Bench) -> None:
    """The test fails at the first step that breaks an invariant."""
    test = ["cargo", "test", "--quiet", "--lib", "no_fault_repeats", "--", "--nocapture"]
    environment = os.environ | {"SIMULATION_SEEDS": str(SIMULATION_SEEDS)}
    output = subprocess.check_output(test, cwd=SCRIPTS.parent, env=environment, text=True)
    for what, count in json.loads(output.split("simulated: ")[1].splitlines()[0]).items():
        bench.report(what, count)
