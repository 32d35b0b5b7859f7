"""Results of other shapes than `transfer` has, from real engines: narrow, wide and nested rows, and crossed clients."""

from statistics import median

from harness import Bench, one_backend
from transfer import NGINX_GZIP, measure, start_with_memory

ROUNDS = 3
WIDE = ", ".join(
    f"{name} AS {name}{n}" for n in range(50) for name in ["orderkey", "shipdate", "comment", "tax"]
)
SHAPES = {
    "narrow": "SELECT partkey FROM tpch.sf1.lineitem LIMIT 2000000",
    "wide": f"SELECT {WIDE} FROM tpch.tiny.lineitem LIMIT 10000",
    "flat": "SELECT * FROM tpch.sf1.orders LIMIT 250000",
    "nested": "SELECT orderkey, ARRAY[custkey, orderkey] AS a, MAP(ARRAY[clerk], ARRAY[ARRAY[comment]]) AS m "
    "FROM tpch.sf1.orders LIMIT 200000",
}


def run(bench: Bench) -> None:
    ports = {engine: start_with_memory(bench, engine) for engine in ["trino", "presto"]}
    settings = "probes: {timeout: 20s}\ngroups: {adhoc: {cross_engines: true}}\n"
    segues = {
        name: bench.segue(f"state_dir: {name}\n{settings}{one_backend(port)}") for name, port in ports.items()
    }
    nginx = bench.nginx_proxy(ports["trino"], NGINX_GZIP)
    # Each is the client's engine, and the server that it connects to.
    ways = {
        "Trino, direct": ("trino", ports["trino"]),
        "Trino, through nginx": ("trino", nginx.port),
        "Trino, through Segue": ("trino", segues["trino"].port),
        "Presto, direct": ("presto", ports["presto"]),
        "Trino's client on Presto": ("trino", segues["presto"].port),
        "Presto's client on Trino": ("presto", segues["trino"].port),
    }
    for shape, select in SHAPES.items():
        for engine, port in ports.items():
            measure(engine, port, "gzip", f"CREATE TABLE memory.default.{shape} AS {select}")
        sql, before = f"SELECT * FROM memory.default.{shape}", segues["presto"].cpu_seconds()
        # The first round warms the engines up.
        _, *rounds = [
            {name: measure(*way, "gzip", sql) for name, way in ways.items()} for _ in range(ROUNDS + 1)
        ]
        bench.report(f"{shape}: MB", rounds[0]["Trino, direct"][2] / 1e6)
        for name in ways:
            bench.report(f"  seconds: {name}", median(each[name][0] for each in rounds))
        for crossed, own in [("Trino's client on Presto", "Trino"), ("Presto's client on Trino", "Presto")]:
            ratio = median(each[crossed][0] / each[f"{own}, direct"][0] for each in rounds)
            bench.report(f"  {crossed}, to {own} direct", ratio, at_most=1)
        bench.report(
            "  seconds of CPU to translate from Presto",
            (segues["presto"].cpu_seconds() - before) / (ROUNDS + 1),
        )
