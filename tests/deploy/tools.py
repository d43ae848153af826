"""The deployment files, and the other projects' programs that read them."""

import json
import os
import subprocess
import sysconfig
from functools import cache
from pathlib import Path

import pytest
import yaml

from mlpserve.cli.commands.serve import variable
from mlpserve.serving.settings import API_KEYS_VARIABLE, Settings
from tests.support.docs import ROOT

DEPLOY = ROOT / "deploy"


def installed(path, installer):
    if not path.exists():
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"{path.relative_to(ROOT)} is absent: {installer} installs it")
    return path


def tool(name):
    return installed(ROOT / ".venv-deploy" / "bin" / name, ".ci/install-deploy-tools")


def script(name):
    """A command of a package in the tests' own environment."""
    return Path(sysconfig.get_path("scripts"), name)


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def read_yaml(name):
    return yaml.safe_load((DEPLOY / name).read_text())


@cache
def services(*variables):
    """Every service of docker-compose.yml, as compose itself resolves it with these variables."""
    command = tool("docker-compose"), "--profile", "*", "config", "--format", "json"
    env = dict(variables, PATH=os.environ["PATH"])
    return json.loads(output(*command, cwd=ROOT, env=env))["services"]


def settings_of(environment):
    """A container's variables as the server reads them. A misspelt one is an error here."""
    names = {variable(name): name for name in Settings.model_fields}
    ours = {key for key in environment if key.startswith("MLPSERVE_")} - {API_KEYS_VARIABLE}
    given = {names[key]: environment[key] for key in ours}
    return Settings(**{name: value for name, value in given.items() if value is not None})
