"""A pydicom plugin that decodes the JPEG family with imagecodecs. pydicom's own need a package for each codec."""

from functools import cache
from typing import Any

import imagecodecs
from pydicom import uid
from pydicom.pixels import get_decoder

_DECODERS = {
    **dict.fromkeys([uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1], "jpeg_decode"),
    **dict.fromkeys([uid.JPEGLSLossless, uid.JPEGLSNearLossless], "jpegls_decode"),
    **dict.fromkeys(
        [uid.JPEG2000Lossless, uid.JPEG2000, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K], "jpeg2k_decode"
    ),
}
DECODER_DEPENDENCIES = dict.fromkeys(_DECODERS, ("imagecodecs",))


def is_available(syntax: str) -> bool:
    return syntax in _DECODERS


def decode(frame: bytes, runner: Any) -> bytearray:
    values = getattr(imagecodecs, _DECODERS[runner.transfer_syntax])(frame)
    return bytearray(values.astype(f"<u{runner.bits_allocated // 8}"))


@cache
def register() -> None:
    for syntax in _DECODERS:
        get_decoder(syntax).add_plugin("xct", (__name__, "decode"))
