"""How each server is installed and started."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlpserve_loadtests import Dialect
from mlpserve_loadtests.traffic import dialects

from .cells import EMPTY, PEERS
from .workload import FEATURES, MODEL

Settings = dict[str, Any]

CACHE = Path.home() / ".cache" / "mlpserve-peers"

_HERE = Path(__file__).parent
_APPS = _HERE / "apps"
_OUR_FLAGS = {
    "mlpserve": [],
    "mlpserve-unbatched": ["--max-batch-rows", "1"],
}
_TRITON_CONFIG = """
backend: "python"
max_batch_size: 4096
input {{ name: "features" data_type: TYPE_FP32 dims: {width} }}
output {{ name: "prediction" data_type: TYPE_FP32 dims: 1 }}
instance_group {{ kind: KIND_CPU count: {instances} }}
"""


@dataclass(frozen=True)
class Site:
    """Where one server runs."""

    cache: Path  # holds each peer's environment
    folder: Path  # its own, and empty
    graph: Path  # MODELS/NAME/1/model.onnx
    http_port: int
    grpc_port: int


def install(peer: str, cache: Path) -> None:
    """Make the peer's environment, unless it already has these pinned versions."""
    pins, home = _HERE / "requirements" / f"{peer}.txt", cache / peer
    stamp = home / "installed.txt"
    if stamp.exists() and stamp.read_text() == pins.read_text():
        return
    print(f"installing {peer} in {home}", file=sys.stderr)
    subprocess.run([sys.executable, "-m", "venv", home], check=True)
    pip = [home / "bin" / "python", "-m", "pip", "install", "--quiet", "--no-deps"]
    subprocess.run([*pip, "--requirement", pins], check=True)
    shutil.copy(pins, stamp)


def version(peer: str) -> str:
    package = "nvidia-pytriton" if peer == "triton" else peer
    pins = (_HERE / "requirements" / f"{peer}.txt").read_text().split()
    return next(pin for pin in pins if pin.startswith(f"{package}=="))


def path(server: str, dialect: Dialect) -> str:
    if server in ("mosec", "litserve", "fastapi"):
        return "/predict"
    return dialects.infer_path(dialect, MODEL)


def python_path(checkout: Path) -> str:
    """The PYTHONPATH under which this environment runs another checkout's mlpserve."""
    return os.pathsep.join(str(checkout / part) for part in ("server", "proto", "loadtests"))


def launcher(server: str, settings: Settings, site: Site) -> tuple[list[str], dict[str, str]]:
    """The command and its environment. Writes whatever files the server needs."""
    shared = {"graph": str(site.graph), "features": FEATURES}
    ports = {"http_port": site.http_port, "grpc_port": site.grpc_port}
    env = {name: value for name, value in os.environ.items() if not name.startswith("MLPSERVE_")}
    env |= {"ORT_DISABLE_TELEMETRY": "1", "PEER": json.dumps(shared | ports | settings)}
    python = site.cache / server / "bin" / "python" if server in PEERS else sys.executable
    command: list[object] = [python, _APPS / f"on_{'grpcio' if server == EMPTY else server}.py"]
    if server in _OUR_FLAGS:
        command = [python, "-m", "mlpserve", "serve", "--models", site.graph.parents[2]]
        command += ["--http-port", site.http_port, "--grpc-port", site.grpc_port]
        command += [*_OUR_FLAGS[server], *settings.get("flags", ())]
        # An installed package has bytecode, as the peers' do; a checkout may not.
        env |= {"PYTHONPYCACHEPREFIX": str(site.cache / "bytecode"), "PYTHONDONTWRITEBYTECODE": ""}
        env |= settings.get("env", {})
        if checkout := settings.get("checkout"):
            env["PYTHONPATH"] = python_path(Path(checkout))
    elif server == "mosec":
        command += ["--address", "127.0.0.1", "--port", site.http_port, "--log-level", "error"]
        command += ["--path", site.folder / "sockets", "--timeout", 30_000]
    elif server == "mlserver":
        command = _mlserver(settings, site)
        env["PYTHONPATH"] = str(_APPS)
    elif server == "triton":
        command = _triton(settings, site, env)
    return [*map(str, command)], env


def _mlserver(settings: Settings, site: Site) -> list[object]:
    server = {
        "host": "127.0.0.1",
        "http_port": site.http_port,
        "grpc_port": site.grpc_port,
        "parallel_workers": 0,
        "debug": False,
        "metrics_endpoint": None,
        "gzip_enabled": False,
    }
    model = {
        "name": MODEL,
        "implementation": "on_mlserver.Model",
        "inputs": [{"name": "features", "datatype": "FP32", "shape": [-1, len(FEATURES)]}],
    }
    if settings["batch"] > 1:
        model |= {"max_batch_size": settings["batch"], "max_batch_time": 0.001}
    (site.folder / "settings.json").write_text(json.dumps(server))
    (site.folder / "model-settings.json").write_text(json.dumps(model))
    return [site.cache / "mlserver" / "bin" / "mlserver", "start", site.folder]


def _triton(settings: Settings, site: Site, env: dict[str, str]) -> list[object]:
    """The wheel holds a real tritonserver, but only its Python backend."""
    python = sysconfig.get_python_version()
    packages = site.cache / "triton" / "lib" / f"python{python}" / "site-packages"
    root = packages / "pytriton" / "tritonserver"
    stub = root / "python_backend_stubs" / python / "triton_python_backend_stub"
    if not (root / "backends" / "python" / stub.name).exists():
        shutil.copy(stub, root / "backends" / "python")
    model = site.folder / "models" / MODEL
    (model / "1").mkdir(parents=True)
    shutil.copy(_APPS / "on_triton.py", model / "1" / "model.py")
    config = _TRITON_CONFIG.format(width=len(FEATURES), instances=settings["instances"])
    if settings["delay_us"] is not None:
        config += f"dynamic_batching {{ max_queue_delay_microseconds: {settings['delay_us']} }}"
    (model / "config.pbtxt").write_text(config)
    libraries = [sysconfig.get_config_var("LIBDIR"), str(packages / "nvidia_pytriton.libs")]
    env["LD_LIBRARY_PATH"] = os.pathsep.join(libraries)
    env["PYTHONHOME"] = sys.base_prefix
    env["PEER_PATH"] = os.pathsep.join(map(str, (packages, _APPS)))
    return [
        root / "bin" / "tritonserver",
        f"--model-repository={model.parent}",
        f"--backend-directory={root / 'backends'}",
        "--http-address=127.0.0.1",
        f"--http-port={site.http_port}",
        f"--http-thread-count={settings['http_threads']}",
        "--grpc-address=127.0.0.1",
        f"--grpc-port={site.grpc_port}",
        "--allow-metrics=false",
        "--disable-auto-complete-config",
        "--log-info=false",
    ]
