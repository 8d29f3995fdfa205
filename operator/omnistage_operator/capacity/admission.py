"""What the API server's admission asks of a pod in one namespace, read from the objects that configure it.

Pods are built to meet these rules, so that `plan` and the operator agree with the API server. Of a
LimitRange, only CPU, memory and ephemeral storage are read.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from omnistage_api import Json
from omnistage_operator.capacity import amounts
from omnistage_operator.capacity.amounts import Amounts
from omnistage_operator.capacity.quotas import Quota, QuotaCharge

KINDS = ("LimitRange", "Namespace", "ResourceQuota")
"""The kinds that decide a namespace's `NamespaceRules`."""

_USER_RANGE = "openshift.io/sa.scc.uid-range"
_GROUP_RANGE = "openshift.io/sa.scc.supplemental-groups"
# OpenShift writes a range as START/SIZE or as START-END.
_RANGE_START = re.compile(r"([0-9]{1,10})[/-][0-9]")
# A quota that counts one of these rejects a container that does not set it.
_REQUIRED_BY_QUOTAS = ("requests.cpu", "requests.memory", "limits.cpu", "limits.memory")


class LimitRule(NamedTuple):
    """What one LimitRange says about one resource, in thousandths of a unit."""

    limit_range: str
    scope: str
    """`Container` or `Pod`."""
    resource: str
    minimum: int | None
    maximum: int | None
    max_ratio: int | None
    default_limit: int | None
    default_request: int | None

    def violation(self, request: int | None, limit: int | None) -> str | None:
        """Return what the rule demands and these amounts do not meet, as a clause after the rule's name."""
        name = self.resource
        if self.minimum is not None and (request or 0) < self.minimum:
            return f"requires a request of at least {self._spell(self.minimum)} of {name}"
        if self.maximum is not None and (limit is None or max(request or 0, limit) > self.maximum):
            return f"allows at most {self._spell(self.maximum)} of {name}"
        if self.max_ratio is None:
            return None
        if not (request and limit) or limit * amounts.UNIT > request * self.max_ratio:
            return f"requires a {name} limit of at most {self.max_ratio / amounts.UNIT:g} times the request"
        return None

    def _spell(self, amount: int) -> str:
        return amounts.format_exact(self.resource, amount)


class AssignedIds(NamedTuple):
    """The first user and group of the ranges that OpenShift gives a namespace, which its SCCs default to."""

    user: int
    fs_group: int


class NamespaceRules(NamedTuple):
    """The rules of one namespace. The default is a namespace with none."""

    limit_rules: tuple[LimitRule, ...] = ()
    quotas: tuple[Quota, ...] = ()
    """With only the resources that every container must set, and without their usage."""
    ids: AssignedIds | None = None

    def limit_rules_for(self, resource: str) -> list[LimitRule]:
        return [rule for rule in self.limit_rules if rule.resource == resource]

    def required_by_quotas(self, spec: Json) -> dict[str, str]:
        """Return what each container of the pod must set, such as `limits.cpu`, with the quota's name."""
        charge = QuotaCharge("", spec.get("priorityClassName"), {"requests.cpu": 1})
        return {key: quota.name for quota in self.quotas if quota.covers(charge) for key in quota.left}

    def rejections(self, spec: Json) -> Iterator[str]:
        """Yield a sentence for each rule that rejects the pod, whose defaults must have been filled in."""
        required = self.required_by_quotas(spec)
        for container in containers(spec):
            subject = f"the container {container['name']}"
            requests, limits = requests_and_limits(container)
            yield from self._violations("Container", subject, requests, limits)
            for key, quota in required.items():
                side, _, name = key.partition(".")
                if name not in (limits if side == "limits" else requests) and not spec.get("resources"):
                    yield f"The ResourceQuota {quota} requires {key}, which {subject} does not set."
            for name, limit in limits.items():
                sources = [
                    rule.limit_range for rule in self.limit_rules_for(name) if rule.default_limit == limit
                ]
                if sources and requests[name] > limit:
                    yield (
                        f"The LimitRange {sources[0]} gives a default {name} limit below the request, "
                        f"and {subject} {_amounts(name, requests, limits)}."
                    )
        limited = {name for container in containers(spec) for name in requests_and_limits(container)[1]}
        limits = Counter(
            {name: n for name, n in amounts.pod_total(spec, "limits").items() if name in limited}
        )
        yield from self._violations("Pod", "the pod", amounts.pod_total(spec), limits)

    def _violations(self, scope: str, subject: str, requests: Amounts, limits: Amounts) -> Iterator[str]:
        for rule in self.limit_rules:
            name = rule.resource
            if rule.scope == scope and (demand := rule.violation(requests.get(name), limits.get(name))):
                yield (
                    f"The LimitRange {rule.limit_range} {demand} for a {scope.lower()}, "
                    f"and {subject} {_amounts(name, requests, limits)}."
                )


