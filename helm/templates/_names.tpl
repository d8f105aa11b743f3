{{/* Names everything. It must leave room for a StatefulSet's suffixes, and be a Service's name. */}}
{{- define "tenure.name" -}}
{{- if not (regexMatch "^[a-z][a-z0-9-]{0,39}$" .Release.Name) -}}
{{- fail "the release's name must begin with a letter, have no dot, and be at most 40 characters" -}}
{{- end -}}
{{- .Release.Name -}}
{{- end }}

{{- define "tenure.domain" -}}
{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{/* Resolves to every voter, ready or not. */}}
{{- define "tenure.voters" -}}
{{ include "tenure.name" . }}.{{ include "tenure.domain" . }}:7400
{{- end }}

{{/* Takes the context and an ordinal. */}}
{{- define "tenure.voter" -}}
{{ include "tenure.name" (first .) }}-{{ last . }}.{{ include "tenure.voters" (first .) }}
{{- end }}

{{- define "tenure.eachVoter" -}}
{{- range $ordinal := until (int .Values.replicas) }}{{ if $ordinal }},{{ end }}{{ include "tenure.voter" (list $ $ordinal) }}{{ end }}
{{- end }}

{{- define "tenure.release" -}}
app.kubernetes.io/name: tenure
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes the context and a component. */}}
{{- define "tenure.selector" -}}
{{ include "tenure.release" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* The pods that are nodes. A relay may vote too. */}}
{{- define "tenure.nodes" -}}
matchLabels:
  {{- include "tenure.release" . | nindent 2 }}
matchExpressions:
  - { key: app.kubernetes.io/component, operator: In, values: [voter, relay] }
{{- end }}

{{/* Takes the context, a component, and what follows the release's name. */}}
{{- define "tenure.metadata" -}}
{{- $ := first . -}}
name: {{ print (include "tenure.name" $) (last .) | quote }}
namespace: {{ $.Release.Namespace | quote }}
labels:
  {{- include "tenure.selector" (initial .) | nindent 2 }}
  app.kubernetes.io/version: {{ $.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ $.Release.Service | quote }}
{{- end }}
