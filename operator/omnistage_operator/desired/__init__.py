"""The desired state of a pipeline: its revision, how its stages are grouped into pods, and how many of each.

A desired state has roles, a role has units, and a unit has options. A role is what one OmniStage replicates.
A unit is the stages that are placed together on one node. An option is one accelerator that a unit can use.

Modules, from the top layer down:

- `states`: `DesiredState`, and the OmniStage of each role.
- `roles`: `Role`, which is a native stage's unit or a whole cell.
- `units`: `PlacementUnit` and its `AcceleratorOption`s.
- `layouts`: the ways in which the stages can be grouped into units.
"""
