"""A plugin by which pydicom decodes lossless JPEG and JPEG-LS with imagecodecs.

pydicom's own plugins are under the GPL, or may end the process on a damaged stream.
"""

import logging
from typing import Any

import imagecodecs
from pydicom import pixels, uid

DECODER_DEPENDENCIES = dict.fromkeys(
    (uid.JPEGLossless, uid.JPEGLosslessSV1, *uid.JPEGLSTransferSyntaxes), ("imagecodecs",)
)


def is_available(syntax: str) -> bool:
    return syntax in DECODER_DEPENDENCIES


def decode(frame: bytes, runner: Any) -> bytes:
    if runner.transfer_syntax in uid.JPEGLSTransferSyntaxes:
        samples = imagecodecs.jpegls_decode(frame)
    else:
        samples = imagecodecs.jpeg8_decode(frame)
    runner.set_option("planar_configuration", 0)
    return samples.astype(f"<u{runner.bits_allocated // 8}").tobytes()


def register() -> None:
    logging.getLogger("pydicom.pixels.decoders.base").disabled = True  # It also raises its errors.
    for decoder in map(pixels.get_decoder, DECODER_DEPENDENCIES):
        if "capsjax" not in decoder.available_plugins:
            decoder.add_plugin("capsjax", (__name__, "decode"))
