"""What must hold for every route of the native gateway."""

import importlib
import pkgutil

from omnistage_runtime.gateway.native import routes
from omnistage_runtime.gateway.native.parsing import bodies


def test_every_router_limits_its_bodies_and_counts_their_memory():
    names = [module.name for module in pkgutil.walk_packages(routes.__path__, f"{routes.__name__}.")]
    routers = [module.router for module in map(importlib.import_module, names) if hasattr(module, "router")]
    assert {router.route_class for router in routers} == {bodies.BoundedRoute}
