"""The Helm values that the operator reads, which apply to every pipeline of an installation."""

import re
from functools import cached_property
from importlib.metadata import version
from typing import Annotated, Self, get_args

from pydantic import ConfigDict, Field, PrivateAttr, ValidationError, ValidationInfo, field_validator

from omnistage_api import Json, loader, yaml_io
from omnistage_api.errors import ManifestError, Problem
from omnistage_api.platforms import Platform
from omnistage_api.v1alpha1 import base, pod_templates
from omnistage_api.v1alpha1.pipeline import NAMESPACE_PATTERN
from omnistage_operator import devices
from omnistage_operator.capacity.admission import NamespaceRules

_Namespace = Annotated[str, Field(pattern=NAMESPACE_PATTERN, max_length=63)]
_REGISTRY_PATTERN = r"^([A-Za-z0-9][A-Za-z0-9.-]*(:[0-9]+)?(/[a-z0-9][a-z0-9._-]*)*/?)?$"
# The URL may hold no password, because whoever can see a stage's pod can read it.
_ENDPOINT_PATTERN = r"^(https?://[^\s@?#/][^\s@?#]*)?$"
_IMAGE_HOST = re.compile(r"^([^/]*[.:][^/]*|localhost)/")

_VERSION = version("omnistage")
_RUNTIME_IMAGES = {platform: f"omnistage-runtime:{_VERSION}-{platform}" for platform in get_args(Platform)}
# vLLM-Omni is known to publish this release for two platforms. Users build the images for the others.
_VLLM_OMNI_TAG = "v0.30.0"
_VLLM_OMNI_IMAGES: dict[Platform, str] = {
    **{platform: f"vllm-omni:{_VLLM_OMNI_TAG}-{platform}" for platform in get_args(Platform)},
    "cuda": f"vllm/vllm-omni:{_VLLM_OMNI_TAG}",
    "npu": f"quay.io/ascend/vllm-omni:{_VLLM_OMNI_TAG}",
}
OPERATOR_LABELS = {"app.kubernetes.io/name": "omnistage", "app.kubernetes.io/component": "operator"}
"""The labels by which the chart selects the operator's pods."""


class Images(base.CamelModel):
    """The container images, named as nodes pull them, with `registry` already applied."""

    model_config = ConfigDict(validate_default=True)

    # Excluded, because a revision's id is a hash of the other fields.
    registry: str = Field("", pattern=_REGISTRY_PATTERN, exclude=True)
    omnistage: str = Field(f"omnistage:{_VERSION}", min_length=1)
    runtime: dict[Platform, str] = _RUNTIME_IMAGES
    """An empty name turns the platform off."""
    vllm_omni: dict[Platform, str] = _VLLM_OMNI_IMAGES
    pull_secrets: list[str] = []

    @field_validator("omnistage")
    @classmethod
    def _apply_registry(cls, given: str, info: ValidationInfo) -> str:
        return _mirrored(given, info.data.get("registry", ""))

    @field_validator("runtime", "vllm_omni")
    @classmethod
    def _merge_with_defaults(cls, given: dict[Platform, str], info: ValidationInfo) -> dict[Platform, str]:
        named = dict(cls.model_fields[str(info.field_name)].default) | given
        return {platform: _mirrored(name, info.data.get("registry", "")) for platform, name in named.items()}


def _mirrored(image: str, registry: str) -> str:
    """Return the image with the registry in place of its host, as the chart's `omnistage.mirrored` does."""
    prefix = f"{registry.removesuffix('/')}/"
    if not registry or not image or image.startswith(prefix):
        return image
    return prefix + _IMAGE_HOST.sub("", image)


class Hub(base.CamelModel):
    """Where stages download their models."""

    endpoint: str = Field("", pattern=_ENDPOINT_PATTERN)


class NetworkPolicies(base.CamelModel):
    """What the pipelines' NetworkPolicies admit."""

    enabled: bool = True
    scrapers: list[Json] = []
    """The peers that may read metrics besides the operator, as in a rule's `from`. If empty, everyone may."""


class Defragmentation(base.CamelModel):
    """Whether running replicas are moved so that waiting pipelines fit, and how many."""

    enabled: bool = True
    max_moves_per_hour: int = Field(20, ge=1)


class OperatorSettings(base.CamelModel):
    """The operator's own settings."""

    # The other keys configure the operator's own pods, and only the chart reads them.
    model_config = ConfigDict(extra="ignore")

    namespace: str | None = None
    """The namespace of its pods and their Lease. It comes from `--lease-namespace`."""
    lease_seconds: int = Field(15, ge=3, le=3600)


class Settings(base.CamelModel):
    """The Helm values that the operator reads."""

    # Only the chart reads the other values.
    model_config = ConfigDict(extra="ignore")

    images: Images = Images()
    hub: Hub = Hub()
    stage_pod_template: pod_templates.PodTemplate = Field({}, validate_default=True)
    """Merged into every stage pod. It includes the hub's endpoint, so that a revision pins that too."""
    # Left out when empty, so that the id of a revision that does not use it stays the same.
    platform_pod_templates: dict[Platform, pod_templates.PodTemplate] = Field(
        {}, exclude_if=lambda given: not given
    )
    """Merged into the stage pods of one platform, after `stage_pod_template`."""
    accelerators: devices.DeviceTable = devices.DeviceTable()
    """The rows that the administrator adds to the built-in table."""
    namespaces: list[_Namespace] = []
    """The namespaces whose pipelines are run. If empty, all are."""
    network_policies: NetworkPolicies = NetworkPolicies()
    defragmentation: Defragmentation = Defragmentation()
    operator: OperatorSettings = OperatorSettings()
    _admission: NamespaceRules = PrivateAttr(NamespaceRules())

    @field_validator("stage_pod_template")
    @classmethod
    def _add_hub_endpoint(cls, given: Json, info: ValidationInfo) -> Json:
        endpoint = info.data.get("hub", Hub()).endpoint
        if not endpoint:
            return given
        stage = {"name": "stage", "env": [{"name": "HF_ENDPOINT", "value": endpoint.rstrip("/")}]}
        return pod_templates.merge({"spec": {"containers": [stage]}}, given)

    @field_validator("accelerators")
    @classmethod
    def _check_against_built_in_table(cls, given: devices.DeviceTable) -> devices.DeviceTable:
        devices.with_built_in_rows(given)
        return given

    @cached_property
    def table(self) -> devices.DeviceTable:
        """The whole accelerator table: the built-in rows and the administrator's."""
        return devices.with_built_in_rows(self.accelerators)

    @property
    def admission(self) -> NamespaceRules:
        """The rules of the namespace that pods are being built for. No Helm value sets them."""
        return self._admission

    def for_namespace(self, admission: NamespaceRules | None) -> Self:
        """Return the settings for the pods of a namespace that has these rules."""
        copy = self.model_copy()
        copy._admission = admission or NamespaceRules()
        return copy

    def installed_in(self, namespace: str | None) -> Self:
        """Return the settings for an operator whose own pods are in this namespace."""
        return self.model_copy(update={"operator": self.operator.model_copy(update={"namespace": namespace})})

    def serves(self, namespace: str) -> bool:
        """Return whether the operator runs the pipelines of this namespace."""
        return not self.namespaces or namespace in self.namespaces


def load(data: bytes) -> Settings:
    """Parse a file of Helm values. Raises ManifestError if they are invalid."""
    values, *others = yaml_io.read(data) or [{}]
    if others:
        raise ManifestError(Problem("", "Helm values are one YAML document; remove the others"))
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        raise ManifestError(*loader.to_problems(error)) from None
