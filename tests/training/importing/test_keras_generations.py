"""Models as the tutorials of Keras 2 and Keras 3 build them."""

import json
import zipfile

import h5py
import numpy as np
import pytest

from mlpserve_training.backend import keras, tf
from tests.training.importing.cars import CARS, MPG, NEW

# isort: split
import tf_keras

pytestmark = pytest.mark.filterwarnings("ignore")

NUMBERS = CARS[["weight", "Model Year", "cylinders"]].astype(np.float32)
FEATURES = ("--features", ",".join(NUMBERS))


def save(model, path):
    exports = isinstance(model, keras.Model) and not path.suffix
    model.export(path, verbose=False) if exports else model.save(path)
    return path


@pytest.fixture(scope="module")
def tutorial():
    """An adapted Normalization, a regulariser, optimiser slots, and no declared input."""
    layers = tf_keras.layers
    scale = layers.Normalization(axis=-1)
    scale.adapt(NUMBERS.to_numpy())
    hidden = layers.Dense(8, "swish", kernel_regularizer=tf_keras.regularizers.l2(0.01))
    model = tf_keras.Sequential([scale, hidden, layers.Dropout(0.1), layers.Dense(1)])
    model.compile(tf_keras.optimizers.legacy.Adam(0.1), "mae")
    model.train_on_batch(NUMBERS.to_numpy(), MPG)
    return model


@pytest.mark.parametrize("file", ["saved", "m.h5", "m.keras"])
def test_the_keras_2_regression_tutorial(importer, assert_served, tutorial, tmp_path, file):
    record = importer(save(tutorial, tmp_path / file))
    assert_served(
        record, NUMBERS.set_axis(["c1", "c2", "c3"], axis=1), tutorial(NUMBERS.to_numpy())
    )


def test_a_sequential_model_as_keras_2_1_wrote_it(importer, assert_served, tmp_path):
    layers = tf_keras.layers
    model = tf_keras.Sequential([layers.Dense(4, input_dim=3), layers.Dense(1)])
    with h5py.File(save(model, tmp_path / "m.h5"), "r+") as file:
        listed = json.loads(file.attrs["model_config"])["config"]["layers"][1:]
        for layer in listed:
            settings = {"scale": 1.0, "mode": "fan_avg", "distribution": "uniform", "seed": None}
            layer["config"]["kernel_initializer"] = {
                "class_name": "VarianceScaling",
                "config": settings,
            }
        config = {"class_name": "Sequential", "config": listed}
        file.attrs["model_config"] = np.bytes_(json.dumps(config))
        file.attrs["keras_version"] = np.bytes_("2.1.5")
    assert_served(importer(tmp_path / "m.h5", *FEATURES), NUMBERS, model(NUMBERS.to_numpy()))


@pytest.mark.parametrize("slash", ["/", "\\"])
def test_an_archive_as_keras_2_13_wrote_it(importer, tmp_path, slash):
    hidden = [tf_keras.layers.Dense(3, "tanh") for _ in range(6)]
    model = tf_keras.Sequential([tf_keras.Input((3,)), *hidden, tf_keras.layers.Dense(1)])
    with zipfile.ZipFile(save(model, tmp_path / "new.keras")) as archive:
        members = {name: archive.read(name) for name in ("config.json", "metadata.json")}
    with h5py.File(tmp_path / "model.weights.h5", "w") as file:
        for number, layer in enumerate(model.layers):
            name = f"dense_{2 * number}".removesuffix("_0")
            for place, values in enumerate(layer.get_weights()):
                file[f"_layer_checkpoint_dependencies{slash}{name}/vars/{place}"] = values
    with zipfile.ZipFile(tmp_path / "m.keras", "w") as archive:
        archive.write(tmp_path / "model.weights.h5", "model.weights.h5")
        for name, content in members.items():
            archive.writestr(name, content)
    importer(tmp_path / "m.keras")
    rows = np.random.default_rng(0).normal(size=(9, 3))
    assert importer.predict(rows) == pytest.approx(model(rows).numpy().ravel(), abs=1e-5)


def with_lookups(library):
    layers = library.layers
    kinds = {"weight": "float32", "origin": "string", "fuel": "string", "cylinders": "int64"}
    inputs = {name: library.Input((1,), name=name, dtype=kind) for name, kind in kinds.items()}
    scale, origin = layers.Normalization(), layers.StringLookup()
    scale.adapt(CARS[["weight"]].to_numpy())
    origin.adapt(CARS.origin.tolist())
    fuel = layers.StringLookup(vocabulary=["petrol", "diesel", "USA"], mask_token="")
    parts = [
        scale(inputs["weight"]) * 2 + 1,
        layers.Discretization([2500.0, 3000.0], output_mode="one_hot")(inputs["weight"]),
        layers.CategoryEncoding(origin.vocabulary_size())(origin(inputs["origin"])),
        layers.Flatten()(layers.Embedding(5, 2)(fuel(inputs["fuel"]))),
        layers.IntegerLookup(vocabulary=[4, 6, 8], output_mode="multi_hot")(inputs["cylinders"]),
    ]
    return library.Model(inputs, layers.Dense(1)(layers.Concatenate()(parts)))


@pytest.mark.parametrize(
    ("library", "file"),
    [
        (tf_keras, "saved"),
        (tf_keras, "m.keras"),
        (keras, "saved"),
        (keras, "m.keras"),
    ],
    ids=lambda value: getattr(value, "__name__", value),
)
def test_an_input_for_each_column_with_lookups(importer, assert_served, tmp_path, library, file):
    model, rows = with_lookups(library), NEW.drop(columns="Model Year")
    record = importer(save(model, tmp_path / file))
    levels = {feature["name"]: {*feature.get("levels", ())} for feature in record["features"]}
    expected = {name: {*map(str, CARS[name])} for name in ("origin", "fuel", "cylinders")}
    assert levels == expected | {"weight": set()}
    rows.iloc[0, rows.columns.get_loc("fuel")] = ""
    answers = model({name: tf.constant(rows[[name]].to_numpy()) for name in rows})
    assert_served(record, rows, answers)


def test_a_vocabulary_file_is_never_read(importer, tmp_path):
    (tmp_path / "words.txt").write_text("a\nb\n")
    text = tf_keras.Input((1,), dtype="string")
    lookup = tf_keras.layers.StringLookup(
        vocabulary=str(tmp_path / "words.txt"), output_mode="one_hot"
    )
    model = tf_keras.Model(text, tf_keras.layers.Dense(1)(lookup(text)))
    importer.refuses("InitializeTableFromTextFile", save(model, tmp_path / "saved"))
    importer.refuses("vocabulary from another file", save(model, tmp_path / "m.h5"))


def test_keras_2_cannot_name_a_function_that_touches_files(importer, tmp_path):
    rows = tf_keras.Input((3,))
    path = save(tf_keras.Model(rows, tf_keras.layers.Dense(1)(rows[:, 1:] * 2)), tmp_path / "m.h5")
    with h5py.File(path, "r+") as file:
        config = file.attrs["model_config"]
        file.attrs["model_config"] = config.replace('"math.multiply"', '"io.read_file"')
    importer.refuses('holds "io.read_file"', path)


def test_an_archive_cannot_hold_a_path_that_leaves_its_folder(importer, tutorial, tmp_path):
    with zipfile.ZipFile(save(tutorial, tmp_path / "m.keras"), "a") as archive:
        archive.writestr("assets/../../vocabulary.txt", "a")
    importer.refuses("and no more", tmp_path / "m.keras")
