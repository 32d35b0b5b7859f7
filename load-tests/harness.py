"""Starts servers on loopback, stops them afterwards, and reports figures."""

import getpass
import json
import os
import random
import socket
import ssl
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import cycle, islice
from pathlib import Path
from typing import Any

SCRIPTS = Path(__file__).resolve().parent.parent / "scripts"
CACHE = Path(os.environ.get("SEGUE_CACHE", Path.home() / ".cache/segue"))
LAST_RELEASE = "fb672e0"
QUERY_ID = "20261231_100953_00013_j85aw"
PAGES = f"/v1/statement/executing/{QUERY_ID}/y6e87ea21c269f876fcc058d2075704ff31452666"
# They compress about as well as real rows do.
ROWS = [
    f'[{random.Random(n).randrange(10**6, 10**7)},"a row of text {n * 7919 % 65536:04x}",{n % 90 + 10}.5],'
    for n in range(5000)
]
# Segue cannot run this again, so it only relays its pages.
RELAYED = "SELECT * FROM TABLE(rows())"
# trino-python-client sends these with every request, beside Accept-Encoding.
PYTHON_HEADERS = {
    "User-Agent": "Trino Python Client/0.341.0",
    "Accept": "*/*",
    "Connection": "keep-alive",
    "X-Trino-Source": "trino-python-client",
    "X-Trino-User": "bench",
    "X-Trino-Time-Zone": "Etc/UTC",
    "X-Trino-Query-Data-Encoding": "json+zstd,json+lz4,json",
    "X-Trino-Client-Capabilities": "NUMBER,PARAMETRIC_DATETIME,SESSION_AUTHORIZATION",
    "X-Trino-Session": "",
    "X-Trino-Transaction-Id": "NONE",
}
# Every certificate here is one that a test has just made.
UNCHECKED_TLS = ssl._create_unverified_context()
DIRECT = urllib.request.build_opener(
    urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=UNCHECKED_TLS)
)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def output(*command: str | Path, **environment: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False, env=os.environ | environment)
    if done.returncode != 0:
        raise ChildProcessError(f"{command}: {done.stdout}{done.stderr}")
    return done.stdout.strip()


def fetch(url: str, body: str | None = None, headers: dict[str, str] | None = None) -> bytes:
    request = urllib.request.Request(url, None if body is None else body.encode(), headers or {})
    with DIRECT.open(request, timeout=120) as reply:
        return bytes(reply.read())


def fetch_json(url: str, body: str | None = None, headers: dict[str, str] | None = None) -> Any:
    return json.loads(fetch(url, body, headers))


def wait_until(holds: Callable[[], object], seconds: float = 60) -> None:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            if holds():
                return
        except OSError:
            pass
        time.sleep(0.02)
    raise TimeoutError(f"not within {seconds} s")


@dataclass
class Server:
    process: subprocess.Popen[bytes]
    port: int
    admin: str = ""
    scheme: str = "http"

    @property
    def url(self) -> str:
        return f"{self.scheme}://127.0.0.1:{self.port}"

    def cpu_seconds(self, threads: str = "") -> float:
        """Of the threads whose names begin so."""
        if not threads:
            # This is Linux's clock for a whole process, which also counts the threads that have ended.
            return time.clock_gettime(~self.process.pid << 3 | 2)
        tasks = Path(f"/proc/{self.process.pid}/task").iterdir()
        named = (task for task in tasks if (task / "comm").read_text().startswith(threads))
        return sum(int((task / "schedstat").read_text().split()[0]) for task in named) / 1e9

    def mb(self, field: str = "VmRSS") -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split(f"{field}:")[1].split()[0]) * 1024 / 1e6

    def peak_mb(self) -> float:
        return self.mb("VmHWM")

    def metric(self, series: str) -> float:
        lines = fetch(f"{self.admin}/metrics").decode().splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(f"{series} "))


