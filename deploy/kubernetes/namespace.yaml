apiVersion: v1
kind: Namespace
metadata:
  name: msvd
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# Whoever reaches a Dask scheduler can run code on it, so only msvd's own pods and the operator may.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: msvd, namespace: msvd }
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: { app.kubernetes.io/name: msvd }
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: dask-operator }
