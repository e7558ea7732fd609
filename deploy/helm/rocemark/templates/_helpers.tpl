{{- define "rocemark.labels" -}}
app.kubernetes.io/name: rocemark
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "rocemark.capabilities" -}}
{{- $more := ternary (list "SYS_ADMIN" "SYS_PTRACE" "DAC_READ_SEARCH") (list) (eq (toString .Values.rdma) "true") -}}
{{ concat .Values.capabilities $more | uniq | toJson }}
{{- end }}
