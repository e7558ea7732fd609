apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "rocemark.labels" . | nindent 4 }}
data:
  policy.toml: {{ .Values.policy | quote }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "rocemark.labels" . | nindent 4 }}
automountServiceAccountToken: false
