"""The smallest DNG that LibRaw takes for a camera's: a thumbnail, sensor data and a preview."""

import io
import struct

import numpy as np

_BYTE, _TEXT, _SHORT, _LONG = 1, 2, 3, 4


def dng_bytes(preview=None, orientation=1, sensor_size=(96, 64)):
    """Its thumbnail is black, and its sensor saw a light that is brightest at the left."""
    file = bytearray(b"II*\0\0\0\0\0")

    def append(data):
        file.extend(b"\0" * (len(file) % 2) + data)
        return len(file) - len(data)

    def directory(size, data, tags):
        tags |= {256: size[0], 257: size[1], 273: append(data), 278: size[1], 279: len(data)}
        entries = []
        for tag, value in sorted(tags.items()):
            kind, values = value if isinstance(value, tuple) else (_LONG, [value])
            packed = struct.pack(f"<{len(values)}{' BBHI'[kind]}", *values)
            field = packed if len(packed) <= 4 else struct.pack("<I", append(packed))
            entries.append(struct.pack("<HHI4s", tag, kind, len(values), field))
        return append(struct.pack("<H", len(entries)) + b"".join(entries) + bytes(4))

    light = np.tile(np.linspace(60_000, 0, sensor_size[0]), sensor_size[1]).astype("<u2")
    mosaic = {33421: (_SHORT, [2, 2]), 33422: (_BYTE, [0, 1, 1, 2])}
    sensor = {254: 0, 258: 16, 259: 1, 262: 32803, 277: 1, **mosaic}
    parts = [directory(sensor_size, light.tobytes(), sensor)]
    camera = {271: (_TEXT, b"Maker\0"), 274: (_SHORT, [orientation]), 50706: (_BYTE, [1, 4, 0, 0])}
    if preview is None:
        first = directory(sensor_size, light.tobytes(), sensor | camera)
    else:
        preview.save(jpeg := io.BytesIO(), "JPEG", quality=90)
        small = {254: 1, 258: (_SHORT, [8, 8, 8]), 277: 3}
        parts.append(directory(preview.size, jpeg.getvalue(), small | {259: 7, 262: 6}))
        first = directory((6, 4), bytes(72), small | camera | {259: 1, 262: 2, 330: (_LONG, parts)})
    file[4:8] = struct.pack("<I", first)
    return bytes(file)
