"""Builds the image with buildah, and runs it with crun."""

import ctypes
import http.client
import json
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

import real_client
from harness import SCRIPTS, Bench, Server, fetch, free_port, output, wait_until

CLONE_NEWNET = 0x40000000


def own_network(bench: Bench) -> None:
    """The image listens on every address, so this test gets a network that has nothing but loopback."""
    libc, usual = ctypes.CDLL(None, use_errno=True), os.open("/proc/thread-self/ns/net", os.O_RDONLY)
    if libc.unshare(CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), "no network namespace can be made")
    bench.cleanup.callback(libc.setns, usual, CLONE_NEWNET)
    output("ip", "link", "set", "lo", "up")


class Image:
    def __init__(self, bench: Bench) -> None:
        self.bench, self.layout = bench, bench.folder / "layout"
        storage = bench.folder / "storage.conf"
        storage.write_text(
            f'[storage]\ndriver = "vfs"\ngraphroot = "{bench.folder}/images"\nrunroot = "{bench.folder}/run"\n'
        )
        settings = {"CONTAINERS_STORAGE_CONF": str(storage), "IMAGE_BUILDER": "buildah"}
        name = output(SCRIPTS / "package", "image", bench.binary, bench.folder, **settings)
        output("buildah", "push", "--quiet", name, f"oci:{self.layout}:segue", **settings)

    def start(
        self, name: str, args: Sequence[str], env: Mapping[str, str], folders: Mapping[str, Path]
    ) -> Server:
        server = Server(
            self.run(name, args, env, folders), 8080, f"http://{env.get('SEGUE_BIND', '127.0.0.1')}:8090"
        )
        wait_until(lambda: fetch(f"{server.admin}/readyz"))
        return server

    def run(
        self,
        name: str,
        args: Sequence[str],
        env: Mapping[str, str],
        folders: Mapping[str, Path],
        entrypoint: bool = True,
    ) -> subprocess.Popen[bytes]:
        """With a read-only root and no capabilities. `folders` are mounted by their paths in the container."""
        bundle = self.bench.folder / name
        output("umoci", "unpack", "--image", f"{self.layout}:segue", bundle)
        bundle.chmod(0o755)
        spec = json.loads((bundle / "config.json").read_text())
        process = spec["process"]
        process["args"] = [*(process["args"] if entrypoint else []), *args]
        variables = dict(entry.split("=", 1) for entry in process["env"]) | dict(env)
        process |= {"terminal": False, "capabilities": {}, "env": [f"{k}={v}" for k, v in variables.items()]}
        spec |= {"hostname": name, "root": {"path": "rootfs", "readonly": True}}
        spec["linux"] = {"namespaces": [{"type": kind} for kind in ["pid", "ipc", "uts", "mount"]]}
        # Docker fills a new volume from the image, and gives it that folder's owner.
        mounted = {"/var/lib/segue": bundle / "rootfs/var/lib/segue"} | dict(folders)
        spec["mounts"] = [mount for mount in spec["mounts"] if mount["destination"] in ["/proc", "/dev"]]
        for path, folder in mounted.items():
            spec["mounts"].append({"destination": path, "source": str(folder), "options": ["bind", "rw"]})
        (bundle / "config.json").write_text(json.dumps(spec))
        container = self.bench.spawn([*self.crun(), "run", "--bundle", str(bundle), name])
        self.bench.cleanup.callback(subprocess.run, [*self.crun(), "kill", name, "KILL"], capture_output=True)
        return container

    def crun(self) -> list[str]:
        # crun does not run on a host that has both versions of cgroups, so its own mounts get only one.
        one_version = 'umount -q /sys/fs/cgroup/unified; exec "$@"'
        return [
            "unshare",
            "--mount",
            "sh",
            "-c",
            one_version,
            "sh",
            "crun",
            "--cgroup-manager=disabled",
            "--root",
            str(self.bench.folder / "containers"),
        ]

    def signal(self, name: str, number: signal.Signals) -> None:
        output(*self.crun(), "kill", name, str(number.value))


def status_for_another_host(path: str, headers: Mapping[str, str]) -> int:
    connection = http.client.HTTPConnection("127.0.0.2", 8090, source_address=("127.0.0.6", 0))
    connection.request("GET", path, headers={"Host": "localhost", **headers})
    return connection.getresponse().status


def run(bench: Bench) -> None:
    own_network(bench)
    image, trino = Image(bench), bench.engine("trino", free_port())
    segue = image.start("plain", ["--backend", f"http://localhost:{trino}"], {}, hosts(bench))
    files = [file for file in (bench.folder / "plain/rootfs").rglob("*") if file.is_file()]
    bench.report("MB, compressed", sum(blob.stat().st_size for blob in image.layout.rglob("blobs/*/*")) / 1e6)
    bench.check("Segue is its only program", [f.name for f in files if f.parent.name == "bin"] == ["segue"])
    pid = json.loads(output(*image.crun(), "state", "plain"))["pid"]
    bench.check("it does not run as root", Path(f"/proc/{pid}").stat().st_uid == 65532)
    bench.check("its root is read-only", bool(os.statvfs(f"/proc/{pid}/root").f_flag & os.ST_RDONLY))
    rows = real_client.rows(8080, "SELECT * FROM tpch.tiny.lineitem")
    bench.check("a client reads from real Trino", len(rows) == 60_175)
    wait_until(lambda: "finished" in output(*image.crun(), "exec", "plain", "segue", "query", "list"))
    bench.check("others get metrics", status_for_another_host("/metrics", {}) == 200)
    bench.check("others get no admin route", status_for_another_host("/api/v1/backends", {}) == 403)
    image.signal("plain", signal.SIGUSR2)
    wait_until(lambda: segue.metric("segue_upgrades_failed_total") == 1)
    image.signal("plain", signal.SIGTERM)
    bench.check("it stops in good order", segue.process.wait(30) == 0)

    (bench.folder / "etc").mkdir()
    (bench.folder / "etc/segue.yml").write_text("admin: {tokens: [{name: a, token: '${TOKEN}'}]}")
    token, folders = "a-token-of-some-length", {"/etc/segue": bench.folder / "etc"}
    image.start("secured", ["--config", "/etc/segue/segue.yml"], {"TOKEN": token}, folders)
    login = {"Authorization": f"Bearer {token}"}
    bench.check("with a token, others get in", status_for_another_host("/api/v1/backends", login) == 200)


def hosts(bench: Bench) -> dict[str, Path]:
    """Every runtime gives a container this file. With it, a backend's name tests the image's resolver."""
    (bench.folder / "hosts").write_text("127.0.0.1 localhost\n")
    return {"/etc/hosts": bench.folder / "hosts"}
