"""TFRecord files of ``Example`` messages, without TensorFlow."""

import gzip
import shutil
import struct
import tempfile
import weakref
import zlib
from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from io import BufferedReader, RawIOBase
from pathlib import Path
from typing import IO, Any

import numpy as np

from wholepart.data.readers.files import reading
from wholepart.errors import InputError

MAX_RECORD = 1 << 28
HEADER = struct.Struct("<QI")


class Records:
    """Random access to the records of several files.

    A compressed file cannot be entered in the middle, so its records are repacked one by one into a temporary file.
    """

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = paths
        self.firsts = [0]  # The number of each file's first record.
        self.spools: dict[int, Path] = {}
        self.starts = array("q")
        self.lengths = array("I")
        for number, path in enumerate(paths):
            # Without a buffer, finding the records of a plain file reads only their headers.
            with reading(path, "a TFRecord file"), path.open("rb", buffering=0) as file:
                head = file.read(HEADER.size)
                file.seek(0)
                if _is_header(head):
                    self._index(file, path.stat().st_size)
                else:
                    self._spool(file, number, head)
            self.firsts.append(len(self.starts))
        if not self.starts:
            raise InputError(f"{paths[0]} holds no records")

    def __len__(self) -> int:
        return len(self.starts)

    def path(self, record: int) -> Path:
        return self.paths[bisect_right(self.firsts, record) - 1]

    def __getitem__(self, record: int) -> dict[str, memoryview]:
        """Each feature's list, still encoded: see `strings`, `octets` and `floats`."""
        spool = self.spools.get(bisect_right(self.firsts, record) - 1)
        with (spool or self.path(record)).open("rb") as file:
            file.seek(self.starts[record])
            content = file.read(self.lengths[record])
        payload = _checked(zlib.decompress(content) if spool else content)
        entries = (dict(_fields(entry)) for _, features in _fields(payload) for _, entry in _fields(features))
        return {bytes(entry[1]).decode(): next(_fields(entry[2]), (0, payload[:0]))[1] for entry in entries}

    def _index(self, file: IO[bytes], end: int) -> None:
        while (length := _next_length(file)) is not None:
            self.starts.append(file.tell())
            self.lengths.append(length)
            if file.seek(length, 1) > end:
                raise ValueError("it is truncated")

    def _spool(self, file: IO[bytes], number: int, head: bytes) -> None:
        folder = tempfile.mkdtemp(prefix="wholepart-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self.spools[number] = Path(folder) / "records"
        stream: Any = gzip.open(file) if head.startswith(b"\x1f\x8b") else BufferedReader(_Inflater(file))  # noqa: SIM115
        with stream, self.spools[number].open("wb") as spool:
            try:
                while (length := _next_length(stream)) is not None:
                    content = stream.read(length)
                    _checked(content)
                    self.starts.append(spool.tell())
                    self.lengths.append(spool.write(zlib.compress(content, 1)))
            except (gzip.BadGzipFile, zlib.error) as error:
                raise ValueError(f"it is damaged, or of another kind ({error})") from error


class _Inflater(RawIOBase):
    """A ZLIB stream as a file."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self.state = zlib.decompressobj()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self.state.eof:
            packed = self.state.unconsumed_tail or self.file.read(1 << 16)
            if content := self.state.decompress(packed, len(buffer)):
                buffer[: len(content)] = content
                return len(content)
            if not packed:
                raise ValueError("it is truncated")
        return 0


@cache
def _crc32c() -> Callable[[bytes], int]:
    try:
        import google_crc32c
    except ImportError as error:
        raise InputError("TFRecord files need the formats extra: pip install 'wholepart[formats]'") from error
    return google_crc32c.value


def checksum(content: bytes) -> int:
    """TensorFlow's: CRC-32C, rotated and shifted."""
    crc = _crc32c()(content)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _is_header(head: bytes) -> bool:
    return len(head) == HEADER.size and HEADER.unpack(head)[1] == checksum(head[:8])


def _next_length(file: IO[bytes]) -> int | None:
    """Of the next record with its checksum; None at the end."""
    if not (head := file.read(HEADER.size)):
        return None
    if not _is_header(head):
        raise ValueError("it is truncated or damaged: a record's header fails its checksum")
    if (length := HEADER.unpack(head)[0]) > MAX_RECORD:
        raise ValueError(f"a record has {length:,} bytes, past the limit of {MAX_RECORD:,}")
    return length + 4


def _checked(content: bytes) -> memoryview:
    if checksum(content[:-4]) != int.from_bytes(content[-4:], "little"):
        raise ValueError("it is truncated or damaged: a record fails its checksum")
    return memoryview(content)[:-4]


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview]]:
    """The number and content of each field of a protocol buffer that holds only strings, messages and floats."""
    at = 0
    while at < len(message):
        number, kind = divmod(message[at], 8)
        at += 1
        length = 4  # That of a float. Anything else states its own, seven bits to a byte.
        if kind == 2:
            width = next((n for n in range(1, 6) if message[at + n - 1] < 128), 6)
            length = sum((byte & 127) << 7 * i for i, byte in enumerate(message[at : at + width]))
            at += width
        if kind not in (2, 5) or at + length > len(message):
            raise ValueError("a record is not an Example of strings and floats")
        yield number, message[at : at + length]
        at += length


def strings(feature: memoryview) -> list[bytes]:
    return [bytes(item) for _, item in _fields(feature)]


def octets(feature: memoryview) -> np.ndarray:
    """All strings joined. DeepMind's sets store one byte a string, which is read here without a loop."""
    raw = np.frombuffer(feature, np.uint8)
    if not len(raw) % 3 and (raw[::3] == 10).all() and (raw[1::3] == 1).all():
        return raw[2::3]
    return np.frombuffer(b"".join(strings(feature)), np.uint8)


def floats(feature: memoryview) -> np.ndarray:
    return np.frombuffer(b"".join(strings(feature)), "<f4")
