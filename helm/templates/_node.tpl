{{/*
A StatefulSet of nodes. Takes the context, a component, the suffix of its name, its size, and a pod's address.
The pods' template does not depend on the size, so scaling restarts none of them.
*/}}
{{- define "tenure.nodeSet" -}}
{{- $ := first . -}}
{{- $component := index . 1 -}}
{{- $suffix := index . 2 -}}
{{- $address := last . -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "tenure.metadata" (list $ $component $suffix) | nindent 2 }}
spec:
  replicas: {{ index . 3 }}
  serviceName: {{ print (include "tenure.name" $) $suffix | quote }}
  # No pod is ready without a majority, so none may wait for another.
  podManagementPolicy: Parallel
  # Time for a restarted voter to catch up, before the next one goes.
  minReadySeconds: 10
  selector:
    matchLabels:
      {{- include "tenure.selector" (list $ $component) | nindent 6 }}
  volumeClaimTemplates:
    - {{- include "tenure.claim" (list $ $.Values.persistence.size) | nindent 6 }}
  template:
    {{- include "tenure.pod" (list $ $component) | nindent 4 }}
      affinity:
        podAntiAffinity:
          {{- $apart := dict "topologyKey" $.Values.topologyKey "labelSelector" (include "tenure.nodes" $ | fromYaml) }}
          {{- if eq $.Values.antiAffinity "required" }}
          requiredDuringSchedulingIgnoredDuringExecution: [{{ toJson $apart }}]
          {{- else }}
          preferredDuringSchedulingIgnoredDuringExecution: [{ weight: 100, podAffinityTerm: {{ toJson $apart }} }]
          {{- end }}
      volumes:
        - {{- include "tenure.secretVolume" $ | nindent 10 }}
      initContainers:
        - name: enroll
          {{- include "tenure.container" $ | nindent 10 }}
          args:
            - enroll
            - --name=$(POD_NAME)
            # Not the Kubernetes node's name, which a pod can leave.
            - --host-id=$(POD_NAME)
            - {{ print "--advertise=" $address | quote }}
            - {{ print "--peers=" (include "tenure.voters" $) | quote }}
            - --secret-file=/run/secrets/tenure/secret
          env: &env
            - { name: POD_NAME, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
            - { name: TENURE_DATA_DIR, value: /var/lib/tenure }
            - { name: TENURE_LOG_FORMAT, value: {{ quote $.Values.logFormat }} }
          volumeMounts:
            - &data { name: data, mountPath: /var/lib/tenure }
            - &secret { name: secret, mountPath: /run/secrets/tenure, readOnly: true }
      containers:
        - name: agent
          {{- include "tenure.container" $ | nindent 10 }}
          {{- if eq $component "relay" }}
          args: [agent, --relay, {{ print "--advertise=" $address | quote }}]
          volumeMounts: [*data]
          {{- else }}
          args: [agent, --runtime=none, --secret-file=/run/secrets/tenure/secret]
          volumeMounts: [*data, *secret]
          {{- end }}
          env: *env
          ports:
            - { name: tenure, containerPort: 7400 }
          startupProbe:
            httpGet: &live { scheme: HTTPS, port: tenure, path: /livez }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: *live
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { scheme: HTTPS, port: tenure, path: /readyz }
            periodSeconds: 3
            timeoutSeconds: 3
{{- end }}
