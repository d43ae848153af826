"""Mending a private copy of a file that Keras 2 wrote, but that its last release cannot load."""

import io
import json
import re
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import h5py

_WEIGHTS = "model.weights.h5"
_OLD_LAYERS = "_layer_checkpoint_dependencies"
_ASSETS = "assets/"


def repair_hdf5(path: Path) -> None:
    with h5py.File(path, "r+") as file:
        file.attrs["model_config"] = _with_width(file.attrs["model_config"], file, "/mean:0")


def repair_archive(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    mended = io.BytesIO()
    with h5py.File(io.BytesIO(members[_WEIGHTS])) as old, h5py.File(mended, "w") as new:
        paths = _current_paths(_names(old))
        for name in _names(old):
            if isinstance(old[name], h5py.Dataset):
                old.copy(name, new, paths[_slashed(name)])
        new.require_group("vars")  # the model's own weights, of which there are usually none
        config = _with_width(members["config.json"], new, "/normalization/vars/0")
    members |= {_WEIGHTS: mended.getvalue(), "config.json": config.encode()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            if name.startswith(_ASSETS):
                layer, _, file = name.removeprefix(_ASSETS).rpartition("/")
                name = f"{_ASSETS}{paths[layer]}/{file}"
            archive.writestr(name, content)


def _with_width(config: str | bytes, weights: h5py.File, mean: str) -> str:
    """A model that starts with an adapted Normalization, and declares no input, is saved with an
    input of `[None, None]`. The layer's means show the width.
    """
    text = json.dumps(json.loads(config))
    shapes = [weights[name].shape for name in _names(weights) if name.endswith(mean)]
    if not shapes or len(shapes[0]) != 1:
        return text
    return re.sub(r'(input_shape": [^\[]*\[null, )null]', rf"\g<1>{shapes[0][0]}]", text)


def _current_paths(names: Iterable[str]) -> dict[str, str]:
    """Where each weight or group belongs now.

    Keras 2.13 kept the layers under another name, and counted those with weights twice, so its
    `dense`, `dense_2` and `dense_4` are now `dense`, `dense_1` and `dense_2`.
    """
    parts = [_slashed(name).split("/") for name in names]
    groups = {(*one[:depth],) for one in parts for depth in range(1, len(one) + 1)}
    paths: dict[tuple[str, ...], str] = {(): ""}
    counts: dict[tuple[Any, ...], int] = {}
    for group in sorted(groups, key=lambda one: (len(one), len(one[-1]), one[-1])):
        parent, name = group[:-1], group[-1]
        if parent[-1:] == (_OLD_LAYERS,):
            kind = re.sub(r"_\d+$", "", name)
            count = counts[parent, kind] = counts.get((parent, kind), -1) + 1
            name = f"{kind}_{count}" if count else kind
        paths[group] = f"{paths[parent]}/{'layers' if name == _OLD_LAYERS else name}".lstrip("/")
    return {"/".join(group): path for group, path in paths.items()}


def _slashed(name: str) -> str:
    """On Windows, Keras 2 joined the names with backslashes."""
    return name.replace("\\", "/")


def _names(file: h5py.File) -> list[str]:
    names: list[str] = []
    file.visit(names.append)
    return names
