import errno
from pathlib import Path

import pytest

from mlpserve.serving.monitoring.metrics import Metrics
from mlpserve.serving.settings import Settings
from mlpserve.serving.versions import repository
from tests.support.bundles import publish


@pytest.mark.parametrize(("code", "passes"), [(errno.EIO, True), (errno.ENOENT, False)])
async def test_a_version_refused_for_a_passing_cause_is_tried_again(
    tmp_path, monkeypatch, code, passes
):
    publish(tmp_path, "wind")
    versions, read = repository.Repository(Settings(models=tmp_path), Metrics()), Path.read_bytes

    def failing(path):
        if path.name == "model.onnx":
            raise OSError(code, "the disk failed")
        return read(path)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "read_bytes", failing)
        await versions.start()
    await versions.refresh()
    assert not versions.loaded("wind", "")
    monkeypatch.setattr(repository, "_RETRY_SECONDS", 0)
    await versions.refresh()
    assert bool(versions.loaded("wind", "")) == passes
