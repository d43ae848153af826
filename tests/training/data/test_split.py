from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import train_test_split

from mlpserve.errors import InvalidInput
from mlpserve_training.data import DataRecipe, prepare
from mlpserve_training.data.dataset import Part
from mlpserve_training.data.split import folds, holdout


def table(rows, **columns):
    return pl.DataFrame({"x": np.sin(np.arange(rows)), **columns, "y": np.arange(rows)})


def split(frame, seed=0, **recipe):
    dataset = prepare(frame, DataRecipe(target="y", **recipe), seed)
    return [part.target.astype(int).tolist() for part in (dataset.train, dataset.test)]


def part(groups):
    return Part(np.zeros((len(groups), 1)), np.zeros(len(groups)), np.array(groups))


def test_scikit_learns_split():
    expected = train_test_split([*range(475)], test_size=0.25, random_state=0)
    assert split(table(475), seed=9, split_seed=0, test_fraction=0.25) == expected


def test_kerass_boston_split():
    order = np.arange(506)
    np.random.RandomState(113).shuffle(order)
    assert split(table(506), shuffle="keras", split_seed=113) == [
        order[:404].tolist(),
        order[404:].tolist(),
    ]


def test_listed_rows_and_no_test_rows():
    assert split(table(8), test_rows=[1, 6]) == [[0, 2, 3, 4, 5, 7], [1, 6]]
    assert split(table(8), test_fraction=0) == [[*range(8)], []]


def test_the_seed_changes_the_split():
    assert split(table(50), seed=1) == split(table(50), seed=1) != split(table(50), seed=2)


def test_duplicates_stay_together_unless_freed():
    frame = pl.concat([table(50)] * 3).with_row_index("id")
    train, test = split(frame)
    assert len(test) == 30
    assert not set(train) & set(test)
    train, test = split(frame, duplicates="free")
    assert set(train) & set(test)


def test_time_orders_the_split_and_a_moment_stays_whole():
    days = [date(2020, 3, 1) - timedelta(row // 3) for row in range(30)]
    train, test = split(table(30, day=days), test_fraction=0.22)
    assert (test, train[:3]) == ([3, 4, 5, 0, 1, 2], [27, 28, 29])
    assert split(table(30, born=days)) == split(table(30))
    assert split(table(30, year=2030 - np.arange(30)), time="year")[1] == [5, 4, 3, 2, 1, 0]


def test_groups():
    train, test = split(table(100, site=np.arange(100) % 10), group="site")
    assert len(test) == 20
    assert not {row % 10 for row in train} & {row % 10 for row in test}


def test_a_separate_test_table(tmp_path):
    (path := tmp_path / "test.csv").write_text("Y;KIND;X\n100;Q;0,5\n101;new;\n")
    frame = table(10, kind=["p", "q"] * 5)
    dataset = prepare(frame, DataRecipe(target="y", test_table=str(path)), 0)
    assert len(dataset.train) == 10
    np.testing.assert_array_equal(dataset.test.features, [[0.5, 1], [np.nan, -1]])
    assert dataset.schema.features[0].nullable


def test_holdout_of_the_last_rows_is_kerass():
    fit, held = holdout(part([0] * 404), "random", 0.2, 0, last=True)
    assert (fit.tolist(), held.tolist()) == ([*range(323)], [*range(323, 404)])


GROUPS = st.lists(st.integers(0, 12), min_size=4, max_size=60).filter(lambda g: len(set(g)) > 3)


@given(GROUPS, st.sampled_from(["random", "ordered"]), st.floats(0.01, 0.99))
def test_every_split_keeps_groups_whole(groups, kind, share):
    rows = part(sorted(groups) if kind == "ordered" else groups)
    pairs = folds(rows.groups, kind, 3, 0)
    for fit, held in [*pairs, holdout(rows, kind, share, 0)]:
        assert len(fit)
        assert len(held)
        assert not set(rows.groups[fit]) & set(rows.groups[held])
        assert fit.max() < held.min() if kind == "ordered" else len(fit) + len(held) == len(rows)
    if kind == "random":
        assert sorted(np.concatenate([held for _, held in pairs])) == [*range(len(rows))]


def test_too_few_groups():
    with pytest.raises(InvalidInput, match="too few rows to split"):
        folds(part([1, 1, 2]).groups, "random", 3, 0)
