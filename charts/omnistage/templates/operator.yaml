apiVersion: v1
kind: ConfigMap
metadata:
  name: omnistage-operator
  namespace: {{ .Release.Namespace }}
  labels: {{- include "omnistage.labels" . | nindent 4 }}
data:
  values.json: {{ include "omnistage.settings" . | quote }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: omnistage-operator
  namespace: {{ .Release.Namespace }}
  labels: {{- include "omnistage.labels" . | nindent 4 }}
spec:
  # There must be one writer. Pipelines go on serving while it is away.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "omnistage.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "omnistage.labels" . | nindent 8 }}
      annotations:
        omnistage.io/values: {{ include "omnistage.settings" . | sha256sum | quote }}
    spec:
      serviceAccountName: omnistage-operator
      enableServiceLinks: false
      {{- with .Values.images.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ . | quote }}
        {{- end }}
      {{- end }}
      {{- range $field := list "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- with get $.Values.operator $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          image: {{ .Values.images.omnistage | quote }}
          command: [omnistage, operator]
          args: [--values=/etc/omnistage/values.json, --health-port=8080]
          ports:
            - {name: health, containerPort: 8080}
          # The port opens once the operator has read the whole cluster.
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ .Values.operator.resources | default dict | toJson }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: values, mountPath: /etc/omnistage, readOnly: true}
      volumes:
        - name: values
          configMap: {name: omnistage-operator}
