"""The table of vendors' resource names, labels and products: built-in rows, and an administrator's.

Every field may be left out, so that an addition names only what it changes.
"""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

from pydantic import AfterValidator, ConfigDict, Field, NonNegativeInt, PositiveInt, RootModel

from omnistage_api import errors, quantities, yaml_io
from omnistage_api.platforms import VENDORS, Platform
from omnistage_api.v1alpha1 import base
from omnistage_operator.devices import product_names, sizes

Sharing = Literal["time-slicing", "mps", "hami"]

PCI = "pci"
"""The spelling of PCI device ids in a product's `labelled`."""

_REPLACED_LISTS = {"architectures", "counts", "compute", "minCompute", "fp8From", "bfloat16From"}
_Key = TypeVar("_Key")


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return pattern


def _is_device_memory(quantity: str) -> str:
    if not sizes.SMALLEST <= quantities.parse(quantity) <= sizes.LARGEST:
        raise ValueError(f"{quantity} is not a device's memory; write it like 48Gi")
    return quantity


Pattern = Annotated[str, AfterValidator(_compiles)]
Values = dict[str, list[str]]
Compute = Annotated[list[NonNegativeInt], Field(min_length=2, max_length=2)]
"""A compute capability, as its major and its minor number."""


class ResourceRow(base.CamelModel):
    """An extended resource. The row's key is its name, unless the row has a pattern."""

    pattern: Pattern | None = None
    """Matches whole names. The group `part` names a slice or partition, and `shared` marks shares."""
    product: str | None = None
    sharing: Sharing | None = None
    hami_annotation: str | None = None
    """The node annotation in which HAMi lists the cards behind this resource."""
    hami_memory: str | None = None
    """The resource with which a container asks HAMi for MiB."""
    skip: str | None = None
    """Why it is not used, as a clause after "which"."""


class LabellerRow(base.CamelModel):
    """The label keys of one program or cloud.

    `{value}` in a key stands for a value that is written there, and `{part}` for the resource's slice.
    """

    product: list[str] = []
    pattern: Pattern | None = None
    """Splits the product's label into the groups `product`, `part`, `shared` and `invalid`."""
    spelling: str | None = None
    """The key of its values in a product's `labelled`, if that is not the labeller's own name."""
    listed: bool | None = None
    """Its values are codes, which mean nothing unless a product lists them."""
    cloud: bool | None = None
    """It describes the machine as sold, even before that exists. Its memory can only lower the table's."""
    memory: list[str] = []
    memory_unit: Literal["bytes", "Mi", "Gi"] | None = None
    """Mi if left out."""
    count: list[str] = []
    part: list[str] = []
    sharing: list[str] = []
    replicas: list[str] = []
    compute_major: list[str] = []
    compute_minor: list[str] = []
    driver_major: list[str] = []
    driver_version: list[str] = []
    """The driver's whole version, such as 580.105.08."""


class DraDriverRow(base.CamelModel):
    """A DRA driver, by the names of its devices' attributes."""

    device_class: str | None = None
    """The driver's name if left out."""
    part_class: str | None = None
    """The DeviceClass of slices and partitions, if they have their own."""
    product: str | None = None
    pci_id: str | None = None
    part: str | None = None
    compute: str | None = None
    driver_version: str | None = None
    memory: str | None = None
    """The name of a capacity."""
    foreign: Values = {}
    """Attribute values of devices that are not for containers."""
    unhealthy: Values = {}


class ProductRow(base.CamelModel):
    """A card or chip. The row's key is its name, with its form and size where those tell it from others."""

    memory: Annotated[quantities.Quantity, AfterValidator(_is_device_memory)] | None = None
    fp8: bool | None = None
    compute: Compute | None = None
    family: str | None = None
    """Its chip family, where an image is built for one. In lower case, it ends that image's tag."""
    unified_memory: bool | None = None
    """It uses the host's memory, so the size that a label gives is only the part set aside for it."""
    aliases: list[str] = []
    labelled: Values = {}
    """Its exact label values, by labeller."""
    counts: list[PositiveInt] = []
    """How many one pod may take. Any number if left out."""
    per_node: PositiveInt | None = None
    """The most that a server holds."""
    resource: str | None = None
    """Its resource, on a node that offers several of the vendor's."""


class KnownProduct(NamedTuple):
    """A product's row, with what follows from it worked out."""

    row: ProductRow
    titles: tuple[str, ...]
    form: str | None
    size: int | None
    memory: int | None


