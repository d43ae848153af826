import json
import shutil

import pytest
from typer.testing import CliRunner

from mlpserve.cli import build
from mlpserve.errors import InvalidBundle, InvalidInput, ModelNotFound
from mlpserve.features.kinds import Number
from mlpserve.features.schema import Schema
from tests.support.bundles import MIXED, publish
from tests.support.docs import example


@pytest.fixture
def models(tmp_path):
    def run(*arguments, folder=tmp_path):
        line = ["models", *map(str, arguments), "--models", str(folder)]
        output = CliRunner().invoke(build(["models"]), line, catch_exceptions=False).stdout
        return json.loads(output) if "--json" in arguments else output

    return run


def edit_manifest(bundle, **fields):
    path = bundle.path / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def lines(output):
    return [" ".join(line.split()) for line in output.splitlines()]


def test_list_tells_the_states_apart_and_gives_scores(models, tmp_path):
    bundles = [publish(tmp_path, "wind") for _ in range(6)]
    edit_manifest(bundles[1], metrics={"test": {"rmse": 4.127, "mae": 3, "r2": None}})
    (bundles[3].path / "model.onnx").write_bytes(b"cut short")
    edit_manifest(
        bundles[4],
        checks=bundles[4].manifest.checks.model_dump() | {"expected": {"prediction": [0]}},
    )
    assert models("promote", "wind", 2) == "wind:2 is live, with all the requests.\n"
    assert "with 25% of the requests" in models("canary", "wind", 3, "--share", 0.25)

    (wind,) = models("list", "--json")["models"]
    states = [version["state"] for version in wind["versions"]]
    assert states == ["earlier", "live", "canary", "broken", "broken", "waiting"]
    assert (wind["live"], wind["canary"]) == ("2", {"version": "3", "share": 0.25})
    assert "checksum" in wind["versions"][3]["reason"]
    assert "other answers" in wind["versions"][4]["reason"]

    shown = lines(models("list"))
    assert shown[2].startswith("wind:2 live") and shown[2].endswith("test 4.127 3.000 n/a")
    assert shown[3].startswith("wind:3 canary 25%")
    assert shown[7].startswith("wind:4 is broken:")
    assert shown[-1].endswith(f"mlpserve models promote wind 6 --models {tmp_path}")


def test_list_shows_a_live_version_that_is_gone_and_a_damaged_live_file(models, tmp_path):
    for name in "aabb":
        publish(tmp_path, name)
    shutil.rmtree(tmp_path / "a" / "1")
    (tmp_path / "b" / "live.json").write_text("{")
    output = models("list")
    assert "a:1 live, broken" in lines(output)
    assert "live.json cannot be read" in output


def test_list_suggests_a_command_that_works(models, tmp_path):
    publish(tmp_path, "wind")
    publish(tmp_path, "wind", MIXED)
    *_, cause, step = lines(models("list"))
    assert 'the feature "angle" is gone' in cause
    assert step.endswith(f"mlpserve models promote wind 2 --models {tmp_path} --force")


def test_list_with_no_models(models, tmp_path):
    assert models("list", "--json") == {"models": []}
    assert "no models" in models("list")
    with pytest.raises(ModelNotFound, match="no folder"):
        models("list", folder=tmp_path / "absent")


def test_show(models, tmp_path):
    publish(tmp_path, "wind")
    bundle = publish(tmp_path, "wind", MIXED, intervals=True)
    scores = {"rmse": 2, "mae": 1, "r2": 0.5}
    edit_manifest(bundle, metrics={"test": scores, "baselines": {"linear": scores}})
    shown = lines(models("show", "wind:2"))
    assert shown[0] == f"wind:2 (waiting) in {bundle.path}"
    assert "speed number seen 0 to 25; at least 0; at most 100 refused" in shown
    assert 'site category "North", "South", "West end" null allowed' in shown
    assert "baseline: linear 2.000 1.000 0.5000" in shown
    assert shown[-1] == f"report: {bundle.path / 'report.html'}"
    record = models("show", "wind", "--json")
    assert (record["version"], record["state"], record["outputs"]) == ("1", "live", ["prediction"])
    copy = shutil.copytree(bundle.path, tmp_path / "copy")
    assert models("show", copy, "--json")["state"] is None


def test_show_gives_the_reason_for_a_broken_version(models, tmp_path):
    bundle = publish(tmp_path, "wind")
    edit_manifest(
        bundle, checks=bundle.manifest.checks.model_dump() | {"expected": {"prediction": [0]}}
    )
    with pytest.raises(InvalidBundle, match="other answers"):
        models("show", "wind")


def test_names_stay_text(models, tmp_path):
    publish(tmp_path, "wind", Schema(features=(Number(name="[/red]:smile:\x1b[2J"),)))
    assert r"[/red]:smile:\x1b[2J" in models("show", "wind")


def test_force_reaches_each_change(models, tmp_path):
    publish(tmp_path, "wind")
    publish(tmp_path, "wind", MIXED)
    for change, live in (
        (["canary", "wind", 2], "1"),
        (["promote", "wind", 2], "2"),
        (["rollback", "wind"], "1"),
    ):
        with pytest.raises(InvalidInput, match="would break callers"):
            models(*change)
        assert models(*change, "--force", "--json")["live"] == live


def test_a_version_may_be_spelt_as_the_listing_spells_it(models, tmp_path):
    for _ in range(3):
        publish(tmp_path, "wind")
    assert models("promote", "wind:2", "--json")["live"] == "2"
    assert models("canary", "wind:3", "--json")["canary"]["version"] == "3"
    with pytest.raises(InvalidInput, match="name the version"):
        models("promote", "wind")


def test_a_mistake_exits_2_with_no_traceback(cli, tmp_path):
    publish(tmp_path, "wind")
    done = cli("models", "promote", "wind", "7", "--models", tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr == 'error: model "wind" has no version 7; it has 1\n'


def test_the_commands_in_the_docs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        publish("models", "wind")
    printed = [
        CliRunner().invoke(build(["models"]), line.split()[1:], catch_exceptions=False)
        for line in example("docs/bundles.md", "Commands").splitlines()
    ]
    assert [done.exit_code for done in printed] == [0] * 5
    assert "wind:2 is the canary" in printed[2].stdout
    assert "wind:1 is live" in printed[4].stdout


def test_show_gives_the_measured_coverage(models, tmp_path):
    measured = {"nominal": 0.9, "coverage": 0.8126, "width": 12.5}
    edit_manifest(publish(tmp_path, "wind", intervals=True), metrics={"intervals": measured})
    assert "The 90% intervals held 81.3% of the test rows" in models("show", "wind")
