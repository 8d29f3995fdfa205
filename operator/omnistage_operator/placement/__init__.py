"""Placement: chooses a node and devices for each pod of a gang, and says why. It does no I/O.

As in kube-scheduler, filters remove the nodes that cannot run a pod, and scoring ranks the rest. The gang is
placed completely or not at all. Every function takes the `Inventory` to place in, so a caller can ask what
would fit if some reservations were released or added.

Modules, from the top layer down:

- `explanation`: says why a pod went to its node, or why a gang does not fit.
- `gang`: places all the units of a gang, each on its best node. This is the entry point.
- `scoring`: ranks the candidates of one unit, by the `Pack` or the `Spread` strategy.
- `search`: decides by backtracking whether several units fit together.
- `bounds`: cheap necessary conditions that end a hopeless search early.
- `filters`: decides whether one unit can run on one node, and says why not.
- `candidates`: lists the ways to run a unit on each node, with what each would reserve.
- `step_budget`: limits the work of searches, and cancels them.
"""
