import itertools
import json
import shutil

import numpy as np
import pytest
from typer.testing import CliRunner

import mlpserve
from mlpserve.bundles.store import Store
from mlpserve.cli import build
from mlpserve.errors import InvalidInput
from mlpserve.inference.predictor import Predictor
from tests.support import bundles, dialects
from tests.support.servers import Server, eventually


class Importer:
    """Runs the command in this process, so that TensorFlow is loaded once."""

    def __init__(self, models):
        self.store = Store(models)

    def __call__(self, path, *options):
        line = ["import", path, "--name", "m", "--models", self.store.root, "--json", *options]
        done = CliRunner().invoke(build(["import"]), [*map(str, line)], catch_exceptions=False)
        return json.loads(done.stdout)

    def predict(self, rows):
        predictor = Predictor(self.store.open("m", self.store.versions("m")[-1]))
        return predictor.predict(predictor.validator.matrix(np.array(rows, float))).predictions

    def answers(self, rows):
        """For rows as a Python caller holds them, from the newest version."""
        return mlpserve.load(f"m:{self.store.versions('m')[-1]}", self.store.root).predict_detailed(
            rows
        )

    def refuses(self, message, path, *options):
        with pytest.raises(InvalidInput, match=message):
            self(path, *options)
        assert not list(self.store.root.glob("*"))


@pytest.fixture
def importer(tmp_path):
    return Importer(tmp_path / "models")


@pytest.fixture(scope="session")
def serving(tmp_path_factory):
    models = tmp_path_factory.mktemp("served")
    bundles.publish(models, "numeric")
    with Server(models) as server:
        yield server, models, itertools.count()


@pytest.fixture
def assert_served(serving, tmp_path):
    """Check that an imported bundle gives the original's answers over REST and over gRPC."""
    server, models, numbers = serving

    def check(record, rows, expected):
        name, expected = f"m{next(numbers)}", np.ravel(expected)
        shutil.copytree(record["path"], tmp_path / name / "1")
        (tmp_path / name).rename(models / name)
        eventually(lambda: server.get(f"/v2/models/{name}/ready").status == 200)
        assert expected.std() > 1e-3
        for dialect in ("predict", "grpc-raw"):
            answer = dialects.BY_NAME[dialect](server, name, rows.to_dict("records"))
            assert answer.error is None
            assert answer.outputs["prediction"] == pytest.approx(expected, rel=1e-4, abs=1e-4)

    return check
