"""Kerberos logins on two real Trino clusters through Segue: what works, and the error for what does not.

Clients know Segue as localhost, and Segue knows the coordinators as 127.0.0.1. So both coordinators hold the key
of trino/localhost. A coordinator takes each token once, and only while it is younger than the allowed clock skew.
So a query that waits or moves needs a new token: from a poll that brings one, or from the client's answer to a 401.
"""

import hashlib
import json
import os
import socket
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from harness import SCRIPTS, Bench, Server, fetch, fetch_json, free_port, wait_until
from tools import CACHE, CLIENTS, PYTHON, output, rows

REALM = "SEGUE.TEST"
# The default is 300.
SKEW_SECONDS = 45
USER = "SELECT current_user"
ENDLESS = "SELECT comment FROM tpch.sf1000.lineitem"
LONG = "SELECT orderkey, linenumber, rpad(comment, 150, '.') FROM tpch.tiny.lineitem ORDER BY 1, 2"
ANN = [["ann"]]
PROBES = "probes: {credentials: {user: segue, password: probing}}"
WAITING = 'segue_queries_waiting{group="adhoc"}'
Waiter = TypeVar("Waiter")


class Client:
    def __init__(self, realm: "Realm", url: str, login: str, sql: str) -> None:
        command = [str(PYTHON), str(CLIENTS / "ticket.py"), url, str(realm.certificate), login, sql]
        self.challenged_polls: list[str] = []
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | realm.environment,
        )
        realm.bench.cleanup.callback(self.process.wait)
        realm.bench.cleanup.callback(self.process.kill)

    def first_row(self) -> str:
        """Waits for it, and gives the query's id."""
        assert self.process.stdout
        seen = json.loads(self.process.stdout.readline())
        if "id" not in seen:
            raise RuntimeError(seen["result"])
        return str(seen["id"])

    def result(self, order: str = "") -> Any:
        """Its rows, or the text of its error."""
        lines = self.process.communicate(order, timeout=180)[0].splitlines()
        last = json.loads(lines[-1]) if lines else {}
        self.challenged_polls = last.get("challenged_polls", [])
        return last.get("result")


