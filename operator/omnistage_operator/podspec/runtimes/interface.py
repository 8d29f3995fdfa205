"""What a runtime must tell the operator."""

from collections.abc import Sequence
from typing import Protocol, TypeAlias

from omnistage_api import Json
from omnistage_api.resolution import stage_groups
from omnistage_api.resolved import ResolvedPipeline
from omnistage_api.v1alpha1.pipeline import Accelerator
from omnistage_operator.revisions import Revision

Groups: TypeAlias = Sequence[tuple[Accelerator, stage_groups.StageGroup]]
"""What each part of one replica runs, and on which accelerator."""


class Runtime(Protocol):
    mixes_vendors: bool
    in_cells: bool
    """Whether all the stages are replicated, and fail, as one."""
    images: str
    """The key of its images among the Helm values."""
    command: list[str]
    sized_by: frozenset[str]
    """Fields of the spec that its pods depend on, beyond those that every stage pod does."""

    def layers(self, revision: Revision, stage_ids: tuple[int, ...], turn: int) -> list[Json]:
        """Its share of a pod, under the user's templates. Pods that share a device start in `turn`."""

    def links(self, revision: Revision, name: str, pods: Sequence[Json], groups: Groups) -> list[Json]:
        """A last layer for each pod of the named replica, which tells it of the others."""

    def services(self, revision: Revision) -> list[Json]:
        """The Services by which the pods are found."""

    def holds_videos(self, revision: Revision, stage_ids: tuple[int, ...]) -> bool:
        """Whether a pod of these stages may wait for video jobs before it stops."""

    def changes(self, resolved: ResolvedPipeline, groups: Groups) -> list[str]:
        """How a replica's settings depart from the deploy spec, in sentences."""
