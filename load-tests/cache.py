"""What the result cache saves and costs trino-python-client, on real Trino."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

from harness import Bench, one_backend
from real_client import rows, seconds
from tools import PYTHON

CACHE = "groups: {adhoc: {cache: {max_age: 1h, catalogs: [tpch]}}}\n"
AGGREGATE = (
    "SELECT orderpriority, count(*), sum(totalprice) FROM tpch.sf1.orders WHERE orderkey > {} GROUP BY 1"
)
SMALL = "SELECT count(*) FROM tpch.tiny.nation WHERE nationkey < {}"
REFLECT = """
import sys, time, sqlalchemy
engine = sqlalchemy.create_engine(f"trino://bench@127.0.0.1:{sys.argv[1]}/tpch/tiny")
for _ in range(3):
    began = time.perf_counter()
    sqlalchemy.MetaData().reflect(engine)
print(time.perf_counter() - began)
"""


def run(bench: Bench) -> None:
    direct = bench.engine("trino")
    cached = bench.segue(CACHE + one_backend(direct))
    plain = bench.segue(f"state_dir: plain\n{one_backend(direct)}")

    def typical(port: int, times: int) -> float:
        return median(seconds(partial(rows, port, AGGREGATE.format(0))) for _ in range(times))

    slow, fast = typical(direct, 5), typical(cached.port, 51)
    bench.report("ms for an aggregate on tpch.sf1, direct", slow * 1000)
    bench.report("ms for a hit", fast * 1000)
    bench.report("times as fast", slow / fast, at_least=50)

    with ThreadPoolExecutor(100) as pool:
        results = list(pool.map(partial(rows, cached.port), [AGGREGATE.format(1)] * 100))
    runs = rows(direct, f"SELECT count(*) FROM system.runtime.queries WHERE query = '{AGGREGATE.format(1)}'")
    bench.report("runs for 100 identical queries at once", runs[0][0], at_most=1)
    bench.report("results that differ among them", sum(one != results[0] for one in results), at_most=0)

    times: dict[int, list[float]] = {cached.port: [], plain.port: []}
    for number in range(600):
        port = [cached.port, plain.port, plain.port, cached.port][number % 4]
        times[port].append(seconds(partial(rows, port, SMALL.format(100 + number))))
    ratio = median(times[cached.port][50:]) / median(times[plain.port][50:])
    bench.report("time of a small miss, to the same with no cache", ratio, at_most=1.03)

    for name, port in [("direct", direct), ("with the cache", cached.port)]:
        took = float(subprocess.check_output([PYTHON, "-c", REFLECT, str(port)]))
        bench.report(f"ms for SQLAlchemy to reflect tpch.tiny, {name}", took * 1000)
