"""Fills in the requests and limits that a pod's templates left unset, within the rules of its namespace.

What the user wrote is never changed. The pod's main container gets a limit only if it keeps within any limit
by rejecting work, or if a LimitRange or a ResourceQuota requires a limit. That limit is large enough to run
in, if the LimitRange allows that. Every default of a LimitRange is written into the pod, so that placement
counts what the API server will store.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from omnistage_api import Json
from omnistage_operator.capacity import admission, amounts
from omnistage_operator.capacity.admission import LimitRule, NamespaceRules
from omnistage_operator.podspec import common, estimates
from omnistage_operator.podspec.estimates import ResourceEstimate

# What happens to a container that exceeds its limit. CPU is not listed, because it is only throttled.
_IF_EXCEEDED = {"memory": "killed", "ephemeral-storage": "evicted"}
# A limit below 1Mi is a mistaken unit, such as `512m` for `512Mi`.
_MIN_PLAUSIBLE_LIMIT = amounts.UNIT << 20
_UNBOUNDED = 1 << 80


class SizedPod(NamedTuple):
    """A pod with its resources filled in, and what its namespace's rules mean for it."""

    pod: Json
    rejections: list[str]
    """Sentences on why the API server would reject it, or why it could not run within what is allowed."""
    warnings: list[str]
    """Warnings about limits that it may exceed. Each is a sentence without its subject, the pod's name."""


class _Bounds(NamedTuple):
    """What all of a namespace's LimitRanges allow one container, for one resource."""

    minimum: int
    maximum: int | None
    max_ratio: int | None
    default_limit: int | None


def fill_in(pod: Json, main: str, needs: Mapping[str, ResourceEstimate], rules: NamespaceRules) -> SizedPod:
    """Return the pod with defaults for all its containers. The one named `main` has these `needs`."""
    spec = pod["spec"]
    written = common.container(pod, main)
    sidecars = [
        _with_defaults(other, rules) for other in _concurrent_containers(spec) if other is not written
    ]
    filled = _fill_in_main(written, spec, sidecars, needs, rules)

    by_name = {container["name"]: container for container in (*sidecars, filled)}
    spec = spec | {"containers": [by_name[container["name"]] for container in spec["containers"]]}
    if spec.get("initContainers"):
        spec["initContainers"] = [
            by_name.get(container["name"]) or _with_defaults(_with_resources_of(container, filled), rules)
            for container in spec["initContainers"]
        ]

    imposed = _imposed_limits(written, filled)
    rejections = [*rules.rejections(spec), *_imposed_limit_rejections(main, imposed, needs, rules)]
    warnings = [*_imposed_limit_warnings(imposed, spec, needs, rules), *_own_limit_warnings(written, needs)]
    return SizedPod(pod | {"spec": spec}, rejections, warnings)


def _fill_in_main(
    container: Json,
    spec: Json,
    sidecars: Sequence[Json],
    needs: Mapping[str, ResourceEstimate],
    rules: NamespaceRules,
) -> Json:
    pod_requests, _ = admission.requests_and_limits(spec)
    for name, need in needs.items():
        limit_rules = rules.limit_rules_for(name)
        if need.optional and not limit_rules:
            continue
        if name in pod_requests:
            # Resources that are set for the whole pod bound its containers, and replace their requests.
            continue
        needs_limit = need.adapts_to_limit or f"limits.{name}" in rules.required_by_quotas(spec)
        container = _with_need(container, name, need, _bounds(limit_rules, sidecars), needs_limit)
    return _with_defaults(container, rules)


def _bounds(rules: Sequence[LimitRule], sidecars: Sequence[Json]) -> _Bounds:
    maxima = []
    for rule in rules:
        if rule.maximum is None:
            continue
        left = rule.maximum
        if rule.scope == "Pod":
            for sidecar in sidecars:
                left -= amounts.pod_total({"containers": [sidecar]}, "limits")[rule.resource]
        maxima.append(max(left, 1))
    return _Bounds(
        minimum=max((rule.minimum or 0 for rule in rules), default=0),
        maximum=min(maxima, default=None),
        max_ratio=min((rule.max_ratio for rule in rules if rule.max_ratio), default=None),
        default_limit=next((rule.default_limit for rule in rules if rule.default_limit), None),
    )


