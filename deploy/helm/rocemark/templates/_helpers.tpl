{{- define "rocemark.labels" -}}
app.kubernetes.io/name: rocemark
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}
