"""`models push`, `list`, `promote` and `rollback` on a real S3 server."""

import json
import shlex

import pytest

from tests.support import bundles, docs
from tests.support.s3_server import KEY, SECRET

_STORE = "from mlpserve.buckets import open_store; store = open_store(bucket.url)\n"


def states(s3, url, **options):
    done = s3.cli("models", "list", "--models", url, "--json", **options)
    assert done.returncode == 0, done.stderr
    (model,) = json.loads(done.stdout)["models"]
    return {version["version"]: version["state"] for version in model["versions"]}


def test_the_page(s3, tmp_path):
    url = s3.new_url()
    for bias in (1, 2):
        bundles.publish(tmp_path / "models", "wind", bias=bias)
    first = docs.examples("docs/buckets.md", language="sh")[0].splitlines()[0]
    lines = [first, *docs.example("docs/buckets.md", "Roll out a version").splitlines()]
    commands = [shlex.split(line.replace("s3://my-bucket/models", url))[1:] for line in lines]
    pushed, waiting, _, promoted, back = (s3.cli(*c, cwd=tmp_path).stdout for c in commands)
    assert pushed == f"Pushed wind:1 to {url} as wind:1.\nwind:1 is live.\n"
    assert waiting.endswith(f"mlpserve models promote wind 2 --models {url}\n")
    assert promoted.startswith("wind:2 is live")
    assert back.startswith("wind:1 is live")
    code = "import mlpserve; print(mlpserve.load('wind:2', bucket.url).predict([[1, 1, 1]]))"
    assert s3.python(url, code) == "[8.]\n"


def test_pushes_at_once_never_share_a_version(s3, tmp_path):
    url, folders = s3.new_url(), [bundles.publish(tmp_path, "m", bias=b).path for b in range(8)]
    code = f"""
import mlpserve, threading
from concurrent.futures import ThreadPoolExecutor
from mlpserve.buckets import open_store
together = threading.Barrier(8)
def push(folder):
    store = open_store(bucket.url)
    list_now = store.mirror.sync
    def listed_together():  # so that all of them try for the same number
        found, store.mirror.sync = list_now(), list_now
        together.wait()
        return found
    store.mirror.sync = listed_together
    return store.publish(Path(folder), "m").version
versions = [*ThreadPoolExecutor(8).map(push, {[*map(str, folders)]})]
print(sorted(map(int, versions)))
print([int(mlpserve.load(f"m:{{v}}", bucket.url).predict([[0, 1, 0]])[0]) - 2 for v in versions])"""
    # SeaweedFS admits one writer of a key at a time, and the others all sleep 1.5 times longer
    # each round. The last of eight can wait more than the library's default of 30 s.
    printed = s3.python(url, code, env={"AWS_TIMEOUT": "120s"})
    versions, biases = map(json.loads, printed.splitlines())
    assert (versions, biases) == ([*range(1, 9)], [*range(8)])
    assert [*states(s3, url).values()].count("live") == 1


def test_a_push_cut_short_is_unseen_and_keeps_its_number(s3, models):
    url = s3.new_url()
    code = f"""{_STORE}
write = store.bucket.write
store.bucket.write = lambda key, data: exit() if key.endswith("manifest.json") else write(key, data)
store.publish(Path("{models}/numeric/1"), "numeric")"""
    s3.python(url, code)
    done = s3.cli("models", "push", "numeric:2", url, "--models", models, "--json")
    expected = {"name": "numeric", "version": "2", "source_version": "2", "url": url}
    assert json.loads(done.stdout) == expected | {"live": True, "obstacles": []}
    assert states(s3, url) == {"2": "live"}


