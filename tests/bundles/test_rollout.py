import shutil

import pytest

from mlpserve.bundles.rollout import canary, promote, rollback
from mlpserve.bundles.store import LIVE, Canary, Live, Store
from mlpserve.errors import InvalidBundle, InvalidInput, ModelNotFound
from mlpserve.features.kinds import Category, Number
from tests.support.bundles import NUMERIC, publish

SPEED, DENSITY, ANGLE = NUMERIC.features


def having(*features, **fields):
    return NUMERIC.model_validate(dict(NUMERIC.model_dump(), features=features, **fields))


@pytest.fixture
def store(tmp_path):
    for _ in range(3):
        publish(tmp_path, "wind")
    return Store(tmp_path)


def test_rollback_retraces_the_promotions(store):
    assert [promote(store, "wind", version).version for version in (3, 3, 2)] == [3, 3, 2]
    assert [rollback(store, "wind").version for _ in range(2)] == [3, 1]
    with pytest.raises(InvalidInput, match="was live before 1"):
        rollback(store, "wind")
    assert store.live("wind") == Live(version=1)


def test_rollback_ends_a_canary_first(store):
    promote(store, "wind", 2)
    canary(store, "wind", 3, 0.25)
    assert store.live("wind") == Live(
        version=2, previous=(1,), canary=Canary(version=3, share=0.25)
    )
    assert rollback(store, "wind") == Live(version=2, previous=(1,))


def test_promotion_ends_a_canary(store):
    canary(store, "wind", 3, 0.25)
    assert promote(store, "wind", 3) == Live(version=3, previous=(1,))


@pytest.mark.parametrize(
    ("version", "share", "message"),
    [(1, 0.5, "already live"), *((2, s, "a share above 0") for s in (0, 1, 10, float("nan")))],
)
def test_canary_refusals(store, version, share, message):
    with pytest.raises(InvalidInput, match=message):
        canary(store, "wind", version, share)
    assert store.live("wind") == Live(version=1)


def test_a_broken_or_absent_version_never_takes_traffic_even_by_force(store):
    (store.path("wind", 2) / "model.onnx").write_bytes(b"")
    for version, error in ((2, InvalidBundle), (9, ModelNotFound)):
        with pytest.raises(error):
            promote(store, "wind", version, force=True)
        with pytest.raises(error):
            canary(store, "wind", version, 0.1, force=True)
    assert store.live("wind") == Live(version=1)


def test_rollback_to_a_deleted_version_changes_nothing(store):
    live = promote(store, "wind", 2)
    shutil.rmtree(store.path("wind", 1))
    with pytest.raises(ModelNotFound, match="no version 1"):
        rollback(store, "wind")
    assert store.live("wind") == live


def test_an_unknown_model_is_not_created(store):
    with pytest.raises(ModelNotFound):
        rollback(store, "other")
    with pytest.raises(ModelNotFound):
        promote(store, "other", 1)
    assert not (store.root / "other").exists()


def test_a_broken_live_version_can_be_replaced(store):
    (store.path("wind", 1) / "manifest.json").unlink()
    assert promote(store, "wind", 2).version == 2


def test_only_force_overwrites_a_damaged_live_file(store):
    (store.root / "wind" / LIVE).write_text("{")
    with pytest.raises(InvalidBundle):
        promote(store, "wind", 2)
    assert promote(store, "wind", 2, force=True) == store.live("wind") == Live(version=2)


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        (having(SPEED, DENSITY), '"angle" is gone'),
        (having(SPEED, DENSITY, ANGLE, Number(name="height")), '"height" is new'),
        (having(SPEED, ANGLE, DENSITY), "another order"),
        (having(SPEED, DENSITY, Category(name="angle", levels=("a",))), "is a category"),
        (having(SPEED, Number(name="density"), ANGLE), "no longer takes null"),
        (having(Number(name="speed", minimum=0, maximum=50), DENSITY, ANGLE), "narrower limits"),
        (having(SPEED, DENSITY, ANGLE, target="price"), 'predicts "price"'),
        (having(SPEED, DENSITY, ANGLE, unused=()), '"id" would be refused'),
    ],
)
def test_a_change_that_would_break_callers_needs_force(store, schema, message):
    publish(store.root, "wind", schema)
    with pytest.raises(InvalidInput, match=message):
        promote(store, "wind", 4)
    with pytest.raises(InvalidInput, match=message):
        canary(store, "wind", 4, 0.1)
    assert store.live("wind") == Live(version=1)
    assert promote(store, "wind", 4, force=True).version == 4


def test_gaining_intervals_is_safe_and_losing_them_needs_force(store):
    publish(store.root, "wind", intervals=True)
    promote(store, "wind", 4)
    with pytest.raises(InvalidInput, match='"lower" is gone'):
        rollback(store, "wind")
    assert rollback(store, "wind", force=True).version == 1


def test_a_category_that_stops_taking_numbers_needs_force(tmp_path):
    for levels in (("1", "2"), ("1", "2", "3a")):
        publish(tmp_path, "wind", having(SPEED, Category(name="zone", levels=levels)))
    with pytest.raises(InvalidInput, match='"zone" no longer takes numbers'):
        promote(Store(tmp_path), "wind", 2)
