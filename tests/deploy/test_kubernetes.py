"""The Kubernetes and KServe manifests. No cluster is involved."""

import json
import re
import shutil
from functools import cache

import kubernetes_validate
import pytest
import yaml

from mlpserve.serving.settings import API_KEYS_VARIABLE, Settings
from tests.deploy.tools import DEPLOY, installed, output, read_yaml, settings_of, tool
from tests.support.docs import ROOT, example
from tests.support.servers import Server

OLDEST = "1.27"
KINDS = {
    "Deployment",
    "HorizontalPodAutoscaler",
    "PersistentVolumeClaim",
    "PodDisruptionBudget",
    "Service",
}
# Runs beside KServe's SDK, whose models are generated from its resource definitions.
KSERVE_FIELDS = """
import json, kserve
print(json.dumps({
    name: {key: model.openapi_types[field] for field, key in model.attribute_map.items()}
    for name, model in vars(kserve.models).items() if hasattr(model, "attribute_map")
}))
"""


@cache
def built(folder):
    return [*yaml.safe_load_all(output(tool("kustomize"), "build", DEPLOY / "kubernetes" / folder))]


def of_kind(folder, kind):
    return [resource for resource in built(folder) if resource["kind"] == kind]


def pod_of(folder):
    (deployment,) = of_kind(folder, "Deployment")
    return deployment["spec"]["template"]


def container_of(folder):
    (container,) = pod_of(folder)["spec"]["containers"]
    return container


def environment(container):
    return {variable["name"]: variable.get("value") for variable in container["env"]}


@pytest.fixture(scope="module")
def runtime():
    (container,) = read_yaml("kserve/runtime.yaml")["spec"]["containers"]
    return container


@pytest.mark.parametrize("folder", ["base", "gpu"])
class TestEachVariant:
    def test_it_fits_the_schemas(self, folder):
        assert {resource["kind"] for resource in built(folder)} == KINDS
        for version in (OLDEST, kubernetes_validate.latest_version()):
            for resource in built(folder):
                kubernetes_validate.validate(resource, version, strict=True)

    def test_its_parts_find_each_other(self, folder):
        pod, container = pod_of(folder), container_of(folder)
        for service in of_kind(folder, "Service"):
            assert service["spec"]["selector"] == pod["metadata"]["labels"]
            targets = {port["targetPort"] for port in service["spec"]["ports"]}
            assert targets <= {port["name"] for port in container["ports"]}
        (budget,) = of_kind(folder, "PodDisruptionBudget")
        assert budget["spec"]["selector"]["matchLabels"] == pod["metadata"]["labels"]
        (scaler,) = of_kind(folder, "HorizontalPodAutoscaler")
        (deployment,) = of_kind(folder, "Deployment")
        assert scaler["spec"]["scaleTargetRef"]["name"] == deployment["metadata"]["name"]
        assert scaler["spec"]["minReplicas"] > budget["spec"]["maxUnavailable"]
        (claim,) = of_kind(folder, "PersistentVolumeClaim")
        models = pod["spec"]["volumes"][0]["persistentVolumeClaim"]
        assert models == {"claimName": claim["metadata"]["name"], "readOnly": True}

    def test_it_agrees_with_the_servers_settings(self, folder):
        container = container_of(folder)
        settings = settings_of(environment(container))
        assert API_KEYS_VARIABLE in environment(container) and not settings.no_auth
        ports = {port["name"]: port["containerPort"] for port in container["ports"]}
        assert ports == {
            name: getattr(settings, f"{name}_port") for name in ("http", "grpc", "metrics")
        }
        assert pod_of(folder)["metadata"]["annotations"]["prometheus.io/port"] == str(
            ports["metrics"]
        )
        assert settings.require
        grace = pod_of(folder)["spec"]["terminationGracePeriodSeconds"]
        assert grace > settings.drain + settings.request_timeout


def test_the_gpu_overlay_claims_a_gpu_and_insists_on_it():
    container = container_of("gpu")
    assert container["resources"]["limits"]["nvidia.com/gpu"] == 1
    assert settings_of(environment(container)).device == "cuda"
    assert container["image"] != container_of("base")["image"]


def test_the_documented_overlay_names_the_image(tmp_path):
    shutil.copytree(DEPLOY / "kubernetes", tmp_path / "deploy/kubernetes")
    (tmp_path / "mine").mkdir()
    overlay = example("docs/deployment.md", "Kubernetes", "yaml")
    (tmp_path / "mine/kustomization.yaml").write_text(overlay)
    (image,) = yaml.safe_load(overlay)["images"]
    assert container_of(tmp_path / "mine")["image"] == f"{image['newName']}:{image['newTag']}"


