import json
import subprocess
import sys
import warnings
import zipfile
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
from tensorflow.core.protobuf import saved_model_pb2

from mlpserve.errors import MissingExtra, TrainingFailed
from mlpserve_training.backend import keras, tf
from mlpserve_training.importing import pipeline
from mlpserve_training.importing.readers import from_keras

layers = keras.layers

ROWS = np.random.default_rng(0).normal([5000, -300, 2], [40, 5, 1], (50, 3)).astype(np.float32)


def save(model, path):
    with warnings.catch_warnings(action="ignore"):
        model.save(path) if path.suffix else model.export(path, verbose=False)
    return path


def small(*middle):
    return keras.Sequential([keras.Input((3,)), layers.Dense(2), *middle, layers.Dense(1)])


def edit(path, change):
    """Apply `change` to the list of layers in a saved model's description."""

    def changed(text):
        description = json.loads(text)
        change(description["config"]["layers"])
        return json.dumps(description)

    if path.suffix == ".h5":
        with h5py.File(path, "r+") as file:
            file.attrs["model_config"] = changed(file.attrs["model_config"])
        return path
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, changed(content) if name == "config.json" else content)
    return path


def saved_function(path, function):
    module = tf.Module()
    module.weights = tf.Variable([[1.0], [2.0], [3.0]])
    spec = tf.TensorSpec([None, 3], name="rows")
    serve = tf.function(lambda rows: function(rows @ module.weights), autograph=False)
    tf.saved_model.save(module, path, signatures=serve.get_concrete_function(spec))
    return path


@pytest.fixture(scope="module")
def scaled():
    """Features with large offsets, and a target far from 0 and 1, both scaled inside the model."""
    keras.utils.set_random_seed(0)
    scale, unscale = layers.Normalization(), layers.Normalization(invert=True)
    scale.adapt(ROWS)
    unscale.adapt(ROWS[:, :1] * 20)
    hidden = [layers.Dense(8, "gelu"), layers.BatchNormalization(), layers.Dropout(0.5)]
    model = keras.Sequential([keras.Input((3,)), scale, *hidden, layers.Dense(1), unscale])
    model.compile("adam", "mse")
    return model


@pytest.mark.parametrize("file", ["m.keras", "m.h5", "saved"])
def test_every_format_keeps_its_normalisation_in_both_directions(importer, scaled, tmp_path, file):
    expected = scaled(ROWS).numpy().ravel()
    assert 90_000 < expected.mean() < 110_000 and expected.std() > 50
    importer(save(scaled, tmp_path / file))
    assert importer.predict(ROWS) == pytest.approx(expected, abs=0.1)
    assert importer.predict(ROWS[:1]) == pytest.approx(expected[:1], abs=0.1)


def test_an_hdf5_file_with_the_keras_ending(importer, tmp_path):
    path = save(small(), tmp_path / "m.h5").rename(tmp_path / "m.keras")
    assert importer(path)["provenance"]["format"] == "Keras HDF5"


def test_a_functional_model_with_arithmetic_a_fixed_batch_and_two_outputs(importer, tmp_path):
    rows = keras.Input((3,), batch_size=4)
    price = layers.Dense(1, name="price")(rows[:, 1:] * 2 + 1)
    model = keras.Model(rows, [layers.Dense(1, name="other")(rows), price])
    path = save(model, tmp_path / "m.keras")
    importer.refuses("--output names the prediction", path)
    importer(path, "--output", "price")
    assert importer.predict(ROWS[:3]) == pytest.approx(model(ROWS[:4])[1][:3, 0].numpy(), abs=1e-3)


def test_a_conversion_that_changes_the_answers_is_not_published(importer, scaled, tmp_path):
    source = from_keras.read(save(scaled, tmp_path / "m.keras"), "Keras", None)

    def differs_near_real_rows(feed):
        (rows,) = feed.values()
        return source.original(feed) + 10 * (np.abs(rows - ROWS.mean(axis=0)) < 5).all(axis=1)

    with pytest.raises(TrainingFailed, match="disagrees with the Keras model"):
        pipeline.publish(replace(source, original=differs_near_real_rows), importer.store, "m")
    assert importer.store.names() == []


PRIVATE_NAMES = [
    ("tensorflow.python.framework.convert_to_constants", "convert_variables_to_constants_v2"),
    ("tensorflow.core.protobuf.saved_model_pb2", "SavedModel"),
]


@pytest.mark.parametrize(("module", "name"), PRIVATE_NAMES)
@pytest.mark.parametrize("moved", ["module", "name"])
def test_a_private_name_that_moved_is_reported(
    importer, tmp_path, monkeypatch, module, name, moved
):
    path = saved_function(tmp_path / "saved", tf.identity)
    if moved == "module":
        monkeypatch.setitem(sys.modules, module, None)
    else:
        monkeypatch.delattr(sys.modules[module], name)
    with pytest.raises(MissingExtra, match=f"needs {module}.{name}, which TensorFlow .* lacks"):
        importer(path)
    assert importer.store.names() == []


