"""`segue replay` with 5,000 queries in flight, and the memory for a history of a million rows."""

import asyncio
import json
import os
import subprocess
import sys
from collections.abc import Iterable

from harness import Bench, fetch, free_port, wait_until

A_SECOND, SECONDS, POLLS, HOLD = 500, 20, 4, 2.6


async def coordinate(port: int) -> None:
    """A coordinator whose queries last a little over 10 s."""

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        while not reader.at_eof():
            head = await reader.readuntil(b"\r\n\r\n")
            page: dict[str, object] = {"id": "q", "nodeVersion": {"version": "434"}}
            if head.startswith(b"POST"):
                await reader.readexactly(len("SELECT 1"))
                page["nextUri"] = f"http://127.0.0.1:{port}/poll/1"
            elif head.startswith(b"GET /poll/"):
                await asyncio.sleep(HOLD)
                number = int(head[len("GET /poll/") :].split()[0])
                page |= (
                    {"nextUri": f"http://127.0.0.1:{port}/poll/{number + 1}"}
                    if number < POLLS
                    else {"data": [[1]]}
                )
            body = json.dumps(page).encode()
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))

    await (await asyncio.start_server(serve, "127.0.0.1", port, backlog=4096)).serve_forever()


def peak_mb(bench: Bench, rows: Iterable[tuple[float, str]], *arguments: str) -> float:
    with (bench.folder / "history.csv").open("w") as history:
        history.write("create_time,query\n")
        history.writelines(f"{1.7e9 + at},{sql}\n" for at, sql in rows)
    command = [str(bench.binary), "replay", "history.csv", *arguments]
    process = subprocess.Popen(
        command, cwd=bench.folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed")
    return usage.ru_maxrss * 1024 / 1e6


def run(bench: Bench) -> None:
    port = free_port()
    bench.spawn([sys.executable, __file__, str(port)])
    wait_until(lambda: fetch(f"http://127.0.0.1:{port}/v1/info"))
    rows = ((number / A_SECOND, "SELECT 1") for number in range(A_SECOND * SECONDS))
    bench.report(
        "MB at the peak",
        peak_mb(bench, rows, "--target", f"http://127.0.0.1:{port}", "--json", "r.json"),
        300,
    )
    summary = json.loads((bench.folder / "r.json").read_text())["summary"]
    bench.report("queries in flight", summary["peakConcurrency"], at_least=5000)
    bench.report("ms late, at the 99th percentile", summary["lateMillis"]["p99"], at_most=20)
    peaks = []
    for size in [20, 2000]:
        sql = f"SELECT '{'x' * size}'"
        peaks.append(peak_mb(bench, ((number / 1000, sql) for number in range(1_000_000)), "--dry-run"))
        bench.report(
            f"MB to load a million rows with {size} bytes of SQL each", peaks[-1], at_most=peaks[0] * 1.1
        )


if __name__ == "__main__":
    asyncio.run(coordinate(int(sys.argv[1])))
