"""Copying some tensors of a remote safetensors file, by HTTP range requests.

Such a file is 8 bytes that give a header's length, the header as JSON, and the tensors' bytes.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from http import HTTPStatus
from pathlib import Path

import requests
from tqdm import tqdm

_LENGTH_BYTES = 8
_LONGEST_HEADER = 100_000_000  # The format's own limit.
_CHUNK_BYTES = 2**16
_TIMEOUT_SECONDS = 60


class NoRangesError(Exception):
    """The server answers a request for a part of a file with all of it."""


class RemoteTensors:
    """The tensors at `url` whose names start with `prefix`. Making one fetches the header."""

    def __init__(self, url: str, prefix: str, http_headers: Mapping[str, str]) -> None:
        self._url = url
        self._http_headers = {**http_headers, "Accept-Encoding": "identity"}
        length = int.from_bytes(b"".join(self._read(0, _LENGTH_BYTES)), "little")
        if length > _LONGEST_HEADER:
            raise ValueError("what it sent is not a safetensors file")
        data_start = _LENGTH_BYTES + length
        header = json.loads(b"".join(self._read(_LENGTH_BYTES, data_start)))
        wanted = {name: entry for name, entry in header.items() if name.startswith(prefix)}
        if not wanted:
            raise ValueError(f"the checkpoint has no tensors named {prefix}*")

        self.size = 0
        self._spans: list[list[int]] = []
        for entry in sorted(wanted.values(), key=lambda entry: entry["data_offsets"]):
            start, stop = (data_start + offset for offset in entry["data_offsets"])
            if self._spans and self._spans[-1][1] == start:
                self._spans[-1][1] = stop
            else:
                self._spans.append([start, stop])
            entry["data_offsets"] = [self.size, self.size + stop - start]
            self.size += stop - start
        text = json.dumps(wanted).encode()
        text += b" " * (-len(text) % _LENGTH_BYTES)  # Keeps the tensors aligned.
        self._header = len(text).to_bytes(_LENGTH_BYTES, "little") + text

    def save(self, target: Path) -> None:
        """Writes them as a safetensors file. What an earlier call had fetched is kept."""
        partial = target.with_name(f"{target.name}.incomplete")
        with partial.open("ab+") as file:
            file.seek(0)
            if file.read(len(self._header)) != self._header:
                file.truncate(0)
                file.write(self._header)
            done = file.seek(0, os.SEEK_END) - len(self._header)
            with tqdm(
                total=self.size, initial=done, unit="B", unit_scale=True, unit_divisor=1024,
                leave=False, disable=None,
            ) as progress:  # fmt: skip
                for chunk in self._chunks_after(done):
                    progress.update(file.write(chunk))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)

    def _chunks_after(self, done: int) -> Iterator[bytes]:
        for start, stop in self._spans:
            skipped = min(done, stop - start)
            done -= skipped
            yield from self._read(start + skipped, stop)

    def _read(self, start: int, stop: int) -> Iterator[bytes]:
        """A broken connection is made again, as long as each one brings something."""
        while start < stop:
            before = start
            try:
                for chunk in self._request(start, stop):
                    start += len(chunk)
                    yield chunk
            except (requests.ConnectionError, requests.exceptions.ChunkedEncodingError):
                if start == before:
                    raise
            if start == before or start > stop:
                raise ValueError("it sent another part of the file than was asked for")

    def _request(self, start: int, stop: int) -> Iterator[bytes]:
        headers = {**self._http_headers, "Range": f"bytes={start}-{stop - 1}"}
        with requests.get(
            self._url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS
        ) as response:
            response.raise_for_status()
            if response.status_code != HTTPStatus.PARTIAL_CONTENT:
                raise NoRangesError
            yield from response.iter_content(_CHUNK_BYTES)
