"""NPU profiles and tile plans. All of it is arithmetic on shapes: no data is read."""

from backend.tiling.profiles import PROFILES, Profile, get_profile
from backend.tiling.scatter_max import PASSES, Pass, Tiling

__all__ = ["PASSES", "PROFILES", "Pass", "Profile", "Tiling", "get_profile"]
