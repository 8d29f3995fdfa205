"""What accelerators a node offers, and whether they are what a pipeline asks for.

Vendors and clouds each describe devices in their own way. Those ways are rows of a `Table`, and what comes
out is an `Offer`, so that the planner knows no vendor. What pods hold is the inventory's concern.
"""

from omnistage_operator.devices.nodes import Stock, stock
from omnistage_operator.devices.offers import (
    Offer,
    count_obstacle,
    describe,
    has_memory,
    is_product,
    limits,
    portion,
    units,
)
from omnistage_operator.devices.provisioning import architectures, default_resource, undivided, wanted_terms
from omnistage_operator.devices.sizes import size
from omnistage_operator.devices.tables import Table, extended

__all__ = [
    "Offer",
    "Stock",
    "Table",
    "architectures",
    "count_obstacle",
    "default_resource",
    "describe",
    "extended",
    "has_memory",
    "is_product",
    "limits",
    "portion",
    "size",
    "stock",
    "undivided",
    "units",
    "wanted_terms",
]
