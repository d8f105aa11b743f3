{{- if .Values.relay.enabled }}
{{- $host := .Values.relay.host | default (printf "%s-relay.%s" (include "tenure.name" .) (include "tenure.domain" .)) }}
{{ include "tenure.nodeSet" (list . "relay" "-relay" 1 $host) }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "tenure.metadata" (list . "relay" "-relay") | nindent 2 }}
  annotations: {{ toJson .Values.relay.serviceAnnotations }}
spec:
  type: {{ .Values.relay.serviceType }}
  publishNotReadyAddresses: true
  selector:
    {{- include "tenure.selector" (list . "relay") | nindent 4 }}
  ports:
    - { name: tenure, port: 7400 }
{{- end }}
