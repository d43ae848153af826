"""A recipe: every choice that goes into a model, as TOML states it. Imports no TensorFlow."""

from typing import Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from mlpserve.base.frozen import Frozen
from mlpserve_training.recipe.data_section import Condition, DataRecipe

Activation = Literal["linear", "relu", "sigmoid", "tanh", "elu", "selu", "swish"]
Preset = Literal["fast", "default", "best"]
InitialiserName = Literal[
    "glorot_uniform",
    "glorot_normal",
    "he_uniform",
    "he_normal",
    "lecun_uniform",
    "lecun_normal",
    "normal",
    "uniform",
    "zeros",
    "ones",
]

MAX_UNITS = 8192
MAX_LAYERS = 32


class Distribution(Frozen):
    """Initial weights drawn from a stated distribution."""

    uniform: tuple[float, float] | None = Field(None, description="The lowest and the highest.")
    normal: tuple[float, float] | None = Field(
        None, description="The mean and the standard deviation."
    )

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.uniform is None) == (self.normal is None):
            raise ValueError("needs either uniform or normal")
        if self.uniform and self.uniform[0] > self.uniform[1]:
            raise ValueError("uniform needs its lowest value first")
        if self.normal and self.normal[1] < 0:
            raise ValueError("normal needs a deviation of 0 or more")
        return self


Initialiser = InitialiserName | Distribution


class Preprocessing(Frozen):
    """How values reach the network. Missing numbers become the median; categories are one-hot."""

    scaling: Literal["none", "standard", "minmax", "robust"] = Field(
        "standard", description="How numbers are scaled; robust uses the median and quartiles."
    )
    target_scaling: Literal["none", "standard"] = Field(
        "standard", description="How the target is scaled for fitting."
    )
    log_target: bool = Field(
        False, description="Fit the logarithm of a target that is not negative."
    )


class Output(Frozen):
    """The last layer: one linear unit."""

    kernel: Initialiser = Field("glorot_uniform", description="The initialiser of its weights.")
    bias: Initialiser = Field("zeros", description="The initialiser of its biases.")


class Layer(Output):
    """One dense layer."""

    units: int = Field(ge=1, le=MAX_UNITS, description="Its width.")
    activation: Activation = Field("relu", description="Its activation.")
    dropout: float = Field(0, ge=0, lt=1, description="The share of outputs dropped in training.")


class Network(Frozen):
    """A network of your own, in place of the default model."""

    layers: tuple[Layer, ...] = Field(
        max_length=MAX_LAYERS, description="The hidden layers; `[]` is the perceptron."
    )
    output: Output = Field(Output(), description="The last layer.")


class Fitting(Frozen):
    """How a network of your own is fitted. Other optimiser settings are Keras's defaults."""

    loss: Literal["mse", "mae", "huber"] = Field("mse", description="What is minimised.")
    huber_delta: PositiveFloat = Field(
        1.0, description="Where Huber's loss turns linear, in the target's (or its log's) units."
    )
    optimiser: Literal["sgd", "rmsprop", "adam", "adamw"] = Field(
        "adam", description="How weights are updated."
    )
    rate: PositiveFloat = Field(0.001, description="The learning rate.")
    momentum: float = Field(0, ge=0, lt=1, description="The momentum of sgd.")
    weight_decay: float = Field(0.004, ge=0, description="The weight decay of adamw.")
    batch_size: PositiveInt = Field(32, description="Rows in a step.")
    epochs: int = Field(200, ge=1, le=1_000_000, description="The most passes over the rows.")
    validation_fraction: float = Field(
        0.2, ge=0, lt=1, description="The share of training rows held out for validation."
    )
    validation: Literal["random", "last"] = Field(
        "random",
        description="`random` follows the split's kind; `last` takes the last rows, as Keras does.",
    )
    patience: PositiveInt | None = Field(
        None, description="Stop after this many epochs without a lower validation loss."
    )
    keep: Literal["best", "last"] = Field(
        "best", description="Which epoch's weights to keep. With no validation rows, the last."
    )

    @model_validator(mode="after")
    def _can_validate(self) -> Self:
        if self.patience and not self.validation_fraction:
            raise ValueError("patience needs a validation_fraction above 0")
        return self


class Limits(Frozen):
    """A range; either end may be left open."""

    minimum: float | None = Field(None, description="The lowest value.")
    maximum: float | None = Field(None, description="The highest value.")

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.minimum is not None and self.maximum is not None and self.minimum > self.maximum:
            raise ValueError("minimum is above maximum")
        return self


class Rule(Frozen):
    """A fixed answer for some rows."""

    when: tuple[Condition, ...] = Field(min_length=1, description="Conditions that must all hold.")
    predict: float = Field(description="The answer, and both ends of its interval.")


class Serving(Frozen):
    """What callers may send and what they get back. Bounds and rules are part of each export."""

    limits: dict[str, Limits] = Field(
        {}, description="For a number, the range beyond which a request is refused."
    )
    optional: tuple[str, ...] = Field((), description="Features that callers may leave out.")
    bounds: Limits = Field(Limits(), description="The range that outputs are clipped to.")
    rules: tuple[Rule, ...] = Field((), description="The first rule that matches a row decides.")
    intervals: bool | None = Field(
        None, description="Return `lower` and `upper`. If unset, only the default model does."
    )
    coverage: float = Field(
        0.9, ge=0.5, le=0.99, description="The share of actual values that intervals aim to hold."
    )

    @model_validator(mode="after")
    def _rules_within_bounds(self) -> Self:
        low, high = self.bounds.minimum, self.bounds.maximum
        for rule in self.rules:
            too_low = low is not None and rule.predict < low
            if too_low or (high is not None and rule.predict > high):
                raise ValueError(f"a rule predicts {rule.predict:g}, which is outside the bounds")
        return self


class Recipe(Frozen):
    """The keys that come before any section."""

    name: str | None = Field(None, description="The model's name; by default the table's.")
    seed: int = Field(0, ge=0, lt=2**32, description="Seeds the split, weights and batches.")
    preset: Preset | None = Field(
        None,
        description="The default model's size: best is larger and slower, with no proven gain.",
    )
    time_limit: PositiveFloat | None = Field(None, description="The most seconds to spend fitting.")
    refit: bool | None = Field(
        None,
        description="After scoring, fit again with the test rows too. If unset, only the default "
        "model is refitted, and not when the test rows are listed or in a separate table.",
    )
    data: DataRecipe = DataRecipe()
    preprocessing: Preprocessing = Preprocessing()
    network: Network | None = None
    fitting: Fitting = Fitting()
    serving: Serving = Serving()

    @property
    def refits(self) -> bool:
        own_split = self.data.test_table or self.data.test_rows
        return self.network is None and not own_split if self.refit is None else self.refit

    @property
    def intervals(self) -> bool:
        asked = self.serving.intervals
        return self.network is None if asked is None else asked

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.network is None:
            own = [f"fitting.{key}" for key in sorted(self.fitting.model_fields_set)]
            scalings = self.preprocessing.model_fields_set - {"log_target"}
            own += [f"preprocessing.{key}" for key in sorted(scalings)]
            if own:
                raise ValueError(f"{own[0]} needs a [network]: the default model sets it itself")
        elif self.preset:
            raise ValueError("a preset is for the default model, but the recipe has a [network]")
        elif self.intervals and not self.fitting.validation_fraction:
            raise ValueError("intervals need a fitting.validation_fraction above 0")
        return self
