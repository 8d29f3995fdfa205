# Puts deploy/voice.yaml behind a Gateway of yours, without cutting its streams (docs/tasks/install.md).
# Set spec.gateway.apiKeySecret in the pipeline first: without it, whoever reaches the Gateway is served.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: voice
spec:
  parentRefs:
    - {name: public, namespace: gateways}
  hostnames: [voice.example.com]
  rules:
    # Not /, which would publish /metrics too.
    - matches:
        - path: {type: PathPrefix, value: /v1}
      backendRefs:
        - {name: voice, port: 8000}
      # These bound a whole answer, not the wait for its first byte. Unset, Envoy Gateway allows 15 s. 0s is no limit.
      timeouts: {request: 0s, backendRequest: 0s}
