import json

import pytest

from mlpserve.features.kinds import Category, Clock, Duration, Number, Text
from mlpserve.features.schema import Schema
from tests.compat.conftest import installed, run  # noqa: F401
from tests.support import bundles
from tests.support.browser import chromium, visit  # noqa: F401
from tests.support.servers import Server

KEY = "open sesame"
# Each would end a quotation or start an instruction in HTML, a shell, Python or JSON.
NAMES = (
    "<img src=x onerror=alert(1)>",
    'it\'s $(touch ran) `touch ran` !! \\ "q"; touch ran #',
    "__proto__",
    "w" * 300,
)
LEVELS = (
    "</option><script>alert(1)</script>';touch ran;'\n\"+open('ran','w').name+\"\\",
    "Bodø \N{DOG FACE} \N{RIGHT-TO-LEFT OVERRIDE}\x1b[2J\x9b %s {0}",
)
AWKWARD = Schema(
    features=(
        Number(name=NAMES[0], seen=(0, 10)),
        Category(name=NAMES[1], levels=LEVELS),
        Number(name=NAMES[2], seen=(1e9, 1e9 + 1)),
        Number(name=NAMES[3], nullable=True),
    ),
    target="</b><svg onload=alert(1)>",
)

TYPED = Schema(
    features=(
        Text(name="title", weights={"red": 3}),
        Clock(name="leaves"),
        Duration(name="wait", seen=(0, 90)),
        Category(name="shop", levels=("a", "b"), effects=(1, 2)),
    )
)


@pytest.fixture(scope="package")
def folder(tmp_path_factory):
    """A test that changes a model publishes its own."""
    folder = tmp_path_factory.mktemp("models")
    bundles.publish(folder, "mixed", bundles.MIXED, intervals=True)
    bundles.publish(folder, "mixed", bundles.MIXED, intervals=True, bias=100)
    bundles.publish(folder, "awkward", AWKWARD)
    bundles.publish(folder, "typed", TYPED)
    for path in folder.glob("*/*/manifest.json"):  # with no profile, forms start mid-range
        path.write_text(json.dumps(json.loads(path.read_text()) | {"profile": None}))
    return folder


@pytest.fixture(scope="package")
def server(folder):
    with Server(folder) as running:
        yield running
        assert not running.events("internal error")


@pytest.fixture(scope="package")
def locked(folder):
    with Server(folder, env={"MLPSERVE_API_KEYS": KEY}, max_request_rows=40) as running:
        yield running


@pytest.fixture
def console(server, visit):  # noqa: F811
    """The console at `place`, once it has drawn its curve."""

    def open_console(place, **options):
        page = visit(f"{server.rest}/console#{place}", **options)
        page.wait_for_selector(".plot, .ranges")
        return page

    return open_console
