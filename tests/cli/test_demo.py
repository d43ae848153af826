import json
import shutil
import subprocess

import pytest

from tests.support import bundles
from tests.support.docs import aimed_at, example
from tests.support.servers import Server

pytestmark = pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")


def screen_of(server):
    printed = []
    while "Ctrl-C" not in (line := server.process.stdout.readline()) and line:
        printed.append(line.strip())
    return printed


def paste(command):
    return subprocess.check_output(command, shell=True, text=True, stderr=subprocess.DEVNULL)


def call_under(title, printed):
    return next(printed[at + 1] for at, line in enumerate(printed) if line.startswith(title))


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return tmp_path_factory.mktemp("demo") / "models"


@pytest.fixture(scope="module")
def demo(models):
    with Server(models, command=("demo",)) as server:
        yield server, screen_of(server)


def test_the_wind_calls_and_the_readmes_work_when_pasted(demo):
    server, printed = demo
    reply = json.loads(paste(call_under("Over REST", printed)))
    over_grpc = float(paste(call_under("Over gRPC", printed)).strip("[]\n "))
    request = aimed_at(server, example("README.md", "Try it", "console").split("$ ")[1])
    request, _, shown = request.rpartition("'\n")
    assert json.loads(paste(request + "'")) == {
        key: value if key == "model_version" else pytest.approx(value, rel=0.1)
        for key, value in json.loads(shown).items()
    }
    assert not any("To serve it" in line for line in printed)
    assert sum("own simulation" in line for line in printed) == 2
    # At 12.5 m/s the simulated hilltop turbine gives 93% of its 2,300 kW.
    assert 2000 < reply["lower"][0] < reply["predictions"][0] < reply["upper"][0] < 2300
    assert abs(over_grpc - reply["predictions"][0]) < 1e-3


def test_a_served_report_has_its_version_and_the_ensembles_kept_epoch(demo):
    report = demo[0].get("/v1/models/wind/report").data.decode()
    assert "Version 1.</span> Trained on simulated.csv" in report
    assert "weights kept: epoch" in report


def test_the_rooms_calls_show_a_date_text_an_explanation_and_live_accuracy(demo):
    _, printed = demo
    titles = ("From a date and text", "Why that price", "Live accuracy")
    reply, why, accuracy = (json.loads(paste(call_under(title, printed))) for title in titles)
    # Two guests, a Saturday in July, the harbour, and each phrase of the listing.
    truth = 88 * 1.2 * 1.25 * 1.15 * 1.05 * 1.2 * 1.3
    assert reply["predictions"] == [pytest.approx(truth, rel=0.15)]
    assert "warnings" not in reply
    (parts,) = why["contributions"]
    assert parts["night"] > 0 and parts["listing"] > 0 > parts["guests"]
    assert (accuracy["status"], accuracy["rows"], accuracy["unmatched"]) == ("degraded", 1120, 0)
    biases = [period["bias"] for period in accuracy["periods"]]
    assert len(biases) == 14
    assert max(biases[-4:]) < -10 < min(biases[:-4])


@pytest.mark.usefixtures("demo")
def test_a_rerun_trains_nothing_and_leaves_nothing(models, tmp_path, cli):
    before = set(models.parent.rglob("*"))
    with Server(models, command=("demo",), env={"TMPDIR": str(tmp_path)}) as server:
        printed = screen_of(server)
        (records,) = tmp_path.glob("mlpserve-demo-*")
        assert json.loads(paste(call_under("Live accuracy", printed)))["rows"] == 1120
    assert sum("none is trained" in line for line in printed) == 2
    assert str(records) in "".join(printed)
    assert not records.exists()
    assert set(models.parent.rglob("*")) == before
    again = cli("demo", "--train-only", "--models", models)
    assert (again.returncode, "none is trained" in again.stdout) == (0, True)


def test_nothing_is_made_up_for_a_users_own_model_of_the_same_name(tmp_path):
    for name in ("wind", "rooms"):
        bundles.publish(tmp_path / "models", name)
    with Server(tmp_path / "models", command=("demo",), records=tmp_path / "kept") as server:
        printed = screen_of(server)
        assert server.get("/v1/models/rooms/accuracy").json()["actuals"] == 0
    assert "is not the demo's model" in " ".join(printed)
    assert not any("rooms:predict" in line for line in printed)
    assert (tmp_path / "kept").is_dir()
