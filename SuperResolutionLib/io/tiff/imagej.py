"""ImageJ's calibration of values, which is how it keeps signed and physical numbers in an unsigned TIFF."""

from __future__ import annotations

import re
from collections.abc import Callable

import numpy as np

from ...errors import SuperResolutionError

_HIGHEST_POLYNOMIAL = 3
"""ImageJ numbers its functions; 0 to 3 are the polynomials of degree 1 to 4."""
_UNCALIBRATED = 20


def value_calibration(description: str, stored: np.dtype, name: str) -> Callable[[np.ndarray], np.ndarray]:
    """From stored numbers to the values that ImageJ shows, going by a page's description."""
    fields = dict(re.findall(r"^(c[f\d])=(.*)", description, re.MULTILINE)) if description.startswith("ImageJ=") else {}
    function = int(fields.get("cf", _UNCALIBRATED))
    if function == _UNCALIBRATED:
        return np.asarray
    if function > _HIGHEST_POLYNOMIAL:
        raise SuperResolutionError(
            f"{name} has values calibrated by a curve; in ImageJ, convert it to 32-bit and save it again"
        )
    coefficients = [float(fields.get(f"c{power}", 0)) for power in range(function + 2)]
    if coefficients == [-32768, 1] and stored.kind == "u" and stored.itemsize == 2:
        return lambda values: (values.astype(np.int32) - 32768).astype(np.int16)
    return lambda values: np.polynomial.polynomial.polyval(values, coefficients).astype(np.float32)