class Realm:
    """A KDC, a ticket for ann, and the coordinators' files."""

    def __init__(self, bench: Bench) -> None:
        self.bench, home, port = bench, bench.folder, free_port()
        self.config, self.certificate, self.etc = home / "krb5.conf", home / "certificate.pem", home / "etc"
        self.environment = {
            "KRB5_CONFIG": str(self.config),
            "KRB5_KDC_PROFILE": str(self.config),
            "KRB5CCNAME": str(home / "tickets"),
            "PATH": f"{os.environ['PATH']}:/usr/sbin",
            "no_proxy": "*",
        }
        self.config.write_text(
            f"[libdefaults]\ndefault_realm = {REALM}\nclockskew = {SKEW_SECONDS}\nudp_preference_limit = 1\n"
            "dns_lookup_kdc = false\ndns_lookup_realm = false\ndns_canonicalize_hostname = false\nrdns = false\n"
            'qualify_shortname = ""\n'
            f"[realms]\n{REALM} = {{\nkdc = 127.0.0.1:{port}\n"
            f"kdc_listen = 127.0.0.1:{port}\nkdc_tcp_listen = 127.0.0.1:{port}\n"
            f"database_name = {home}/principals\nkey_stash_file = {home}/stash\n}}\n"
            f"[logging]\ndefault = FILE:{home}/kdc.log\n"
        )
        self.run("kdb5_util", "create", "-s", "-P", "master")
        for principal in ["ann", "trino/localhost", "trino/coordinator.test"]:
            self.run("kadmin.local", "addprinc", "-randkey", principal)
        self.run("kadmin.local", "ktadd", "-k", home / "ann.keytab", "ann")
        self.run(
            "kadmin.local", "ktadd", "-k", home / "trino.keytab", "trino/localhost", "trino/coordinator.test"
        )
        bench.spawn(
            ["env", *(f"{name}={value}" for name, value in self.environment.items()), "krb5kdc", "-n"]
        )
        wait_until(lambda: socket.create_connection(("127.0.0.1", port)))
        self.run("kinit", "-k", "-t", home / "ann.keytab", "ann")

        self.key = home / "key.pem"
        self.run(
            *["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost"],
            *["-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"],
            *["-keyout", self.key, "-out", self.certificate],
        )
        self.etc.mkdir()
        (self.etc / "both.pem").write_text(self.key.read_text() + self.certificate.read_text())
        salt = os.urandom(16)
        digest = hashlib.pbkdf2_hmac("sha1", b"probing", salt, 1000, 64)
        (self.etc / "passwords").write_text(f"segue:1000:{salt.hex()}:{digest.hex()}\n")
        (self.etc / "password-authenticator.properties").write_text(
            "password-authenticator.name=file\nfile.password-file=etc/passwords\n"
        )

    def run(self, *command: object) -> str:
        return output(command, **self.environment)

    def cluster(self) -> tuple[int, str]:
        """Its plain port, which takes no login and is only for the test's own checks, and its URL."""
        plain, secure = free_port(), free_port()
        self.bench.cleanup.callback(subprocess.call, [SCRIPTS / "engines", "kill", str(plain)])
        settings = [
            "http-server.https.enabled=true",
            f"http-server.https.port={secure}",
            "http-server.https.keystore.path=etc/both.pem",
            "http-server.process-forwarded=true",
            "http-server.authentication.type=KERBEROS,PASSWORD",
            "http-server.authentication.allow-insecure-over-http=true",
            "http-server.authentication.krb5.service-name=trino",
            "http-server.authentication.krb5.principal-hostname=localhost",
            f"http-server.authentication.krb5.keytab={self.bench.folder}/trino.keytab",
            "http-server.authentication.krb5.user-mapping.pattern=(.*)@.*",
            f"http.authentication.krb5.config={self.config}",
            "internal-communication.shared-secret=shared",
        ]
        start = [SCRIPTS / "engines", "start", "trino", plain, *settings]
        output(start, ENGINES_ETC=str(self.etc), ENGINES_PLUGINS="password-authenticators")
        return plain, f"https://127.0.0.1:{secure}"

    def segue(self, backends: dict[str, str], settings: str) -> Server:
        port, admin = free_port(), f"127.0.0.1:{free_port()}"
        file = self.bench.folder / f"segue-{port}/segue.yml"
        file.parent.mkdir()
        listed = ", ".join(f"{{name: {name}, url: '{url}'}}" for name, url in backends.items())
        file.write_text(
            f"listen: 127.0.0.1:{port}\nadmin: {{listen: '{admin}'}}\nbackends: [{listed}]\n"
            f"tls: {{certificate: {self.certificate}, key: {self.key}}}\n"
            f"backend_defaults: {{tls: {{ca: {self.certificate}}}}}\n{settings}"
        )
        process = self.bench.spawn([str(self.bench.binary), "serve", "--config", str(file)])
        wait_until(lambda: fetch(f"http://{admin}/readyz"))
        return Server(process, port, f"http://{admin}")

    def balancer(self, instances: list[Server], statements_to: Server | None = None) -> str:
        """It alternates between the instances."""
        port, servers = free_port(), "".join(f"server 127.0.0.1:{it.port};" for it in instances)
        target = f"127.0.0.1:{statements_to.port}" if statements_to else "segue"
        self.bench.nginx(
            free_port(),
            f"listen 127.0.0.1:{port} ssl; ssl_certificate {self.certificate}; ssl_certificate_key {self.key};"
            "proxy_set_header Host $http_host; proxy_buffering off;"
            f"location / {{ proxy_pass https://segue; }} location = /v1/statement {{ proxy_pass https://{target}; }}",
            f"upstream segue {{ {servers} }}",
        )
        return f"https://localhost:{port}"

    def check(self, what: str, found: Any, wanted: Any) -> None:
        """A text that is wanted is part of an error."""
        holds = isinstance(found, str) and wanted in found if isinstance(wanted, str) else found == wanted
        self.bench.report(what, holds, at_least=1)
        if not holds:
            print(f"    {str(found)[:600]}")

    def backend(self, instance: Server, *arguments: str) -> None:
        self.run(self.bench.binary, "backend", *arguments, "--admin", instance.admin)


def address(instance: Server) -> str:
    return f"https://localhost:{instance.port}"


def addresses(realm: Realm, instances: list[Server]) -> dict[str, str]:
    return {"one instance": address(instances[0]), "two instances": realm.balancer(instances)}


