"""Training on every photo of a folder that was prepared with several splits."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from keras_caption.data.inputs import input_files, record_sources
from keras_caption.data.manifest import Split, read_manifest, write_manifest
from keras_caption.data.shards import digest
from keras_caption.errors import CaptionError
from keras_caption.files import cache_folder, locked


def all_in_train(folder: Path) -> Path:
    """A prepared folder in the cache that links to the same shards, and so shares features."""
    manifest = read_manifest(folder)
    if list(manifest.splits) == ["train"]:
        return folder
    splits = manifest.splits.values()
    shards = tuple(shard for split in splits for shard in split.shards)
    train = Split(sum(s.images for s in splits), sum(s.captions for s in splits), shards)
    identity = digest([manifest.identity, "train"])
    merged = cache_folder() / "prepared" / digest([str(folder.resolve()), identity])[:16]
    try:
        with locked(merged, wait=True):
            for name in (name for shard in shards for name in (shard.file, shard.entries_file)):
                if not (merged / name).is_symlink():
                    (merged / name).symlink_to(folder.resolve() / name)
            record_sources(merged, input_files(folder))
            write_manifest(
                merged, replace(manifest, identity=identity, splits={"train": train}, divided=0)
            )
    except OSError as error:
        raise CaptionError(
            f"Cannot link to {folder} from {merged}: {error.strerror}. To train on every photo, "
            "run `prepare` on the source again with --split train."
        ) from None
    return merged
