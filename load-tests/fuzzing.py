"""Ten minutes of libFuzzer on each parser. What it finds is left in the folder that it names."""

import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import PAGES, QUERY_ID, SCRIPTS, Bench

ROOT = SCRIPTS.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
SECONDS = int(os.environ.get("FUZZ_SECONDS", "600"))
# Beside these, each parser's own strings and those of its tests are seeds and words.
SOURCES = {
    "paths": ["src/engine/*.rs", "src/engine/request/mod.rs", "src/link/*.rs"],
    "headers": ["src/inbound/*.rs", "src/proxy/headers.rs", "src/identity/*.rs", "src/engine/request/*.rs"],
    "pages": ["src/engine/page/*.rs", "src/engine/translation/*.rs"],
    "sql": ["src/sql/*.rs"],
    "rules": [
        "src/routing/mvel/*.rs",
        "src/routing/rules/*.rs",
        "src/config/java_regex.rs",
        "tests/it/real_mvel.rs",
    ],
    "avatica": ["src/engine/druid/*.rs"],
    "histories": ["src/replay/history_file.rs"],
}
NESTED = {
    "id": "q",
    "columns": [
        {"name": "a", "type": "array(bigint)", "typeSignature": {"rawType": "array", "arguments": []}},
        {
            "name": "m",
            "type": "map(varchar,row(x double))",
            "typeSignature": {"rawType": "map", "arguments": []},
        },
    ],
    "data": [[[1], {"k": [1.5]}], ["[ 1 ]", '{"k": [1.5]}']],
}
DRUID = {
    "dataSource": "t",
    "intervals": ["2026-01-01/P1D", "2026-01-01T00:00:00Z/2026-02-01"],
    "_default": [{"type": "loadByPeriod", "period": "P1Y2M3DT4H", "tieredReplicants": {"hot": 1}}],
    "connectionId": "c",
}
SEEDS = {
    "paths": [f"{PAGES}/1?segue=0123456789ab.k{'a' * 32}.m.c1f.s2", f"/v1/statement/refused/{QUERY_ID}/e30"],
    "pages": ["\1" + json.dumps(NESTED)]
    + ["\1" + file.read_text().split("\n\n")[-1] for file in ROOT.glob("tests/captures/*/*")],
    "headers": [
        (
            "\2Host: a\nX-Forwarded-For: 10.0.0.1, [::1]:2\nForwarded: for=a;host=b\nConnection: x-trino-user\n"
            "X-Trino-User: ann\nX-Presto-User: ann\nX-Trino-Session: a=b%2C\nX-Trino-Prepared-Statement: q=SELECT+1\n"
            "Authorization: Bearer an-admins-own-token\nCookie: a=b; segue=c\nX-Trino-Transaction-Id: NONE\n"
            "Content-Type: text/plain; charset=utf-8\n\n"
        ),
        "\1PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\1\1\0\0\0\0\1a\0\0\1\11\4\0\0\0\1b",
    ],
    "rules": [(ROOT / "conf/rules.yml").read_text()],
    "avatica": [json.dumps(DRUID), "\n\x0c$FetchRequest\x12\x03\n\x01c"],
    "histories": ['create_time,usr,query\n1709283600,ann,"select\n1"\r\n2024-03-01 09:00:01,,select 2'],
}


def fuzz(name: str) -> tuple[int, int]:
    """The number of inputs tried, and of findings."""
    folder = TARGET / "fuzz" / name
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    source = "".join(file.read_text() for pattern in SOURCES[name] for file in ROOT.glob(pattern))
    strings = ["".join(found) for found in re.findall(r'r#"(.+?)"#|"([^"\n]+)"', source, re.DOTALL)]
    for number, seed in enumerate(SEEDS.get(name, []) + strings):
        (folder / "corpus" / f"seed{number}").write_text(seed)
    words = {word for text in strings for word in re.findall(r"\w{2,40}", text, re.ASCII)}
    (folder / "words").write_text("".join(f'"{word}"\n' for word in words))
    options = [
        f"-max_total_time={SECONDS}",
        "-max_len=4096",
        "-timeout=5",
        "-dict=words",
        "-print_final_stats=1",
    ]
    with (folder / "log").open("w") as log:
        command = [str(TARGET / "debug/examples/fuzz"), *options, "corpus"]
        failed = subprocess.call(command, cwd=folder, stderr=log, env=os.environ | {"FUZZ_TARGET": name})
    runs = re.findall(rb"executed_units: (\d+)", (folder / "log").read_bytes())
    return int(runs[0]), int(failed != 0)


def run(bench: Bench) -> None:
    wrapper = {"RUSTC_WORKSPACE_WRAPPER": str(ROOT / "load-tests/fuzz/instrument")}
    build = ["cargo", "build", "--quiet", "--locked", "--example=fuzz", "--features=fuzz"]
    subprocess.run(build, cwd=ROOT, check=True, env=os.environ | wrapper)
    names = os.environ.get("FUZZ_TARGETS", " ".join(SOURCES)).split()
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        for name, (runs, findings) in zip(names, threads.map(fuzz, names), strict=True):
            bench.report(f"inputs: {name}", runs)
            bench.report(f"findings, in {TARGET / 'fuzz' / name}", findings, at_most=0)
