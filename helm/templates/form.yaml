{{- /* Not a hook: `helm install --wait` runs those only once the pods are ready, and the pods wait for this. */}}
{{- if or (eq .Values.form "now") (and (eq .Values.form "onInstall") .Release.IsInstall) }}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "tenure.metadata" (list . "form" (print "-form-" .Release.Revision)) | nindent 2 }}
spec:
  template:
    {{- include "tenure.pod" (list . "form") | nindent 4 }}
      restartPolicy: Never
      volumes:
        - {{- include "tenure.secretVolume" . | nindent 10 }}
      containers:
        - name: form
          {{- include "tenure.container" . | nindent 10 }}
          args:
            - form
            - {{ print "--peers=" (include "tenure.eachVoter" .) | quote }}
            - --secret-file=/run/secrets/tenure/secret
          volumeMounts:
            - { name: secret, mountPath: /run/secrets/tenure, readOnly: true }
{{- end }}