@pytest.mark.parametrize("folder", ["base", "gpu"])
def test_the_records_component_turns_recording_on_to_a_shared_claim(tmp_path, folder):
    assert settings_of(environment(container_of(folder))).records is None
    shutil.copytree(DEPLOY / "kubernetes", tmp_path / "deploy/kubernetes")
    (mine := tmp_path / "mine").mkdir()
    (line,) = re.findall(r"`(components: .+?)`", (ROOT / "docs/deployment.md").read_text())
    (mine / "kustomization.yaml").write_text(f"resources: [../deploy/kubernetes/{folder}]\n{line}")
    for resource in built(mine):
        kubernetes_validate.validate(resource, OLDEST, strict=True)
    container, pod = container_of(mine), pod_of(mine)["spec"]
    settings = settings_of(environment(container))
    mounts = {mount.pop("mountPath"): mount for mount in container["volumeMounts"]}
    assert mounts.keys() == {"/models", "/tmp", str(settings.records)}
    (volume,) = (one for one in pod["volumes"] if mounts["/records"] == {"name": one["name"]})
    claims = {c["metadata"]["name"]: c["spec"] for c in of_kind(mine, "PersistentVolumeClaim")}
    claim = claims[volume["persistentVolumeClaim"]["claimName"]]
    assert claim["accessModes"] == ["ReadWriteMany"]
    assert int(claim["resources"]["requests"]["storage"][:-2]) * 1024 > settings.records_mb


def test_kserves_own_models_know_every_key(runtime):
    python = installed(ROOT / ".venv-clients/kserve/bin/python", ".ci/install-clients")
    fields = json.loads(output(python, "-c", KSERVE_FIELDS))

    def check(value, kind):
        if kind.startswith("list["):
            for item in value:
                check(item, kind[5:-1])
        elif kind in fields:  # the rest are plain values, or Kubernetes' own types
            for key, item in value.items():
                check(item, fields[kind][key])

    for name in ("kserve/runtime.yaml", "kserve/wind.yaml"):
        document = read_yaml(name)
        model = document["apiVersion"].rpartition("/")[2].capitalize() + document["kind"]
        assert model in fields
        check(document, model)
    pod = {"apiVersion": "v1", "kind": "Pod", "spec": {"containers": [runtime]}}
    kubernetes_validate.validate(pod, OLDEST, strict=True)


def test_knative_accepts_the_pod_with_no_feature_flag(runtime):
    """Its webhook refuses any field outside the masks in its `fieldmask.go`."""
    service = read_yaml("kserve/wind.yaml")
    predictor, own = service["spec"]["predictor"], read_yaml("kserve/runtime.yaml")["spec"]
    kserves = {"model", "timeout", "annotations", "supportedModelFormats", "protocolVersions"}
    pod = {"serviceAccountName", "containers", "volumes", "imagePullSecrets", "enableServiceLinks"}
    assert {*predictor, *own} - kserves <= pod
    container = {"name", "image", "command", "args", "env", "envFrom", "ports", "resources"}
    container |= {"livenessProbe", "readinessProbe", "startupProbe", "securityContext"}
    assert runtime.keys() <= container
    sources = {source for variable in runtime["env"] for source in variable.get("valueFrom", ())}
    assert sources <= {"secretKeyRef", "configMapKeyRef"}
    assert settings_of(environment(predictor["model"])).require == [service["metadata"]["name"]]


def test_the_probes_need_no_key_on_a_server_started_as_kserve_would(runtime, models):
    flags = dict(flag.removeprefix("--").split("=") for flag in runtime["args"][1:])
    settings = Settings(**{name.replace("-", "_"): value for name, value in flags.items()})
    assert runtime["readinessProbe"]["httpGet"]["port"] == settings.http_port
    grace = read_yaml("kserve/wind.yaml")["spec"]["predictor"]["timeout"]
    assert grace > settings.drain + settings.request_timeout

    containers = (runtime, container_of("base"))
    probes = [one[key] for one in containers for key in one if key.endswith("Probe")]
    own = ("--models=", "--http-port=", "--grpc-port=", "--drain=")
    kept = [word for word in runtime["args"] if not word.startswith(own)]
    command = [*kept, "--http-port=0", "--grpc-port=0", "--drain=0"]
    with Server(models, command=command, env={API_KEYS_VARIABLE: "secret"}) as server:
        assert [server.get(probe["httpGet"]["path"]).status for probe in probes] == [200] * 5
        assert server.get("/v2/models/numeric").status == 401