def settles(value: Callable[[], object], wanted: object, seconds: float = 20) -> object:
    """The value, once it is as wanted or the time is over."""
    deadline = time.monotonic() + seconds
    while (found := value()) != wanted and time.monotonic() < deadline:
        time.sleep(0.3)
    return found


def outcome(instance: Server, query: str) -> object:
    found = fetch_json(f"{instance.admin}/api/v1/queries?id={query}")["queries"]
    return found[0]["outcome"] if found else None


def logins(realm: Realm, direct: str, urls: dict[str, str]) -> None:
    for where, url in {"directly": direct.replace("127.0.0.1", "localhost"), **urls}.items():
        for login, wanted in {
            "gssapi": ANN,
            "preemptive": ANN,
            "kerberos": ANN,
            "none": "401: b'Unauthorized'",
            "other-host": "401: b'Invalid Token'",
            # Trino sends no token back.
            "mutual": "Unable to authenticate <Response [200]>",
        }.items():
            verdict = "refused" if isinstance(wanted, str) else "runs"
            realm.check(
                f"login {login}, {where}: {verdict}", Client(realm, url, login, USER).result(), wanted
            )


def own_calls(realm: Realm, plain: int, instance: Server, title: str, has_password: bool) -> None:
    """What Segue asks a cluster by itself, when the client's token is spent."""

    def error_on_cluster(query: str) -> object:
        sql = f"SELECT error_code FROM system.runtime.queries WHERE query_id = '{query}'"
        return settles(lambda: rows(plain, sql), [["USER_CANCELED"]])

    status = fetch_json(f"{instance.admin}/api/v1/backends")[0]
    realm.check(f"{title}: healthy", status["health"] == "healthy", True)
    realm.check(
        f"{title}: load is {'' if has_password else 'un'}known", status["running"] is not None, has_password
    )

    client = Client(realm, address(instance), "gssapi", ENDLESS)
    query = client.first_row()
    client.result("cancel")
    realm.check(f"{title}: a client's cancel stops the query", error_on_cluster(query), [["USER_CANCELED"]])
    realm.check(
        f"{title}: history has it", [settles(lambda: outcome(instance, query), "cancelled")], ["cancelled"]
    )

    client = Client(realm, address(instance), "gssapi", ENDLESS)
    query = client.first_row()
    answer = fetch_json(f"{instance.admin}/api/v1/cancel", json.dumps({"id": query}))
    realm.check(
        f"{title}: an operator's cancel is {'' if has_password else 'not '}confirmed",
        answer["cancelled"],
        int(has_password),
    )
    realm.check(
        f"{title}: an operator's cancel stops the query", error_on_cluster(query), [["USER_CANCELED"]]
    )
    realm.check(f"{title}: its client is told", client.result(), "USER_CANCELED")

    client = Client(realm, address(instance), "gssapi", ENDLESS)
    kill = f"CALL system.runtime.kill_query('{client.first_row()}')"
    realm.check(f"{title}: kill_query runs", Client(realm, address(instance), "gssapi", kill).result(), [])
    realm.check(f"{title}: its victim is told", client.result(), "ADMINISTRATIVELY_KILLED")

    client = Client(realm, address(instance), "gssapi", USER)
    query = client.first_row()
    client.result("leave")
    realm.check(
        f"{title}: a silent client's query is {'' if has_password else 'not '}seen to end",
        [settles(lambda: outcome(instance, query), "finished", 10)],
        ["finished" if has_password else "running"],
    )
    try:
        realm.backend(instance, "drain", "b", "--wait", "--timeout", "1m" if has_password else "3s")
        refusal = None
    except RuntimeError as error:
        refusal = str(error)
    wanted = None if has_password else "check the probes' credentials"
    realm.check(f"{title}: a drain {'ends' if has_password else 'cannot end'}", refusal, wanted)
    realm.backend(instance, "activate", "b")


def after_waiting(realm: Realm, instance: Server, start: Callable[[], Waiter]) -> Waiter:
    """Starts a client while the only place is taken, and frees that once the client waits."""
    holder = Client(realm, address(instance), "gssapi", ENDLESS)
    holder.first_row()
    client = start()
    wait_until(lambda: instance.metric(WAITING) == 1)
    time.sleep(2)
    holder.result("cancel")
    return client


