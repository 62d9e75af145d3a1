"""Poses and lenses of photos, from COLMAP's incremental reconstruction (Schönberger and Frahm, 2016)."""

import math
import signal
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from numpy import ndarray
from PIL import ExifTags, Image

from wholepart.data.readers.files import opened
from wholepart.data.readers.optics import pose_from_extrinsics
from wholepart.data.readers.photo import Photo
from wholepart.data.window import Size, Window
from wholepart.extras import from_extra
from wholepart.images import at_most
from wholepart.progress import Progress
from wholepart.sfm.pairs import pairs_to_match

WORKING_SIDE = 1600  # Larger photos are shrunk to this.
SMALL_SIDE = 800  # In smaller ones, features are also sought at twice the size.
FEATURES = 2048
FAINTEST_FEATURE = 0.002  # a third of COLMAP's own limit on contrast, for the grain of a plain table
USUAL_FOCAL = 0.8  # of a phone's main camera, as a share of the longer side. It is refined with the poses.
FILM_DIAGONAL = math.hypot(36, 24)  # in the millimetres of EXIF's equivalent focal length
PHOTOS_AT_ONCE = 4  # for each thread, between two reports of progress
PAIRS_AT_ONCE = 100  # likewise
USUAL_DEPTH = 0.6  # The world is scaled so that the features are this far from the cameras: roughly, it is in metres.


@dataclass(frozen=True)
class Camera:
    """Of a photo at its own size."""

    pose: Float[ndarray, "4 4"]
    """Camera to world, with OpenGL axes."""
    intrinsics: Float[ndarray, " 4"]
    radial_distortion: float


def find_cameras(photos: Sequence[Photo], progress: Progress) -> dict[int, Camera]:
    """Those of the largest group of photos that could be joined, by their places in `photos`."""
    colmap = _pycolmap()
    with TemporaryDirectory() as name:
        work = Path(name)
        (work / "photos").mkdir()
        _find_features(colmap, work, photos, progress)
        _match(colmap, work, len(photos), progress)
        model = _reconstruct(colmap, work, len(photos), progress)
    if model is None:
        return {}

    images = [model.images[number] for number in model.reg_image_ids()]
    points = np.array([point.xyz for point in model.points3D.values()])
    middle = np.median(points, 0)
    scale = USUAL_DEPTH / np.median([math.dist(image.projection_center(), middle) for image in images])
    cameras = {}
    for image in images:
        number = int(Path(image.name).stem)
        extrinsics = image.cam_from_world().matrix()
        pose = pose_from_extrinsics(extrinsics[:, :3], extrinsics[:, 3])
        pose[:3, 3] = scale * (pose[:3, 3] - middle)
        lens = model.cameras[image.camera_id]
        focal, cx, cy, radial = lens.params
        enlargement = np.tile(np.divide(photos[number].size[::-1], (lens.width, lens.height)), 2)
        cameras[number] = Camera(pose, np.array([focal, focal, cx, cy]) * enlargement, float(radial))
    return dict(sorted(cameras.items()))


def _pycolmap() -> Any:
    """Its logging library takes SIGTERM over as it is imported, and would dump a stack in place of tidying up."""
    handler = signal.getsignal(signal.SIGTERM)
    colmap = from_extra("pycolmap", "sfm", "these photos have no poses, and finding them")
    if handler is not None and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)
    colmap.logging.minloglevel = int(colmap.logging.FATAL)
    return colmap


