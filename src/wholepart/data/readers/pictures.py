"""Pictures without cameras: telling a folder's photos from the masks and depth maps that lie among them."""

import os
from collections.abc import Iterable
from pathlib import Path

from wholepart.data.readers.captures import Capture, Shot
from wholepart.data.readers.folder import Folder
from wholepart.data.readers.naming import is_photo_folder, names_a_layer, numbers, series, subject
from wholepart.data.readers.photo import Photo


def photo_home(folder: Folder) -> Folder:
    """The subfolder that is named for photos, such as images or rgb, if one has any. Otherwise the folder itself."""
    inner = (folder.folder(name) for name in folder.subfolders if is_photo_folder(name))
    return next((home for home in inner if home and home.pictures), folder)


def photos_in(folder: Folder) -> list[Photo]:
    """The folder's own pictures, upright and in natural order, without those that are layers of others.

    wholepart's own pictures are left out too, unless there is nothing else.
    """
    names = folder.pictures
    unmarked = [name for name in names if not names_a_layer(name)]
    if not unmarked:  # The user has asked for these, whatever they are.
        return [Photo.open(folder.path / name).upright() for name in names]

    subjects = {subject(name) for name in unmarked} if len(unmarked) < len(names) else set()
    photos = {name: Photo.open(folder.path / name) for name in names if not _is_layer_of_any(name, subjects)}
    photos = {name: photo for name, photo in photos.items() if not photo.is_result} or photos
    colour_names = [name for name, photo in photos.items() if photo.is_colour]
    of_colour_photos = {*colour_names, *(os.path.splitext(name)[0] for name in colour_names)}
    colour_series = set(map(series, colour_names))
    colour_numbers = set(map(numbers, colour_names)) - {()}
    # A series of grey pictures is one of layers if each has the number of a photo.
    photo_series = colour_series | {series(name) for name in photos if numbers(name) not in colour_numbers}

    def is_grey_layer(name: str, photo: Photo) -> bool:
        """As depth_3.png is, or 3.png, 3.jpg.png and gt_3.png beside 3.jpg."""
        is_paired = photo.stem in of_colour_photos or (bool(colour_names) and series(name) not in photo_series)
        return not photo.is_colour and (names_a_layer(name) or is_paired)

    return [photo.upright() for name, photo in photos.items() if not is_grey_layer(name, photo)]


def picture_capture(name: str, origin: Path | str, photos: Iterable[Photo]) -> Capture:
    return Capture(name, str(origin), [Shot(photo) for photo in photos])


def _is_layer_of_any(name: str, subjects: set[tuple[str, ...]]) -> bool:
    """A word such as 'mask' is not enough, since a photo may be of one. The rest of the name must be a photo's."""
    if not subjects or not names_a_layer(name):
        return False
    own = subject(name)
    return any(own[:length] in subjects for length in range(len(own) + 1))
