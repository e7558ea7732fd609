{{- define "rocemark.labels" -}}
app.kubernetes.io/name: rocemark
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The option for .Values.rdma. A word that is not known must not turn writing on. */}}
{{- define "rocemark.rdma" -}}
{{- $options := dict "observe" "--rdma=observe" "true" "--rdma" "false" "" -}}
{{- $value := .Values.rdma | default false | toString -}}
{{- if not (hasKey $options $value) }}{{ fail (printf "rdma is %q; it takes observe, true or false" $value) }}{{ end -}}
{{ get $options $value }}
{{- end }}

{{/* Not empty if .Values.nri is on. To a template, the string "false" would be true. */}}
{{- define "rocemark.nri" -}}
{{- $value := .Values.nri | default false | toString -}}
{{- if not (has $value (list "true" "false")) }}{{ fail (printf "nri is %q; it takes true or false" $value) }}{{ end -}}
{{ if eq $value "true" }}on{{ end }}
{{- end }}

{{- define "rocemark.capabilities" -}}
{{- $more := ternary (list) (list "SYS_ADMIN" "SYS_PTRACE" "DAC_READ_SEARCH") (empty (include "rocemark.rdma" .)) -}}
{{ concat .Values.capabilities $more | uniq | toJson }}
{{- end }}

{{/* Helm merges a site's map into that of values.yaml, so the default is here. */}}
{{- define "rocemark.nodeSelector" -}}
{{- $labels := dict -}}
{{- $given := ternary .Values.nodeSelector (dict "nvidia.com/gpu.present" "true") (kindIs "map" .Values.nodeSelector) -}}
{{- range $label, $value := $given }}{{ if ne $value nil }}{{ $_ := set $labels $label $value }}{{ end }}{{ end -}}
{{ toJson $labels }}
{{- end }}
