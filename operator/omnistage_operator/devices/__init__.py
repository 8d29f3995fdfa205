"""What accelerators a node offers, and whether they are what a pipeline asks for.

Vendors and clouds each describe devices in their own way. Those ways are rows of a `Table`, and what comes
out is an `Offer`, so that the planner knows no vendor. What pods hold is the inventory's concern.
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
