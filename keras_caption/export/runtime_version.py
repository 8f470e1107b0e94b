"""The oldest TensorFlow Lite that has the op versions which a model file uses."""

from __future__ import annotations

from tensorflow.lite.python import schema_py_generated as schema

# The converter does not count that we address tensors by signature.
_FIRST_WITH_SIGNATURES = "2.7.0"


def min_runtime_version(flatbuffer: bytes) -> str:
    model = schema.Model.GetRootAs(flatbuffer)
    entries = (model.Metadata(index) for index in range(model.MetadataLength()))
    entry = next(entry for entry in entries if entry.Name() == b"min_runtime_version")
    stated = model.Buffers(entry.Buffer()).DataAsNumpy().tobytes().rstrip(b"\0").decode()
    versions = filter(None, (stated, _FIRST_WITH_SIGNATURES))
    return max(versions, key=lambda version: [int(number) for number in version.split(".")])