def _find_features(colmap: Any, work: Path, photos: Sequence[Photo], progress: Progress) -> None:
    """Photos of one size and focal length share a lens. COLMAP gets upright grey copies, which it can always read."""
    groups: dict[tuple[Size, float | None], list[int]] = {}
    for number, photo in enumerate(photos):
        groups.setdefault((photo.size, _equivalent_focal_length(photo)), []).append(number)

    done = 0
    for (full_size, equivalent), numbers in groups.items():
        size = at_most(full_size, WORKING_SIDE)
        focal = USUAL_FOCAL * max(size) if equivalent is None else equivalent / FILM_DIAGONAL * math.hypot(*size)
        lens = colmap.Camera(
            model="SIMPLE_RADIAL", width=size[1], height=size[0], params=[focal, size[1] / 2, size[0] / 2, 0]
        )
        lens.has_prior_focal_length = equivalent is not None
        with colmap.Database.open(work / "database.db") as database:
            reader = colmap.ImageReaderOptions(existing_camera_id=database.write_camera(lens))
        options = colmap.FeatureExtractionOptions(num_threads=torch.get_num_threads(), use_gpu=False)
        options.sift.max_num_features = FEATURES
        options.sift.peak_threshold = FAINTEST_FEATURE
        options.sift.first_octave = -1 if max(size) < SMALL_SIDE else 0

        for batch in _batches(numbers, PHOTOS_AT_ONCE):
            progress("finding features", done, len(photos))
            for number in batch:
                pixels = photos[number].read(Window(Window.whole(full_size).box, size), Image.Resampling.LANCZOS)
                Image.fromarray(pixels).convert("L").save(work / "photos" / _name(number), compress_level=1)
            colmap.extract_features(
                work / "database.db",
                work / "photos",
                [_name(number) for number in batch],
                reader_options=reader,
                extraction_options=options,
                device=colmap.Device.cpu,
            )
            done += len(batch)


def _match(colmap: Any, work: Path, photos: int, progress: Progress) -> None:
    with colmap.Database.open(work / "database.db") as database:
        ids = {image.name: image.image_id for image in database.read_all_images()}
        descriptors = [np.array(database.read_descriptors(ids[_name(number)]).data) for number in range(photos)]
    pairs = pairs_to_match(descriptors)
    verification = colmap.TwoViewGeometryOptions()
    verification.ransac.random_seed = 0
    done = 0
    for batch in _batches(pairs, PAIRS_AT_ONCE):
        progress("matching pairs of photos", done, len(pairs))
        (work / "pairs.txt").write_text("".join(f"{_name(first)} {_name(second)}\n" for first, second in batch))
        colmap.match_image_pairs(
            work / "database.db",
            colmap.FeatureMatchingOptions(num_threads=torch.get_num_threads(), use_gpu=False),
            colmap.ImportedPairingOptions(match_list_path=work / "pairs.txt"),
            verification,
            colmap.Device.cpu,
        )
        done += len(batch)


def _reconstruct(colmap: Any, work: Path, photos: int, progress: Progress) -> Any:
    options = colmap.IncrementalPipelineOptions(
        num_threads=torch.get_num_threads(),
        random_seed=0,
        extract_colors=False,
        min_model_size=min(10, photos // 2),
        ba_global_frames_ratio=1.4,  # All poses are adjusted whenever the model has grown by so much.
        ba_global_points_ratio=1.4,
        ba_global_max_refinements=2,
    )
    placed = count(3)
    progress("placing cameras", 0, photos)
    models = colmap.incremental_mapping(
        work / "database.db",
        work / "photos",
        work / "models",
        options,
        next_image_callback=lambda: progress("placing cameras", min(next(placed), photos), photos),
    )
    return max(models.values(), key=lambda model: model.num_reg_images(), default=None)


def _equivalent_focal_length(photo: Photo) -> float | None:
    """In millimetres on 35 mm film, as phones and most cameras record it."""
    with opened(photo.path) as picture:
        if "exif" not in picture.info:
            return None
        value = picture.getexif().get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.FocalLengthIn35mmFilm)
    return float(value) if isinstance(value, int) and value > 0 else None


def _batches(items: list[Any], for_each_thread: int) -> list[list[Any]]:
    step = for_each_thread * torch.get_num_threads()
    return [items[start : start + step] for start in range(0, len(items), step)]


def _name(number: int) -> str:
    """Not the user's, since COLMAP's lists of pairs have no room for spaces."""
    return f"{number:05}.png"
