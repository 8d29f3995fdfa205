"""The device table: each vendor's resource names, node labels, DRA attributes and products.

The built-in rows are in `table.yaml`, and an administrator adds to them with the chart's `accelerators`.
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

# In these fields, an added list replaces the built-in one. Other lists are joined.
_REPLACED_LISTS = {"architectures", "counts", "compute", "minCompute", "fp8From", "bfloat16From"}
_Key = TypeVar("_Key")


def _validate_pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return pattern


def _validate_device_memory(quantity: str) -> str:
    if not sizes.is_device_memory(quantities.parse(quantity)):
        raise ValueError(f"{quantity} is not a device's memory; write it like 48Gi")
    return quantity


Pattern = Annotated[str, AfterValidator(_validate_pattern)]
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
    """Why the resource is not used, as a clause after "which"."""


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
    """Whether its values are codes, which mean nothing unless a product lists them."""
    cloud: bool | None = None
    """Whether the labels describe the machine as it is sold, and so are known before the machine exists. Such
    a label can only lower the memory in a product's row."""
    memory: list[str] = []
    memory_unit: Literal["bytes", "Mi", "Gi"] | None = None
    """The default is Mi."""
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
    """The default is the driver's name."""
    part_class: str | None = None
    """The DeviceClass of slices and partitions, if they have their own."""
    product: str | None = None
    pci_id: str | None = None
    part: str | None = None
    compute: str | None = None
    driver_version: str | None = None
    memory: str | None = None
    """The name of the capacity that holds a device's memory."""
    foreign: Values = {}
    """Attribute values of devices that are not for containers."""
    unhealthy: Values = {}
    """Attribute values of devices that must not be used."""


class ProductRow(base.CamelModel):
    """A card or chip.

    The row's key is its name, with its form and size where those are needed to identify it.
    """

    memory: Annotated[quantities.Quantity, AfterValidator(_validate_device_memory)] | None = None
    fp8: bool | None = None
    compute: Compute | None = None
    family: str | None = None
    """Its chip family, where an image is built for one. The tag of that image ends with the family in lower
    case."""
    unified_memory: bool | None = None
    """Whether it uses the host's memory, so that a label gives only the part that is set aside for it."""
    aliases: list[str] = []
    labelled: Values = {}
    """Its exact label values, by labeller."""
    counts: list[PositiveInt] = []
    """The numbers of devices that one pod may take. The default is any number."""
    per_node: PositiveInt | None = None
    """The largest number of these devices that one server has."""
    resource: str | None = None
    """Its extended resource, on a node that offers several of the vendor's resources."""


class KnownProduct(NamedTuple):
    """A product's row, with the names and sizes that are derived from the row and its key."""

    row: ProductRow
    titles: tuple[str, ...]
    """Its name without form factor and size, and then its aliases."""
    form: str | None
    size: int | None
    """In gigabytes."""
    memory: int | None
    """In bytes."""


