"""What accelerators a node offers, and whether they are what a pipeline asks for.

Vendors and clouds each describe devices in their own way. Those ways are rows of a `Table`, and what comes
out is an `Offer`, so that the planner knows no vendor. What pods hold is the inventory's concern.
"""

from omnistage_operator.devices.exclusions import family_to_ask_for, image_terms
from omnistage_operator.devices.hami import Grant, grants
from omnistage_operator.devices.images import Image, chart_image
from omnistage_operator.devices.nodes import Stock, stock
from omnistage_operator.devices.offers import (
    Offer,
    count_obstacle,
    describe,
    has_memory,
    is_product,
    limits,
    rated,
    units,
)
from omnistage_operator.devices.provisioning import architectures, default_resource, undivided, wanted_terms
from omnistage_operator.devices.shares import Need, idle_cards, portion, shares_for
from omnistage_operator.devices.sizes import size
from omnistage_operator.devices.tables import Table, extended

__all__ = [
    "Grant",
    "Image",
    "Need",
    "Offer",
    "Stock",
    "Table",
    "architectures",
    "chart_image",
    "count_obstacle",
    "default_resource",
    "describe",
    "extended",
    "family_to_ask_for",
    "grants",
    "has_memory",
    "idle_cards",
    "image_terms",
    "is_product",
    "limits",
    "portion",
    "rated",
    "shares_for",
    "size",
    "stock",
    "undivided",
    "units",
    "wanted_terms",
]
