"""How far a speed-up's result may be from its reference's."""

from typing import NamedTuple

import torch
from torch import Tensor


class Tolerance(NamedTuple):
    """For the norm of a row's error, as a share of the norm of the reference's row."""

    error: float
    rows: float = 1.0  # the share of the rows that must be within it

    def check(self, ours: Tensor, reference: Tensor) -> str | None:
        """What is wrong, or None."""
        ours, reference = ours.float().flatten(1), reference.float().flatten(1)
        errors = (ours - reference).norm(dim=1) / reference.norm(dim=1)
        error = float(errors.quantile(self.rows))  # NaN if any is
        if error <= self.error:
            return None
        return f"its result differs from the reference's by {error:.2%}"


def for_a_layer(device: torch.device, dtype: torch.dtype) -> Tolerance:
    return Tolerance(0.02 if _is_coarse(device, dtype) else 1e-4)


def for_a_model(device: torch.device, dtype: torch.dtype) -> Tolerance:
    # Coarse rounding may send a few tokens to other experts.
    return Tolerance(0.1, rows=0.8) if _is_coarse(device, dtype) else Tolerance(1e-3)


def _is_coarse(device: torch.device, dtype: torch.dtype) -> bool:
    """Trainers often turn TF32 on, which multiplies with no more digits than float16 has."""
    if dtype.itemsize < 4 or device.type != "cuda":
        return dtype.itemsize < 4
    products = torch.backends.cuda.matmul
    if hasattr(products, "fp32_precision"):  # the older flag may raise once this one is set
        return bool(products.fp32_precision == "tf32")
    return bool(products.allow_tf32)
