"""NA-MIC's convention for diffusion in a NRRD: one nominal b-value, which each gradient's squared length scales."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ...errors import SuperResolutionError
from ..gradients import Gradients
from .header import as_vectors


def read_gradients(pairs: Mapping[str, str], frame_to_lps: np.ndarray, count: int, name: str) -> Gradients | None:
    """`frame_to_lps` is the measurement frame, 3 x 3."""
    if "DWMRI_b-value" not in pairs:
        return None
    vectors: list[np.ndarray] = []
    while len(vectors) < count:
        number = f"{len(vectors):04}"
        if gradient := pairs.get(f"DWMRI_gradient_{number}"):
            vector = np.array(gradient.split(), np.float64).reshape(3)
        elif matrix := pairs.get(f"DWMRI_B-matrix_{number}"):
            strengths, axes = np.linalg.eigh(np.array(matrix.split(), np.float64)[[[0, 1, 2], [1, 3, 4], [2, 4, 5]]])
            vector = axes[:, -1] * np.sqrt(max(strengths.sum(), 0))
        else:
            raise SuperResolutionError(f"{name} states no diffusion gradient for frame {len(vectors)}; export it again")
        vectors += [vector] * min(max(int(pairs.get(f"DWMRI_NEX_{number}", 1)), 1), count - len(vectors))
    lengths = np.linalg.norm(vectors, axis=1)
    b_values = float(pairs["DWMRI_b-value"]) * (lengths / (lengths.max() or 1)) ** 2
    directions = np.array(vectors) / np.where(lengths, lengths, 1)[:, None]
    return Gradients(b_values.round(2), directions).moved(frame_to_lps)


def gradient_lines(gradients: Gradients | None) -> list[str]:
    """For a file in LPS. There are none for a table that this convention cannot hold."""
    if gradients is None or not gradients.is_complete:
        return []
    assert gradients.b_values is not None and gradients.directions_lps is not None
    nominal, lengths = gradients.b_values.max(), np.linalg.norm(gradients.directions_lps, axis=1)
    scales = np.sqrt(gradients.b_values.clip(0) / nominal) / np.where(lengths, lengths, 1)
    vectors = (gradients.directions_lps * scales[:, None]).round(9) + 0.0
    return [
        f"measurement frame: {as_vectors(np.eye(3))}",
        "modality:=DWMRI",
        f"DWMRI_b-value:={nominal:.9g}",
        *(f"DWMRI_gradient_{n:04}:={' '.join(map(repr, vector))}" for n, vector in enumerate(vectors.tolist())),
    ]
