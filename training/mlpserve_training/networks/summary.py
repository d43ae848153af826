"""A layer as the report describes it. Imports no TensorFlow."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LayerSummary:
    name: str  # such as "dense", "dropout 0.25" or "numeric embedding"
    units: int  # the width of its output, in one member
    parameters: int  # in all members together
    activation: str = ""
