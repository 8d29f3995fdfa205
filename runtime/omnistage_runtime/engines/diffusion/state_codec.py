"""Serializes the samples' state between two stages as one chunk: tensors as tensors, and the rest as JSON.

Nothing is pickled. A value is packed as a scalar, or as a pair of its kind and its content. A tensor that
several samples share is sent once.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from omnistage_api import Json
from omnistage_runtime import tensors
from omnistage_runtime.chunks import Chunk, Tensors
from omnistage_runtime.engines.diffusion.family import Family, State

_SEQUENCES = {"list": list, "tuple": tuple}


def pack(states: Sequence[State], dtype: Any, meta: Json) -> Chunk:
    """Return the states as a chunk. `dtype` is the one in which this stage computes."""
    packer = _Packer()
    packed = [packer.pack_state(state) for state in states]
    return Chunk(tensors=packer.tensors, meta=meta | {"states": packed, "dtype": _dtype_name(dtype)})


def unpack(chunk: Chunk, family: Family, device: Any, dtype: Any) -> list[State]:
    """Return the chunk's states. Tensors in the sender's dtype are cast to `dtype`, so parts may differ."""
    unpacker = _Unpacker(chunk, family, dtype)
    states = []
    for packed in chunk.meta["states"]:
        state: State = {}
        for name, value in packed.items():
            state[name] = unpacker.unpack(value, "cpu" if name in family.cpu_state_keys else device)
        states.append(state)
    return states


def _dtype_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


class _Packer:
    def __init__(self) -> None:
        self.tensors: Tensors = {}
        self._key_by_object_id: dict[int, str] = {}

    def pack_state(self, state: State) -> Json:
        return {name: self.pack(value, name) for name, value in state.items()}

    def pack(self, value: Any, name: str) -> Any:
        match value:
            case np.generic():
                return value.item()
            case None | bool() | int() | float() | str():
                return value
            case list() | tuple():
                kind = "list" if isinstance(value, list) else "tuple"
                return kind, [self.pack(item, name) for item in value]
            case dict():
                return "dict", [self.pack(pair, name) for pair in value.items()]
            case torch.Tensor():
                return "tensor", self._add_tensor(value, value)
            case np.ndarray():
                return "array", self._add_tensor(value, value)
            case Image.Image():
                return "image", self._add_tensor(value, value)
            case torch.Generator():
                return "generator", self._add_tensor(value, value.get_state())
            case torch.dtype():
                return "dtype", _dtype_name(value)
        if not dataclasses.is_dataclass(value):
            raise TypeError(f"{name} holds a {type(value).__name__}, which cannot pass between stages")
        return type(value).__name__, self.pack(vars(value), name)

    def _add_tensor(self, owner: object, content: Any) -> str:
        if id(owner) not in self._key_by_object_id:
            key = str(len(self.tensors))
            self._key_by_object_id[id(owner)] = key
            self.tensors[key] = tensors.to_numpy(content)
        return self._key_by_object_id[id(owner)]


class _Unpacker:
    def __init__(self, chunk: Chunk, family: Family, dtype: Any) -> None:
        self._arrays = chunk.tensors
        self._casts = {chunk.meta["dtype"]: dtype}
        self._dataclasses = {kind.__name__: kind for kind in family.state_dataclasses}
        self._loaded: dict[tuple[str, Any], Any] = {}

    def unpack(self, packed: Any, device: Any) -> Any:
        match packed:
            case ("list" | "tuple") as kind, items:
                return _SEQUENCES[kind](self.unpack(item, device) for item in items)
            case "dict", pairs:
                return dict(self.unpack(pair, device) for pair in pairs)
            case "tensor", key:
                return self._tensor(key, device)
            case "array", key:
                return self._arrays[key].copy()
            case "image", key:
                return Image.fromarray(self._arrays[key].copy())
            case "generator", key:
                return torch.Generator().set_state(tensors.to_torch(self._arrays[key]))
            case "dtype", name:
                return self._casts.get(name) or getattr(torch, name)
            case kind, fields:
                instance: object = object.__new__(self._dataclasses[kind])
                vars(instance).update(self.unpack(fields, device))
                return instance
        return packed

    def _tensor(self, key: str, device: Any) -> Any:
        if (key, device) not in self._loaded:
            tensor = tensors.to_torch(self._arrays[key], device)
            self._loaded[key, device] = tensor.to(self._casts.get(_dtype_name(tensor.dtype), tensor.dtype))
        return self._loaded[key, device]
