"""What each labeller says of a node's devices. Which of them to believe is decided elsewhere."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from omnistage_operator.devices import lenient, sizes
from omnistage_operator.devices.tables import LabellerRow, Sharing, VendorRows

VALUE = "{value}"
PART = "{part}"
UNITS = {"bytes": 1, "Mi": sizes.MIB, "Gi": sizes.GIB}

# The G of AMD's and Ascend's labels is a GiB, unlike that of a Kubernetes quantity.
_SUFFIXES = {"M": sizes.MIB, "G": sizes.GIB}
_MEMORY = re.compile(r"([0-9]{1,15})(?:([MG])i?B?)?")
_LABEL_VALUE = re.compile(r"[A-Za-z0-9][\w .+-]{0,99}", re.ASCII)
# Karpenter meets a NotIn rule on a label that it does not know by giving its new node a random 63-bit value.
_PLACEHOLDER = re.compile(r"[0-9]{16,19}")
_STRATEGIES: dict[str, Sharing | None] = {
    "none": None,
    "time-slicing": "time-slicing",
    "time-sharing": "time-slicing",
    "mps": "mps",
}


class DeviceInfo(NamedTuple):
    """One source's account of the devices behind a resource."""

    products: tuple[str, ...] = ()
    """Several if the node's cards differ."""
    spelling: str = ""
    listed: bool = False
    cloud: bool = False
    memory: int | None = None
    devices: int | None = None
    """How many there are before any sharing."""
    part: str | None = None
    of_named_part: bool = False
    """It is about the slices that the resource's name gives, not about the node's cards."""
    sharing: Sharing | None = None
    replicas: int | None = None
    compute: tuple[int, ...] = ()
    invalid: bool = False
    driver: int | None = None
    """The driver's major version."""


class NodeLabels:
    """A node's labels. One that cannot be read counts as absent, and adds to `notes`."""

    def __init__(self, labels: Mapping[str, object], notes: list[str]) -> None:
        self._labels = {key: value for key, value in labels.items() if not _PLACEHOLDER.fullmatch(str(value))}
        self._notes = notes

    def readings(self, vendor: VendorRows, part: str | None = None) -> list[DeviceInfo]:
        return [self._reading(name, labeller, part) for name, labeller in vendor.labellers.items()]

    def first(self, keys: list[str]) -> str | None:
        return next(iter(self._words(keys, None)), None)

    def _reading(self, name: str, labeller: LabellerRow, part: str | None) -> DeviceInfo:
        split = [_split(labeller, value) for value in self._words(labeller.product, part)]
        replicas = self._number(labeller.replicas, part)
        implied = (replicas or 1) > 1 or any(each.get("shared") for each in split)
        major, minor = self._number(labeller.compute_major, part), self._number(labeller.compute_minor, part)
        parts = [each["part"] for each in split if each.get("part")] + self._words(labeller.part, part)
        of_named_part = any(PART in key for key in labeller.product)
        return DeviceInfo(
            products=tuple(dict.fromkeys(each["product"] for each in split if each.get("product"))),
            spelling=labeller.spelling or name,
            listed=bool(labeller.listed),
            cloud=bool(labeller.cloud),
            memory=min(self._memories(labeller, part), default=None),
            devices=self._number(labeller.count, part),
            part=part if of_named_part else next(iter(parts), None),
            of_named_part=of_named_part,
            sharing=self._sharing(labeller.sharing, part) or ("time-slicing" if implied else None),
            replicas=replicas,
            compute=() if major is None or minor is None else (major, minor),
            invalid=any(each.get("invalid") for each in split),
            driver=self._driver(labeller),
        )

    def _driver(self, labeller: LabellerRow) -> int | None:
        versions = self._words([*labeller.driver_major, *labeller.driver_version], None)
        return next(filter(None, map(lenient.major_version, versions)), None)

    def _found(self, keys: list[str], part: str | None) -> Iterator[tuple[str, str]]:
        """Each label that is there, with what it says."""
        for template in keys:
            key = template.replace(PART, part) if part else template
            if key in self._labels:
                yield key, str(self._labels[key])
            elif VALUE in key:
                start, _, end = key.partition(VALUE)
                for each in self._labels:
                    if isinstance(each, str) and each.startswith(start) and each.endswith(end):
                        yield each, each.removeprefix(start).removesuffix(end)

    def _words(self, keys: list[str], part: str | None) -> list[str]:
        words = []
        for key, value in self._found(keys, part):
            if _LABEL_VALUE.fullmatch(value):
                words.append(value)
            elif value:
                self._unreadable(key)
        return words

    def _number(self, keys: list[str], part: str | None) -> int | None:
        """Where the keys name kinds of card, their sum."""
        numbers = []
        for key, _ in self._found(keys, part):
            if (number := lenient.whole_number(self._labels[key])) is None:
                self._unreadable(key)
            else:
                numbers.append(number)
        if not numbers:
            return None
        return sum(numbers) if VALUE in keys[0] else numbers[0]

    def _memories(self, labeller: LabellerRow, part: str | None) -> Iterator[int]:
        for key, value in self._found(labeller.memory, part):
            found = _MEMORY.fullmatch(value)
            memory = (
                int(found[1]) * _SUFFIXES.get(found[2], UNITS[labeller.memory_unit or "Mi"]) if found else 0
            )
            if sizes.SMALLEST <= memory <= sizes.LARGEST:
                yield memory
            elif value != "0":
                self._unreadable(key)

    def _sharing(self, keys: list[str], part: str | None) -> Sharing | None:
        for key, value in self._found(keys, part):
            if value.lower() in _STRATEGIES:
                return _STRATEGIES[value.lower()]
            self._unreadable(key)
        return None

    def _unreadable(self, key: str) -> None:
        self._notes.append(
            f"has the unreadable label {lenient.printable(key)}={lenient.printable(self._labels[key])}"
        )


def _split(labeller: LabellerRow, value: str) -> dict[str, str]:
    if not labeller.pattern:
        return {"product": value}
    found = re.fullmatch(labeller.pattern, value)
    return {"product": value} | found.groupdict("") if found else {}
