{{/* The start of every pod's template. Takes the context and a component. */}}
{{- define "tenure.pod" -}}
{{- $ := first . -}}
metadata:
  labels:
    {{- include "tenure.selector" . | nindent 4 }}
  annotations: {{ toJson $.Values.podAnnotations }}
spec:
  automountServiceAccountToken: false
  # They would be variables that begin with TENURE_, as Tenure's own do.
  enableServiceLinks: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    fsGroup: 65532
    # Otherwise every start would open the node's keys to the group.
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: { type: RuntimeDefault }
  nodeSelector: {{ toJson $.Values.nodeSelector }}
  tolerations: {{ toJson $.Values.tolerations }}
  {{- with $.Values.priorityClassName }}
  priorityClassName: {{ quote . }}
  {{- end }}
  {{- with $.Values.image.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ quote . }}
    {{- end }}
  {{- end }}
{{- end }}

{{- define "tenure.container" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
command: [tenure]
resources: {{ toJson .Values.resources }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
{{- end }}

{{- define "tenure.secretVolume" -}}
name: secret
secret:
  secretName: {{ .Values.existingSecret | default (include "tenure.name" .) | quote }}
  defaultMode: 288 # 0440
{{- end }}

{{/* Takes the context and a size. */}}
{{- define "tenure.claim" -}}
metadata:
  name: data
spec:
  accessModes: [ReadWriteOnce]
  {{- with (first .).Values.persistence.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ last . | quote }}
{{- end }}
