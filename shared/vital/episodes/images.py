"""Camera frames as messages: colour as JPEG, and depth without loss."""

import io

import numpy as np
import PIL.Image
import zstandard
from numpy.typing import NDArray

from vital.episodes.messages import Image, Pose

_QUALITY = 85
_MOST_PIXELS = 4096 * 4096


def image_message(
    color: NDArray[np.uint8],
    depth: NDArray[np.uint16] | None,
    intrinsics: tuple[float, float, float, float],
    pose: Pose | None = None,
    *,
    time: float = 0.0,
    captured: int = 0,
    depth_unit: float = 0.001,
) -> Image:
    """RGB (height, width, 3), and depth (height, width) in units of `depth_unit`, where 0 is no measurement."""
    height, width = color.shape[:2]
    if color.dtype != np.uint8 or color.shape[2:] != (3,):
        raise ValueError(f"colour must be uint8 (height, width, 3), not {color.dtype} {color.shape}")
    if depth is not None and (depth.dtype != np.uint16 or depth.shape != (height, width)):
        raise ValueError(f"depth must be uint16 {(height, width)}, not {depth.dtype} {depth.shape}")
    jpeg = io.BytesIO()
    PIL.Image.fromarray(color).save(jpeg, "JPEG", quality=_QUALITY)
    packed = b"" if depth is None else _pack(depth)
    return Image(jpeg.getvalue(), packed, (width, height), intrinsics, pose, depth_unit, time=time, captured=captured)


def color_of(image: Image) -> NDArray[np.uint8]:
    """RGB (height, width, 3). Raises ValueError if it is damaged."""
    try:
        with PIL.Image.open(io.BytesIO(image.color), formats=["JPEG"]) as picture:
            if picture.size != _size(image):
                raise ValueError(f"the colour image is {picture.size}, not {image.size}")
            return np.asarray(picture.convert("RGB"))
    except (OSError, PIL.Image.DecompressionBombError) as error:
        raise ValueError(f"the colour image is damaged ({error})") from None


def depth_of(image: Image) -> NDArray[np.uint16] | None:
    """(height, width), or None from a camera without depth. Raises ValueError if it is damaged."""
    if not image.depth:
        return None
    width, height = _size(image)
    try:
        if zstandard.frame_content_size(image.depth) != 2 * width * height:
            raise ValueError(f"the depth image is not {image.size}")
        low, high = np.frombuffer(zstandard.decompress(image.depth), np.uint8).reshape(2, height, width)
    except zstandard.ZstdError as error:
        raise ValueError(f"the depth image is damaged ({error})") from None
    folded = low | high.astype(np.uint16) << 8
    depth: NDArray[np.uint16] = np.cumsum((folded >> 1) ^ -(folded & 1), axis=1, dtype=np.uint16)
    return depth


def _pack(depth: NDArray[np.uint16]) -> bytes:
    """Steps along each row, zigzag-coded so that small ones have a high byte of 0; low bytes, high bytes; zstd."""
    steps = np.diff(depth, axis=1, prepend=np.uint16(0)).astype(np.int16)
    folded = (steps << 1) ^ (steps >> 15)
    planes = np.stack([folded.astype(np.uint8), (folded >> 8).astype(np.uint8)])
    return zstandard.ZstdCompressor(level=1, write_checksum=True).compress(planes.tobytes())


def _size(image: Image) -> tuple[int, int]:
    width, height = image.size
    if min(width, height) < 1 or width * height > _MOST_PIXELS:
        raise ValueError(f"an image cannot be {width}×{height}")
    return width, height
