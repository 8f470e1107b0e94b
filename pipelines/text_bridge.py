"""Fits the bridge from SigLIP's text embeddings to its photos' summaries, which the package ships.

python pipelines/text_bridge.py EVERYDAY --out keras_caption/encoders/siglip/bridge.npz

EVERYDAY is the folder that everyday_data.py writes.
"""

from __future__ import annotations

import argparse
import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import keras_caption as kc
from keras_caption.encoders.siglip.text import TextTower
from keras_caption.encoders.text import Bridge
from keras_caption.images.folders import find_images
from keras_caption.images.photos import load_pixels
from keras_caption.readers.examples import read_scenes
from keras_caption.readers.schema import Options

PAIRS, SCENES, SINGLE_CAPTIONS = 8_000, 8_000, 3_000

# Chosen on the everyday val split.
RIDGE = 1.5  # how firmly the kernel is held to a multiple of the identity
SHRINKAGE = 0.1  # of the errors' covariance, toward the same variance in every direction
STYLE_SPREAD = 0.6  # of the difference between two collections' photos that text cannot explain


def fit_bridge(
    captions: np.ndarray,
    their_photos: np.ndarray,
    singles: np.ndarray,
    joined: np.ndarray,
    usual_photos: np.ndarray,
) -> Bridge:
    """The pairs give the kernel and the scatter. The others, all of one world, give the biases."""
    captions, singles, joined = (
        each / np.linalg.norm(each, axis=1, keepdims=True) for each in (captions, singles, joined)
    )
    x, y = captions - captions.mean(axis=0), their_photos - their_photos.mean(axis=0)
    identity = np.eye(x.shape[1])
    scale = np.vdot(x, y) / np.vdot(x, x)
    kernel = np.linalg.solve(x.T @ x + RIDGE * identity, x.T @ y + RIDGE * scale * identity)
    bias, joined_bias = (usual_photos.mean(0) - each.mean(0) @ kernel for each in (singles, joined))
    errors = np.cov(y - x @ kernel, rowvar=False)
    errors += SHRINKAGE * (np.trace(errors) / len(errors) * identity - errors)
    # Sharpness and compression move all of a collection's photos one way; users' photos vary so.
    style = STYLE_SPREAD * (their_photos.mean(axis=0) - captions.mean(axis=0) @ kernel - bias)
    scatter = np.linalg.cholesky(errors + np.outer(style, style)).T
    return Bridge(kernel, bias, joined_bias, scatter)


def write_bridge(bridge: Bridge, path: Path) -> None:
    parts = {name: part.astype(np.float16) for name, part in bridge._asdict().items()}
    np.savez_compressed(path, allow_pickle=False, **parts)


def summaries(photos: Sequence[Path], encoder: kc.Encoder) -> np.ndarray:
    pixels = (load_pixels(photo, encoder.image_size)[None] for photo in photos)
    return np.concatenate([encoder.encode(each, xla=True)[:, 0] for each in pixels])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("everyday", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    folder, tower = arguments.everyday, TextTower()
    encoder = kc.Encoder("siglip-base", grid_size=0)
    rows = (folder / "photo_captions.tsv").read_text(encoding="utf-8").splitlines()[1 : PAIRS + 1]
    names, captions = zip(*(row.split("\t") for row in rows), strict=True)
    scenes = read_scenes(folder / "text" / "coco.tsv", Options())[:SCENES]
    bridge = fit_bridge(
        tower(captions),
        summaries([folder / "photos" / name for name in names], encoder),
        tower(list(itertools.chain(*scenes))[:SINGLE_CAPTIONS]),
        tower([" ".join(scene) for scene in scenes]),
        summaries(find_images(folder / "uncaptioned"), encoder),
    )
    write_bridge(bridge, arguments.out)


if __name__ == "__main__":
    main()
