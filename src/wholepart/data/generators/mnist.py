"""MNIST's digits, from a folder that the user names or from a checksummed download."""

import gzip
import os
import zlib
from http.client import HTTPException
from pathlib import Path

import numpy as np
import torch

from wholepart.errors import InputError
from wholepart.files import expanded

VARIABLE = "WHOLEPART_MNIST"
ADDRESS = "https://ossci-datasets.s3.amazonaws.com/mnist"
SHA256 = {
    "train": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
    "t10k": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
}
MAX_DIGITS = 1_000_000


def digits(*, training: bool) -> np.ndarray:
    """(N, 28, 28). Tests take the last fifth of the t10k file. Training takes the train file, or else the rest of t10k.

    So every user has the same test digits, and no model has seen them, whichever files it was trained from.
    """
    folder = os.environ.get(VARIABLE)
    if not folder:
        return _read(_download("train")) if training else _split(_read(_download("t10k")))[1]
    train, test = (_find(expanded(folder), part) for part in SHA256)
    if training and train is not None:
        return _read(train)
    if test is None:
        raise InputError(f"{folder} ({VARIABLE}) has no t10k-images-idx3-ubyte file; name the folder that holds it")
    return _split(_read(test))[not training]


def _split(images: np.ndarray) -> list[np.ndarray]:
    return np.split(images, [len(images) * 4 // 5])


def _find(folder: Path, part: str) -> Path | None:
    """Copies are packed or not, end in -ubyte or .idx3-ubyte, and torchvision keeps them two folders down."""
    paths = (path for depth in range(3) for path in sorted(folder.glob("*/" * depth + "*")))
    return next((p for p in paths if p.name.lower().startswith(f"{part}-images") and p.is_file()), None)


def _download(part: str) -> Path:
    path = Path(torch.hub.get_dir()) / "wholepart" / f"{part}-images-idx3-ubyte.gz"
    if not path.is_file():
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            torch.hub.download_url_to_file(f"{ADDRESS}/{path.name}", str(path), SHA256[part], progress=False)
        except (OSError, HTTPException, RuntimeError) as error:
            raise InputError(
                f"cannot download MNIST from {ADDRESS} ({error}); set {VARIABLE} to a folder that holds its files"
            ) from error
    return path


def _read(path: Path) -> np.ndarray:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            magic, count, *size = np.frombuffer(file.read(16), ">u4", 4).tolist()
            if (magic, size) != (2051, [28, 28]) or not 5 <= count <= MAX_DIGITS:
                raise ValueError(f"its header is not that of 5 to {MAX_DIGITS:,} images of 28x28")
            return np.frombuffer(file.read(count * 28 * 28 + 1), np.uint8).reshape(count, 28, 28)
    except (ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path} is not a whole MNIST image file ({error}); get a fresh copy") from error
