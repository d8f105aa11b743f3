{{- if .Values.controller.enabled }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "tenure.metadata" (list . "controller" "-controller") | nindent 2 }}
spec:
  replicas: 1
  serviceName: {{ include "tenure.name" . | quote }}
  selector:
    matchLabels:
      {{- include "tenure.selector" (list . "controller") | nindent 6 }}
  volumeClaimTemplates:
    - {{- include "tenure.claim" (list . .Values.controller.archiveSize) | nindent 6 }}
  template:
    {{- include "tenure.pod" (list . "controller") | nindent 4 }}
      containers:
        - name: controller
          {{- include "tenure.container" . | nindent 10 }}
          args:
            - controller
            - --archive=/var/lib/tenure/archive
            # An image has no machine id.
            - --host-id={{ include "tenure.name" . }}-controller
          env:
            - { name: TENURE_LOG_FORMAT, value: {{ quote .Values.logFormat }} }
            - { name: TENURE_SERVER, value: {{ include "tenure.eachVoter" . | quote }} }
            - name: TENURE_API_TOKEN
              valueFrom:
                secretKeyRef: { name: {{ quote .Values.controller.tokenSecret }}, key: token }
          volumeMounts:
            - { name: data, mountPath: /var/lib/tenure }
{{- end }}
