"""A camera's frame: uint8 (height, width, 3), with its colours in a stated order."""

import numpy as np
from PIL import Image

ORDERS = ("rgb", "bgr")


def check_order(order: str) -> None:
    if order not in ORDERS:
        raise ValueError(f"frames must be {' or '.join(ORDERS)}, got {order!r}")


def frame_of(image: Image.Image, order: str) -> np.ndarray:
    """`image` as a contiguous frame."""
    image = image if image.mode == "RGB" else image.convert("RGB")
    pixels = np.frombuffer(bytearray(image.tobytes("raw", order.upper())), np.uint8)
    return pixels.reshape(image.height, image.width, 3)


def image_of(frame: np.ndarray, order: str) -> Image.Image:
    return Image.frombytes("RGB", frame.shape[1::-1], frame.tobytes(), "raw", order.upper())
