"""Every form of a picture gives the clean picture's pixels."""

import io
import struct
import zlib

import numpy as np
import pytest
import tifffile
from helpers import FAST, assert_same_weights, class_folders
from PIL import Image, ImageCms

from fgvc_nb.analysis.predict import predict
from fgvc_nb.analysis.train import train
from fgvc_nb.data.images import UnreadableImage, read_pixels

Y, X = np.mgrid[:48, :64]
CLEAN = Image.fromarray(np.dstack([20 + 3 * X, 30 + 4 * Y, 220 - X - 2 * Y]).astype(np.uint8))
GREY = CLEAN.convert("L")
DEEP = np.asarray(GREY).astype(np.uint16) * 257
UNDO = {2: 0, 3: 3, 4: 1, 5: 5, 6: 2, 7: 6, 8: 4}  # EXIF orientation -> how the camera stored it


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


def swapped_profile():
    """sRGB with its red and blue primaries exchanged."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return profile.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")


# name -> how to write it, what it should look like, and how far off a pixel may be
FORMS = {
    "grey.png": (GREY.save, GREY, 0),
    "cmyk.tif": (CLEAN.convert("CMYK").save, CLEAN, 0),
    "cmyk.jpg": (lambda p: CLEAN.convert("CMYK").save(p, quality=98), CLEAN, 4),
    "alpha.png": (CLEAN.convert("RGBA").save, CLEAN, 0),
    "grey-alpha.png": (GREY.convert("LA").save, GREY, 0),
    "png.jpg": (lambda p: CLEAN.save(p, "PNG"), CLEAN, 0),
    "UPPER.PNG": (CLEAN.save, CLEAN, 0),
    "lossless.webp": (lambda p: CLEAN.save(p, lossless=True), CLEAN, 0),
    "palette.gif": (GREY.save, GREY, 0),
    "old.bmp": (CLEAN.save, CLEAN, 0),
    "archive.jp2": (CLEAN.save, CLEAN, 0),
    "phone.heic": (lambda p: CLEAN.save(p, quality=95), CLEAN, 8),
    "web.avif": (lambda p: CLEAN.save(p, quality=95), CLEAN, 8),
    "progressive.jpeg": (lambda p: CLEAN.save(p, progressive=True, quality=98, subsampling=0), CLEAN, 4),
    "pages.tif": (lambda p: CLEAN.save(p, save_all=True, append_images=[GREY]), CLEAN, 0),
    "16.png": (Image.fromarray(DEEP).save, GREY, 0),
    "16.tif": (lambda p: tifffile.imwrite(p, DEEP), GREY, 0),
    "16-big-endian.tif": (lambda p: tifffile.imwrite(p, DEEP, byteorder=">"), GREY, 0),
    "16-negative.tif": (lambda p: tifffile.imwrite(p, 65535 - DEEP, photometric="miniswhite"), GREY, 0),
    "16-colour.tiff": (lambda p: tifffile.imwrite(p, np.asarray(CLEAN).astype(np.uint16) * 257), CLEAN, 0),
    "float.tif": (lambda p: tifffile.imwrite(p, (DEEP / 65535).astype(np.float32)), GREY, 0),
    "profile.png": (lambda p: Image.merge("RGB", CLEAN.split()[::-1]).save(p, icc_profile=swapped_profile()), CLEAN, 1),
    "broken-profile.png": (lambda p: CLEAN.save(p, icc_profile=b"nonsense"), CLEAN, 0),
    "turned.jpg": (lambda p: CLEAN.transpose(2).save(p, exif=exif(6), quality=98, subsampling=0), CLEAN, 4),
    "turned.tif": (lambda p: CLEAN.transpose(2).save(p, exif=exif(6)), CLEAN, 0),
} | {f"exif{n}.png": (lambda p, n=n: CLEAN.transpose(UNDO[n]).save(p, exif=exif(n)), CLEAN, 0) for n in UNDO}
EXACT = [name for name, (_, _, tolerance) in FORMS.items() if tolerance == 0]


def assert_looks_like(path, image, tolerance):
    expected = np.asarray(image.convert("RGB").resize((32, 32), Image.BICUBIC), int)
    assert np.abs(read_pixels(path, 32) - expected).max() <= tolerance


@pytest.mark.parametrize("name", FORMS)
def test_form(tmp_path, name):
    write, expected, tolerance = FORMS[name]
    write(tmp_path / name)
    assert_looks_like(tmp_path / name, expected, tolerance)


def test_forms_train_and_predict_as_clean_pictures_do(tmp_path):
    for kind in ("odd", "clean"):
        class_folders(tmp_path / kind, {"train/red": 4, "test/red": 1, "train/ramp": 0})
    for i, name in enumerate(EXACT):
        FORMS[name][0](tmp_path / f"odd/train/ramp/{i:02}-{name}")
        FORMS[name][1].convert("RGB").save(tmp_path / f"clean/train/ramp/{i:02}.png")
    odd, clean = (train(tmp_path / kind, tmp_path / f"{kind}-run", **FAST) for kind in ("odd", "clean"))
    assert_same_weights(odd.folder, clean.folder)
    said = [[row["top"] for row in predict(odd, tmp_path / kind / "train/ramp").results] for kind in ("odd", "clean")]
    assert said[0] == said[1] and len(said[0]) == len(EXACT)


def test_what_is_transparent_shows_white(tmp_path):
    Image.new("RGBA", (9, 9), (10, 200, 30, 0)).save(tmp_path / "alpha.png")
    Image.new("P", (9, 9), 0).save(tmp_path / "palette.png", transparency=0)
    assert all((read_pixels(path, 8) == 255).all() for path in tmp_path.iterdir())


@pytest.mark.parametrize("name", ["scan.jpg", "scan.tif"])
def test_a_100_megapixel_scan(tmp_path, name):
    GREY.resize((11_600, 8_700), Image.BILINEAR).save(tmp_path / name)
    assert_looks_like(tmp_path / name, GREY, 3)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [23_000, 200_000])
def test_the_pixel_limit_is_read_from_the_header(tmp_path, side):
    CLEAN.save(png := io.BytesIO(), "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + png.getvalue()[24:29]
    (tmp_path / "huge.png").write_bytes(
        png.getvalue()[:12] + header + zlib.crc32(header).to_bytes(4) + png.getvalue()[33:]
    )
    with pytest.raises(UnreadableImage, match="over the limit of 500 megapixels"):
        read_pixels(tmp_path / "huge.png", 32)


@pytest.mark.parametrize(("share", "reason"), [(0, "not a picture"), (0.8, "truncated")])
def test_a_cut_file_is_unreadable(tmp_path, share, reason):
    CLEAN.save(jpeg := io.BytesIO(), "JPEG", quality=98)
    (tmp_path / "cut.jpg").write_bytes(jpeg.getvalue()[: int(share * jpeg.tell())])
    with pytest.raises(UnreadableImage, match=reason):
        read_pixels(tmp_path / "cut.jpg", 32)
