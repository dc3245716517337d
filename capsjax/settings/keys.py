"""Every config key, with its type, range, default and meaning. A new key is declared here only."""

import enum
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import BeforeValidator, Field
from pydantic.fields import FieldInfo

from capsjax import devices
from capsjax.models.contract import Model
from capsjax.ops.forms import RoutingForm, compute_dtype
from capsjax.settings.model_options import ModelSettings
from capsjax.settings.values import LARGEST_COUNT, as_items, as_whole_number


class Trait(enum.Enum):
    DECIDED_BY_RUN = "With None, the run decides it."
    # These say only where a run runs and how often it writes. A run's digest leaves them out.
    MAY_CHANGE = "It may change when a run resumes."


USUAL_VALIDATION_FRACTION = 0.04

Whole = Annotated[int, BeforeValidator(as_whole_number)]
Count = Annotated[Whole, Field(ge=1, le=LARGEST_COUNT)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Length = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Fraction = Annotated[float, Field(ge=0, lt=1)]


class Section(pydantic.BaseModel, frozen=True, extra="forbid", use_attribute_docstrings=True):
    """The text under a key is its help, in `--help` and in the manual."""


class Data(Section, frozen=True):
    source: Annotated[str, Trait.MAY_CHANGE] = "shapes"
    """The data: a path, or the name of a standard data set."""
    images: Annotated[str, Trait.MAY_CHANGE] = ""
    """Which files, column or array hold the images. It may be a template."""
    masks: Annotated[str, Trait.MAY_CHANGE] = ""
    """Which files, column or array hold the masks. It may be a template."""
    label: Annotated[str, Trait.MAY_CHANGE] = ""
    """Where the classes are: a column, an array, a list, the word folder, or a pattern."""
    target: Annotated[str, Trait.MAY_CHANGE] = ""
    """Where the numbers are that a regression predicts: as for `data.label`, or several columns."""
    foreground: Annotated[str, Trait.MAY_CHANGE] = ""
    """The values of a mask that are merged into one structure, or the word all."""
    classes: Annotated[str, Trait.MAY_CHANGE] = ""
    """The values of a mask that are kept apart, with their names, or the word all."""
    void: Annotated[str, Trait.MAY_CHANGE] = ""
    """The values of a mask that are neither learned nor measured."""
    within: Annotated[str, Trait.MAY_CHANGE] = ""
    """Which files mark the region in which a mask is measured."""
    modality: Annotated[str, Trait.MAY_CHANGE] = ""
    """CT, MR or RAW, for all channels of a scan or for each."""
    axes: Annotated[Literal[1, 2, 3] | None, Trait.MAY_CHANGE] = None
    """1 for signals, 2 for images and 3 for volumes, where the data does not show which."""
    label_separator: Annotated[str, Trait.MAY_CHANGE] = ""
    """The characters between several labels in one cell, in place of a bar or a semicolon."""
    find_copies: bool = True
    """Looks for copies of an image, keeps them in one split, and scores none that was seen."""
    validation_fraction: Fraction = USUAL_VALIDATION_FRACTION
    """The share of each class that is held out, if the data has no validation split. On your own
    images, the default share grows to give 100 images, up to 0.15."""
    folds: Annotated[Whole, Field(ge=0, le=100)] = 0
    """Cross-validates, with this many folds."""
    fold: Annotated[Whole, Field(ge=0)] = 0
    """Trains only this one of the folds, from 1, as an ordinary run. 0 trains them all."""
    standardize: bool = True
    """Gives each channel mean 0 and variance 1."""
    image_size: Count | None = None
    """Resizes the images to this longer side."""
    centre_crop: Count | None = None
    """A classifier sees only the middle of each image, with this side. It is cut after any
    augmentation, so `augment.shift` makes it a random crop in training."""
    spacing: Annotated[tuple[Length, ...], BeforeValidator(as_items)] = ()
    """The size of the model's voxels, in millimetres, or in pixels where the data has no unit: one
    number, or the depth, height and width. If it is empty, the run decides."""
    patch: Annotated[tuple[Count, ...], BeforeValidator(as_items)] = ()
    """The sides of the patches in which a segmenter sees a case: one number, or one for
    each axis. If it is empty, the run decides."""
    channels: Count | None = None
    """1 converts the images to grey, and 3 to colour. Any other number must be that of the data."""
    group: str = ""
    """What must stay in one split: a column, the word folder, a pattern in the paths, or none. If
    it is empty, the run takes the groups that the data names."""
    skip_unreadable: bool = False
    """Leaves out broken images."""
    stream: Annotated[bool | None, Trait.MAY_CHANGE] = None
    """Reads batches from disk. With None, it does so when the data is large."""

    @property
    def fold_numbers(self) -> range:
        """Those of the runs that a whole cross-validation stands for. One run has none."""
        return range(1, 1 + (0 if self.fold else self.folds))


class Augment(Section, frozen=True):
    shift: Fraction = 0.0
    """The largest move, as a fraction of the side."""
    zoom: Fraction = 0.0
    """Each axis is scaled by a factor within 1 ± this."""
    flip: Annotated[bool, Trait.DECIDED_BY_RUN] = False
    """Mirrors left and right. A run that decides mirrors CIFAR-10 and Fashion-MNIST only."""
    crop: Annotated[Fraction, Trait.DECIDED_BY_RUN] = 0.0
    """A random crop cuts away up to this share of the area, and the rest is stretched to fit."""
    rotation: Annotated[Amount, Field(le=180)] = 0.0
    """The largest turn either way, in degrees. A volume turns about its depth axis."""
    brightness: Fraction = 0.0
    """Pixels are multiplied by a factor within 1 ± this."""
    contrast: Fraction = 0.0
    """Their distance from the image's mean is multiplied by a factor within 1 ± this."""
    cutout: Fraction = 0.0
    """A box whose sides are this fraction of the image's is filled with the mean colour."""
    noise: Amount = 0.0
    """The deviation of added Gaussian noise, where an image runs from 0 to 1, and a signal has a
    deviation of 1."""
    mixup: Amount = 0.0
    """Blends pairs of images, and their losses, by a share that is drawn from Beta(this, this)."""


class Loss(Section, frozen=True):
    name: Literal["margin", "cross_entropy", "spread", "huber", "squared_error"] = "margin"
    """The loss on the scores. The last two are for a regression, which takes huber in place of the
    others."""
    label_smoothing: Fraction = 0.0
    """For cross-entropy, the share of each label that is spread over all classes."""
    dice_weight: Amount = 0.0
    """For a segmenter, the weight of the Dice loss that is added to the loss on each pixel."""
    reconstruction_weight: Amount = 0.4
    """The weight of the decoder's mean squared error per pixel."""
    hard_phase: bool = False
    """Halfway through, restarts from the best weights with tighter margins."""
    balanced: bool = False
    """Weights each class inversely to its size."""
    class_weights: Annotated[tuple[Amount, ...], BeforeValidator(as_items)] = ()
    """Weights the classes by these numbers instead, in the order of their names."""


class Optimizer(Section, frozen=True):
    name: Literal["adam", "muon"] = "adam"
    """With muon, convolution kernels are trained by Muon and the rest by Adam."""
    learning_rate: Amount = 1e-3
    """The rate at its peak."""
    bias_rate_factor: Amount = 1.0
    """Multiplies the rate of scales and biases."""
    muon_rate_factor: Amount = 25.0
    """Multiplies the rate of Muon."""
    muon_momentum: Fraction = 0.9
    """The share of its momentum that Muon keeps at each step."""
    muon_steps: Annotated[Count, Field(le=20)] = 5
    """The Newton-Schulz steps that make its update orthogonal. Fewer are quicker, and rougher."""
    weight_decay: Amount = 0.0
    """Decoupled decay, which spares scales and biases."""
    clip_norm: Amount = 0.0
    """The largest norm of the whole gradient. 0 sets no limit."""
    schedule: Literal["linear", "halving"] = "linear"
    """The rate falls in a line to zero, or halves ten times in a run or phase."""
    warmup: Fraction = 0.0
    """The fraction of the run in which the rate rises."""
    averaging: Fraction = 0.0
    """The model that is scored and saved is a running mean of the weights, which keeps this share
    of itself at each step, and less at first. 0 takes the last weights."""
    body_rate_factor: Amount = 0.01
    """Multiplies the rate of a pretrained body that is not frozen."""


class Settings(Section, frozen=True):
    """A checked config. `settings.parsing` makes one."""

    seed: Annotated[Whole, Field(ge=0, le=2**63 - 1)] = 0
    """Every random draw follows from it and the step."""
    batch_size: Annotated[Count, Trait.DECIDED_BY_RUN] = 64
    """The images in one step, over all devices."""
    epochs: Amount = 10.0
    """The length of the run, to which the schedule stretches."""
    steps: Count | None = None
    """The length of the run, in place of `epochs`."""
    min_steps: Count = 1
    """Lengthens a run whose epochs come to fewer steps."""
    patience: Annotated[Whole, Field(ge=0, le=LARGEST_COUNT)] = 0
    """Stops after this many validations in a row that are no better than
    the best. 0 never stops early."""
    checkpoint_every_steps: Annotated[Count, Trait.MAY_CHANGE] = 500
    """How often the run saves. It also saves whenever it validates best."""
    log_every_steps: Annotated[Count, Trait.MAY_CHANGE] = 20
    """How often a row is logged, and how many steps each row averages."""
    dtype: Annotated[Literal["auto", "float32", "bfloat16", "float16"], Trait.MAY_CHANGE] = "auto"
    """The type of the products. With auto it is bfloat16 on a TPU, and on a GPU of compute
    capability 8 or more; one of 7, such as a T4, trains in float16. On a CPU it is float32, but a
    frozen DINOv2 may multiply in bfloat16 to train. Weights, norms and softmax stay float32."""
    routing_form: Annotated[Literal["auto", RoutingForm], Trait.MAY_CHANGE] = "auto"
    """How routing is computed, which changes only speed and rounding."""
    accumulation: Annotated[Count, Trait.DECIDED_BY_RUN] = 1
    """The number of parts in which a batch is computed, to save memory."""
    remat: Annotated[bool, Trait.MAY_CHANGE] = False
    """Recomputes each layer in the backward pass, to save memory."""
    memory_gib: Annotated[Amount, Trait.MAY_CHANGE] = 0.0
    """The memory that one device may use. 0 asks the device."""
    init_from: str = ""
    """A model to fine-tune: a run folder, a model file, or cifar10."""

    data: Data = Data()
    augment: Augment = Augment()
    loss: Loss = Loss()
    optimizer: Optimizer = Optimizer()
    # These two are no keys. The model's class declares those under "model".
    model: pydantic.InstanceOf[ModelSettings] = Field(exclude=True)
    undecided: frozenset[str] = Field(exclude=True)
    """The keys that the config has left to the run. Until it decides, they have their defaults."""

    @pydantic.model_validator(mode="after")
    def _check_across_keys(self) -> Self:
        if not (self.steps or self.epochs):
            raise ValueError("epochs must be more than 0.")
        if self.data.folds == 1:
            raise ValueError("Cross-validation needs 2 or more folds.")
        if self.data.fold > self.data.folds:
            raise ValueError(f"data.fold must be at most data.folds, which is {self.data.folds}.")
        if self.patience and self.loss.hard_phase:
            raise ValueError("patience would cut off the hard phase. Give one of the two.")
        return self

    def build_model(self, task: str, num_classes: int, to_train: bool = False) -> Model:
        dtype = compute_dtype(self.dtype)
        if self.dtype == "auto" and dtype == "float16" and not to_train:
            # Its weights may be from a type of wider range, and no watchdog would see an overflow.
            dtype = compute_dtype("float32")
        return self.model.build(task, num_classes, axis_name=devices.AXIS, dtype=dtype)


def declarations(section: type[Section] = Settings) -> Iterator[tuple[str, FieldInfo]]:
    """Each key by its dotted name, except those of the model."""
    for name, field in section.model_fields.items():
        kind: Any = field.annotation
        if isinstance(field.default, Section):
            yield from ((f"{name}.{key}", inner) for key, inner in declarations(kind))
        elif not field.exclude:
            yield name, field


def keys_with(trait: Trait) -> list[str]:
    return [key for key, field in declarations() if trait in field.metadata]
