"""A real S3 server, SeaweedFS, in a network namespace that holds only loopback.

Whatever uses obstore runs in a process of its own in that namespace, with made-up credentials.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support import namespaces
from tests.support.docs import ROOT

KEY, SECRET = "MADEUPKEY4TESTS", "made-up-secret-4-tests"

_FLAGS = """-ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.raftHashicorp
-master.volumeSizeLimitMB=256 -volume.max=100 -volume.minFreeSpace=0 -s3 -s3.port.iceberg=0"""
_MAKE_BUCKET = """
import time
from mlpserve.buckets.bucket import Bucket
from mlpserve.errors import Unavailable
for _ in range(300):
    try:
        Bucket("s3://tests").write("ready", b"yes")  # SeaweedFS makes the bucket for an admin
        break
    except Unavailable as error:
        failure = error
        time.sleep(0.2)
else:
    raise failure
"""


class S3Server:
    """A context manager. `inside` starts a command that can reach it, given `environment`."""

    def __enter__(self):
        if not (weed := ROOT / ".venv-s3" / "bin" / "weed").exists():
            give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
            give_up("SeaweedFS is absent: .ci/install-s3-server installs it")
        namespace = namespaces.fresh()
        self._home = home = Path(tempfile.mkdtemp(prefix="s3"))
        credentials = [{"accessKey": KEY, "secretKey": SECRET}]
        admin = {"name": "tests", "credentials": credentials, "actions": ["Admin"]}
        (home / "s3.json").write_text(json.dumps({"identities": [admin]}))
        self.environment = {
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": "http://127.0.0.1:8333",
            "AWS_ALLOW_HTTP": "true",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_METADATA_ENDPOINT": "http://127.0.0.1:9",
            "NO_PROXY": "127.0.0.1",
            "MLPSERVE_CACHE": str(home / "cache"),
        }
        own = [f"-dir={home}", f"-s3.config={home}/s3.json", f"-s3.localSocket={home}/s3.sock"]
        own += [f"-filer.localSocket={home}/filer.sock"]
        # It names sockets in /tmp after its ports, so two at once need their own, namespace or not.
        first = 12_000 + os.getpid() % 2500 * 4
        ports = ("master.port", "volume.port", "filer.port", "s3.port.grpc")
        own += [f"-{name}={port}" for port, name in enumerate(ports, first)]
        announced = ["sh", "-c", 'echo; exec "$@" >&2', "sh"]
        with (home / "log").open("w") as log:
            self._process = subprocess.Popen(
                [*namespace, *announced, weed, "server", *_FLAGS.split(), *own],
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=home,
                env={"PATH": os.environ["PATH"], "HOME": str(home)},
            )
        with self._process.stdout as started:
            started.readline()  # by now the process is in its namespace
        self.inside = namespaces.of(self._process.pid)
        if (made := self.run("-c", _MAKE_BUCKET)).returncode:
            complaint = made.stderr + (home / "log").read_text()[-3000:]
            self.__exit__()
            pytest.fail(f"the S3 server did not start:\n{complaint}")
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._home, ignore_errors=True)

    def new_url(self):
        return f"s3://tests/{uuid.uuid4().hex[:8]}"

    def start(self, *arguments, env=None, **options):
        """Start `python ARGUMENTS` beside the server, with its output piped."""
        return subprocess.Popen(
            [*self.inside, sys.executable, *map(str, arguments)],
            env=os.environ | self.environment | (env or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            **options,
        )

    def run(self, *arguments, **options):
        with self.start(*arguments, **options) as process:
            try:
                output, errors = process.communicate(timeout=200)
            finally:
                process.kill()
        return subprocess.CompletedProcess(process.args, process.returncode, output, errors)

    def cli(self, *arguments, **options):
        return self.run("-m", "mlpserve", *arguments, **options)

    def python(self, url, code, env=None):
        """Run `code` with `bucket` open at `url`, and return what it prints."""
        opening = "from pathlib import Path; from mlpserve.buckets.bucket import Bucket"
        done = self.run("-c", f"{opening}; bucket = Bucket({url!r})\n{code}", env=env)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def upload(self, url, folder, but=()):
        """Copy a folder's files as another tool would, leaving out those named in `but`."""
        files = [file for file in folder.rglob("*") if file.is_file() and file.name not in but]
        pairs = [(str(file.relative_to(folder)), str(file)) for file in files]
        self.python(url, f"for key, file in {pairs}: bucket.write(key, Path(file))")

    def download(self, url, folder):
        code = f"""for key in bucket.entries():
            (path := Path({str(folder)!r}, key)).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(bucket.read(key))"""
        self.python(url, code)
        return folder

    def entered(self):
        """Lets the test itself start servers beside this one, and call them over REST."""
        return namespaces.entered(self._process.pid)

    @contextmanager
    def frozen(self):
        """An outage in which connections are accepted, and never answered."""
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)
