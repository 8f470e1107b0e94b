"""What is known about each encoder without loading it."""

from __future__ import annotations

import pkgutil
from dataclasses import dataclass
from pathlib import Path

from keras_caption.errors import CaptionError
from keras_caption.presets.smolvlm import BASES, Base, Shapes, base_of

DEFAULT_ENCODER = "dinov2-small"
TEXT_ENCODER = "siglip-base"  # the default when there is text to train from

Channels = tuple[float, float, float]

_IMAGENET_MEAN = (123.675, 116.28, 103.53)
_IMAGENET_STD = (58.395, 57.12, 57.375)
_HALF = (127.5, 127.5, 127.5)
_ONE = (1.0, 1.0, 1.0)


@dataclass(frozen=True)
class EncoderSpec:
    """One backbone. `mean` and `std` are on the 0..255 scale, in the network's channel order."""

    builder: str  # "module:function", imported on first use
    source: str
    download_mib: int
    image_size: int
    native_grid: int
    default_grid: int
    channels: int
    mean: Channels
    std: Channels
    bgr: bool = False
    revision: str | None = None  # pinned, as other weights would not fit the models trained before
    text_builder: str | None = None  # "module:function" that gives a TextEncoder
    merging: str | None = None  # "module:function" for one image's summary, from merged tokens
    reader: str | None = None  # "module:function" that starts to read the weights in a thread
    resized_via: int = 0  # see `square_pixels`
    shapes: Shapes | None = None  # only a SmolVLM has them


_BUILDERS = "keras_caption.encoders.builders"
_SIGLIP = "keras_caption.encoders.siglip"

# fmt: off
ENCODERS: dict[str, EncoderSpec] = {
    "resnet18": EncoderSpec(
        f"{_BUILDERS}:resnet18", "timm/resnet18.a1_in1k", download_mib=45,
        image_size=224, native_grid=7, default_grid=7, channels=512,
        mean=_IMAGENET_MEAN, std=_IMAGENET_STD,
        revision="491b427b45c94c7fb0e78b5474cc919aff584bbf"),
    "resnet50": EncoderSpec(
        f"{_BUILDERS}:resnet50", "timm/resnet50.a1_in1k", download_mib=98,
        image_size=224, native_grid=7, default_grid=7, channels=2048,
        mean=_IMAGENET_MEAN, std=_IMAGENET_STD,
        revision="767268603ca0cb0bfe326fa87277f19c419566ef"),
    "dinov2-small": EncoderSpec(
        f"{_BUILDERS}:dinov2_small", "facebook/dinov2-small", download_mib=84,
        image_size=224, native_grid=16, default_grid=7, channels=384,
        mean=_IMAGENET_MEAN, std=_IMAGENET_STD,
        revision="ed25f3a31f01632728cabb09d1542f84ab7b0056"),
    "dinov2-small-summary": EncoderSpec(
        f"{_BUILDERS}:dinov2_small_summary", "facebook/dinov2-small", download_mib=84,
        image_size=168, native_grid=12, default_grid=0, channels=768,
        mean=_IMAGENET_MEAN, std=_IMAGENET_STD,
        revision="ed25f3a31f01632728cabb09d1542f84ab7b0056"),
    "siglip-base": EncoderSpec(
        f"{_SIGLIP}.towers:vision_tower", "google/siglip-base-patch16-224",
        download_mib=775, image_size=224, native_grid=14, default_grid=7, channels=768,
        mean=_HALF, std=_HALF, text_builder=f"{_SIGLIP}.text:text_encoder",
        merging=f"{_SIGLIP}.merging:summary", reader=f"{_SIGLIP}.weights:read_ahead",
        revision="7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed"),
    "vgg19": EncoderSpec(
        f"{_BUILDERS}:vgg19", "keras.applications.VGG19", download_mib=77,
        image_size=224, native_grid=14, default_grid=14, channels=512,
        mean=(103.939, 116.779, 123.68), std=_ONE, bgr=True),
    "inception-v3": EncoderSpec(
        f"{_BUILDERS}:inception_v3", "keras.applications.InceptionV3", download_mib=84,
        image_size=299, native_grid=8, default_grid=8, channels=2048,
        mean=_HALF, std=_HALF),
    "mobilenet-v3": EncoderSpec(
        f"{_BUILDERS}:mobilenet_v3", "keras.applications.MobileNetV3Large", download_mib=13,
        image_size=224, native_grid=7, default_grid=7, channels=960,
        mean=_HALF, std=_HALF),
}
# fmt: on


def encoder_spec(name: str) -> EncoderSpec:
    """Of an encoder's name, or of a SmolVLM's: a preset's, or the full path of a folder."""
    if name in BASES or Path(name).is_absolute():
        return _of_smolvlm(base_of(name))
    if name not in ENCODERS:
        raise CaptionError(f"Unknown encoder {name!r}. Choose one of: {', '.join(ENCODERS)}.")
    return ENCODERS[name]


def _of_smolvlm(base: Base) -> EncoderSpec:
    shapes = base.shapes
    return EncoderSpec(
        "keras_caption.encoders.smolvlm:encoder",
        base.source,
        base.download_mib,
        image_size=shapes.image_size,
        native_grid=shapes.grid,
        default_grid=shapes.grid,
        channels=shapes.width,
        mean=_HALF,
        std=_HALF,
        revision=base.revision,
        resized_via=4 * shapes.image_size,
        shapes=shapes,
    )


def read_ahead(name: str) -> None:
    """For a process that is about to wait for TensorFlow, and will then load this encoder."""
    if (spec := ENCODERS.get(name)) and spec.reader:
        pkgutil.resolve_name(spec.reader)(spec)
