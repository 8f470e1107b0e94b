"""Builders of the backbones.

Each returns a model from scaled pixels to a grid `[images, rows, columns, channels]`, to
tokens `[images, 1 + locations, channels]` whose first one sums up the image, or to a summary alone.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import keras

from keras_caption.encoders.download import checkpoint_folder, keras_download
from keras_caption.encoders.registry import EncoderSpec

_DINOV2_WIDTH = 384


def _shape(spec: EncoderSpec) -> tuple[int, int, int]:
    return (spec.image_size, spec.image_size, 3)


def _hub_models() -> Any:
    import keras_hub  # Takes seconds, and the keras.applications encoders do without it.

    return keras_hub.models


def _from_hub(spec: EncoderSpec) -> keras.Model:
    folder = str(checkpoint_folder(spec))
    return _hub_models().Backbone.from_preset(folder, image_shape=_shape(spec), dtype="float32")


def _resnet(spec: EncoderSpec, blocks: list[int], block_type: str) -> keras.Model:
    return _hub_models().ResNetBackbone(
        input_conv_filters=[64],
        input_conv_kernel_sizes=[7],
        stackwise_num_filters=[64, 128, 256, 512],
        stackwise_num_blocks=blocks,
        stackwise_num_strides=[1, 2, 2, 2],
        block_type=block_type,
        image_shape=_shape(spec),
    )


def resnet18(spec: EncoderSpec, pretrained: bool) -> keras.Model:
    return _from_hub(spec) if pretrained else _resnet(spec, [2, 2, 2, 2], "basic_block")


def resnet50(spec: EncoderSpec, pretrained: bool) -> keras.Model:
    return _from_hub(spec) if pretrained else _resnet(spec, [3, 4, 6, 3], "bottleneck_block")


def dinov2_small(spec: EncoderSpec, pretrained: bool) -> keras.Model:
    if pretrained:
        return _from_hub(spec)
    return _hub_models().DINOV2Backbone(
        patch_size=14,
        num_layers=12,
        hidden_dim=_DINOV2_WIDTH,
        num_heads=6,
        intermediate_dim=4 * _DINOV2_WIDTH,
        image_shape=_shape(spec),
        position_embedding_shape=(518, 518),
    )


def dinov2_small_summary(spec: EncoderSpec, pretrained: bool) -> keras.Model:
    """Each patch stands beside the class token, and so does their mean, which is the summary.

    The mean patch adds the scene to the main thing.
    """
    network = dinov2_small(spec, pretrained)
    main, patches = network.output[:, :1], network.output[:, 1:]
    summary = keras.ops.concatenate([main, keras.ops.mean(patches, 1, keepdims=True)], axis=2)
    grid = keras.ops.concatenate([keras.ops.tile(main, [1, patches.shape[1], 1]), patches], axis=2)
    return keras.Model(network.input, keras.ops.concatenate([summary, grid], axis=1))


def _application(
    build: Callable[..., keras.Model], spec: EncoderSpec, pretrained: bool, **options: Any
) -> keras.Model:
    options.update(include_top=False, input_shape=_shape(spec))
    if not pretrained:
        return build(weights=None, **options)
    with keras_download(spec):
        return build(weights="imagenet", **options)


def vgg19(spec: EncoderSpec, pretrained: bool) -> keras.Model:
    network = _application(keras.applications.VGG19, spec, pretrained)
    return keras.Model(network.input, network.get_layer("block5_conv4").output)


def inception_v3(spec: EncoderSpec, pretrained: bool) -> keras.Model:
    return _application(keras.applications.InceptionV3, spec, pretrained)


def mobilenet_v3(spec: EncoderSpec, pretrained: bool) -> keras.Model:
    build = keras.applications.MobileNetV3Large
    return _application(build, spec, pretrained, include_preprocessing=False)
