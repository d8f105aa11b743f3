{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "tenure.metadata" (list . "voter" "") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "tenure.release" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: 7400 }]
      from:
        - podSelector:
            matchLabels:
              {{- include "tenure.release" . | nindent 14 }}
        - podSelector:
            matchLabels:
              {{ print (include "tenure.name" .) "-client" | quote }}: "true"
        {{- range .Values.networkPolicy.clients }}
        - {{ toJson . }}
        {{- end }}
{{- /* An empty `from` would let everybody in. */}}
{{- if and .Values.relay.enabled .Values.relay.from }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "tenure.metadata" (list . "relay" "-relay") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "tenure.selector" (list . "relay") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: 7400 }]
      from: {{ toJson .Values.relay.from }}
{{- end }}
{{- end }}
