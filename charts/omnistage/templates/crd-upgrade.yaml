{{- /*
A hook that applies the chart's CRDs if the cluster's differ. Helm itself upgrades nothing in crds/. The CRDs cannot be
templates, because a rollback would then strip the newer fields from pipelines.
`helm template` sees no cluster, and so renders no hook. Tools that use it apply crds/ themselves.
*/}}
{{- $stale := dict }}
{{- if dig "upgrade" true (.Values.crds | default dict) }}
{{- range $path, $_ := .Files.Glob "crds/*.yaml" }}
{{- $text := $.Files.Get $path }}
{{- $wanted := fromYaml $text }}
{{- $live := lookup $wanted.apiVersion $wanted.kind "" $wanted.metadata.name }}
{{- $differs := ne (toJson $live) (mergeOverwrite (deepCopy $live) $wanted | toJson) }}
{{- if and $differs (or $live $.Release.IsUpgrade) }}
{{- $_ := set $stale $wanted.metadata.name $text }}
{{- end }}
{{- end }}
{{- end }}

{{- if $stale }}
{{- /* The labels differ from the operator's, which its Deployment and its PodDisruptionBudget select. */}}
{{- $labels := set (include "omnistage.labels" . | fromYaml) "app.kubernetes.io/component" "crd-upgrade" }}
{{- $hook := dict "helm.sh/hook" "pre-install,pre-upgrade" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $global := dict "name" "omnistage-crd-upgrade" "labels" $labels "annotations" $hook }}
{{- $local := merge (dict "namespace" .Release.Namespace) (deepCopy $global) }}
apiVersion: v1
kind: ServiceAccount
metadata: {{ toJson $local }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{ toJson $global }}
rules:
  # A server-side apply has a name even when it creates, so this allows no other CRD.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: {{ keys $stale | sortAlpha | toJson }}
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{ toJson $global }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $global.name }}}
subjects:
  - kind: ServiceAccount
    name: {{ $global.name }}
    namespace: {{ .Release.Namespace }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{ toJson $local }}
data:
  apply_crds.py: {{ .Files.Get "files/apply_crds.py" | toJson }}
  {{- range $name, $text := $stale }}
  {{ $name }}.yaml: {{ toJson $text }}
  {{- end }}
---
apiVersion: batch/v1
kind: Job
metadata: {{ merge (dict "annotations" (dict "helm.sh/hook-weight" "1")) (deepCopy $local) | toJson }}
spec:
  backoffLimit: 2
  # This is less than Helm's timeout of five minutes, so that Helm reports a failure and removes the permissions.
  activeDeadlineSeconds: 280
  # Helm deletes a Job that succeeds. One that fails is kept for a day, so that you can read its log.
  ttlSecondsAfterFinished: 86400
  template:
    metadata:
      labels: {{- toYaml $labels | nindent 8 }}
        # A service mesh's sidecar may never exit, which would keep the Job from ending.
        sidecar.istio.io/inject: "false"
      annotations:
        linkerd.io/inject: disabled
    spec:
      serviceAccountName: {{ $global.name }}
      restartPolicy: Never
      {{- include "omnistage.pod" . | nindent 6 }}
      {{- with dig "affinity" "nodeAffinity" dict .Values.operator }}
      affinity: {{ dict "nodeAffinity" . | toJson }}
      {{- end }}
      containers:
        - name: apply
          command: [python3, /crds/apply_crds.py, /crds, /var/run/secrets/kubernetes.io/serviceaccount]
          {{- include "omnistage.container" . | nindent 10 }}
          volumeMounts:
            - {name: crds, mountPath: /crds, readOnly: true}
      volumes:
        - name: crds
          configMap: {name: {{ $global.name }}}
{{- end }}
