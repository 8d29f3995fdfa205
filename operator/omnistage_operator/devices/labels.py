"""Reads what each labeller says about a node's devices.

A labeller is a program or a cloud that labels nodes, such as NVIDIA's GPU Feature Discovery. `identification`
decides which of them to believe.
"""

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
_KARPENTER_PLACEHOLDER = re.compile(r"[0-9]{16,19}")
_SHARING_BY_LABEL_VALUE: dict[str, Sharing | None] = {
    "none": None,
    "time-slicing": "time-slicing",
    "time-sharing": "time-slicing",
    "mps": "mps",
}


class DeviceInfo(NamedTuple):
    """A reading: what one source, such as a labeller or a DRA driver, says about a resource's devices."""

    products: tuple[str, ...] = ()
    """The product names as the source writes them. There are several if the node's cards differ."""
    spelling: str = ""
    """The key under which a product's `labelled` lists this source's values."""
    listed: bool = False
    """Whether the product names are codes, which mean nothing unless a product's row lists them."""
    cloud: bool = False
    """Whether the source describes the machine as it is sold, and has measured nothing."""
    memory: int | None = None
    devices: int | None = None
    """The number of devices before any sharing."""
    part: str | None = None
    """The slice profile or the partition mode."""
    of_named_part: bool = False
    """Whether the reading is about the slices that the resource's name gives, and not about the node's
    cards."""
    sharing: Sharing | None = None
    replicas: int | None = None
    """The number of shares of one device."""
    compute: tuple[int, ...] = ()
    invalid: bool = False
    """Whether the source reports an invalid MIG layout."""
    driver: int | None = None
    """The driver's major version."""


class NodeLabels:
    """A node's labels. A label that cannot be read counts as absent, and gets a note in `notes`."""

    def __init__(self, labels: Mapping[str, object], notes: list[str]) -> None:
        self._labels = {
            key: value for key, value in labels.items() if not _KARPENTER_PLACEHOLDER.fullmatch(str(value))
        }
        self._notes = notes

    def readings(self, vendor: VendorRows, part: str | None = None) -> list[DeviceInfo]:
        """Return a reading from each labeller, the most trusted first. `part` is the resource's slice."""
        return [self._reading(name, labeller, part) for name, labeller in vendor.labellers.items()]

    def first_value(self, keys: list[str]) -> str | None:
        """Return the value of the first of these labels that the node has."""
        return next(iter(self._texts(keys, None)), None)

    def _reading(self, name: str, labeller: LabellerRow, part: str | None) -> DeviceInfo:
        products = [_split_product(labeller, value) for value in self._texts(labeller.product, part)]
        replicas = self._number(labeller.replicas, part)
        is_shared = (replicas or 1) > 1 or any(groups.get("shared") for groups in products)
        major = self._number(labeller.compute_major, part)
        minor = self._number(labeller.compute_minor, part)
        parts = [groups["part"] for groups in products if groups.get("part")]
        parts += self._texts(labeller.part, part)
        of_named_part = any(PART in key for key in labeller.product)
        return DeviceInfo(
            products=tuple(dict.fromkeys(groups["product"] for groups in products if groups.get("product"))),
            spelling=labeller.spelling or name,
            listed=bool(labeller.listed),
            cloud=bool(labeller.cloud),
            memory=min(self._memory_sizes(labeller, part), default=None),
            devices=self._number(labeller.count, part),
            part=part if of_named_part else next(iter(parts), None),
            of_named_part=of_named_part,
            sharing=self._sharing(labeller.sharing, part) or ("time-slicing" if is_shared else None),
            replicas=replicas,
            compute=() if major is None or minor is None else (major, minor),
            invalid=any(groups.get("invalid") for groups in products),
            driver=self._driver_major(labeller),
        )

    def _driver_major(self, labeller: LabellerRow) -> int | None:
        versions = self._texts([*labeller.driver_major, *labeller.driver_version], None)
        return next(filter(None, map(lenient.major_version, versions)), None)

    def _matching(self, templates: list[str], part: str | None) -> Iterator[tuple[str, str]]:
        """Yield each label that matches a key template, with its value or with the `{value}` in its key."""
        for template in templates:
            key = template.replace(PART, part) if part else template
            if key in self._labels:
                yield key, str(self._labels[key])
            elif VALUE in key:
                prefix, _, suffix = key.partition(VALUE)
                for label in self._labels:
                    if isinstance(label, str) and label.startswith(prefix) and label.endswith(suffix):
                        yield label, label.removeprefix(prefix).removesuffix(suffix)

    def _texts(self, keys: list[str], part: str | None) -> list[str]:
        texts = []
        for key, value in self._matching(keys, part):
            if _LABEL_VALUE.fullmatch(value):
                texts.append(value)
            elif value:
                self._note_unreadable(key)
        return texts

    def _number(self, keys: list[str], part: str | None) -> int | None:
        """Return the first number in these labels, or their sum if there is a label for each kind of card."""
        numbers = []
        for key, _ in self._matching(keys, part):
            number = lenient.whole_number(self._labels[key])
            if number is None:
                self._note_unreadable(key)
            else:
                numbers.append(number)
        if not numbers:
            return None
        return sum(numbers) if VALUE in keys[0] else numbers[0]

    def _memory_sizes(self, labeller: LabellerRow, part: str | None) -> Iterator[int]:
        default_unit = UNITS[labeller.memory_unit or "Mi"]
        for key, value in self._matching(labeller.memory, part):
            match = _MEMORY.fullmatch(value)
            memory = int(match[1]) * _SUFFIXES.get(match[2], default_unit) if match else 0
            if sizes.is_device_memory(memory):
                yield memory
            elif value != "0":
                self._note_unreadable(key)

    def _sharing(self, keys: list[str], part: str | None) -> Sharing | None:
        for key, value in self._matching(keys, part):
            if value.lower() in _SHARING_BY_LABEL_VALUE:
                return _SHARING_BY_LABEL_VALUE[value.lower()]
            self._note_unreadable(key)
        return None

    def _note_unreadable(self, key: str) -> None:
        self._notes.append(
            f"has the unreadable label {lenient.printable(key)}={lenient.printable(self._labels[key])}"
        )


def _split_product(labeller: LabellerRow, value: str) -> dict[str, str]:
    """Return the groups of the labeller's `pattern` in a product label. Empty if it does not match."""
    if not labeller.pattern:
        return {"product": value}
    match = re.fullmatch(labeller.pattern, value)
    if match is None:
        return {}
    return {"product": value} | match.groupdict("")
