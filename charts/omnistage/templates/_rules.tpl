{{/* What the operator may do where it runs pipelines: in every namespace, or in those that are named. */}}
{{- define "omnistage.pipelineRules" -}}
- apiGroups: [omnistage.io]
  resources: [omnistages]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [omnistage.io]
  resources: [omnipipelines/status, omnistages/status]
  verbs: [patch]
# Owner references that hold up a foreground deletion need this. No finalizer is set.
- apiGroups: [omnistage.io]
  resources: [omnipipelines/finalizers, omnistages/finalizers]
  verbs: [update]
- apiGroups: [resource.k8s.io]
  resources: [resourceclaims]
  verbs: [create, delete]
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
# To leave alone the stages that they scale.
- apiGroups: [autoscaling]
  resources: [horizontalpodautoscalers]
  verbs: [list, watch]
# Each pipeline's token. The operator can read no Secret.
- apiGroups: [""]
  resources: [secrets]
  verbs: [create]
# Only events tell of a volume that cannot be mounted.
- apiGroups: [""]
  resources: [events]
  verbs: [list, watch, create]
# Each gateway's account, and the one role that it is bound to.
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

{{/* A Role with these `rules`, and its binding to the operator's account. */}}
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
# A right to create cannot be limited to a name.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
{{- end }}
