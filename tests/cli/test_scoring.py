"""`predict` and `evaluate` as real processes."""

import json
import os
import pty
import signal
import subprocess
import sys
import time
from contextlib import suppress

import pytest

TABLE = "id;speed;density;angle;power\n007;1,5;1;2;10\n008;90;1;0;91\n"


@pytest.fixture
def folder(tmp_path, monkeypatch, models):
    (tmp_path / "in.csv").write_text(TABLE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLPSERVE_MODELS", str(models))
    return tmp_path


def start(*arguments, **options):
    return subprocess.Popen([sys.executable, "-m", "mlpserve", "predict", *arguments], **options)


def test_predictions_alone_go_to_standard_output(cli, folder):
    done = cli("predict", "numeric", "in.csv", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.stdout.splitlines() == [
        "id,speed,density,angle,power,prediction",
        '007,"1,5",1,2,10,9.5',
        "008,90,1,0,91,92.0",
    ]
    assert "numeric:1" in done.stderr
    assert "Ran on " in done.stderr
    assert 'warning: 1 row had a "speed" well outside' in done.stderr
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert imported & {"polars", "tensorflow", "ray", "pandas", "fastapi"} == {"polars"}


def test_a_bad_row_exits_2_unless_told_to_keep_going(cli, folder):
    (folder / "in.csv").write_text(TABLE + "009;fast;1;0;1\n")
    done = cli("predict", "numeric:1", "in.csv")
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr == (
        'error: in.csv, line 4, column "speed": "fast" is not a number; '
        "--keep-going scores the other rows\n"
    )
    done = cli("predict", "numeric:1", "in.csv", "-o", "new/out.csv", "--keep-going", "--json")
    summary = json.loads(done.stdout)
    assert (summary["output"], summary["rows"], summary["failed"]) == ("new/out.csv", 3, 1)


def test_a_table_can_be_piped_in(cli, folder):
    done = cli("predict", "numeric:1", "/dev/stdin", input=TABLE + "009;1;1;1;1\n" * 2000)
    lines = done.stdout.splitlines()
    assert (lines[1], len(lines)) == ('007,"1,5",1,2,10,9.5', 2003)


def test_a_terminal_shows_progress(folder):
    ours, theirs = pty.openpty()
    terminal = {"stderr": theirs, "env": os.environ | {"TERM": "xterm"}}
    with (
        start("numeric:1", "in.csv", "-o", "out.csv", **terminal),
        os.fdopen(ours, "rb", 0) as screen,
    ):
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # how Linux ends a terminal
            while more := screen.read(4096):
                shown += more
    assert b"100%" in shown


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_stopped_run_leaves_nothing(folder, name):
    (folder / "in.csv").write_text("speed,density,angle\n" + "1.5,1,2\n" * 8_000_000)
    with start("numeric:1", "in.csv", "-o", name) as run:
        while run.poll() is None and not [*folder.glob(".*.partial")]:
            time.sleep(0.01)
        assert not (folder / name).exists()
        run.terminate()
    assert run.returncode == 128 + signal.SIGTERM
    assert [path.name for path in folder.iterdir()] == ["in.csv"]


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_full_disk_leaves_nothing(folder, name):
    (folder / "in.csv").write_text(TABLE + "".join(f"{n};1;1;1;1\n" for n in range(50_000)))
    command = ["prlimit", "--fsize=9000", sys.executable, "-B", "-m", "mlpserve", "predict"]
    done = subprocess.run([*command, "numeric:1", "in.csv", "-o", name], capture_output=True)
    assert done.returncode == 2
    assert done.stderr.decode() == f"error: cannot write to {name}: File too large\n"
    assert [path.name for path in folder.iterdir()] == ["in.csv"]


def test_evaluate(cli, folder):
    found = json.loads(cli("evaluate", "numeric:1", "in.csv", "--json").stdout)
    assert (found["rows"], found["metrics"]["mae"], found["coverage"]) == (2, 0.75, None)
    shown = cli("evaluate", "numeric:1", "in.csv", "--target", "angle", "--decimal", ",").stdout
    assert shown.startswith('numeric:1, "angle", 2 rows\n')
    assert "  MAE   49.75\n" in shown


def test_an_ascii_locale_still_gets_its_scores(cli, folder):
    plain = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = cli("evaluate", "numeric:1", "in.csv", env=os.environ | plain)
    assert done.returncode == 0, done.stderr
    assert "R²" in done.stdout
