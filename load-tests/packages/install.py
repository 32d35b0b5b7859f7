"""`cargo install` from a git URL and from the packaged crate. Each builds unoptimised, in a folder that they share."""

import shutil
from dataclasses import replace

import real_client
from harness import CACHE, SCRIPTS, Bench, fetch, one_backend, output

INSTALL = ["cargo", "install", "--locked", "--profile=quick", f"--target-dir={CACHE}/install"]


def run(bench: Bench) -> None:
    manifest = f"--manifest-path={SCRIPTS.parent}/Cargo.toml"
    output("cargo", "package", "--no-verify", "--allow-dirty", manifest, f"--target-dir={bench.folder}")
    output("tar", "-xf", *bench.folder.glob("package/*.crate"), "-C", bench.folder)
    (crate,) = bench.folder.glob("segue-*")
    sources = {"crate": ["--path", str(crate)], "git": ["--git", SCRIPTS.parent.as_uri(), "segue"]}
    for name, source in sources.items():
        output(*INSTALL, "--root", bench.folder / name, *source)
    shutil.rmtree(crate)
    trino = bench.engine("trino")
    for name in sources:
        installed = replace(bench, binary=bench.folder / name / "bin/segue")
        segue = installed.segue(f"database: sqlite://{name}.db\n{one_backend(trino)}")
        bench.check(f"{name}: it serves a query", real_client.rows(segue.port, "SELECT 1") == [[1]])
        bench.check(f"{name}: it serves the console", b"<title>" in fetch(segue.admin))
