"""The load from which scripts/tune learns. Code that it never runs is compiled for size, so it covers every costly path."""

import subprocess
from functools import partial

import real_client
from cpu import LARGE, SMALL, h2load, pages, polls, wrk
from harness import Bench, Server, fetch, free_port, one_backend, output, page_url
from history import KEYS, LOAD, ORIGIN, SEARCHES, statement
from shapes import SHAPES
from transfer import measure

RULES = """
name: tables
condition: 'trinoQueryProperties.tablesContains("hive.sales.big") || request.getHeader("X-Trino-User") ~= "svc_.*"'
actions: ['result.put("routingGroup", "adhoc")']
"""
QUERIES = [*SHAPES.values(), "SELECT * FROM tpch.tiny.lineitem"]


def static_pages(bench: Bench) -> list[Server]:
    origin = bench.origin([SMALL, 5000, LARGE])
    plain = bench.segue(one_backend(origin.port))
    secure = bench.with_tls().segue(f"state_dir: tls\n{one_backend(origin.port)}")
    for segue in [plain, secure]:
        for page, sql in [(SMALL, "INSERT INTO t VALUES 1"), (SMALL, "SELECT 1"), (5000, "SELECT 1")]:
            polls(page_url(segue, page, sql))
        polls(page_url(segue, SMALL), "-HConnection: close")
        for size in [str(LARGE), f"{LARGE}.chunked"]:
            pages(page_url(segue, size))
    polls(page_url(secure, SMALL), tool=h2load)
    pages(page_url(secure, LARGE), tool=h2load)
    return [plain, secure]


def whole_queries(bench: Bench) -> Server:
    (bench.folder / "rules.yml").write_text(RULES)
    settings = "state_dir: queries\nrouting: {rules: {file: rules.yml, dialect: trino_gateway}}\n"
    segue = bench.segue(settings + one_backend(bench.nginx(free_port(), ORIGIN).port))
    output(
        bench.binary, "quota", "set", "all", "--each-user", "--max-running", "1000", "--admin", segue.admin
    )
    script = bench.folder / "queries.lua"
    script.write_text(LOAD.replace("STATEMENT", statement(777).replace("777", "%d")))
    wrk(segue.url, 16, 12, f"-s{script}")
    for path in [f"usage?by={key}" for key in KEYS] * 5 + [f"queries?{search}" for search in SEARCHES]:
        fetch(f"{segue.admin}/api/v1/{path}")
    return segue


def real_results(bench: Bench) -> Server:
    trino = bench.engine("trino")
    cache = "groups: {adhoc: {cache: {max_age: 1h, catalogs: [tpch]}}}"
    segue = bench.segue(f"state_dir: real\nprobes: {{timeout: 20s}}\n{cache}\n{one_backend(trino)}")
    small = [sql.replace("sf1", "tiny") for sql in QUERIES]
    for sql in small:
        for client, encoding in [("trino", "gzip"), ("trino", "zstd"), ("presto", "gzip")]:
            measure(client, segue.port, encoding, sql)
    read = partial(real_client.rows, segue.port)
    for number in range(200):
        read(f"SELECT * FROM tpch.tiny.nation WHERE nationkey < {number % 40}")
    rows = "".join(f'0,ann,"{sql}"\n' for sql in small)
    (bench.folder / "history.csv").write_text(f"create_time,usr,query\n{rows}")
    sides = ["--target", f"http://127.0.0.1:{trino}", "--compare", segue.url]
    # Its verdicts do not matter here.
    subprocess.run(
        [bench.binary, "replay", bench.folder / "history.csv", *sides], capture_output=True, check=False
    )
    return segue


def run(bench: Bench) -> None:
    for segue in [*static_pages(bench), whole_queries(bench), real_results(bench)]:
        # A process writes its counts as it exits.
        segue.process.terminate()
        bench.check("it stops in good order", segue.process.wait(120) == 0)