def test_training_and_the_readers_load_without_the_private_names():
    modules = [*dict(PRIVATE_NAMES), "tensorflow.compiler.tf2xla.ops.gen_xla_ops"]
    code = f"""
import sys, mlpserve_training.backend
sys.modules |= dict.fromkeys({modules})
import mlpserve_training.pipeline, mlpserve_training.search.training
from mlpserve_training.importing.readers import from_keras, from_saved_model
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


def test_an_inversion_that_an_old_keras_failed_to_save_is_refused(importer, scaled, tmp_path):
    path = edit(save(scaled, tmp_path / "m.h5"), lambda found: found[-1]["config"].pop("invert"))
    importer.refuses("did not save its `invert` setting", path)


@pytest.mark.parametrize("file", ["m.keras", "m.h5"])
def test_a_lambda_is_refused_without_being_run(importer, tmp_path, file):
    marker = str(tmp_path / "ran")
    layer = layers.Lambda(lambda x, marker=marker: (open(marker, "w").close(), x)[1])  # noqa: PTH123
    path = save(small(keras.Sequential([layer])), tmp_path / file)
    Path(marker).unlink()
    importer.refuses('holds "Lambda"', path)
    assert not Path(marker).exists()


@pytest.mark.parametrize("file", ["m.keras", "m.h5"])
def test_a_custom_layer_is_refused(importer, tmp_path, file):
    class Twice(layers.Layer):
        def call(self, x):
            return 2 * x

    importer.refuses('holds "Twice"', save(small(Twice()), tmp_path / file))


@pytest.mark.parametrize(
    "part",
    [
        {"module": "math", "class_name": "function", "config": "tanh"},
        {"module": "builtins", "class_name": "function", "config": "print"},
        {"module": "keras.layers", "class_name": "TFSMLayer", "config": {"filepath": "absent"}},
        {"module": "keras.layers", "class_name": "Dense", "registered_name": "own", "config": {}},
    ],
)
def test_no_setting_can_name_other_code(importer, tmp_path, part):
    path = save(small(), tmp_path / "m.keras")
    edit(path, lambda found: found[1]["config"].update(activation=part))
    importer.refuses("not among the built-in Keras parts", path)


@pytest.mark.parametrize("way", ["storage", "link"])
def test_weights_cannot_come_from_another_file(importer, tmp_path, way):
    path, other = save(small(), tmp_path / "m.h5"), str(tmp_path / "other")
    with h5py.File(path, "r+") as file:
        names = []
        file.visit(names.append)
        kernel = next(name for name in names if name.endswith("kernel"))
        values = file.pop(kernel)[:]
        if way == "storage":
            file.create_dataset(kernel, data=values, external=[(other, 0, values.nbytes)])
        else:
            with h5py.File(other, "w") as second:
                second["kernel"] = values
            file[kernel] = h5py.ExternalLink(other, "kernel")
    importer.refuses("(?i)external", path)


def test_other_keras_files_that_cannot_be_served(importer, tmp_path):
    classifier = small()
    classifier.compile("adam", keras.losses.BinaryCrossentropy(from_logits=True))
    importer.refuses("is a classifier", save(classifier, tmp_path / "c.keras"))
    classifier.save_weights(tmp_path / "m.weights.h5")
    importer.refuses("weights but no layers", tmp_path / "m.weights.h5")
    unbuilt = keras.Sequential([layers.Dense(1)])
    importer.refuses("before it was built", save(unbuilt, tmp_path / "unbuilt.keras"))
    cut = save(small(), tmp_path / "cut.keras")
    cut.write_bytes(cut.read_bytes()[:2000])
    importer.refuses("cannot be read as a Keras model", cut)


def test_a_plain_saved_model_named_by_its_file(importer, tmp_path):
    importer(saved_function(tmp_path / "saved", lambda y: y[:, 0] + 1) / "saved_model.pb")
    assert importer.predict([[1, 1, 1]]) == [7]


@pytest.mark.parametrize(
    ("operator", "touch"),
    [
        ("WriteFile", lambda path, y: tf.io.write_file(path, "written")),
        ("ReadFile", lambda path, y: tf.io.read_file(path)),
        ("PrintV2", lambda path, y: tf.print(y, output_stream=f"file://{path}")),
        ("EagerPyFunc", lambda path, y: tf.py_function(Path(path).touch, [], [])),
        (
            "SaveV2",
            lambda path, y: tf.raw_ops.SaveV2(
                prefix=path, tensor_names=["y"], shape_and_slices=[""], tensors=[y]
            ),
        ),
    ],
)
def test_a_saved_model_cannot_touch_files_or_run_python(importer, tmp_path, operator, touch):
    @tf.function(autograph=False)
    def nested(y):
        touch(str(tmp_path / "marker"), y)
        return y

    importer.refuses(f'"{operator}"', saved_function(tmp_path / "saved", nested))
    assert not list(tmp_path.glob("marker*"))


def test_a_saved_model_cannot_call_its_own_checkpoint_writer(importer, tmp_path):
    file = saved_function(tmp_path / "saved", tf.identity) / "saved_model.pb"
    saved = saved_model_pb2.SavedModel.FromString(file.read_bytes())
    functions = saved.meta_graphs[0].graph_def.library.function
    writer = next(f for f in functions if "traced_save" in f.signature.name)
    for node in (node for function in functions for node in function.node_def):
        if node.op == "StatefulPartitionedCall":
            node.attr["f"].func.name = writer.signature.name
    file.write_bytes(saved.SerializeToString())
    importer.refuses('cannot be imported .*"SaveV2"', file)


def test_a_damaged_saved_model(importer, tmp_path):
    path = saved_function(tmp_path / "saved", tf.identity)
    (path / "variables" / "variables.index").unlink()
    importer.refuses("cannot be read as a SavedModel", path)
    (path / "saved_model.pb").write_bytes(b"not a model")
    importer.refuses("cannot be read as a SavedModel", path)