class VendorRows(base.CamelModel):
    """All the rows of one platform."""

    architectures: Annotated[list[str], Field(min_length=1)] | None = None
    default_resource: str | None = None
    resources: dict[str, ResourceRow] = {}
    labellers: dict[str, LabellerRow] = {}
    """The most trusted first."""
    drivers: dict[str, DraDriverRow] = {}
    products: dict[str, ProductRow] = {}
    integrated: Pattern | None = None
    """Matches the PCI device ids, in lower case, of integrated graphics that are not accelerators."""
    domain: list[str] = []
    """Labels whose value is the same on nodes that share a fast fabric."""
    partitions: dict[str, PositiveInt] = {}
    """Into how many separate devices each partition mode cuts a card."""
    divided: Values = {}
    """Label values of nodes whose units are not whole cards. An empty list stands for any value."""
    fp8_from: list[int] = []
    """The first compute capability with FP8, for products whose row does not say."""
    bfloat16_from: Compute | None = None
    """The first compute capability with bfloat16."""
    min_compute: Compute | None = None
    """The first compute capability that vLLM's and vLLM-Omni's images run on."""
    min_driver: NonNegativeInt | None = None
    """The major version of the first driver that those images run on."""
    compatibility_variable: str | None = None
    """The variable that lets those images run on older drivers, back to `min_compatible_driver`."""
    min_compatible_driver: NonNegativeInt | None = None
    old_drivers: list[PositiveInt] = []
    """The major versions before `min_driver`. A node affinity that admits unlabelled nodes must list them."""
    default_family: str | None = None
    """The chip family that vLLM-Omni's image is built for when its tag has no suffix."""
    published_families: list[str] = []
    """The other families for which that image exists, under the same tag with the family's suffix."""

    @functools.cached_property
    def families(self) -> list[str]:
        return list(dict.fromkeys(row.family for row in self.products.values() if row.family))

    @functools.cached_property
    def known(self) -> list[KnownProduct]:
        return [_known(name, row) for name, row in self.products.items()]

    @functools.cached_property
    def by_model(self) -> Mapping[str, list[KnownProduct]]:
        return _index(
            (product_names.parse(title).model, each) for each in self.known for title in each.titles
        )

    @functools.cached_property
    def by_label(self) -> Mapping[tuple[str, str], list[KnownProduct]]:
        return _index(
            ((spelling, value.lower()), each)
            for each in self.known
            for spelling, values in each.row.labelled.items()
            for value in values
        )

    def label_values(self, spelling: str, rows: Sequence[KnownProduct]) -> list[str]:
        """Return these products' label values, less any that also stands for another, as `a100` may."""
        values = {value for each in rows for value in each.row.labelled.get(spelling, ())}
        return sorted(v for v in values if all(each in rows for each in self.by_label[spelling, v.lower()]))


class ResourceMatch(NamedTuple):
    """The row for an extended resource, with what the resource's name says of its units."""

    platform: Platform
    row: ResourceRow
    part: str | None = None
    shared: bool = False


class DeviceTable(RootModel[dict[Platform, VendorRows]]):
    """The rows of every platform."""

    model_config = ConfigDict(frozen=True)

    root: dict[Platform, VendorRows] = {}

    def vendor(self, platform: Platform) -> VendorRows:
        return self.root.get(platform) or VendorRows()

    def match(self, resource: str) -> ResourceMatch | None:
        """What an extended resource is, if it is an accelerator."""
        if resource in self._named:
            return self._named[resource]
        for pattern, platform, row in self._patterns:
            if found := pattern.fullmatch(resource):
                groups = found.groupdict()
                return ResourceMatch(platform, row, groups.get("part"), bool(groups.get("shared")))
        return None

    @functools.cached_property
    def _named(self) -> Mapping[str, ResourceMatch]:
        plain = {
            name: ResourceMatch(key, ResourceRow())
            for key, each in VENDORS.items()
            for name in each.resources
        }
        return plain | {
            name: ResourceMatch(key, row) for key, name, row in self._resources() if not row.pattern
        }

    @functools.cached_property
    def _patterns(self) -> list[tuple[re.Pattern[str], Platform, ResourceRow]]:
        return [(re.compile(row.pattern), key, row) for key, _, row in self._resources() if row.pattern]

    def _resources(self) -> list[tuple[Platform, str, ResourceRow]]:
        return [(key, name, row) for key, each in self.root.items() for name, row in each.resources.items()]


def with_built_in_rows(additions: DeviceTable) -> DeviceTable:
    """The built-in table with the additions merged in. Raises ValueError if they do not fit it."""
    if not additions.root:
        return _built_in()
    written = (each.model_dump(exclude_defaults=True) for each in (_built_in(), additions))
    table = DeviceTable.model_validate(_merge("", *written))
    for platform, vendor in table.root.items():
        spellings = {labeller.spelling or name for name, labeller in vendor.labellers.items()} | {PCI}
        for spelling, _ in vendor.by_label:
            if spelling not in spellings:
                remedy = errors.suggest_or_list(spelling, spellings)
                raise ValueError(f"a {platform} product is labelled by the unknown {spelling!r}; {remedy}")
    return table


@functools.cache
def _built_in() -> DeviceTable:
    (rows,) = yaml_io.read(resources.files(__package__).joinpath("table.yaml").read_bytes())
    return DeviceTable.model_validate(rows)


def _merge(key: str, old: Any, new: Any) -> Any:
    """New rows and list entries come before the old, which is to say that they are trusted more."""
    if isinstance(old, dict):
        added = {name: value for name, value in new.items() if name not in old}
        return added | {
            name: _merge(name, old[name], new[name]) if name in new else old[name] for name in old
        }
    if isinstance(old, list) and key not in _REPLACED_LISTS:
        return list(dict.fromkeys(new + old))
    return new


def _known(key: str, row: ProductRow) -> KnownProduct:
    name = product_names.parse(key)
    memory = int(quantities.parse(row.memory)) if row.memory else name.size and name.size * sizes.GIB
    title = " ".join(word for word in key.split() if not product_names.is_detail(word)) or key
    size = name.size or (memory and sizes.gigabytes(memory))
    return KnownProduct(row, (title, *row.aliases), name.form, size, memory)


def _index(pairs: Iterable[tuple[_Key, KnownProduct]]) -> dict[_Key, list[KnownProduct]]:
    index = defaultdict(list)
    for key, each in pairs:
        index[key].append(each)
    return dict(index)
