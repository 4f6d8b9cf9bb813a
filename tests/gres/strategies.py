"""Any options for `gres generate`."""

from hypothesis import strategies as st

from accelctl.gres.generate import Options
from accelctl.gres.keys import Version

releases = [Version(*each) for each in ((20, 11), (21, 8), (22, 5), (23, 11), (24, 11), (25, 11))]
MODES = [None, "explicit", "autodetect", "both"]


@st.composite
def options_for(draw, version):
    shares = [None, ("mps", 100), *[("shard", 3)] * (version >= (22, 5))]
    detectors = ["nvml", *["nvidia"] * (version >= (24, 11))]
    return Options(version, *(draw(st.sampled_from(each)) for each in (MODES, [False, True], detectors, shares)))


options = st.sampled_from(releases).flatmap(options_for)
