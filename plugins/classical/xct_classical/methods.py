"""The classical methods that are thin layers over the core's solvers."""

from xct.method import Reconstruction
from xct.ops import kernels
from xct.progress import Progress
from xct.scan import Scan
from xct.solvers.fdk import fdk as filtered_backprojection
from xct.solvers.sart import Sart
from xct.solvers.settings import TvSettings
from xct.solvers.tv import TvSolver
from xct_classical.settings import FdkSettings, SartSettings


def fdk(scan: Scan, settings: FdkSettings, progress: Progress) -> Reconstruction:
    return Reconstruction(filtered_backprojection(scan, settings.window, progress).numpy())


def sart(scan: Scan, settings: SartSettings, progress: Progress) -> Reconstruction:
    solver = Sart(scan, settings.relaxation, spread=settings.order == "spread")
    volume = kernels.zeros(scan.grid.shape)
    solver.sweep(volume)  # before any stop, so that there is a result to keep
    for _ in progress.steps("Sweeps after the first", settings.sweeps - 1):
        solver.sweep(volume)
    return Reconstruction(volume.numpy())


def tv(scan: Scan, settings: TvSettings, progress: Progress) -> Reconstruction:
    solver = TvSolver(scan, settings)
    return Reconstruction(solver.refine(solver.coarse(progress), progress).numpy(), details=solver.details())