def test_of_two_changes_at_once_the_later_is_refused(s3, models):
    s3.upload(url := s3.new_url(), models)
    code = f"""{_STORE}
from mlpserve.bundles import rollout
from mlpserve.errors import Unavailable
with store.locked("numeric"):
    live = store.live("numeric")
    rollout.canary(open_store(bucket.url), "numeric", 2, 0.5)
    try:
        store.write_live("numeric", live.promoted(2))
    except Unavailable as error:
        print(error)
print(store.live("numeric"))"""
    refusal, live = s3.python(url, code).splitlines()
    assert refusal.startswith("someone else has just changed")
    assert live == "version=1 previous=() canary=Canary(version=2, share=0.5)"


def test_a_push_that_would_break_callers_is_not_promoted(s3, tmp_path):
    bundles.publish(tmp_path / "old", "m")
    bundles.publish(tmp_path / "new", "m", bundles.MIXED)
    s3.upload(url := s3.new_url(), tmp_path / "old", but=["live.json"])
    done = s3.cli("models", "push", "m", url, "--models", tmp_path / "new", "--promote")
    assert (done.returncode, "would break callers" in done.stdout) == (2, True)
    assert states(s3, url) == {"1": "live", "2": "waiting"}


def test_the_mirror_holds_only_whole_versions_and_mends_itself(s3, models):
    s3.upload(url := s3.new_url(), models, but=["model.onnx"])
    code = f"""{_STORE}
from mlpserve.bundles.store import Store
def look(mirror=store.mirror):
    mirror.sync()
    print(Store(store.root).versions("numeric"), sorted(mirror.faults))
graph = Path("{models}/numeric/1/model.onnx").read_bytes()
bucket.write("mixed/1/manifest.json", b"[]")
bucket.write("numeric/1/model.onnx", graph[:-1])
look()
bucket.write("numeric/1/model.onnx", graph)
look()
(store.root / "numeric/1/model.onnx").write_text("rotten")
look(open_store(bucket.url).mirror)
print((store.root / "numeric/1/model.onnx").read_bytes() == graph)
import shutil; shutil.rmtree(store.root)
look()
bucket.delete(["numeric/1/manifest.json", "numeric/2/manifest.json"])
look()"""
    whole = "[1] ['mixed:1', 'numeric:2']"
    assert s3.python(url, code).splitlines() == [
        "[] ['mixed:1', 'numeric:1', 'numeric:2']",
        *(whole, whole, "True", whole),
        "[] ['mixed:1']",
    ]


@pytest.mark.parametrize(
    ("url", "env", "status", "cause"),
    [
        ("s3://absent/m", {}, 1, "404, NoSuchBucket"),
        ("s3://tests/m", {"AWS_SECRET_ACCESS_KEY": f"{SECRET}?"}, 1, "403, SignatureDoesNotMatch"),
        ("s3://tests/m", {"AWS_ACCESS_KEY_ID": f"{KEY}\n"}, 1, "a credential holds a line break"),
        ("s3://tests/m", {"AWS_ENDPOINT_URL": "127.0.0.1:9"}, 1, "the endpoint is not a URL"),
        (f"s3://{KEY}:{SECRET}@tests/m", {}, 2, "credentials and endpoints come from"),
        (f"s3://tests/m?signature={SECRET}", {}, 2, "credentials and endpoints come from"),
    ],
)
def test_a_failure_gives_its_cause_and_no_credential(s3, url, env, status, cause):
    done = s3.cli("models", "list", "--models", url, env=env)
    assert (done.returncode, done.stdout) == (status, "")
    assert cause in done.stderr
    assert not any(text in done.stderr for text in (KEY, SECRET, "Traceback"))


def test_a_folder_takes_a_push_too(cli, models, tmp_path):
    done = cli("models", "push", "numeric:2", tmp_path / "there", "--models", models)
    assert done.stdout.endswith("as numeric:1.\nnumeric:1 is live.\n")
    copy, original = (
        root / "model.onnx" for root in (tmp_path / "there/numeric/1", models / "numeric/2")
    )
    assert copy.read_bytes() == original.read_bytes()
