"""`omnistage status`: shows a pipeline's stages, their load and the bottleneck.

Modules, from the top layer down:

- `command`: the command itself.
- `text`: formats the report as tables.
- `report`: builds the report, which `-o json` prints.
- `collection`: reads the pipeline and its children, and samples their load.
"""
