apiVersion: v1
kind: ConfigMap
metadata:
  name: omnistage-operator
  namespace: {{ .Release.Namespace }}
  labels: {{- include "omnistage.labels" . | nindent 4 }}
data:
  settings.json: {{ include "omnistage.settings" . | quote }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: omnistage-operator
  namespace: {{ .Release.Namespace }}
  labels: {{- include "omnistage.labels" . | nindent 4 }}
spec:
  # Only the replica that holds the Lease writes. Pipelines keep serving while there is no leader.
  replicas: {{ dig "replicas" 2 .Values.operator }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "omnistage.selector" . | nindent 6 }}
  template:
    metadata:
      {{- /* The operator of release 0.1.0 does not become the leader while another operator pod lacks `takes-lease`. */}}
      {{- $labels := set (include "omnistage.labels" . | fromYaml) "omnistage.io/takes-lease" "true" }}
      {{- $annotations := dict "omnistage.io/values" (include "omnistage.settings" . | sha256sum) }}
      labels: {{ merge $labels (.Values.operator.podLabels | default dict) | toJson }}
      annotations: {{ merge $annotations (.Values.operator.podAnnotations | default dict) | toJson }}
    spec:
      serviceAccountName: omnistage-operator
      {{- include "omnistage.pod" . | nindent 6 }}
      {{- $sameNode := dict "labelSelector" (dict "matchLabels" (include "omnistage.selector" . | fromYaml)) "topologyKey" "kubernetes.io/hostname" }}
      {{- $preferred := dict "preferredDuringSchedulingIgnoredDuringExecution" (list (dict "weight" 100 "podAffinityTerm" $sameNode)) }}
      affinity: {{ merge (deepCopy (.Values.operator.affinity | default dict)) (dict "podAntiAffinity" $preferred) | toJson }}
      containers:
        - name: operator
          command: [omnistage, operator]
          args:
            - --values=/etc/omnistage/settings.json
            - --health-port=8080
            - --lease-namespace={{ .Release.Namespace }}
          ports:
            - {name: metrics, containerPort: 8080}
          # The port opens once the replica has reached the API server. A standby is ready, like the leader.
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          {{- include "omnistage.container" . | nindent 10 }}
          volumeMounts:
            - {name: values, mountPath: /etc/omnistage, readOnly: true}
      volumes:
        - name: values
          configMap: {name: omnistage-operator}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: omnistage-operator
  namespace: {{ .Release.Namespace }}
  labels: {{- include "omnistage.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "omnistage.selector" . | nindent 6 }}