def waiting(realm: Realm, instances: list[Server]) -> None:
    """The only cluster has seen the statement's token already, when Segue had it check the login."""
    first, second = instances
    for where, url in addresses(realm, instances).items():
        for login in ["preemptive", "gssapi", "kerberos"]:
            client = after_waiting(realm, first, partial(Client, realm, url, login, USER))
            realm.check(f"waiting, {login}, {where}: runs", client.result(), ANN)
            challenged = "Invalid Token" in client.challenged_polls
            needs_one = login != "preemptive"
            realm.check(f"  after {'a' if needs_one else 'no'} 401 to a poll", challenged, needs_one)
    lacking = "it needs the header authorization, which only the instance that received it has"
    apart = realm.balancer([second], statements_to=first)
    for login, wanted in {"preemptive": ANN, "gssapi": lacking}.items():
        client = after_waiting(realm, first, partial(Client, realm, apart, login, USER))
        verdict = "fails" if isinstance(wanted, str) else "runs"
        realm.check(f"waiting, {login}, all polls to another instance: {verdict}", client.result(), wanted)


def java(realm: Realm, url: str) -> Callable[[], str]:
    home = CACHE / "engines/trino"
    command = [home / "bin/java", "-cp", f"{home}/opt/trino-server/lib/*", "-XX:TieredStopAtLevel=1"]
    command += [CLIENTS / "Ticket.java", url, realm.certificate]
    process = subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, text=True, env=os.environ | realm.environment
    )
    realm.bench.cleanup.callback(process.wait)
    realm.bench.cleanup.callback(process.kill)
    return lambda: process.communicate(timeout=180)[0]


def run(bench: Bench) -> None:
    subprocess.run([SCRIPTS / "setup", "tools"], check=True)
    realm = Realm(bench)
    (plain_a, a), (plain_b, b) = realm.cluster(), realm.cluster()
    port = bench.mariadb().port

    def pair(name: str, backends: dict[str, str], group: str) -> list[Server]:
        output(
            ["mariadb", "--no-defaults", "-uroot", "-h127.0.0.1", f"-P{port}", f"-eCREATE DATABASE {name}"]
        )
        settings = f"database: mysql://root@127.0.0.1:{port}/{name}\n{PROBES}\ngroups: {{adhoc: {group}}}"
        return [realm.segue(backends, settings) for _ in range(2)]

    fleet = pair("fleet", {"a": a, "b": b}, "{warm_up: 1s}")
    narrow = pair("narrow", {"b": b}, "{max_running_per_backend: 1}")
    urls = addresses(realm, fleet)

    realm.backend(fleet[0], "drain", "b", "--wait")
    old = Client(realm, address(fleet[0]), "gssapi", LONG)
    old.first_row()
    with ThreadPoolExecutor() as pool:
        # The rest would prove little on a coordinator that took a token twice, or an old one.
        statuses = pool.submit(
            realm.run, PYTHON, CLIENTS / "token_twice.py", a, realm.certificate, SKEW_SECONDS + 2
        )
        logins(realm, a, urls)
        own_calls(realm, plain_b, realm.segue({"b": b}, ""), "no probe login", has_password=False)
        own_calls(realm, plain_b, narrow[0], "probe password", has_password=True)
        realm.check(
            "Trino refuses a token that is used or old", statuses.result().split(), ["200", "401", "401"]
        )
    waiting(realm, narrow)

    long = rows(plain_b, LONG)
    readers = {
        f"{login}, {where}": Client(realm, url, login, LONG)
        for where, url in urls.items()
        for login in ["gssapi", "preemptive"]
    }
    queries = [reader.first_row() for reader in readers.values()]
    realm.backend(fleet[0], "activate", "b")
    output([SCRIPTS / "engines", "kill", plain_a])
    for title, reader in readers.items():
        realm.check(f"resuming, {title}: all rows", reader.result(), long)
    realm.check("resuming, with a token older than the clock skew: all rows", old.result(), long)
    realm.check("  after a 401 to a poll", old.challenged_polls, ["Invalid Token"])
    for query in queries:
        runs = fetch_json(f"{fleet[0].admin}/api/v1/queries/{query}")["attempts"]
        realm.check("a resumed read ran on a and then on b", [run["backend"] for run in runs], ["a", "b"])

    for where, url in addresses(realm, narrow).items():
        realm.check(f"Java, {where}: runs", java(realm, url)().split(), ["[ann]"])
        printed = after_waiting(realm, narrow[0], partial(java, realm, url))()
        realm.check(f"waiting, Java, {where}: runs", printed.split(), ["[ann]"])
