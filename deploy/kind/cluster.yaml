# A kind cluster for the demo, with one worker for each accelerator that the demo simulates. It needs Docker:
#   kind create cluster --config deploy/kind/cluster.yaml
apiVersion: kind.x-k8s.io/v1alpha4
kind: Cluster
name: omnistage
nodes:
  - role: control-plane
  - role: worker
  - role: worker
  - role: worker
