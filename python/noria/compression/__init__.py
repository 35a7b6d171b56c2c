"""Makes, finds and plans 4- and 8-bit copies of a model."""

from noria.compression.entry import compress, prepare
from noria.compression.estimates import Estimate, estimate

__all__ = ["Estimate", "compress", "estimate", "prepare"]
