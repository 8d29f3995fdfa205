{{- $aggregate := dig "aggregate" true (.Values.userRoles | default dict) }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: omnistage-view
  labels: {{- include "omnistage.labels" . | nindent 4 }}
    {{- if $aggregate }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    {{- end }}
rules: {{- include "omnistage.viewRules" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: omnistage-edit
  labels: {{- include "omnistage.labels" . | nindent 4 }}
    {{- if $aggregate }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
    {{- end }}
rules: {{- include "omnistage.viewRules" . | nindent 2 }}
  # Users cannot write the status, because the operator reads from it which revision has served.
  - apiGroups: [omnistage.io]
    resources: [omnipipelines]
    verbs: [create, update, patch, delete, deletecollection]
  # Users can only scale an OmniStage. The operator owns its other fields.
  - apiGroups: [omnistage.io]
    resources: [omnistages/scale]
    verbs: [update, patch]
