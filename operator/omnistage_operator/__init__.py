"""The Kubernetes operator, which turns each OmniPipeline into pods.

Every decision is a pure function of the observed cluster, and only `controller` does I/O. One reconcile goes
from `observed` and `desired` through `rollout`, which calls `placement` and `manifests`, to `status`.

Modules, from the top layer down:

- `controller`: watches the cluster, runs the reconciles, and makes every write.
- `dry_run`: what the operator would do with a manifest, for `omnistage plan` and `omnistage render`.
- `fleet`: the state of the devices and of the queue, for `omnistage fleet` and the metrics.
- `status`: the conditions, warnings and other fields of a pipeline's status.
- `scheduling`: what is reserved, moved or preempted for a pipeline that does not fit.
- `rollout`: which replicas one reconcile creates and deletes, and when a change is rolled back.
- `autoscaling`: the replica count that a stage's load calls for.
- `kueue`: the Workloads with which Kueue admits a pipeline, and the quota that they give.
- `placement`: chooses the nodes and devices for new replicas.
- `health`: what is wrong with pods, cells, gateways and nodes.
- `manifests`: builds the Kubernetes objects that the operator creates.
- `desired`: the desired state of a pipeline, which is a revision and a replica count for each role.
- `podspec`: builds the parts of a pod that do not depend on its node.
- `revisions`: the identity of a revision, and the hashes that decide when pods are replaced.
- `settings`: the Helm values that the operator reads.
- `observed`: typed views of a pipeline's existing pods, replicas and other children.
- `capacity`: the free devices, CPU, memory and quota in the cluster.
- `devices`: finds out which accelerators a node has.
- `issues`: `Issue`, which is a reason with a message, and helpers to write messages.
- `names`: the names, labels and annotations of the objects that the operator creates.
- `kube`: reads the metadata and conditions of a Kubernetes object.
"""
