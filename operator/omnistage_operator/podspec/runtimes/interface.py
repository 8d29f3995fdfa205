"""The interface through which the operator builds the pods and Services of either runtime."""

from collections.abc import Sequence
from typing import Protocol, TypeAlias

from omnistage_api import Json
from omnistage_api.resolution import stage_groups
from omnistage_api.resolved import ResolvedPipeline
from omnistage_api.v1alpha1.pipeline import Accelerator
from omnistage_operator.revisions import Revision

Groups: TypeAlias = Sequence[tuple[Accelerator, stage_groups.StageGroup]]
"""For each part of one replica, its accelerator and the stages that it runs."""


class RuntimePods(Protocol):
    """The parts of stage pods and Services that depend on the runtime."""

    mixes_vendors: bool
    """Whether stages that exchange chunks may run on different vendors."""
    images_key: str
    """The key of its images under the Helm value `images`."""
    command: list[str]
    """The command of the stage container."""
    sizing_fields: frozenset[str]
    """The fields of the spec that its pods depend on, in addition to those that every stage pod depends
    on."""

    def pod_layers(self, revision: Revision, stage_ids: tuple[int, ...], turn: int) -> list[Json]:
        """Return the runtime's layers of a pod, which come before the user's templates.

        Pods that share a device start one after another. `turn` is this pod's position among them, from 1.
        """

    def peer_layers(self, revision: Revision, name: str, pods: Sequence[Json], groups: Groups) -> list[Json]:
        """Return a last layer for each pod of the named replica, which says how to find the other pods."""

    def services(self, revision: Revision) -> list[Json]:
        """Return the headless Services through which the stage pods are found."""

    def runs_video_jobs(self, revision: Revision, stage_ids: tuple[int, ...]) -> bool:
        """Return whether a pod of these stages may wait for video jobs before it stops."""

    def deploy_changes(self, resolved: ResolvedPipeline, groups: Groups) -> list[str]:
        """Return sentences on how a replica's settings differ from the deploy spec."""
