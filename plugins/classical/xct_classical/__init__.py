"""Classical reconstruction methods."""

from xct.method import MethodSpec
from xct_classical.settings import FdkSettings, SartSettings

FDK = MethodSpec(
    summary="Filtered backprojection for cone, fan and parallel beams. Instant; streaks when views are few.",
    settings=FdkSettings,
    run="xct_classical.methods:fdk",
    aliases=("fbp",),
    images=1,
)
SART = MethodSpec(
    summary="Algebraic reconstruction with positivity, for any geometry.",
    settings=SartSettings,
    run="xct_classical.methods:sart",
    images=4,
)