class VendorRows(base.CamelModel):
    """All the rows of one platform."""

    architectures: Annotated[list[str], Field(min_length=1)] | None = None
    default_resource: str | None = None
    resources: dict[str, ResourceRow] = {}
    labellers: dict[str, LabellerRow] = {}
    """The most trusted labeller comes first."""
    drivers: dict[str, DraDriverRow] = {}
    products: dict[str, ProductRow] = {}
    integrated: Pattern | None = None
    """Matches the PCI device ids, in lower case, of integrated graphics that are not accelerators."""
    domain: list[str] = []
    """Labels whose value is the same on nodes that share a fast fabric."""
    partitions: dict[str, PositiveInt] = {}
    """The number of separate devices that each partition mode divides a card into."""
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
    """The major versions before `min_driver`. A node affinity must list them in a `NotIn` rule, because a
    `Gt` rule would also exclude the nodes that have no label."""
    default_family: str | None = None
    """The chip family that vLLM-Omni's image is built for when its tag has no suffix."""
    published_families: list[str] = []
    """The other families for which that image exists, under the same tag with the family's suffix."""

    @functools.cached_property
    def families(self) -> list[str]:
        """The chip families of the products."""
        return list(dict.fromkeys(row.family for row in self.products.values() if row.family))

    @functools.cached_property
    def known(self) -> list[KnownProduct]:
        return [_known_product(name, row) for name, row in self.products.items()]

    @functools.cached_property
    def by_model(self) -> Mapping[str, list[KnownProduct]]:
        """The products by `ParsedName.model`."""
        return _index(
            (product_names.parse(title).model, known) for known in self.known for title in known.titles
        )

    @functools.cached_property
    def by_label(self) -> Mapping[tuple[str, str], list[KnownProduct]]:
        """The products by spelling and by label value in lower case."""
        return _index(
            ((spelling, value.lower()), known)
            for known in self.known
            for spelling, values in known.row.labelled.items()
            for value in values
        )

    def label_values(self, spelling: str, rows: Sequence[KnownProduct]) -> list[str]:
        """Return these products' label values, except any that may mean another product, as `a100` may."""
        values = {value for known in rows for value in known.row.labelled.get(spelling, ())}
        return sorted(
            value
            for value in values
            if all(known in rows for known in self.by_label[spelling, value.lower()])
        )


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
        """Return the row for an extended resource, or None if the resource is not an accelerator."""
        if resource in self._by_name:
            return self._by_name[resource]
        for pattern, platform, row in self._patterns:
            if found := pattern.fullmatch(resource):
                groups = found.groupdict()
                return ResourceMatch(platform, row, groups.get("part"), bool(groups.get("shared")))
        return None

    @functools.cached_property
    def _by_name(self) -> Mapping[str, ResourceMatch]:
        """The resources that have no pattern, including each vendor's standard ones, which need no row."""
        matches = {}
        for platform, vendor in VENDORS.items():
            for name in vendor.resources:
                matches[name] = ResourceMatch(platform, ResourceRow())
        for platform, name, row in self._resource_rows():
            if not row.pattern:
                matches[name] = ResourceMatch(platform, row)
        return matches

    @functools.cached_property
    def _patterns(self) -> list[tuple[re.Pattern[str], Platform, ResourceRow]]:
        rows = self._resource_rows()
        return [(re.compile(row.pattern), platform, row) for platform, _, row in rows if row.pattern]

    def _resource_rows(self) -> list[tuple[Platform, str, ResourceRow]]:
        return [
            (platform, name, row)
            for platform, vendor in self.root.items()
            for name, row in vendor.resources.items()
        ]


def with_built_in_rows(additions: DeviceTable) -> DeviceTable:
    """Return the built-in table with the additions merged in. Raises ValueError if they are invalid."""
    if not additions.root:
        return _built_in()
    built_in = _built_in().model_dump(exclude_defaults=True)
    added = additions.model_dump(exclude_defaults=True)
    table = DeviceTable.model_validate(_merge("", built_in, added))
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
    """Merge the values of one field. New rows and list entries come first, so they are trusted more."""
    if isinstance(old, dict):
        added = {name: value for name, value in new.items() if name not in old}
        return added | {
            name: _merge(name, old[name], new[name]) if name in new else old[name] for name in old
        }
    if isinstance(old, list) and key not in _REPLACED_LISTS:
        return list(dict.fromkeys(new + old))
    return new


def _known_product(key: str, row: ProductRow) -> KnownProduct:
    name = product_names.parse(key)
    memory = None
    if row.memory:
        memory = int(quantities.parse(row.memory))
    elif name.size is not None:
        memory = name.size * sizes.GIB
    title = " ".join(word for word in key.split() if not product_names.is_form_or_size(word)) or key
    size = name.size or (memory and sizes.gigabytes(memory))
    return KnownProduct(row, (title, *row.aliases), name.form, size, memory)


def _index(pairs: Iterable[tuple[_Key, KnownProduct]]) -> dict[_Key, list[KnownProduct]]:
    index = defaultdict(list)
    for key, known in pairs:
        index[key].append(known)
    return dict(index)
