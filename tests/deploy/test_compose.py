"""docker-compose.yml as compose reads it. `.ci/check-images` builds and starts the images."""

import re
import shlex
from pathlib import Path

import typer
from docker.utils.build import exclude_paths

from mlpserve import cli
from mlpserve.inference.devices import GPU_INSTALL
from tests.deploy.tools import DEPLOY, output, read_yaml, services, settings_of, tool
from tests.support.docs import ROOT, example, examples

SERVERS = ("server", "gpu", "replica-1", "replica-2")


def test_plain_up_trains_and_then_serves():
    started = output(tool("docker-compose"), "config", "--services", cwd=ROOT)
    assert {*started.split()} == {"trainer", "server"}
    for name in SERVERS:
        condition = services()[name]["depends_on"]["trainer"]["condition"]
        assert condition == "service_completed_successfully"


def test_ports_are_published_on_loopback_only_and_never_twice():
    ports = [port for service in services().values() for port in service.get("ports", ())]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    assert len({port["published"] for port in ports}) == len(ports)


def test_only_the_trainer_can_write_models():
    writable = {
        name: not volume.get("read_only")
        for name, service in services().items()
        for volume in service.get("volumes", ())
        if volume["source"] == "models"
    }
    assert writable == {"trainer": True} | dict.fromkeys(SERVERS, False)


def test_servers_record_only_when_asked_and_then_to_one_shared_volume():
    (setting,) = re.findall(r"export (\w+)=(\S+)", example("docs/deployment.md", "Record rows"))
    asked = services(setting)
    for name in SERVERS:
        assert settings_of(services()[name]["environment"]).records is None
        assert settings_of(asked[name]["environment"]).records == Path("/records")
    for name in (*SERVERS, "trainer"):
        (volume,) = (one for one in asked[name]["volumes"] if one["target"] == "/records")
        assert (volume["source"], volume.get("read_only", False)) == ("records", False)


def test_a_server_is_not_killed_while_it_may_still_be_answering():
    for name in SERVERS:
        settings = settings_of(services()[name]["environment"])
        grace = float(services()[name]["stop_grace_period"].removesuffix("s"))
        assert grace > settings.drain + settings.request_timeout


def test_nothing_phones_home():
    for service in services().values():
        if "build" in service:
            assert service["environment"]["ORT_DISABLE_TELEMETRY"] == "1"
        else:
            assert service["dns"] == ["127.0.0.1"]
    for switch in ("REPORTING_ENABLED", "CHECK_FOR_UPDATES", "CHECK_FOR_PLUGIN_UPDATES"):
        assert services()["grafana"]["environment"][f"GF_ANALYTICS_{switch}"] == "false"


def test_every_mounted_file_exists():
    volumes = [volume for service in services().values() for volume in service.get("volumes", ())]
    sources = [volume["source"] for volume in volumes if volume["type"] == "bind"]
    assert sources and [source for source in sources if not Path(source).exists()] == []


def test_the_proxy_and_prometheus_name_composes_servers():
    (group,) = read_yaml("prometheus/targets.yml")
    assert group["targets"] == [f"{name}:8000" for name in SERVERS]
    balanced = re.findall(r"\$\{REPLICA_\d-(.+?)\}", (DEPLOY / "haproxy.cfg").read_text())
    assert {*balanced} == services()["proxy"]["depends_on"].keys()


def test_the_gpu_image_installs_as_the_server_advises():
    assert f"\nRUN {GPU_INSTALL}\n" in (DEPLOY / "Dockerfile").read_text()


def test_a_users_own_files_stay_out_of_the_images(tmp_path):
    source = "server/mlpserve/errors.py"
    for name in (source, ".env", "sales.csv", "models/wind/1/model.onnx", "server/keys.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    sent = exclude_paths(tmp_path, (ROOT / ".dockerignore").read_text().splitlines())
    assert [name for name in sent if (tmp_path / name).is_file()] == [source]


def test_the_documented_profiles_exist():
    named = re.findall(r"--profile (\w+)", "".join(examples("docs/deployment.md")))
    assert {*named} == {name for one in services().values() for name in one.get("profiles", ())}


def test_the_documented_commands_for_a_users_own_table_are_understood():
    block = example("docs/deployment.md", "Your own model").replace("\\\n", "")
    for line in block.splitlines():
        words = shlex.split(line.partition(" trainer ")[2])
        command = typer.main.get_command(cli.build(words[:1]))
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        given = command.make_context("mlpserve", words).params
        assert str(given["store"]) == "/models"
