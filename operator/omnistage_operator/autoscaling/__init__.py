"""The autoscaler's decisions: how many replicas each OmniStage should have. Nothing here does I/O.

The controller scrapes `/load` from the pods and writes the recommended counts.

Modules, from the top layer down:

- `recommender`: recommends the replica count of one OmniStage, including scale to zero.
- `stabilization`: the scale-down stabilization window.
- `scaling_inputs`: gathers what a recommendation depends on, from objects and from scrapes.
- `load_metrics`: computes rates from two samples, and decides whether a stage is saturated.
- `scrape_targets`: finds the pods and ports to scrape.
"""
