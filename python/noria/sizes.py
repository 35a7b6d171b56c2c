"""Sizes as people write them. All units are binary."""

import re

from noria._core import NoriaError

MiB = 1 << 20
GiB = 1 << 30


def parse_size(size: str | int) -> int:
    """Returns the bytes in a size such as 4G, 1.5GiB or 512mb."""
    match = re.fullmatch(r"\s*([0-9]{1,18}(?:\.[0-9]+)?)\s*(?:([KMGT])I?)?B?\s*", str(size).upper())
    count = int(float(match[1]) * 1024 ** " KMGT".index(match[2] or " ")) if match else 0
    if not 0 < count < 1 << 60:
        raise NoriaError(f"{size!r} is not a size; write one such as 512M or 4G")
    return count
