apiVersion: v1
kind: ServiceAccount
metadata:
  name: omnistage-operator
  namespace: {{ .Release.Namespace }}
  labels: {{- include "omnistage.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: omnistage-operator
  labels: {{- include "omnistage.labels" . | nindent 4 }}
rules:
  # The operator never writes a pipeline's spec. With `get`, it can confirm that a pipeline was deleted, even if the
  # pipeline's namespace and the Role in it are gone too.
  - apiGroups: [omnistage.io]
    resources: [omnipipelines]
    verbs: [get, list, watch]
  # Placement reads these. Any pod in the cluster may hold a device.
  - apiGroups: [""]
    resources: [nodes, pods, resourcequotas, persistentvolumeclaims, persistentvolumes]
    verbs: [list, watch]
  # A pod must keep to its namespace's LimitRanges, and to the user ids that OpenShift assigns to the namespace.
  - apiGroups: [""]
    resources: [limitranges, namespaces]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices, resourceclaims]
    verbs: [list, watch]
  # A pod that Kueue has admitted must run on the nodes of its flavor.
  - apiGroups: [kueue.x-k8s.io]
    resources: [resourceflavors]
    verbs: [list]
  # This role owns the pipelines' PodDisruptionBudgets, so that they are deleted with the release.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [omnistage-operator]
    verbs: [get]
  {{- if not .Values.namespaces }}
  {{- include "omnistage.pipelineRules" . | nindent 2 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: omnistage-operator
  labels: {{- include "omnistage.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: omnistage-operator}
subjects:
  - kind: ServiceAccount
    name: omnistage-operator
    namespace: {{ .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: omnistage-gateway
  labels: {{- include "omnistage.labels" . | nindent 4 }}
  annotations:
    # Pipelines outlive the release, and their gateways must still find their stages.
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
rules:
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
---
{{ include "omnistage.role" (dict "top" . "name" "omnistage-lease" "namespace" .Release.Namespace "rules" (include "omnistage.leaseRules" .)) }}
{{- range .Values.namespaces }}
---
{{ include "omnistage.role" (dict "top" $ "name" "omnistage-operator" "namespace" . "rules" (include "omnistage.pipelineRules" $)) }}
{{- end }}
