{{- if not .Values.existingSecret }}
{{- $present := lookup "v1" "Secret" .Release.Namespace (include "tenure.name" .) }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "tenure.metadata" (list . "voter" "") | nindent 2 }}
data:
  secret: {{ dig "data" "secret" (randAlphaNum 48 | b64enc) $present | quote }}
{{- end }}
