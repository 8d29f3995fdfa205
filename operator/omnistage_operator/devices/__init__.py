"""Accelerators: what a node offers, and whether that is what a pipeline asks for.

Vendors and clouds each describe devices in their own way. Those ways are rows of the `DeviceTable`, whose
built-in rows are in `table.yaml`. They are all read into an `Offer`, so placement knows no vendor. What pods
have reserved is counted in the `capacity` package.

Modules, from the top layer down:

- `nodes`: reads all the accelerators of a node.
- `plugins`: reads the devices that device plugins offer.
- `dra`: reads the devices in ResourceSlices, and writes the CEL that selects them.
- `node_selectors`: node selector terms for a node that may not exist yet.
- `images`: which devices an image can run on.
- `shares`: how much of a shared card a pod gets.
- `identification`: identifies a product, and builds the offer of a card or a part of one.
- `integrated`: tells an integrated GPU from discrete cards.
- `offers`: the `Offer`, which is one kind of unit that a pod can request.
- `labels`: reads what each labeller says about a node's devices.
- `hami`: reads HAMi's annotations on nodes and pods.
- `tables`: the schema of the device table, and the merging of an administrator's rows.
- `product_names`: parses and compares product names.
- `sizes`: converts between reported memory and rated size.
- `lenient`: reads fields that may have the wrong shape.
"""

from omnistage_operator.devices.dra import DraDeviceId
from omnistage_operator.devices.hami import HamiGrant, read_grants
from omnistage_operator.devices.images import StageImage, chart_image
from omnistage_operator.devices.node_selectors import (
    architectures,
    default_resource,
    family_to_ask_for,
    image_terms,
    product_terms,
    whole_card_terms,
)
from omnistage_operator.devices.nodes import NodeDevices, read_node_devices
from omnistage_operator.devices.offers import (
    Offer,
    container_limits,
    count_mismatch,
    describe,
    has_memory,
    is_product,
    rated_gigabytes,
    unit_noun,
)
from omnistage_operator.devices.shares import DeviceNeed, idle_cards_key, share_for_pod, shares_for
from omnistage_operator.devices.sizes import format_size
from omnistage_operator.devices.tables import DeviceTable, with_built_in_rows

__all__ = [
    "DeviceNeed",
    "DeviceTable",
    "DraDeviceId",
    "HamiGrant",
    "NodeDevices",
    "Offer",
    "StageImage",
    "architectures",
    "chart_image",
    "container_limits",
    "count_mismatch",
    "default_resource",
    "describe",
    "family_to_ask_for",
    "format_size",
    "has_memory",
    "idle_cards_key",
    "image_terms",
    "is_product",
    "product_terms",
    "rated_gigabytes",
    "read_grants",
    "read_node_devices",
    "share_for_pod",
    "shares_for",
    "unit_noun",
    "whole_card_terms",
    "with_built_in_rows",
]
