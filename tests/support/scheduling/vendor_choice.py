"""The vendor that a careful user submits a pipeline to, because a pod can request only one vendor's GPUs."""


class VendorChoice:
    """Gives each pipeline, when it arrives, the nodes of one of its platforms.

    That is the first platform on which it fits at once. If there is none, it is the one with the most GPUs
    that no pipeline has asked for.
    """

    def __init__(self, simulation):
        self._simulation = simulation
        self._platforms = {}
        self._nodes_by_platform = {}
        for node in simulation.nodes.values():
            self._nodes_by_platform.setdefault(node.platform, []).append(node.name)

    def nodes_for(self, pipeline):
        if pipeline not in self._platforms:
            self._platforms[pipeline] = self._choose(pipeline.arrival)
        return self._nodes_by_platform[self._platforms[pipeline]]

    def _choose(self, arrival):
        for platform in arrival.platforms:
            if best_fit(arrival.shape, self._nodes_by_platform[platform], self._simulation.free):
                return platform
        return max(arrival.platforms, key=self._unrequested_gpus)

    def _unrequested_gpus(self, platform):
        simulation = self._simulation
        total = sum(simulation.nodes[name].gpus for name in self._nodes_by_platform[platform])
        users = [other for other in simulation.active.values() if self._platforms.get(other) == platform]
        return total - sum(sum(pipeline.arrival.shape) for pipeline in users)


def best_fit(shape, nodes, free):
    """Return the fullest node that fits each stage, by stage, or None. The largest stage chooses first."""
    left = {node: free[node] for node in nodes}
    node_by_stage = {}
    for stage in sorted(range(len(shape)), key=lambda stage: -shape[stage]):
        fitting = [node for node in nodes if left[node] >= shape[stage]]
        if not fitting:
            return None
        node_by_stage[stage] = min(fitting, key=left.get)
        left[node_by_stage[stage]] -= shape[stage]
    return node_by_stage
