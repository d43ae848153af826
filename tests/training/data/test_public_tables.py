"""Real tables, as people saved them."""

import numpy as np
import pytest

from mlpserve.errors import InvalidInput
from mlpserve.tables import ReadOptions, read_table
from mlpserve_training.data import DataRecipe, prepare


@pytest.fixture
def prepared(data):
    return lambda file, target, **recipe: prepare(
        data / file, DataRecipe(target=target, **recipe), 0
    )


def ignored(dataset):
    return [decision.column for decision in dataset.decisions if decision.role == "ignored"]


@pytest.mark.parametrize(
    ("file", "target"),
    [
        *(
            (f"accuracy/{name}.csv", "target")
            for name in ("airfoil", "concrete", "energy", "kin8nm", "power", "yacht")
        ),
        ("accuracy/insurance.csv", "charges"),
        ("accuracy/california_housing.csv", "median_house_value"),
        ("reference/BostonHousing.csv", "medv"),
        ("reference/abalone.data", "c9"),
        ("reference/winequalityN.csv", "quality"),
        ("reference/powerproduction.csv", "power"),
    ],
)
def test_clean_tables_draw_no_false_alarm(prepared, file, target):
    dataset = prepared(file, target)
    assert (dataset.schema.unused, dataset.cautions, dataset.split) == ((), (), "random")
    assert len(dataset.train) + len(dataset.test) == dataset.rows_read


def test_wind_scada(prepared):
    arguments = ("field/wind_scada_T1.csv", "LV ActivePower (kW)")
    with pytest.raises(InvalidInput, match=r'line 474, column "Theoretical.*"1417.5 1932394557"'):
        prepared(*arguments)
    dataset = prepared(*arguments, damaged="missing")
    assert (dataset.split, dataset.schema.unused, dataset.rows_read) == (
        "ordered",
        (),
        50_530,
    )
    # The file is in time order, so dates read day-first leave its rows as they are.
    assert (np.diff(np.concatenate([dataset.train.groups, dataset.test.groups])) > 0).all()


def test_bike_hour(prepared):
    with pytest.raises(InvalidInput, match='"casual" and "registered" reproduce the target'):
        prepared("field/bike_hour.csv", "cnt")
    dataset = prepared("field/bike_hour.csv", "cnt", drop=["casual", "registered"])
    assert (ignored(dataset), dataset.split) == (
        ["instant", "yr", "casual", "registered"],
        "ordered",
    )


def test_ames(prepared):
    dataset = prepared("field/ames_housing.csv", "SalePrice")
    assert len(dataset.train) + len(dataset.test) == 2930
    assert ignored(dataset) == ["c1", "Order", "PID"]
    assert "None" in dataset.schema.features[dataset.schema.names.index("Mas Vnr Type")].levels


def test_air_quality(prepared):
    with pytest.raises(InvalidInput, match="--missing -200"):
        prepared("messy/AirQualityUCI.csv", "T")
    dataset = prepared("messy/AirQualityUCI.csv", "T", missing=["-200"])
    assert (dataset.rows_read, len(dataset.decisions)) == (9357, 15)
    assert "Dropped 2 empty columns." in dataset.notes
    assert (dataset.train.target[0], np.nanmin(dataset.train.features) >= 0) == (13.6, True)


def test_white_wine(prepared):
    dataset = prepared("messy/winequality-white.csv", "quality", test_fraction=0)
    assert dataset.train.features.shape == (4898, 11)
    assert dataset.train.features[0, 7] == 1.001


def test_aligned_housing_equals_boston(prepared):
    aligned, clean = (
        prepared("messy/housing.data", "c14"),
        prepared("reference/BostonHousing.csv", "medv"),
    )
    np.testing.assert_array_equal(aligned.train.features, clean.train.features)
    np.testing.assert_array_equal(aligned.test.target, clean.test.target)


def test_seoul(prepared, data):
    dataset = prepared("messy/SeoulBikeData.csv", "Rented Bike Count")
    assert (dataset.rows_read, dataset.split) == (8760, "ordered")
    assert "Temperature(°C)" in dataset.schema.names
    days = read_table(data / "messy/SeoulBikeData.csv").read_times("Date").array
    assert set(np.diff(days)) == {0, 86_400}


def test_energy_workbook(prepared):
    dataset = prepared("messy/ENB2012_data.xlsx", "Y1")
    assert (dataset.rows_read, len(dataset.decisions)) == (768, 10)


def test_algerian_fires(prepared, data):
    file = "messy/Algerian_forest_fires_dataset_UPDATE.csv"
    with pytest.raises(InvalidInput, match=r"(?s)line 126: .*line 127: .*line 171: "):
        prepared(file, "FWI")
    assert prepared(file, "FWI", damaged="missing").rows_read == 243
    assert read_table(data / file, ReadOptions(damaged="missing")).names[4] == "RH"
