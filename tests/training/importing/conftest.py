import json

import numpy as np
import pytest
from typer.testing import CliRunner

from mlpserve.bundles.store import Store
from mlpserve.cli import build
from mlpserve.errors import InvalidInput
from mlpserve.inference.predictor import Predictor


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

    def refuses(self, message, path, *options):
        with pytest.raises(InvalidInput, match=message):
            self(path, *options)
        assert not list(self.store.root.glob("*"))


@pytest.fixture
def importer(tmp_path):
    return Importer(tmp_path / "models")
