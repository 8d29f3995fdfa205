"""Between torch's tensors and the NumPy arrays that connectors carry, with torch imported only on demand.

NumPy lacks bfloat16 and the 8-bit floats. ml_dtypes adds them under the names that torch uses, so a tensor
crosses as its bytes and the name of its type.
"""

import importlib
import sys
from typing import Any

import ml_dtypes  # noqa: F401 (it teaches NumPy those names)
import numpy as np
from numpy.typing import NDArray


def to_numpy(tensor: Any) -> NDArray[Any]:
    """An array, or a torch tensor from any device. It shares the tensor's memory where it can."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(tensor, torch.Tensor):
        return np.asarray(tensor)
    dtype = np.dtype(str(tensor.dtype).removeprefix("torch."))
    if not tensor.numel():
        return np.empty(tensor.shape, dtype)
    flat = tensor.detach().resolve_conj().resolve_neg().contiguous().cpu().as_strided([tensor.numel()], [1])
    array: NDArray[Any] = flat.view(torch.uint8).numpy()
    return array.view(dtype).reshape(tensor.shape)


def to_torch(array: NDArray[Any], device: Any = "cpu") -> Any:
    """A torch tensor with memory of its own: torch has no read-only tensors, and a received array is one."""
    torch = importlib.import_module("torch")
    tensor = torch.empty(array.shape, dtype=getattr(torch, array.dtype.name), device="cpu")
    to_numpy(tensor)[...] = array
    return tensor.to(device)