def containers(spec: Json) -> list[Json]:
    return [*(spec.get("containers") or []), *(spec.get("initContainers") or [])]


def requests_and_limits(holder: Json) -> tuple[Counter[str], Counter[str]]:
    """Return a container's or a pod's own. As in Kubernetes, a limit with no request is also the request."""
    resources = holder.get("resources") or {}
    limits = resources.get("limits") or {}
    return amounts.parse(limits | (resources.get("requests") or {})), amounts.parse(limits)


def read_limit_range(body: Json) -> list[LimitRule]:
    """Return its rules, with the defaults that the API server derives when it stores one."""
    rules = []
    for item in (body.get("spec") or {}).get("limits") or []:
        keys = ("min", "max", "maxLimitRequestRatio", "default", "defaultRequest")
        values = [amounts.parse(item.get(key)) for key in keys]
        for name in amounts.STANDARD:
            minimum, maximum, ratio, limit, request = (each.get(name) for each in values)
            if item["type"] == "Container":
                limit = limit or maximum
                request = request or limit or minimum
            if item["type"] in ("Container", "Pod") and any(name in each for each in values):
                rule = LimitRule(
                    body["metadata"]["name"], item["type"], name, minimum, maximum, ratio, limit, request
                )
                rules.append(rule)
    return rules


def read_namespace(body: Json) -> AssignedIds | None:
    annotations = body["metadata"].get("annotations") or {}
    users = _RANGE_START.match(annotations.get(_USER_RANGE, ""))
    if not users:
        return None
    groups = _RANGE_START.match(annotations.get(_GROUP_RANGE, "")) or users
    return AssignedIds(int(users[1]), int(groups[1]))


def by_namespace(entries: Mapping[str, Mapping[tuple[str, str, str], Any]]) -> dict[str, NamespaceRules]:
    """Return the rules of each namespace that has any.

    `entries` has what was read from each of the `KINDS`, by namespace, name and uid.
    """
    found: dict[str, NamespaceRules] = defaultdict(NamespaceRules)
    for (_, name, _), ids in entries["Namespace"].items():
        found[name] = NamespaceRules(ids=ids)
    for (namespace, _, _), rules in sorted(entries["LimitRange"].items()):
        found[namespace] = found[namespace]._replace(limit_rules=(*found[namespace].limit_rules, *rules))
    for (namespace, _, _), quota in sorted(entries["ResourceQuota"].items()):
        if required := {key: 0 for key in _REQUIRED_BY_QUOTAS if key in quota.left}:
            listed = (*found[namespace].quotas, quota._replace(left=required))
            found[namespace] = found[namespace]._replace(quotas=listed)
    return dict(found)


def _amounts(name: str, requests: Amounts, limits: Amounts) -> str:
    request = amounts.format_exact(name, requests[name]) if name in requests else "none"
    limit = f"a limit of {amounts.format_exact(name, limits[name])}" if name in limits else "no limit"
    return f"requests {request} with {limit}"
