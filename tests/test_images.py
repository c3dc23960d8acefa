import numpy as np
import pytest
from PIL import ExifTags, Image

from wsod.data.images import image_size, read_image
from wsod.errors import UserError

PIXELS = np.random.default_rng(0).integers(0, 256, (24, 40, 3), dtype=np.uint8)
UPRIGHT = {
    1: PIXELS,
    2: PIXELS[:, ::-1],
    3: PIXELS[::-1, ::-1],
    4: PIXELS[::-1],
    5: PIXELS.swapaxes(0, 1),
    6: np.rot90(PIXELS, -1),
    7: PIXELS[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(PIXELS),
}


@pytest.mark.parametrize("orientation", UPRIGHT)
@pytest.mark.parametrize(
    ("suffix", "options"),
    [
        ("jpg", {"quality": 100, "subsampling": 0}),
        ("png", {}),
        ("tif", {}),
        ("webp", {"lossless": True}),
    ],
)
def test_exif_orientation(tmp_path, orientation, suffix, options):
    path, exif = tmp_path / f"a.{suffix}", Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(PIXELS).save(path, exif=exif, **options)
    pixels = read_image(path)
    np.testing.assert_allclose(pixels.astype(int), UPRIGHT[orientation], atol=5)
    assert image_size(path) == pixels.shape[:2]
    assert pixels.flags.writeable and pixels.flags.c_contiguous


@pytest.mark.parametrize(
    ("mode", "colour", "file_format", "rgb"),
    [
        ("L", 100, "JPEG", (100, 100, 100)),
        ("CMYK", (255, 0, 55, 0), "JPEG", (0, 255, 200)),
        ("RGBA", (10, 20, 30, 128), "PNG", (10, 20, 30)),
        ("P", (10, 20, 30), "PNG", (10, 20, 30)),
        ("I;16", 100 * 257, "PNG", (100, 100, 100)),
        ("I;16", 100 * 257, "TIFF", (100, 100, 100)),
    ],
)
def test_every_mode_becomes_rgb_whatever_the_name(tmp_path, mode, colour, file_format, rgb):
    path = tmp_path / "café 1.2.jpg"
    Image.new(mode, (5, 3), colour).save(path, file_format)
    np.testing.assert_array_equal(read_image(path), np.full((3, 5, 3), rgb, np.uint8), strict=True)


@pytest.mark.parametrize("name", ["cut.jpg", "cut.png"])
def test_a_truncated_image_has_a_size_but_no_pixels(tmp_path, name):
    path = tmp_path / name
    Image.fromarray(PIXELS).save(path)
    path.write_bytes(path.read_bytes()[:-200])
    assert image_size(path) == (24, 40)
    with pytest.raises(UserError, match=name):
        read_image(path)


@pytest.mark.parametrize("read", [read_image, image_size])
def test_unreadable_files_are_named(tmp_path, read):
    (tmp_path / "page.jpg").write_text("<html>Not found</html>")
    for name in ("page.jpg", "absent.jpg"):
        with pytest.raises(UserError, match=name):
            read(tmp_path / name)


@pytest.mark.parametrize("read", [read_image, image_size])
@pytest.mark.parametrize("side", [9_000, 60_000])
def test_huge_images_are_refused_from_their_header(tmp_path, read, side):
    path = tmp_path / "huge.ppm"
    path.write_text(f"P6 {side} {side} 255\n")
    with pytest.raises(UserError, match=r"huge\.ppm .* 80 megapixels"):
        read(path)


def test_a_mistyped_exif_tag_does_not_stop_the_turn(tmp_path):
    exif = Image.Exif()
    exif.update({ExifTags.Base.Orientation: 6, ExifTags.Base.Make: "Maker"})
    # Make's entry is renumbered as XResolution, which should hold a number.
    mistyped = exif.tobytes().replace(b"\x01\x0f\x00\x02", b"\x01\x1a\x00\x02")
    assert mistyped != exif.tobytes()
    Image.fromarray(PIXELS).save(tmp_path / "a.png", exif=mistyped)
    np.testing.assert_array_equal(read_image(tmp_path / "a.png"), UPRIGHT[6])
