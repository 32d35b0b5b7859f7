"""Installs and upgrades the chart on a real kube-apiserver. No kubelet runs, so this test starts the pods itself."""

import base64
import json
import signal
import time
from pathlib import Path
from typing import Any

import real_client
from harness import CACHE, SCRIPTS, Bench, Server, fetch, free_port, output, wait_until
from packages.image import Image, own_network

CHART, HELM = f"{SCRIPTS.parent}/deploy/helm/segue", f"{CACHE}/helm/bin/helm"
LOCAL = {"Host": "localhost"}
RULES = "  - name: all\n    condition: 'true'\n    actions: ['result.put(\"routingGroup\", \"adhoc\")']\n"


class Cluster:
    def __init__(self, bench: Bench) -> None:
        self.bench, programs = bench, CACHE / "kubernetes/bin"
        etcd, peer, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
        urls = [
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls={peer}",
        ]
        bench.spawn([f"{programs}/etcd", *urls])
        output("openssl", "genrsa", "-out", bench.folder / "key", "2048")
        (bench.folder / "tokens").write_text("token,admin,admin,system:masters\n")
        flags = (
            f"--etcd-servers={etcd} --secure-port={port} --cert-dir=certificates --bind-address=127.0.0.1 "
            "--advertise-address=127.0.0.1 --endpoint-reconciler-type=none --token-auth-file=tokens "
            "--service-account-key-file=key --service-account-signing-key-file=key "
            "--service-account-issuer=https://localhost --service-cluster-ip-range=10.0.0.0/24"
        )
        bench.spawn([f"{programs}/kube-apiserver", *flags.split()])
        self.environment = {"KUBECONFIG": str(bench.folder / "kubeconfig")}
        self.kubectl(f"config set-cluster a --server=https://127.0.0.1:{port} --insecure-skip-tls-verify")
        self.kubectl("config set-credentials a --token=token")
        self.kubectl("config set-context a --cluster=a --user=a --namespace=fleet")
        self.kubectl("config use-context a")
        wait_until(lambda: self.kubectl("create namespace fleet"))
        self.kubectl("label namespace fleet pod-security.kubernetes.io/enforce=restricted")
        self.kubectl("create serviceaccount default")
        for kind in ["ServiceMonitor", "PrometheusRule"]:
            self.define(kind)

    def kubectl(self, words: str) -> str:
        return output(CACHE / "kubernetes/bin/kubectl", *words.split(), **self.environment)

    def get(self, name: str) -> Any:
        return json.loads(self.kubectl(f"get {name} -o json"))

    def file(self, value: Any) -> str:
        (self.bench.folder / "input.json").write_text(json.dumps(value))
        return str(self.bench.folder / "input.json")

    def define(self, kind: str) -> None:
        """A stand-in for the Prometheus Operator's definition, which takes any fields."""
        group, plural = "monitoring.coreos.com", f"{kind.lower()}s"
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        spec = {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        }
        head = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
        self.kubectl(
            f"create -f {self.file(head | {'metadata': {'name': f'{plural}.{group}'}, 'spec': spec})}"
        )

    def release(self, values: dict[str, Any]) -> Any:
        """Returns the pod's template, once the strictest of Kubernetes' security standards has admitted it."""
        helm = [
            HELM,
            "upgrade",
            "--install",
            "segue",
            CHART,
            "-f",
            self.file(values),
            "--no-hooks",
        ]
        output(*helm, **self.environment)
        template = self.get("deployment/segue")["spec"]["template"]
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": template["spec"]}
        self.kubectl(f"create --dry-run=server -f {self.file(pod)}")
        return template

    def check_passes(self, image: Image, name: str, values: dict[str, Any]) -> bool:
        """Runs the job that Helm would wait for before an upgrade."""
        helm = [HELM, "template", "segue", CHART, "-f", self.file(values)]
        hooks = self.bench.folder / "hooks.yaml"
        hooks.write_text(output(*helm, "--show-only=templates/check.yaml"))
        self.kubectl(f"create -f {hooks}")
        spec = self.get("job/segue-check")["spec"]["template"]["spec"]
        process = image.run(
            name, spec["containers"][0]["command"], *self.inputs(name, spec), entrypoint=False
        )
        self.kubectl(f"delete -f {hooks}")
        return process.wait(30) == 0

    def inputs(self, name: str, spec: Any) -> tuple[dict[str, str], dict[str, Path]]:
        """The environment and the folder of files that a kubelet would give the container."""
        (container,), folder = spec["containers"], self.bench.folder / f"{name}-files"
        (volume,) = [volume for volume in spec["volumes"] if "configMap" in volume]
        folder.mkdir()
        for file, text in self.get(f"configmap/{volume['configMap']['name']}")["data"].items():
            (folder / file).write_text(text)
        (path,) = [
            mount["mountPath"] for mount in container["volumeMounts"] if mount["name"] == volume["name"]
        ]
        return {variable["name"]: self.value(variable) for variable in container["env"]}, {path: folder}

    def start_pod(self, image: Image, number: int, template: Any) -> Server:
        """It differs from the template only in its address, since all pods share one network here."""
        (container,), (env, folders) = (
            template["spec"]["containers"],
            self.inputs(f"pod{number}", template["spec"]),
        )
        pod = image.start(f"pod{number}", container["args"], env | {"SEGUE_BIND": address(number)}, folders)
        for probe in ["startupProbe", "livenessProbe", "readinessProbe"]:
            fetch(pod.admin + container[probe]["httpGet"]["path"])
        return pod

    def value(self, variable: Any) -> str:
        if "value" in variable:
            return str(variable["value"])
        source = variable["valueFrom"]["secretKeyRef"]
        return base64.b64decode(self.get(f"secret/{source['name']}")["data"][source["key"]]).decode()


