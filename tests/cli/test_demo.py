import json
import shutil
import subprocess

import pytest

from tests.support.docs import aimed_at, example
from tests.support.servers import Server


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_demo_trains_and_prints_calls_that_work_when_pasted(tmp_path, cli):
    with Server(tmp_path / "models", command=("demo",)) as server:
        printed = []
        while "Ctrl-C" not in (line := server.process.stdout.readline()) and line:
            printed.append(line.strip())
        rest, grpc = (printed[printed.index(title) + 1] for title in ("Over REST:", "Over gRPC:"))
        reply = json.loads(subprocess.check_output(rest, shell=True, stderr=subprocess.DEVNULL))
        over_grpc = float(subprocess.check_output(grpc, shell=True, text=True).strip("[]\n "))
        request = aimed_at(server, example("README.md", "Try it", "console").split("$ ")[1])
        request, _, shown = request.rpartition("'\n")
        answer = subprocess.check_output(request + "'", shell=True, stderr=subprocess.DEVNULL)
    assert json.loads(answer) == {
        key: value if key == "model_version" else pytest.approx(value, rel=0.1)
        for key, value in json.loads(shown).items()
    }
    assert not any("To serve it" in line for line in printed)
    assert any("own simulation" in line for line in printed)
    # At 12.5 m/s the simulated hilltop turbine gives 93% of its 2,300 kW.
    assert 2000 < reply["lower"][0] < reply["predictions"][0] < reply["upper"][0] < 2300
    assert abs(over_grpc - reply["predictions"][0]) < 1e-3
    again = cli("demo", "--train-only", "--models", tmp_path / "models")
    assert (again.returncode, "none is trained" in again.stdout) == (0, True)
