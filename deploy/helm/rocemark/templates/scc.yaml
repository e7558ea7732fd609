{{- if .Values.openshift }}
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  name: "{{ .Release.Namespace }}-{{ .Release.Name }}"
users: ["system:serviceaccount:{{ .Release.Namespace }}:{{ .Release.Name }}"]
allowHostDirVolumePlugin: true
allowHostIPC: false
allowHostNetwork: true
allowHostPID: true
allowHostPorts: true
allowPrivilegeEscalation: false
allowPrivilegedContainer: false
allowedCapabilities: {{ include "rocemark.capabilities" . }}
readOnlyRootFilesystem: true
volumes: [configMap, hostPath, projected]
fsGroup: { type: RunAsAny }
runAsUser: { type: RunAsAny }
seLinuxContext: { type: RunAsAny }
supplementalGroups: { type: RunAsAny }
{{- end }}