def address(pod: int) -> str:
    return f"127.0.1.{pod}"


def service(bench: Bench, pods: range) -> int:
    """Like kube-proxy, it sends new connections to ready pods, leaves open ones alone, and retries nothing."""
    port = free_port()
    servers = "".join(
        f" server pod{n} {address(n)}:8080 check port 8090 inter 500 rise 1 fall 1\n" for n in pods
    )
    (bench.folder / "service.cfg").write_text(
        "defaults\n mode tcp\n retries 0\n timeout connect 3s\n timeout client 5m\n timeout server 5m\n"
        f"listen service\n bind 127.0.0.1:{port}\n option httpchk GET /readyz\n{servers}"
    )
    bench.spawn(["haproxy", "-db", "-f", "service.cfg"])
    time.sleep(2)
    return port


def run(bench: Bench) -> None:
    own_network(bench)
    cluster, image, trino, database = Cluster(bench), Image(bench), bench.engine("trino"), bench.mariadb()
    config: dict[str, Any] = {"backends": [{"name": "a", "url": f"http://127.0.0.1:{trino}"}]}
    pod = cluster.start_pod(image, 9, cluster.release({"config": config, "stopDelaySeconds": 1}))
    bench.check(
        "one pod with SQLite has a volume", cluster.get("pvc/segue")["kind"] == "PersistentVolumeClaim"
    )
    bench.check("  and finds its backend", b'"healthy"' in fetch(f"{pod.admin}/api/v1/backends", None, LOCAL))
    image.signal("pod9", signal.SIGTERM)

    cluster.kubectl(
        f"create secret generic db --from-literal=url=mysql://root@127.0.0.1:{database.port}/test"
    )
    config["groups"] = {"adhoc": {"max_running": 3}}
    values = {"config": config, "rules": RULES, "replicaCount": 2, "database": {"existingSecret": "db"}}
    values |= {part: {"enabled": True} for part in ["serviceMonitor", "alerts", "dashboard"]}
    bench.check("the check before an upgrade passes", cluster.check_passes(image, "good", values))
    bench.check(
        "  but not with broken rules", not cluster.check_passes(image, "bad", values | {"rules": "a: ["})
    )
    before = cluster.release(values)
    pods = {number: cluster.start_pod(image, number, before) for number in [1, 2]}
    bench.check("two pods have a disruption budget", cluster.get("pdb/segue")["spec"]["maxUnavailable"] == 1)
    output("promtool", "check", "rules", cluster.file(cluster.get("prometheusrule/segue")["spec"]))
    dashboard = cluster.get("configmap/segue-dashboard")["data"]["segue.json"]
    bench.check("the dashboard is whole", dashboard == (SCRIPTS.parent / "conf/grafana.json").read_text())
    wanted = cluster.get("servicemonitor/segue")["spec"]["selector"]["matchLabels"]
    scraped = cluster.kubectl(f"get services -o name -l {','.join(f'{k}={v}' for k, v in wanted.items())}")
    bench.check("only the admin Service is scraped", scraped == "service/segue-admin")

    port = service(bench, range(1, 5))
    real_client.rows(port, "CREATE TABLE memory.default.writes (n bigint)")
    config["limits"] = {"connections": 2_000_000}
    after = cluster.release(values)
    bench.check("a change of the file replaces the pods", before["metadata"] != after["metadata"])
    with (
        real_client.looping([port] * 4, "SELECT orderkey FROM tpch.tiny.orders", pause=0.1) as reads,
        real_client.looping([port] * 2, "INSERT INTO memory.default.writes VALUES 1", pause=0.1) as writes,
    ):
        for number, pod in pods.items():
            cluster.start_pod(image, number + 2, after)
            time.sleep(2)
            image.signal(f"pod{number}", signal.SIGTERM)
            status = pod.process.wait(after["spec"]["terminationGracePeriodSeconds"])
            bench.check(f"pod {number} stops within its grace period", status == 0)
        time.sleep(2)
    print(*(f"    {error}" for error in {*reads.errors, *writes.errors}), sep="\n")
    bench.report("statements in the rolling update", len(reads.results) + len(writes.results), at_least=50)
    bench.report("  that failed", len(reads.errors) + len(writes.errors), at_most=0)
    is_whole = all(len({key for (key,) in rows}) == len(rows) == 15_000 for rows in reads.results)
    bench.check("  every read is whole", is_whole)
    stored = real_client.rows(port, "SELECT count(*) FROM memory.default.writes")
    bench.check("  every write ran once", stored == [[len(writes.results)]])
