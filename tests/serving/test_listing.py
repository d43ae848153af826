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
    assert choose_live(Listing(VERSIONS, live, fault), serving, refused) == chosen


def test_versions_that_vanish_are_remembered_for_a_while_and_the_live_file_for_good():
    before, seen = Listing({1: 10.0, 2: 10.0}, THIRD), Listing({2: 20.0})
    assert remember(before, seen, 20, forget_after=15) == Listing({1: 10.0, 2: 20.0}, THIRD)
    assert remember(before, seen, 20, forget_after=5) == Listing({2: 20.0}, THIRD)
