{{- if .Values.serviceMonitor.enabled }}
{{- $metadata := include "tenure.metadata" (list . "voter" "") | fromYaml }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{ merge $metadata (dict "labels" .Values.serviceMonitor.labels) | toJson }}
spec:
  selector:
    {{- include "tenure.nodes" . | nindent 4 }}
  endpoints:
    - port: tenure
      scheme: https
      interval: {{ quote .Values.serviceMonitor.interval }}
      authorization:
        credentials: { name: {{ quote .Values.serviceMonitor.tokenSecret }}, key: token }
      tlsConfig:
        # Prometheus dials a pod's address, and this name is in every node's certificate.
        serverName: tenure.internal
        ca:
          secret: { name: {{ quote .Values.serviceMonitor.tokenSecret }}, key: ca.pem }
{{- end }}