@dataclass
class Bench:
    binary: Path
    folder: Path
    cleanup: ExitStack
    missed: int = 0
    # With a file that holds a key and its certificate, every server that it starts has TLS and HTTP/2.
    pem: Path | None = None

    @property
    def scheme(self) -> str:
        return "https" if self.pem else "http"

    def with_tls(self) -> "Bench":
        pem = self.folder / "tls.pem"
        key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
        output("openssl", "req", "-x509", *key.split(), "-keyout", pem, "-out", pem)
        return replace(self, pem=pem)

    def report(
        self, what: str, value: float, at_most: float | None = None, at_least: float | None = None
    ) -> None:
        verdict = ""
        if at_most is not None or at_least is not None:
            met = (at_most is None or value <= at_most) and (at_least is None or value >= at_least)
            target = f"at most {at_most:g}" if at_least is None else f"at least {at_least:g}"
            verdict = f"  ({target}: {'met' if met else 'MISSED'})"
            self.missed += not met
        print(f"  {what:<66}{value:>10.2f}{verdict}", flush=True)

    def check(self, what: str, holds: bool) -> None:
        self.missed += not holds
        print(f"  {what:<66}{'yes' if holds else 'NO':>10}", flush=True)

    def spawn(self, command: list[str], core: int | None = None) -> subprocess.Popen[bytes]:
        pinned = [] if core is None else ["taskset", "-c", str(core)]
        log = self.cleanup.enter_context((self.folder / "log").open("ab"))
        process = subprocess.Popen(pinned + command, cwd=self.folder, stdout=log, stderr=log)
        self.cleanup.callback(process.wait)
        self.cleanup.callback(process.kill)
        return process

    def segue(self, config: str, core: int | None = None, port: int | None = None) -> Server:
        port, admin = port or free_port(), f"127.0.0.1:{free_port()}"
        file = self.folder / f"segue-{port}.yml"
        tls = f"tls: {{certificate: {self.pem}, key: {self.pem}}}\n" if self.pem else ""
        file.write_text(f"listen: 127.0.0.1:{port}\nadmin: {{listen: '{admin}'}}\n{tls}{config}")
        process = self.spawn([str(self.binary), "serve", "--config", str(file)], core)
        server = Server(process, port, f"http://{admin}", self.scheme)
        wait_until(lambda: fetch(f"{server.admin}/readyz") and fetch(f"{server.url}/readyz"))
        return server

    def nginx(self, port: int, server: str, upstream: str = "", core: int | None = None) -> Server:
        """One process, which is also the one worker."""
        file = self.folder / f"nginx-{port}.conf"
        temporary = " ".join(
            f"{kind}_temp_path .;" for kind in ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        )
        tls = f"ssl http2; ssl_protocols TLSv1.3; ssl_certificate {self.pem}; ssl_certificate_key {self.pem}"
        file.write_text(
            f"daemon off; master_process off; pid {port}.pid; events {{ worker_connections 12000; }}"
            f"http {{ access_log off; keepalive_requests 100000000; client_max_body_size 0; {temporary}"
            "large_client_header_buffers 4 2m;"
            f"  {upstream} server {{ listen 127.0.0.1:{port} {tls if self.pem else ''}; {server} }} }}"
        )
        process = self.spawn(["nginx", "-p", str(self.folder), "-e", "stderr", "-c", str(file)], core)
        nginx = Server(process, port, scheme=self.scheme)
        wait_until(lambda: fetch(f"{nginx.url}/v1/info"))
        return nginx

    def nginx_proxy(
        self, origin: int, extra: str = "", core: int | None = None, others: Sequence[int] = ()
    ) -> Server:
        """Unbuffered, with upstream keep-alive. The cluster builds its URIs from the client's Host."""
        servers = "".join(f"server 127.0.0.1:{port}; " for port in [origin, *others])
        return self.nginx(
            free_port(),
            "location / { proxy_pass http://origin; proxy_http_version 1.1; proxy_set_header Connection '';"
            f"proxy_set_header Host $http_host; proxy_buffering off; proxy_buffer_size 64k; proxy_buffers 4 64k; {extra} }}",
            f"upstream origin {{ {servers}keepalive 128; keepalive_requests 100000000; }}",
            core,
        )

    def haproxy(self, origin: int, core: int | None = None) -> Server:
        port = free_port()
        file = self.folder / f"haproxy-{port}.cfg"
        tls = f"ssl crt {self.pem} alpn h2,http/1.1" if self.pem else ""
        file.write_text(
            "global\n nbthread 1\n maxconn 4096\n"
            "defaults\n mode http\n http-reuse always\n timeout connect 3s\n timeout client 1m\n timeout server 1m\n"
            f"listen proxy\n bind 127.0.0.1:{port} {tls}\n server origin 127.0.0.1:{origin}\n"
        )
        haproxy = Server(self.spawn(["haproxy", "-db", "-f", str(file)], core), port, scheme=self.scheme)
        wait_until(lambda: fetch(f"{haproxy.url}/v1/info"))
        return haproxy

    def proxies(self, origin: Server) -> dict[str, Server]:
        """Each has one worker, on the first core."""
        return {
            "nginx": self.nginx_proxy(origin.port, core=0),
            "HAProxy": self.haproxy(origin.port, core=0),
            "Segue": self.segue(f"threads: 1\nstate_dir: {self.scheme}\n{one_backend(origin.port)}", core=0),
        }

    def origin(self, sizes: list[int], core: int | None = None) -> Server:
        """A coordinator made of files. The page of each size is at PAGES/SIZE, and in Jetty's chunks at PAGES/SIZE.chunked."""
        port = free_port()
        base = f"http://127.0.0.1:{port}"
        head = f'{{"id":"{QUERY_ID}","infoUri":"{base}/ui/query.html?{QUERY_ID}","nextUri":"{base}{PAGES}/0",'
        (self.folder / PAGES[1:]).mkdir(parents=True, exist_ok=True)
        for size in sizes:
            rows = "".join(islice(cycle(ROWS), (size - len(head) - 40) // len(ROWS[0])))
            (self.folder / PAGES[1:] / str(size)).write_text(
                f'{head}"data":[{rows}[0]],"stats":{{}}}}'.ljust(size)
            )
        return self.nginx(
            port,
            f"root {self.folder}; sendfile on; tcp_nopush on; open_file_cache max=10; etag off; default_type application/json;"
            """location = /v1/info { return 200 '{"nodeVersion":{"version":"434"},"starting":false}'; }"""
            "location ~ ^(.*)[.]chunked$ { try_files $1 =404; sendfile off; output_buffers 4 32k;"
            "addition_types *; add_after_body /nothing; } location = /nothing { return 200 ''; }"
            f"location /v1/spooled/ {{ try_files {PAGES}/{max(sizes, default=0)} =404; }}"
            f"location = /druid/v2/sql {{ error_page 405 =200 {PAGES}/{max(sizes, default=0)}.chunked; return 405; }}"
            f"""location = /v1/statement {{ return 200 '{head}"stats":{{}}}}'; }}""",
            core=core,
        )

    def mariadb(self, port: int | None = None) -> Server:
        """It has an empty database named `test`, and keeps its data from one call to the next."""
        port, home = port or free_port(), self.folder
        files = ["--no-defaults", f"--user={getpass.getuser()}", f"--datadir={home}/data", f"--tmpdir={home}"]
        if not (home / "data").exists():
            install = ["mariadb-install-db", *files, "--auth-root-authentication-method=normal"]
            subprocess.run(install, check=True, capture_output=True)
        serve = ["mariadbd", *files, f"--port={port}", "--bind-address=127.0.0.1", f"--socket={home}/socket"]
        server = Server(self.spawn(serve), port)
        wait_until(lambda: socket.create_connection(("127.0.0.1", port)).recv(1))
        return server

    def postgresql(self) -> Server:
        port, programs = free_port(), max(Path("/usr/lib/postgresql").iterdir()) / "bin"
        home = self.cleanup.enter_context(tempfile.TemporaryDirectory())
        # It refuses to run as root.
        user = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"] if os.getuid() == 0 else []
        if user:
            os.chown(home, 65534, 65534)
        install = [str(programs / "initdb"), "-D", home, "-U", "root", "-A", "trust", "-E", "UTF8"]
        subprocess.run(user + install, check=True, capture_output=True)
        serve = [str(programs / "postgres"), "-D", home, "-p", str(port), "-h", "127.0.0.1", "-k", home]
        server = Server(self.spawn(user + serve), port)
        wait_until(lambda: subprocess.call([programs / "pg_isready", "-qh127.0.0.1", f"-p{port}"]) == 0)
        return server

    def engine(self, name: str, port: int | None = None, **environment: str) -> int:
        port = port or free_port()
        self.cleanup.callback(subprocess.call, [str(SCRIPTS / "engines"), "kill", str(port)])
        start = [str(SCRIPTS / "engines"), "start", name, str(port)]
        subprocess.run(start, check=True, stdout=subprocess.DEVNULL, env=os.environ | environment)
        return port


def earlier_source() -> Path:
    """The files of the last release."""
    source = CACHE / f"release-{LAST_RELEASE}"
    if not (source / "Cargo.toml").exists():
        source.mkdir(parents=True, exist_ok=True)
        files = subprocess.check_output(["git", "archive", LAST_RELEASE], cwd=SCRIPTS.parent)
        subprocess.run(["tar", "-x"], input=files, cwd=source, check=True)
    return source


def earlier_binary() -> Path:
    """That of the last release. It is built from its commit, unless SEGUE_EARLIER names it."""
    if "SEGUE_EARLIER" in os.environ:
        return Path(os.environ["SEGUE_EARLIER"])
    build = ["cargo", "build", "--quiet", "--release", "--locked", "--target-dir", "target"]
    subprocess.run(build, cwd=earlier_source(), check=True)
    return earlier_source() / "target/release/segue"


def side_by_side(servers: Sequence[Server], cost: Callable[[Server], float]) -> list[float]:
    """Loads all at the same moment, so that whatever slows the machine slows them alike."""
    with ThreadPoolExecutor() as pool:
        return list(pool.map(cost, servers))


def one_backend(port: int) -> str:
    return f"backends: [{{name: a, url: 'http://127.0.0.1:{port}'}}]\n"


def page_url(proxy: Server, size: int | str, sql: str = RELAYED) -> str:
    """The origin's page of that size, as the proxy would hand it out.

    Do not repeat a read's large page: Segue would answer with the one that it has kept.
    """
    next_uri: str = fetch_json(f"{proxy.url}/v1/statement", sql, PYTHON_HEADERS)["nextUri"]
    return proxy.url + next_uri[next_uri.index("/v1/") :].replace(f"{PAGES}/0", f"{PAGES}/{size}")
