"""The steps of `resolved.resolve`: from a spec's layers of deploy values to the pods that run its stages.

Every function here is pure, and `resolved.ResolvedPipeline` caches the results.

Modules, from the top layer down:

- `catalogue_snapshot`: the part of the catalogue that is stored with a spec that has served.
- `obstacles`: what keeps the stages from starting on a platform.
- `stage_groups`: the stages that share a pod, with the devices and memory that the pod needs.
- `graphs`: builds the stage graph that every pod reads.
- `cell_splits`: whether a cell can be split into pods, and its layout if it cannot.
- `cell_links`: chooses the connector of each edge of a cell.
- `cell_edges`: what each edge of a cell carries, and the connector that the deploy spec gives it.
- `weights`: the memory and disk that a stage's weights take.
- `precision`: the bits for each weight, from a checkpoint's name and a quantization method.
- `grouping`: which stages share a pod, and which devices each of their processes uses.
- `edges`: the connectors and KV transfers between adjacent stages.
- `sizing`: each stage's final deploy values on one platform.
- `sources`: where a spec's stages and deploy values come from.
- `parallelism`: the devices that a stage's parallel sizes take.
- `merging`: merges a deploy file with its `base_config`.
"""
