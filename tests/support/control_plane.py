"""A real etcd and kube-apiserver on loopback. No kubelet runs, so tests play its part."""

import base64
import http.client
import json
import secrets
import select
import shutil
import ssl
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import trustme
import yaml

from support.child import Child
from support.programs import free_port, require_program, until

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
MERGE_PATCH = "application/merge-patch+json"
# Definitions outlive `empty`: the API server delays creates for seconds after a new one.
KEPT_KEYS = (b"/registry/apiextensions.k8s.io/", b"/registry/apiregistration.k8s.io/")
CHART_MANIFESTS = Path(__file__).parents[2] / "deploy/manifests/wakeline.yaml"


class ApiError(Exception):
    def __init__(self, status, text):
        super().__init__(f"{status}: {text}")
        self.status = status


def encoded(data):
    return base64.b64encode(data).decode()


class ControlPlane:
    """Use it as a context manager. `kubeconfig` signs in as an administrator."""

    def __init__(self, directory=None, flags=()):
        self._flags = flags
        self._programs = [require_program(name) for name in ("etcd", "kube-apiserver")]
        self._owns_directory = directory is None
        self.directory = Path(directory or tempfile.mkdtemp(prefix="wakeline-kube-"))
        self.directory.mkdir(parents=True, exist_ok=True)
        self.port, self._etcd_port = free_port(), free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.token = secrets.token_hex(16)
        self.ca = trustme.CA()
        self.ca_path = self._write("ca.pem", self.ca.cert_pem.bytes())
        self.kubeconfig = self.write_kubeconfig("admin", {"token": self.token})
        self._tls = ssl.create_default_context(cafile=self.ca_path)
        self._links = {}
        self._servers = []
        self._components = []
        self._kinds = {}

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        etcd, api_server = self._programs
        clients = f"http://127.0.0.1:{self._etcd_port}"
        peers = f"http://127.0.0.1:{free_port()}"
        self.etcd = self._run(
            self._servers,
            etcd,
            f"--data-dir={self.directory / 'etcd'}",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
            "--unsafe-no-fsync",
        )
        serving = self.ca.issue_cert("127.0.0.1", "localhost", "kubernetes.default.svc")
        certificate = self._write("serving.pem", serving.cert_chain_pems[0].bytes())
        key = self._write("serving.key", serving.private_key_pem.bytes())
        tokens = self._write("tokens.csv", f"{self.token},admin,admin,system:masters\n".encode())
        self.api_server = self._run(
            self._servers,
            api_server,
            f"--etcd-servers={clients}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={self.port}",
            f"--tls-cert-file={certificate}",
            f"--tls-private-key-file={key}",
            f"--client-ca-file={self.ca_path}",
            f"--token-auth-file={tokens}",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--allow-privileged",
            # Both rely on controllers that do not run here.
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            *self._flags,
        )
        self._wait_until_ready()
        self._first_keys = set(self._etcd_keys())

    def stop(self):
        for child in [*self._components, *reversed(self._servers)]:
            child.kill()
        self._close_links()
        if self._owns_directory:
            shutil.rmtree(self.directory, ignore_errors=True)

    def stop_api_server(self):
        self.api_server.kill()
        self._close_links()

    def start_api_server(self):
        self.api_server.start()
        self._wait_until_ready()

    def restart_api_server(self):
        self.stop_api_server()
        self.start_api_server()

    def empty(self):
        """Remove all that was made since the start, CRDs aside, and stop what was run on it.

        It deletes in etcd, which is quick and waits for no finalizer or kubelet.
        """
        while self._components:
            self._components.pop().kill()
        if not self.api_server.running:
            self.start_api_server()
        self.api_server.resume()
        made = [
            key
            for key in self._etcd_keys()
            if key not in self._first_keys and not key.startswith(KEPT_KEYS)
        ]
        for start in range(0, len(made), 128):  # etcd's limit for one transaction
            batch = made[start : start + 128]
            self._etcd("txn", success=[{"requestDeleteRange": {"key": encoded(k)}} for k in batch])

    def confine_services(self):
        """From now on the shim and the controller get only the rights that the chart gives them."""
        manifests = yaml.safe_load_all(CHART_MANIFESTS.read_text())
        for each in manifests:
            if each and each["kind"] in ("ClusterRole", "ClusterRoleBinding"):
                self.create(each)
        for role in ("shim", "controller"):
            account = f"system:serviceaccount:wakeline-system:wakeline-{role}"
            certificate, key = map(encoded, self.client_certificate(account, "services"))
            user = {"client-certificate-data": certificate, "client-key-data": key}
            self.write_kubeconfig(f"{role}-account", user)
        self._first_keys = set(self._etcd_keys())

    def install_crds(self, definitions):
        """Create or update the definitions, and wait until their kinds are served."""
        for definition in definitions:
            self.apply(definition)
        for spec in (definition["spec"] for definition in definitions):
            path = f"/apis/{spec['group']}/{spec['versions'][0]['name']}/{spec['names']['plural']}"
            until(f"{path} to be served", lambda path=path: self.find(path))

    def write_kubeconfig(self, name, user, **cluster):
        """`cluster` overrides keys of the cluster entry, such as `server`; None drops one."""
        entry = {"server": self.url, "certificate-authority": str(self.ca_path), **cluster}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": name}}],
            "clusters": [{"name": "test", "cluster": {k: v for k, v in entry.items() if v}}],
            "users": [{"name": name, "user": user}],
        }
        return self._write(f"{name}.kubeconfig", json.dumps(config).encode())

    def client_certificate(self, user, group="system:masters"):
        """The certificate and the key, as PEM."""
        leaf = self.ca.issue_cert("client.test", common_name=user, organization_name=group)
        return leaf.cert_chain_pems[0].bytes(), leaf.private_key_pem.bytes()

    def service_account_token(self, name, namespace="default"):
        """Makes the account if it is missing. It has only the rights that are bound to it."""
        accounts = f"/api/v1/namespaces/{namespace}/serviceaccounts"
        if not self.find(f"{accounts}/{name}"):
            self.request("POST", accounts, {"metadata": {"name": name}})
        return self.request("POST", f"{accounts}/{name}/token", {"spec": {}})["status"]["token"]

    def run_scheduler(self, scheduler_name="default-scheduler", **profile):
        """Start kube-scheduler with its rate limit lifted."""
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(self.kubeconfig), "qps": 1e5, "burst": 100_000},
            "leaderElection": {"leaderElect": False},
            "profiles": [{"schedulerName": scheduler_name, **profile}],
        }
        path = self._write(f"{scheduler_name}.json", json.dumps(config).encode())
        program = require_program("kube-scheduler")
        return self._run(self._components, program, f"--config={path}", "--secure-port=0")

    def run_controller_manager(self, *controllers, flags=()):
        """Start the named controllers of kube-controller-manager, or its garbage collector."""
        return self._run(
            self._components,
            require_program("kube-controller-manager"),
            f"--kubeconfig={self.kubeconfig}",
            f"--controllers={','.join(controllers) or 'garbage-collector-controller'}",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=1000",
            "--kube-api-burst=1000",
            *flags,
        )

    def request(self, method, path, body=None, content_type="application/json"):
        link = self._links.get(threading.get_ident())
        if link and link.sock and select.select([link.sock], [], [], 0)[0]:
            link.close()  # The server has dropped an idle link. The next request opens another.
        if link is None:
            link = http.client.HTTPSConnection("127.0.0.1", self.port, context=self._tls)
            link.timeout = 120
            self._links[threading.get_ident()] = link
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": content_type}
        try:
            link.request(method, path, None if body is None else json.dumps(body).encode(), headers)
            reply = link.getresponse()
            text = reply.read().decode()
        except (OSError, http.client.HTTPException):
            link.close()
            raise
        if reply.status >= 400:
            raise ApiError(reply.status, text)
        return json.loads(text) if text.startswith("{") else text

    def get(self, path):
        return self.request("GET", path)

    def find(self, path):
        """The object, or None if there is none."""
        try:
            return self.get(path)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def items(self, path):
        return self.get(path)["items"]

    def patch(self, path, body):
        return self.request("PATCH", path, body, MERGE_PATCH)

    def delete(self, path, grace_s=0):
        return self.request("DELETE", path, {"gracePeriodSeconds": grace_s})

    def create(self, manifest):
        return self.request("POST", self.collection_of(manifest), manifest)

    def apply(self, manifest):
        path = f"{self.path_of(manifest)}?fieldManager=tests&force=true"
        return self.request("PATCH", path, manifest, "application/apply-patch+yaml")

    def create_all(self, manifests, threads=8):
        """Create them concurrently, so in no fixed order."""
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(self.create, manifests))

    def collection_of(self, manifest):
        version, kind = manifest["apiVersion"], manifest["kind"]
        root = f"/apis/{version}" if "/" in version else f"/api/{version}"

        def discover():
            served = (self.find(root) or {}).get("resources", [])
            return next((r for r in served if r["kind"] == kind and "/" not in r["name"]), None)

        if (version, kind) not in self._kinds:
            self._kinds[version, kind] = until(f"{version} to serve {kind}", discover, 20)
        resource = self._kinds[version, kind]
        if resource["namespaced"]:
            root += f"/namespaces/{manifest['metadata'].get('namespace', 'default')}"
        return f"{root}/{resource['name']}"

    def path_of(self, manifest):
        return f"{self.collection_of(manifest)}/{manifest['metadata']['name']}"

    def pods(self, namespace="default"):
        """The pods of a namespace, by name."""
        found = self.items(f"/api/v1/namespaces/{namespace}/pods")
        return {p["metadata"]["name"]: {"apiVersion": "v1", "kind": "Pod", **p} for p in found}

    def placements(self, namespace="default"):
        """The node of each bound pod, by pod name."""
        nodes = {name: pod["spec"].get("nodeName") for name, pod in self.pods(namespace).items()}
        return {name: node for name, node in nodes.items() if node}

    def set_phase(self, name, phase="Running", namespace="default"):
        """Report what a kubelet would. A running pod is also ready."""
        path = f"/api/v1/namespaces/{namespace}/pods/{name}/status"
        ready = {"type": "Ready", "status": str(phase == "Running")}
        body = {"status": {"phase": phase, "conditions": [ready]}}
        return self.request("PATCH", path, body, "application/strategic-merge-patch+json")

    def _write(self, name, data):
        path = self.directory / name
        path.write_bytes(data)
        path.chmod(0o600)
        return path

    def _run(self, owner, program, *flags):
        owner.append(Child([program, *flags], self.directory / f"{Path(program).name}.log"))
        return owner[-1]

    def _close_links(self):
        while self._links:
            self._links.popitem()[1].close()

    def _wait_until_ready(self):
        def ready():
            for server in self._servers:
                server.check_running()
            try:
                return self.get("/readyz") and self.get("/api/v1/namespaces/default")
            except (OSError, http.client.HTTPException, ApiError):
                return False

        until("the API server to be ready", ready, 180)

    def _etcd(self, call, **body):
        with closing(http.client.HTTPConnection("127.0.0.1", self._etcd_port, timeout=60)) as link:
            link.request("POST", f"/v3/kv/{call}", json.dumps(body).encode())
            reply = link.getresponse()
            answer = json.load(reply)
        assert reply.status == 200, answer
        return answer

    def _etcd_keys(self):
        span = {"key": encoded(b"/registry/"), "range_end": encoded(b"/registry0")}
        found = self._etcd("range", keys_only=True, **span)
        return [base64.b64decode(entry["key"]) for entry in found["kvs"]]
