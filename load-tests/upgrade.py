"""The last release beside this build on one database, and handing over to it, under reads and writes on real Trino."""

import os
import re
import shutil
import signal
import time
from dataclasses import replace

from chaos import Fleet
from harness import Bench, earlier_binary, wait_until

WAITED = 'segue_query_wait_seconds_count{group="adhoc"}'


def run(bench: Bench) -> None:
    installed = bench.folder / "segue"
    shutil.copy(earlier_binary(), installed)
    # Six clients share two places, so some always wait.
    limits = "groups: {adhoc: {max_running_per_backend: 1}}"
    fleet = Fleet(bench, "trino", [replace(bench, binary=installed), bench], limits)
    old, new = fleet.instances

    with fleet.under_load("side by side, through a drain and a restart of a cluster", nothing_may_fail=True):
        fleet.restart("a")
    bench.report("waiting queries that the last release started", old.metric(WAITED), at_least=10)
    bench.report("waiting queries that this build started", new.metric(WAITED), at_least=10)

    with fleet.under_load("the last release hands over to this build", nothing_may_fail=True):
        installed.unlink()
        shutil.copy(bench.binary, installed)
        wait_until(lambda: old.metric('segue_queries_waiting{group="adhoc"}') >= 3)
        old.process.send_signal(signal.SIGUSR2)
        status = old.process.wait(120)
        for pid in re.findall(r"has taken over.*pid=(\d+)", (bench.folder / "log").read_text()):
            bench.cleanup.callback(os.kill, int(pid), signal.SIGKILL)
        time.sleep(15)
    bench.report("exit status of the old process", abs(status), at_most=0)
    bench.report("waiting queries that its successor started", old.metric(WAITED), at_least=10)
    wait_until(lambda: fleet.total("segue_queries_live") == 0, 30)
