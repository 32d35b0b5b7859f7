"""The package and the tarball under a real systemd, in a minimal Debian that qemu boots with no network."""

import re
import shutil
import subprocess
from pathlib import Path

from harness import CACHE, SCRIPTS, Bench, earlier_binary, earlier_source, output
from history import LOAD, ORIGIN

# The last three stand in for a cluster, its clients and the policy that lets a hook start it.
PACKAGES = "systemd-sysv,dbus,udev,linux-image-cloud-amd64,ca-certificates,curl,nginx-light,wrk,polkitd,libpam-systemd"
IDLE = """location = /v1/cluster { return 200 '{"runningQueries":0,"queuedQueries":0,"activeWorkers":1}'; }"""
FAILED_PAGES = """
local take = response
function response(status, headers, body)
  if body:find('"error"') then print("failed page: " .. body) end
  take(status, headers, body)
end
"""
FILES = {
    "etc/systemd/system/trino.service": "[Service]\nExecStart=/usr/sbin/nginx -c /opt/test/trino.conf\n",
    "etc/systemd/system/guest.service": "[Unit]\nRequires=multi-user.target\nAfter=multi-user.target\n"
    "SuccessAction=poweroff-force\nFailureAction=poweroff-force\n"
    "[Service]\nType=oneshot\nExecStart=/opt/test/guest\nStandardOutput=file:/dev/ttyS1\n",
    "opt/test/trino.conf": "daemon off; pid /run/trino.pid; events {} http { access_log off;"
    f"server {{ listen 127.0.0.1:9001; {IDLE} {ORIGIN.replace('434', '0.284')} }} }}",
    "opt/test/load.lua": LOAD.replace("STATEMENT", "SELECT %d").replace("Trino", "Presto") + FAILED_PAGES,
}


def debian() -> Path:
    folder = CACHE / "debian"
    if not (folder / "vmlinuz").exists() or (folder / "debootstrap").exists():
        shutil.rmtree(folder, ignore_errors=True)
        output("debootstrap", "--variant=minbase", f"--include={PACKAGES}", "bookworm", folder)
        shutil.rmtree(folder / "var/cache/apt")
    return folder


def run(bench: Bench) -> None:
    root, disk, results = bench.folder / "root", bench.folder / "disk", bench.folder / "results"
    output("cp", "-a", debian(), root)
    test = root / "opt/test"
    test.mkdir()
    for name, text in FILES.items():
        (root / name).write_text(text)
    shutil.copy(Path(__file__).with_name("guest"), test)
    (test / "query").write_text((SCRIPTS / "query").read_text().replace(":-X-Trino", ":-X-Presto"))
    (test / "query").chmod(0o755)
    Path(output(earlier_source() / "scripts/package", earlier_binary(), test)).rename(test / "old.deb")
    Path(output(SCRIPTS / "package", "deb", bench.binary, test)).rename(test / "new.deb")
    output(SCRIPTS / "package", "tarball", bench.binary, test)
    manual = (SCRIPTS.parent / "docs/installing.md").read_text()
    (test / "tarball-steps").write_text(re.findall(r"```sh\n(tar .*?)```", manual, re.DOTALL)[0])

    output("mke2fs", "-q", "-t", "ext4", "-d", root, disk, "2G")
    machine = "-accel tcg -cpu max -smp 2 -m 1G -nic none -display none -no-reboot -serial null"
    boot = ["-kernel", str(root / "vmlinuz"), "-initrd", str(root / "initrd.img")]
    boot += ["-append", "root=/dev/vda rw quiet panic=-1 systemd.unit=guest.service"]
    drives = ["-drive", f"file={disk},format=raw,if=virtio,cache=unsafe", "-serial", f"file:{results}"]
    subprocess.run(["qemu-system-x86_64", *machine.split(), *boot, *drives], check=True, timeout=1800)

    lines = results.read_text().splitlines()
    print(*(f"  {line}" for line in lines), sep="\n")
    bench.report("checks that failed", sum(line.startswith("FAILED") for line in lines), at_most=0)
    bench.check("the guest ran to its end", "the last check has run" in lines)