def _with_need(
    container: Json, name: str, need: ResourceEstimate, bounds: _Bounds, needs_limit: bool
) -> Json:
    """Return the container with a request for the resource, and a limit if one is required.

    A limit is required by `needs_limit`, or by a LimitRange.
    """
    requests, limits = admission.requests_and_limits(container)
    if name in limits:
        return container
    if name in requests:
        request = requests[name]
        limit = _limit_for_own_request(name, request, need, bounds)
    else:
        request = _default_request(name, need, bounds)
        limit = need.limit
        container = _with_amount(container, "requests", name, request)
    if not (needs_limit or bounds.maximum or bounds.max_ratio or bounds.default_limit):
        return container
    limit = min(max(limit, bounds.default_limit or 0), bounds.maximum or _UNBOUNDED)
    if bounds.max_ratio:
        # Round down to a millicore or a byte.
        step = 1 if name == "cpu" else amounts.UNIT
        limit = min(limit, request * bounds.max_ratio // amounts.UNIT // step * step)
    return _with_amount(container, "limits", name, max(limit, request))


def _limit_for_own_request(name: str, request: int, need: ResourceEstimate, bounds: _Bounds) -> int:
    """Return the limit that goes with a request that the user wrote, before the LimitRanges bound it."""
    if bounds.default_limit and bounds.default_limit >= request:
        # Both the user and the administrator expect that default.
        return bounds.default_limit
    needed = need.limit if name == "cpu" or need.adapts_to_limit else need.minimum
    return max(2 * request, needed)


def _default_request(name: str, need: ResourceEstimate, bounds: _Bounds) -> int:
    """Return the request to set.

    Under a `maxLimitRequestRatio`, the request is raised until the ratio allows the limit that is needed.
    """
    maximum = bounds.maximum or _UNBOUNDED
    for_limit = 0
    if bounds.max_ratio:
        limit = min(need.limit, maximum)
        for_limit = estimates.rounded_fraction(name, limit, amounts.UNIT / bounds.max_ratio)
    return min(max(need.request, bounds.minimum, for_limit), maximum)


def _with_defaults(container: Json, rules: NamespaceRules) -> Json:
    """Return the container with what the API server would add from the LimitRanges."""
    for rule in rules.limit_rules:
        requests, limits = admission.requests_and_limits(container)
        if rule.default_request and rule.resource not in requests:
            container = _with_amount(container, "requests", rule.resource, rule.default_request)
        if rule.default_limit and rule.resource not in limits:
            container = _with_amount(container, "limits", rule.resource, rule.default_limit)
    return container


def _with_amount(container: Json, field: str, name: str, amount: int) -> Json:
    """Return the container with one entry set in `requests` or `limits`."""
    return common.merge_layers(
        [container, {"resources": {field: {name: amounts.format_exact(name, amount)}}}]
    )


def _concurrent_containers(spec: Json) -> list[Json]:
    """Return the containers that run side by side: all but the init containers that are not sidecars."""
    init_containers = spec.get("initContainers") or []
    sidecars = (container for container in init_containers if container.get("restartPolicy") == "Always")
    return [*spec["containers"], *sidecars]


def _with_resources_of(init_container: Json, main: Json) -> Json:
    """Return the init container with the main container's resources, unless it has its own.

    This does not raise the pod's total, because the two containers never run at the same time.
    """
    if init_container.get("resources"):
        return init_container
    resources = {}
    for field, given in main["resources"].items():
        if field in ("requests", "limits"):
            resources[field] = {name: amount for name, amount in given.items() if name in amounts.STANDARD}
    return init_container | {"resources": resources}


def _imposed_limits(written: Json, filled: Json) -> dict[str, int]:
    """Return the limits that the user did not write, and that end the container if it exceeds them."""
    _, own = admission.requests_and_limits(written)
    _, limits = admission.requests_and_limits(filled)
    return {name: limits[name] for name in _IF_EXCEEDED if name in limits and name not in own}


def _imposed_limit_rejections(
    main: str, imposed: Mapping[str, int], needs: Mapping[str, ResourceEstimate], rules: NamespaceRules
) -> Iterator[str]:
    """Yield a sentence for each limit that a LimitRange keeps below the size of the weights."""
    for name, limit in imposed.items():
        limit_rules = rules.limit_rules_for(name)
        if name in needs and limit < needs[name].minimum and limit_rules:
            yield (
                f"The LimitRange {_strictest(limit_rules)} allows the container {main} "
                f"{amounts.format_exact(name, limit)} of {name}, "
                f"and the weights alone take {amounts.format_rounded(name, needs[name].minimum)}."
            )


def _imposed_limit_warnings(
    imposed: Mapping[str, int], spec: Json, needs: Mapping[str, ResourceEstimate], rules: NamespaceRules
) -> Iterator[str]:
    """Yield a warning for each imposed limit that is below the safe one."""
    for name, limit in imposed.items():
        if name not in needs or limit >= needs[name].limit:
            continue
        limit_rules = rules.limit_rules_for(name)
        if limit_rules:
            source = f"LimitRange {_strictest(limit_rules)}"
        else:
            source = f"ResourceQuota {rules.required_by_quotas(spec)[f'limits.{name}']}"
        if needs[name].adapts_to_limit:
            outcome = "rejects what does not fit"
        else:
            outcome = f"is {_IF_EXCEEDED[name]} if it uses more"
        yield (
            f"has a limit of {amounts.format_exact(name, limit)} of {name} because of the {source}, and "
            f"{outcome}. Set its resources.limits, or have that bound raised."
        )


def _own_limit_warnings(written: Json, needs: Mapping[str, ResourceEstimate]) -> Iterator[str]:
    """Yield a warning for each of the user's limits that is too small.

    It is not a rejection, because the size of the weights is an estimate.
    """
    _, limits = admission.requests_and_limits(written)
    for name, limit in limits.items():
        if name not in _IF_EXCEEDED or name not in needs:
            continue
        minimum = max(needs[name].minimum, _MIN_PLAUSIBLE_LIMIT)
        if limit < minimum:
            yield (
                f"has a limit of {written['resources']['limits'][name]} of {name}, and needs at least "
                f"{amounts.format_rounded(name, minimum)}, so it will be {_IF_EXCEEDED[name]}. "
                "Raise its resources.limits."
            )


def _strictest(rules: Sequence[LimitRule]) -> str:
    """Return the name of the LimitRange with the lowest maximum, or else with the lowest ratio."""
    return min(rules, key=lambda rule: (rule.maximum or _UNBOUNDED, rule.max_ratio or _UNBOUNDED)).limit_range
