{{ include "tenure.nodeSet" (list . "voter" "" .Values.replicas (print "$(POD_NAME)." (include "tenure.voters" .))) }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "tenure.metadata" (list . "voter" "") | nindent 2 }}
spec:
  clusterIP: None
  # Voters must find each other in order to become ready.
  publishNotReadyAddresses: true
  selector:
    {{- include "tenure.selector" (list . "voter") | nindent 4 }}
  ports:
    - { name: tenure, port: 7400 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "tenure.metadata" (list . "voter" "") | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    {{- include "tenure.nodes" . | nindent 4 }}
