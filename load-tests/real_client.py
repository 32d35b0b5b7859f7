"""trino-python-client with no retries, so that every fault shows."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from threading import Event
from typing import Any

import trino.dbapi


def rows(port: int, sql: str, user: str = "bench") -> Any:
    with trino.dbapi.Connection("127.0.0.1", port, user, max_attempts=1) as connection:
        return connection.cursor().execute(sql).fetchall()


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


@dataclass
class Outcomes:
    results: list[Any] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


@contextmanager
def looping(ports: list[int], sql: str, user: str = "bench", pause: float = 0) -> Iterator[Outcomes]:
    """One thread for each port repeats the query until the block ends."""
    outcomes, stop = Outcomes(), Event()

    def loop(port: int) -> None:
        while not stop.wait(pause):
            try:
                outcomes.results.append(rows(port, sql, user))
            except Exception as error:  # noqa: BLE001 - Whatever reaches a client counts.
                outcomes.errors.append(str(error))

    with ThreadPoolExecutor(len(ports)) as pool:
        pool.map(loop, ports)
        try:
            yield outcomes
        finally:
            stop.set()
