"""The examples and tables of docs/api.md and docs/clients.md, on a model like the demo's."""

import base64
import json
import os
import re
import struct

import pytest

from mlpserve import errors
from mlpserve.features.kinds import Category, Number
from mlpserve.features.schema import Schema
from mlpserve.protocol.grpc_status import CODES
from mlpserve.protocol.http import STATUSES
from mlpserve.serving.settings import Settings
from mlpserve_training.demo import TURBINES, write_wind_table
from tests.support.bundles import publish
from tests.support.docs import ROOT, aimed_at, example, examples
from tests.support.servers import Server

API, CLIENTS = "docs/api.md", "docs/clients.md"
WIND = Schema(
    features=(
        Number(name="speed", seen=(0, 25)),
        Number(name="air_density", seen=(1.1, 1.4), nullable=True),
        Category(name="turbine", levels=[*TURBINES]),
    ),
    target="power",
)
ANSWER = 9.5 + 2 * 1.22


@pytest.fixture(scope="module")
def wind(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    publish(folder, "wind", WIND, intervals=True)
    with Server(folder, records=tmp_path_factory.mktemp("records")) as running:
        yield running


@pytest.fixture
def shell(wind, run):
    return lambda page, heading, **options: json.loads(
        run("sh", "-c", aimed_at(wind, example(page, heading, "sh")), **options)
    )


def cells(heading):
    """The rows of the first table under a heading of the API's page."""
    section = (ROOT / API).read_text().partition(f"## {heading}\n")[2]
    lines = re.search(r"(^\|.*\n)+", section, re.MULTILINE)[0].splitlines()[2:]
    return [[cell.strip() for cell in line.replace("`", "").split("|")[1:-1]] for line in lines]


def test_the_model_has_the_demos_features(tmp_path):
    write_wind_table(tmp_path / "wind.csv", rows=1)
    assert (tmp_path / "wind.csv").read_text().split()[0] == ",".join([*WIND.names, WIND.target])


def test_curl(shell):
    named = shell(API, "Named features")
    assert [*named] == re.findall(r"\w+", " ".join(row[0] for row in cells("Named features")))
    assert named["predictions"] == [ANSWER, 31 + 1 + 6]
    assert shell(API, "Tensors")["outputs"][0]["data"] == [ANSWER, 12 + 2.5 + 6]
    assert shell(API, "Errors") == json.loads(example(API, "Errors", "json"))
    assert shell(CLIENTS, "TF Serving's REST API")["outputs"] == [ANSWER]


def test_python(wind, capsys):
    for code in [*examples(CLIENTS, "Python", "python"), example(CLIENTS, "tritonclient")]:
        exec(aimed_at(wind, code), {})
    assert capsys.readouterr().out == "[11.94]\n[11.94] [10.94] [12.94] 1\n[[11.94]]\n"


def test_kserve_imported_after_our_grpc_client(wind, in_kserve):
    code = "import mlpserve.client.rpc\n" + aimed_at(wind, example(CLIENTS, "KServe"))
    assert f"'predictions': [{ANSWER}]" in in_kserve("-c", code)


def test_node(wind, installed, run):
    modules = {"NODE_PATH": str(installed("node") / "node_modules")}
    code = aimed_at(wind, example(CLIENTS, "Node"))
    assert float(run("node", "-e", code, env=modules, cwd=ROOT)) == ANSWER


def test_grpcurl(shell, installed):
    reply = shell(CLIENTS, "grpcurl", env={"PATH": f"{installed('grpcurl')}/bin:{os.defpath}"})
    assert struct.unpack("<d", base64.b64decode(reply["raw_output_contents"][0])) == (ANSWER,)


def test_the_table_of_errors():
    listed = {getattr(errors, name): (int(http), code) for http, code, name, _ in cells("Errors")}
    actual = {kind: (status, CODES[kind].name) for kind, status in STATUSES.items()}
    assert listed == actual | {errors.ModelFault: (500, "INTERNAL")}


def test_the_table_of_limits():
    for _, default, option in cells("Limits"):
        assert default == f"{getattr(Settings(), option[2:].replace('-', '_')):,}"


def test_every_route_in_the_table_is_there(wind):
    for route in ", ".join(row[0] for row in cells("Routes")).split(", "):
        for name in ("wind", "wind/versions/1"):
            method, path = route.replace("NAME", name).split()
            if path.endswith("/1:actuals"):  # an actual value belongs to no version
                continue
            lacks_rows = method == "POST" and name in path
            assert wind.request(method, path).status == (400 if lacks_rows else 200), path
