"""Draws measured views beside the volume's own projections and the residual."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from PIL import Image

from xct.geometry import norm
from xct.presentation import preview
from xct.report import charts, pictures
from xct.report.sampled_views import Sample

_JPEG_QUALITY = 88
_SINOGRAM_ASPECT = 4 / 3
# The residual's colours, from ColorBrewer's RdBu. The number of levels is odd, so that 0 has its own.
_BLUE_TO_RED = np.array([(33, 102, 172), (146, 197, 222), (247, 247, 247), (244, 165, 130), (178, 24, 43)])
_COLOUR_LEVELS = 31
_RESIDUAL_QUANTILE = 0.995  # gets the full colour, so that a few bad pixels do not bleach the rest
_MIN_RESIDUAL_LIMIT = 1e-4  # of the white level, so that rounding errors get no colour


@dataclass
class Frame:
    """One view, or one sinogram.

    Attributes:
        aspect: Its width over its height.
        pictures: Data URLs of the measured image, the predicted one and the residual.
        profile: The first two along their middle row.
    """

    label: str
    aspect: float
    pictures: list[str]
    profile_title: str
    profile: charts.Chart


@dataclass
class Gallery:
    """Frames that share a grey window from 0 to `white`, and a scale of residuals from -`limit` to `limit`."""

    frames: list[Frame]
    white: float
    limit: float
    is_sinogram: bool
    colours: str = ", ".join(f"rgb({red} {green} {blue})" for red, green, blue in _BLUE_TO_RED)  # for CSS


def draw(samples: dict[str, Sample]) -> Gallery:
    """`samples` are those of `sampled_views.reproject`."""
    highest = max(float(sample.measured.max()) for sample in samples.values())
    white = highest if highest > 0 else 1.0
    limits = [float(np.quantile(np.abs(sample.residual), _RESIDUAL_QUANTILE)) for sample in samples.values()]
    limit = max(_MIN_RESIDUAL_LIMIT * white, *limits)

    frames: list[Frame] = []
    for name, sample in samples.items():
        frames += _frames(name, sample, white, limit)
    return Gallery(frames, white, limit, samples["used"].is_sinogram)


def _frames(name: str, sample: Sample, white: float, limit: float) -> Iterator[Frame]:
    """A frame for each view of a sample, or one for its sinogram."""

    def frame(label: str, aspect: float, profile_title: str, measured: np.ndarray, predicted: np.ndarray) -> Frame:
        urls = [_grey_url(measured, white), _grey_url(predicted, white), _residual_url(predicted - measured, limit)]
        middle = len(measured) // 2
        profile = charts.line_chart([measured[middle], predicted[middle]], linear=True)
        return Frame(label, round(float(aspect), 4), urls, profile_title, profile)

    geometry = sample.geometry
    angles = [f"{angle:.0f}°" for angle in np.degrees(geometry.angles)]
    if sample.is_sinogram:
        profile_title = f"The view at {angles[len(angles) // 2]}"
        yield frame(f"{name} views", _SINOGRAM_ASPECT, profile_title, sample.measured[:, 0], sample.predicted[:, 0])
        return

    aspects = geometry.cols * norm(geometry.u) / (geometry.rows * norm(geometry.v))
    for view, angle in enumerate(angles):
        yield frame(f"{name} {angle}", aspects[view], "The middle row", sample.measured[view], sample.predicted[view])


def _grey_url(image: np.ndarray, white: float) -> str:
    return pictures.data_url(pictures.encode(preview.grey_picture(image, white), _JPEG_QUALITY))


def _residual_url(residual: np.ndarray, limit: float) -> str:
    levels = np.rint((np.clip(residual / limit, -1, 1) + 1) * (_COLOUR_LEVELS // 2))
    picture = Image.fromarray(levels.astype(np.uint8))

    stops = range(len(_BLUE_TO_RED))
    positions = np.linspace(0, stops[-1], _COLOUR_LEVELS)
    palette = np.stack([np.interp(positions, stops, channel) for channel in _BLUE_TO_RED.T], axis=1)
    picture.putpalette(np.rint(palette).astype(np.uint8).tobytes())
    return pictures.data_url(pictures.encode(picture, quality=None))
