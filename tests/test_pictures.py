import numpy as np
import pytest
from PIL import ExifTags, Image

import wholepart
from wholepart import InputError

GREY = np.uint8([[0, 80, 160], [240, 120, 40]]).repeat(8, 0).repeat(8, 1)


def pixels(path):
    scenes = wholepart.read(path)
    return scenes.arrays(range(len(scenes)))["image"][:, 0].astype(int)


@pytest.mark.parametrize(
    ("name", "picture"),
    [
        ("grey.png", Image.fromarray(GREY)),
        ("café photo.JPG", Image.fromarray(GREY).convert("RGB")),
        ("cmyk.jpeg", Image.fromarray(GREY).convert("CMYK")),
        ("palette.gif", Image.fromarray(GREY).convert("P")),
        ("alpha.PNG", Image.fromarray(GREY).convert("RGBA")),
        ("deep.png", Image.fromarray(GREY * np.uint16(257))),
        ("deep.tif", Image.fromarray(GREY * np.uint16(257))),
        ("deep.pgm", Image.fromarray(GREY * np.uint16(257))),
    ],
)
def test_any_ordinary_picture_gives_the_same_pixels(name, picture, tmp_path):
    picture.save(tmp_path / name)
    np.testing.assert_allclose(pixels(tmp_path / name)[0], GREY[..., None].repeat(3, 2), atol=2)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_a_turned_photo_is_upright(suffix, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(GREY)).convert("RGB").save(tmp_path / f"a.{suffix}", exif=exif, lossless=True)
    np.testing.assert_allclose(pixels(tmp_path)[0, ..., 0], GREY, atol=2)


def test_what_is_transparent_is_white(tmp_path):
    Image.new("RGBA", (4, 4), (255, 0, 0, 51)).save(tmp_path / "a.png")
    assert pixels(tmp_path)[0, 0, 0].tolist() == [255, 204, 204]


def test_a_folder_is_read_in_natural_order_without_its_stray_files(tmp_path):
    for number in (10, 2, 1):
        Image.new("L", (6, 4), number).save(tmp_path / f"{'Ff'[number % 2]}rame {number}.png")
    for stray in ("._frame 1.png", "Thumbs.db", "notes.txt"):
        (tmp_path / stray).write_text("not a picture")
    assert pixels(tmp_path)[:, 0, 0, 0].tolist() == [1, 2, 10]


def test_pictures_of_other_sizes_keep_their_shape(tmp_path):
    for name in "ab":
        Image.new("L", (48, 16)).save(tmp_path / f"{name}.png")
    Image.fromarray(GREY.repeat(2, 0).repeat(2, 1)).save(tmp_path / "c.png")
    with pytest.warns(UserWarning, match="1 of the 3 pictures"):
        found = pixels(tmp_path)[2, ..., 0]
    np.testing.assert_allclose(found[4::8, 16:36:8], GREY[4::8, 4::8], atol=2)


def test_a_broken_picture_or_an_empty_folder_is_named(tmp_path):
    with pytest.raises(InputError, match="no pictures"):
        wholepart.read(tmp_path)
    Image.fromarray(GREY).save(path := tmp_path / "a.png")
    whole = path.read_bytes()
    for cut in range(0, len(whole) - 25, 5):
        path.write_bytes(whole[:cut])
        with pytest.raises(InputError, match=r"cannot read the picture .*a\.png"):
            pixels(tmp_path)
