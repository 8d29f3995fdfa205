{{- $wanted := .Values.monitoring | default dict }}
{{- $labels := merge (include "omnistage.labels" . | fromYaml) ($wanted.labels | default dict) }}
{{- if $wanted.podMonitors }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: omnistage-operator
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson $labels }}
spec:
  selector:
    matchLabels: {{- include "omnistage.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      # The operator's metrics about a pipeline get that pipeline's namespace as their `namespace` label.
      metricRelabelings:
        - {action: replace, sourceLabels: [pipeline_namespace], regex: (.+), targetLabel: namespace}
        - {action: labeldrop, regex: pipeline_namespace}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: omnistage-pipelines
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson $labels }}
spec:
  namespaceSelector: {any: true}
  selector:
    matchLabels: {app.kubernetes.io/managed-by: omnistage}
  podMetricsEndpoints:
    # No port is named, because a pod has one for each of its stages.
    - path: /metrics
      relabelings:
        - action: keep
          sourceLabels: [__meta_kubernetes_pod_container_name, __meta_kubernetes_pod_container_port_name]
          regex: gateway;metrics|stage;metrics-\d+
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_label_omnistage_io_pipeline], targetLabel: pipeline}
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_label_omnistage_io_revision], targetLabel: revision}
        # The label is not `stage`, because both runtimes' metrics have that label, and a pod may hold several stages.
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_label_omnistage_io_stage], targetLabel: omnistage}
{{- end }}
{{- if $wanted.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: omnistage
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson $labels }}
spec: {{- .Files.Get "monitoring/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if $wanted.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: omnistage-dashboard
  namespace: {{ .Release.Namespace }}
  labels: {{ merge (dict) $labels (dict "grafana_dashboard" "1") | toJson }}
data:
  omnistage.json: {{ include "omnistage.dashboard" . | fromYaml | toJson | quote }}
{{- end }}
