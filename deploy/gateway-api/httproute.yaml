# Exposes deploy/voice.yaml through your Gateway, with timeouts that do not cut off its streams. See
# docs/tasks/install.md.
# Set spec.gateway.apiKeySecret in the pipeline first. Without it, anyone who can reach the Gateway is served.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: voice
spec:
  parentRefs:
    - {name: public, namespace: gateways}
  hostnames: [voice.example.com]
  rules:
    # Do not route /, because that would also expose /metrics.
    - matches:
        - path: {type: PathPrefix, value: /v1}
      backendRefs:
        - {name: voice, port: 8000}
      # These timeouts cover the whole response, not just its first byte. Envoy Gateway's default is 15 s.
      # 0s means no limit.
      timeouts: {request: 0s, backendRequest: 0s}
