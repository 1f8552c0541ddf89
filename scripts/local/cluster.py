"""etcd, kube-apiserver and kube-controller-manager on free loopback ports, with RBAC on."""

import contextlib
import os
import subprocess
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import yaml

from goldgate.controller.jobs.child_process import LOOPBACK, ChildProcess, free_ports
from local.client import Client, Object, wait_for
from local.kubelet import run_kubelet
from local.pki import Authority
from local.programs import install_programs

ADMINS = ["system:masters"]
SERVICES = "10.96.0.0/16"
CONTROLLERS = [
    *("deployment", "replicaset", "statefulset", "job", "garbagecollector", "namespace"),
    *("serviceaccount", "root-ca-cert-publisher", "clusterrole-aggregation", "resourcequota"),
]


class Cluster(Client):
    """Keeps its data, keys and logs in `folder`, and is an administrator's client for itself."""

    addresses: Sequence[str] = (LOOPBACK,)
    controllers: Sequence[str] = CONTROLLERS

    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder = folder
        self.programs = install_programs()
        self._api_port, self._etcd_port, self._peer_port = free_ports(3)
        self.server = f"https://{LOOPBACK}:{self._api_port}"
        self._authority = Authority(folder, self.addresses)
        self._serving = self._authority.issue("kube-apiserver")
        self._running: dict[str, ChildProcess] = {}
        self._stopped = threading.Event()
        self._kubelet = threading.Thread(
            target=run_kubelet, args=(self, self._stopped), name="kubelet", daemon=True
        )
        self.kubeconfig = self.kubeconfig_for("admin", ADMINS).rename(folder / "kubeconfig")
        admin = self._authority.issue("admin", ADMINS)
        super().__init__(self.server, self._authority.certificate, admin)

    def start(self, crds: Iterable[Object] = ()) -> None:
        self._start_etcd()
        self.start_api_server()
        # First, as the garbage collector takes up to 30 s to notice a kind that comes later.
        self.install(crds)
        self._launch(
            "kube-controller-manager",
            kubeconfig=self.kubeconfig_for("controller-manager", ADMINS),
            controllers=",".join(self.controllers),
            root_ca_file=self._authority.certificate,
            leader_elect="false",
            secure_port=0,
            kube_api_qps=200,
            kube_api_burst=200,
        )
        self._await(lambda: self.get("ServiceAccount", "default"))
        self._start_node()

    def stop(self) -> None:
        self._stopped.set()
        while self._running:
            self._running.popitem()[1].kill()
        if self._kubelet.is_alive():
            self._kubelet.join()
        self.http.close()

    def start_api_server(self) -> None:
        self._launch(
            "kube-apiserver",
            etcd_servers=f"http://{LOOPBACK}:{self._etcd_port}",
            secure_port=self._api_port,
            service_cluster_ip_range=SERVICES,
            authorization_mode="RBAC",
            client_ca_file=self._authority.certificate,
            tls_cert_file=self._serving.certificate,
            tls_private_key_file=self._serving.key,
            service_account_issuer="https://kubernetes.default.svc",
            service_account_key_file=self._serving.key,
            service_account_signing_key_file=self._serving.key,
            **self._api_server_network(),
        )
        self._await(self.ready)

    def stop_api_server(self) -> None:
        """An outage. `start_api_server` ends it, at the same address and with the same data."""
        self._running.pop("kube-apiserver").kill()

    def install(self, crds: Iterable[Object]) -> None:
        kinds = [self.apply(crd)["spec"]["names"]["kind"] for crd in crds]
        self._await(lambda: all(map(self.serves, kinds)))

    def kubeconfig_for(self, user: str, groups: Sequence[str] = ()) -> Path:
        """For a user who may do only what RBAC grants, such as system:serviceaccount:ns:name."""
        certificate, key = self._authority.issue(user, groups)
        cluster = {"server": self.server, "certificate-authority": str(self._authority.certificate)}
        identity = {"client-certificate": str(certificate), "client-key": str(key)}
        context = {"cluster": "local", "user": user, "namespace": "default"}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "local",
            "clusters": [{"name": "local", "cluster": cluster}],
            "users": [{"name": user, "user": identity}],
            "contexts": [{"name": "local", "context": context}],
        }
        path = certificate.with_suffix(".kubeconfig")
        path.write_text(yaml.safe_dump(config))
        return path

    @property
    def environment(self) -> dict[str, str]:
        """What points kubectl and the operator here, and away from the user's own files."""
        return {
            "KUBECONFIG": str(self.kubeconfig),
            "KUBECACHEDIR": str(self.folder / "kubectl-cache"),
            "KUBERC": "off",
        }

    def kubectl(self, *arguments: str | Path, input: str | None = None) -> str:
        """Run the real kubectl and return its output. A failure raises with what it printed."""
        result = subprocess.run(
            [self.programs / "kubectl", *arguments],
            input=input,
            env=os.environ | self.environment,
            capture_output=True,
            text=True,
            check=False,
        )
        if result.returncode:
            raise RuntimeError(f"kubectl {' '.join(map(str, arguments))}: {result.stderr.strip()}")
        return result.stdout

    def _api_server_network(self) -> dict[str, object]:
        return {
            "bind_address": LOOPBACK,
            "advertise_address": LOOPBACK,
            "endpoint_reconciler_type": "none",
        }

    def _start_node(self) -> None:
        self._kubelet.start()

    def _start_etcd(self) -> None:
        clients, peers = (f"http://{LOOPBACK}:{p}" for p in (self._etcd_port, self._peer_port))
        self._launch(
            "etcd",
            data_dir=self.folder / "etcd",
            listen_client_urls=clients,
            advertise_client_urls=clients,
            listen_peer_urls=peers,
            initial_advertise_peer_urls=peers,
            initial_cluster=f"default={peers}",
            unsafe_no_fsync="true",
        )

    def _launch(self, program: str | Path, **flags: object) -> None:
        """A name is one of the Kubernetes programs, and an absolute path any other."""
        path = self.programs / program
        options = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
        self._running[path.name] = ChildProcess(
            [path, *options], log=self.folder / f"{path.name}.log"
        )

    def _await(self, condition: Callable[[], object]) -> None:
        def check() -> object:
            for program, process in self._running.items():
                if not process.alive:
                    raise RuntimeError(f"{program} stopped:\n{process.kill()}")
            return condition()

        wait_for(check)


@contextlib.contextmanager
def running_cluster(folder: Path, crds: Iterable[Object]) -> Iterator[Cluster]:
    cluster = Cluster(folder)
    try:
        cluster.start(crds)
        yield cluster
    finally:
        cluster.stop()
