"""The settings that the operator passes to a gateway pod in one environment variable.

A running revision keeps its image when the operator is upgraded. An older gateway would exit on a flag that
it does not know. But it ignores an environment variable that it does not know, and any new field in this
variable.
"""

from collections.abc import Mapping
from typing import Self

from pydantic import BaseModel

from omnistage_api.v1alpha1.pipeline import PipelineSpec

VARIABLE = "OMNISTAGE_GATEWAY_SETTINGS"


class GatewaySettings(BaseModel, frozen=True):
    """The variable's content. Each field has a counterpart of the same name in `GatewayOptions`."""

    cors_origins: tuple[str, ...] = ()
    model_aliases: tuple[str, ...] = ()

    @classmethod
    def from_spec(cls, spec: PipelineSpec) -> Self:
        gateway = spec.gateway
        return cls(cors_origins=tuple(gateway.cors_origins), model_aliases=tuple(gateway.model_aliases))

    @classmethod
    def from_environment(cls, environment: Mapping[str, str]) -> Self:
        return cls.model_validate_json(environment.get(VARIABLE, "{}"))

    def to_environment(self) -> dict[str, str]:
        """Return the pod's variables.

        Default settings need no variable, so that an upgrade of the operator does not replace gateway pods.
        """
        content = self.model_dump_json(exclude_defaults=True)
        if content == "{}":
            return {}
        # The kubelet would expand $(NAME) and $$ in the value.
        return {VARIABLE: content.replace("$", r"\u0024")}
