"""Decides whether a replica holds work that a drain could lose: a video job or a WebSocket session.

An ordinary request is not such work, because a drain waits for it.
"""

import dataclasses
from collections.abc import Sequence

from omnistage_api import wiring
from omnistage_api.contract.load import StageLoad
from omnistage_operator.observed import ObservedReplica, ObservedState
from omnistage_operator.podspec import runtimes
from omnistage_operator.revisions import Revision


def could_lose_work(
    replica: ObservedReplica, loads: Sequence[StageLoad | None], revision: Revision, observed: ObservedState
) -> bool:
    """Return whether the replica must not be stopped now. A process that did not respond has None in `loads`.

    A silent replica is assumed to hold work only if it runs video jobs. Otherwise a pipeline whose pods the
    operator cannot reach could never be moved.
    """
    revision = _with_graph_of(replica, revision, observed)
    stage_ids = tuple(stage_id for pod in replica.pods for stage_id in pod.stage_ids)
    runs_video_jobs = runtimes.for_pipeline(revision.resolved).runs_video_jobs(revision, stage_ids)
    serves_sessions = revision.graph.runtime == "vllm-omni"

    def holds_work(load: StageLoad | None) -> bool:
        if load is None:
            return runs_video_jobs
        if load.retained is None:
            # An older image counts its videos and sessions only together with its requests.
            return load.open > 0 and (runs_video_jobs or serves_sessions)
        return load.retained > 0

    return any(map(holds_work, loads))


def _with_graph_of(replica: ObservedReplica, revision: Revision, observed: ObservedState) -> Revision:
    """Return `revision` with the stage graph that the replica runs, which differs during a rollout."""
    config_maps = observed.of_kind("ConfigMap", replica.revision)
    if not config_maps:
        return revision
    graph = wiring.Graph.model_validate_json(config_maps[0]["data"][wiring.GRAPH_FILE])
    return dataclasses.replace(revision, graph=graph)
