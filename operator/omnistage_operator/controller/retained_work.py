"""Asks replicas for their `/load`, to find those that hold work which a drain could lose."""

from collections.abc import Sequence

from omnistage_api.contract.load import StageLoad
from omnistage_operator.autoscaling import scrape_targets
from omnistage_operator.controller import load_scraper
from omnistage_operator.health import retained_work
from omnistage_operator.observed import ObservedReplica, ObservedState
from omnistage_operator.revisions import Revision


async def find(replicas: Sequence[ObservedReplica], revision: Revision, observed: ObservedState) -> set[str]:
    """Return the uids of the replicas that must not be stopped now."""
    if not replicas:
        return set()
    targets = {replica: scrape_targets.for_replica(replica) for replica in replicas}
    all_targets = [target for replica in replicas for target in targets[replica]]
    async with load_scraper.connect() as session:
        responses = await load_scraper.ask(session, all_targets, StageLoad)
    loads = {target: response for target, response in responses.items() if isinstance(response, StageLoad)}
    return {
        replica.uid
        for replica in replicas
        if retained_work.could_lose_work(replica, list(map(loads.get, targets[replica])), revision, observed)
    }
