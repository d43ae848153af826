import pytest

from mlpserve.bundles.store import Live
from mlpserve.serving.versions.listing import Listing, choose_live, remember

VERSIONS = dict.fromkeys([1, 2, 3, 4], 0.0)
THIRD = Live(version=3, previous=(1,))


@pytest.mark.parametrize(
    ("live", "fault", "serving", "refused", "chosen"),
    [
        (THIRD, None, None, [], 3),
        (THIRD, None, 1, [], 3),
        (THIRD, None, 2, [3], 2),  # a broken promotion leaves traffic where it is
        (THIRD, None, None, [3], 1),  # at start-up, the last one that was live
        (THIRD, None, None, [3, 1], None),  # never 2 or 4, which no one promoted
        (None, None, 1, [], 4),
        (None, None, None, [4], 3),
        (None, None, 2, [4, 3], 2),
        (None, "unreadable", 1, [], 1),
        (None, "unreadable", None, [], None),
    ],
)
def test_which_version_is_live(live, fault, serving, refused, chosen):
    assert choose_live(Listing(VERSIONS, live, 0.0, fault), serving, refused) == chosen


def test_what_vanishes_is_remembered_for_a_while():
    before, now = Listing({1: 10.0, 2: 10.0}, THIRD, 10.0), Listing({2: 20.0})
    assert remember(before, now, forget_before=5) == Listing({1: 10.0, 2: 20.0}, THIRD, 10.0)
    assert remember(before, now, forget_before=15) == now
