"""A real MLServer on loopback, and scikit-learn models trained by its own Python."""

import json
import os
import subprocess
import urllib.error
import urllib.request
from pathlib import Path

from support.child import Child
from support.programs import free_port, require_program, until

# Rows of the iris data, and their classes.
FLOWERS = [[5.1, 3.5, 1.4, 0.2], [7.7, 3.0, 6.1, 2.3]]
CLASSES = [0, 2]
REQUEST = {"inputs": [{"name": "x", "shape": [2, 4], "datatype": "FP64", "data": FLOWERS}]}

_TRAIN = """
import json, pathlib, sys
import joblib
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

x, y = load_iris(return_X_y=True)
scaler = StandardScaler().fit(x)
models = {
    "iris": LogisticRegression(max_iter=500).fit(x, y),
    "plus-ten": LogisticRegression(max_iter=500).fit(x, y + 10),
    "scaler": scaler,
    "on-scaled": LogisticRegression(max_iter=500).fit(scaler.transform(x), y + 20),
}
for name, model in models.items():
    folder = pathlib.Path(sys.argv[1], name)
    folder.mkdir(parents=True)
    joblib.dump(model, folder / "model.joblib")
settings = {
    "name": "a-name-of-its-own",
    "implementation": "mlserver_sklearn.SKLearnModel",
    "parameters": {"version": "v1", "extra": {"predict_fn": "transform"}},
}
pathlib.Path(sys.argv[1], "scaler", "model-settings.json").write_text(json.dumps(settings))
pathlib.Path(sys.argv[1], "broken").mkdir()
pathlib.Path(sys.argv[1], "broken", "weights.txt").write_text("no model")
pathlib.Path(sys.argv[1], "broken", "notes.txt").write_text("none here either")
"""


def train(folder):
    """`iris` predicts a class, `plus-ten` adds 10, and `on-scaled` adds 20 after `scaler`."""
    python = Path(require_program("mlserver")).resolve().with_name("python")
    subprocess.run([python, "-c", _TRAIN, folder], check=True, capture_output=True)
    return Path(folder)


def call(url, body=None, headers=None):
    """The status, the JSON and the headers of the answer. The status is 0 if none came."""
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json"})
    request.headers |= headers or {}
    try:
        reply = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, None, 90)
    except urllib.error.HTTPError as refusal:
        reply = refusal
    except OSError as fault:
        return 0, {"error": str(fault)}, {}
    with reply:
        text = reply.read()
    return reply.status, json.loads(text) if text[:1] in (b"{", b"[") else text, reply.headers


class MLServer(Child):
    def __init__(self, directory):
        directory = Path(directory)
        self.model_dir = directory / "models"
        self.model_dir.mkdir(parents=True)
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        settings = {
            "HOST": "127.0.0.1",
            "HTTP_PORT": port,
            "GRPC_PORT": free_port(),
            "METRICS_PORT": free_port(),
            "PARALLEL_WORKERS": 0,
            "LOAD_MODELS_AT_STARTUP": "false",
            "METRICS_DIR": directory / "metrics",
            "ENVIRONMENTS_DIR": directory / "environments",
        }
        env = os.environ | {f"MLSERVER_{key}": str(value) for key, value in settings.items()}
        command = [require_program("mlserver"), "start", self.model_dir]
        super().__init__(command, directory / "mlserver.log", env)

    def wait_until_live(self):
        def live():
            self.check_running()
            return call(f"{self.url}/v2/health/live")[0] == 200

        until("MLServer to answer", live, 180)

    def loaded(self):
        listed = call(f"{self.url}/v2/repository/index", {})[1]
        return sorted(each["name"] for each in listed if each["state"] == "READY")

    def load_calls(self):
        output = self.output()
        return output.count("Loaded model '") + output.count("Reloaded model '")
