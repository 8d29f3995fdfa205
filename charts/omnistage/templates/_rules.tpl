{{/* The operator's permissions where it runs pipelines: in every namespace, or in those that the value `namespaces` lists. */}}
{{- define "omnistage.pipelineRules" -}}
- apiGroups: [omnistage.io]
  resources: [omnistages]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [omnistage.io]
  resources: [omnipipelines/status, omnistages/status]
  verbs: [patch]
# Owner references with blockOwnerDeletion need this permission. The operator sets no finalizer.
- apiGroups: [omnistage.io]
  resources: [omnipipelines/finalizers, omnistages/finalizers]
  verbs: [update]
- apiGroups: [resource.k8s.io]
  resources: [resourceclaims]
  verbs: [create, patch, delete]
# A pipeline with Kueue's queue label has Workloads. As their owner, the operator reports whether their pods are ready,
# and gives their quota back.
- apiGroups: [kueue.x-k8s.io]
  resources: [workloads]
  verbs: [list, watch, create, delete]
- apiGroups: [kueue.x-k8s.io]
  resources: [workloads/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [pods]
  verbs: [create, patch, delete]
- apiGroups: [""]
  resources: [configmaps, services]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [apps]
  resources: [deployments]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [networking.k8s.io]
  resources: [networkpolicies]
  verbs: [get, list, watch, create, patch, delete]
# The operator does not scale a stage that a HorizontalPodAutoscaler scales.
- apiGroups: [autoscaling]
  resources: [horizontalpodautoscalers]
  verbs: [list, watch]
# The operator creates a Secret with each pipeline's token. It cannot read any Secret.
- apiGroups: [""]
  resources: [secrets]
  verbs: [create]
# The operator reads events because nothing else shows that a volume cannot be mounted.
- apiGroups: [""]
  resources: [events]
  verbs: [list, watch, create]
# Each gateway has a ServiceAccount, which is bound to one ClusterRole.
- apiGroups: [""]
  resources: [serviceaccounts]
  verbs: [get, list, watch, create, patch]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [rolebindings]
  verbs: [get, list, watch, create, patch]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [clusterroles]
  resourceNames: [omnistage-gateway]
  verbs: [bind]
{{- end }}

{{/* A Role with these `rules`, and its binding to the operator's ServiceAccount. */}}
{{- define "omnistage.role" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ .name }}
  namespace: {{ .namespace | quote }}
  labels: {{- include "omnistage.labels" .top | nindent 4 }}
rules: {{- .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ .name }}
  namespace: {{ .namespace | quote }}
  labels: {{- include "omnistage.labels" .top | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .name }}}
subjects:
  - kind: ServiceAccount
    name: omnistage-operator
    namespace: {{ .top.Release.Namespace }}
{{- end }}

{{- define "omnistage.viewRules" -}}
- apiGroups: [omnistage.io]
  resources: [omnipipelines, omnistages]
  verbs: [get, list, watch]
- apiGroups: [omnistage.io]
  resources: [omnipipelines/status, omnistages/status, omnistages/scale]
  verbs: [get]
{{- end }}

{{- define "omnistage.leaseRules" -}}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [omnistage-operator]
  verbs: [get, patch]
# RBAC cannot limit `create` to one name.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
{{- end }}
