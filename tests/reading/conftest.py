import numpy as np
import pytest
import tifffile

from xct import Geometry
from xct.pipeline.prepare import load_scan
from xct.settings.scan import ScanSettings


class Bench:
    """One cone-beam scan of the balls, and ways to store it."""

    degrees = np.arange(24) * 15.0
    flags = {"source_to_axis": 110, "source_to_detector": 170, "pixel_size": 1.2, "arc": 360}  # noqa: RUF012

    def __init__(self, balls, folder):
        self.balls = balls
        self.folder = folder
        self.geometry = self.cone(self.degrees)
        self.images = balls.scan(self.geometry).projections

    def cone(self, degrees, shape=(30, 60), pixel=1.2, **more):
        distances = {"source_to_axis": 110, "source_to_detector": 170}
        return Geometry.cone(np.radians(degrees), **distances, shape=shape, pixel=pixel, **more)

    def counts(self, images=None, air=50000):
        """What a 16-bit detector reads for these line integrals, or for the scan's own."""
        if images is None:
            images = self.images
        return np.rint(air * np.exp(-images)).astype(np.uint16)

    def write(self, name, images, first=0):
        """Save each image as a TIFF, with its number in place of the braces in `name`."""
        (self.folder / name).parent.mkdir(exist_ok=True)
        for number, image in enumerate(images, first):
            tifffile.imwrite(self.folder / name.format(number), image)

    def read(self, path="", **settings):
        """Read a scan with its geometry and values as stated, so that no search hides a fault of the reader."""
        return load_scan(self.folder / path, ScanSettings(find_axis=False, sense="keep", calibrate=False, **settings))

    def check(self, scan, geometry=None, atol=1e-4):
        """Assert that the scan has these rays, and the balls' line integrals along them."""
        geometry = geometry or self.geometry
        np.testing.assert_allclose(scan.geometry.projection_matrices(), geometry.projection_matrices(), atol=1e-6)
        np.testing.assert_allclose(scan.projections, self.balls.scan(geometry).projections, atol=atol)


@pytest.fixture
def bench(balls, tmp_path):
    return Bench(balls, tmp_path)
