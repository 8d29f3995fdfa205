"""Converts between PyTorch tensors and the NumPy arrays that connectors carry. It imports torch on demand.

NumPy lacks bfloat16 and the 8-bit floats. ml_dtypes adds them under the names that torch uses, so a tensor
is sent as its bytes and the name of its type.
"""

import importlib
import sys
from typing import Any

import ml_dtypes  # noqa: F401 (it registers those names with NumPy)
import numpy as np
from numpy.typing import NDArray


def to_numpy(tensor: Any) -> NDArray[Any]:
    """Return an array, or a torch tensor on any device, as an array. It shares memory where it can."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(tensor, torch.Tensor):
        return np.asarray(tensor)
    dtype = np.dtype(str(tensor.dtype).removeprefix("torch."))
    if not tensor.numel():
        return np.empty(tensor.shape, dtype)
    on_host = tensor.detach().resolve_conj().resolve_neg().contiguous().cpu()
    flat = on_host.as_strided([tensor.numel()], [1])
    array: NDArray[Any] = flat.view(torch.uint8).numpy()
    return array.view(dtype).reshape(tensor.shape)


def to_torch(array: NDArray[Any], device: Any = "cpu") -> Any:
    """Return a copy as a torch tensor. A received array is read-only, which a torch tensor cannot be."""
    torch = importlib.import_module("torch")
    tensor = torch.empty(array.shape, dtype=getattr(torch, array.dtype.name), device="cpu")
    to_numpy(tensor)[...] = array
    return tensor.to(device)
