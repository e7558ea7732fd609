apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "rocemark.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "rocemark.labels" . | nindent 6 }}
  # The hooks are pinned on the node, so they go on marking between the old pod and the new.
  updateStrategy:
    type: RollingUpdate
    # No surge: one agent owns the pins, and the metrics port.
    rollingUpdate: { maxUnavailable: 10%, maxSurge: 0 }
  template:
    metadata:
      labels: {{- include "rocemark.labels" . | nindent 8 }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      hostNetwork: true
      # The kernel lists only the queue pairs of processes that the asker can see.
      hostPID: true
      nodeSelector: {{ include "rocemark.nodeSelector" . }}
      tolerations: {{ toJson .Values.tolerations }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      containers:
        - name: rocemark
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          {{- if .Values.detach }}
          command: [sh, -c, "rocemark detach --pin-dir=/bpf/rocemark && exec sleep infinity"]
          readinessProbe:
            exec:
              command: [test, "!", -e, /bpf/rocemark/rocemark_ctl]
          {{- else }}
          command:
            - rocemark
            - run
            - --quiet
            - --root=/host
            - --pin-dir=/bpf/rocemark
            - --policy=/etc/rocemark/policy.toml
            - --watch-policy
            - "--listen={{ .Values.metrics.address }}:{{ .Values.metrics.port }}"
            {{- if .Values.historyDirectory }}
            - --history=/var/lib/rocemark/history.db
            {{- end }}
            {{- with include "rocemark.rdma" . }}
            - {{ . }}
            {{- end }}
            {{- if include "rocemark.nri" . }}
            - --nri
            {{- end }}
            {{- range .Values.interfaces }}
            - {{ printf "--interface=%s" . | quote }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ . | quote }}
            {{- end }}
          ports:
            - { name: metrics, containerPort: {{ .Values.metrics.port }} }
          readinessProbe:
            httpGet: { path: /healthz, port: metrics }
          # It fails when someone has removed a hook, and the restart puts that back.
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 20
            timeoutSeconds: 5
          {{- end }}
          resources: {{ toJson .Values.resources }}
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: {{ include "rocemark.capabilities" . }}
            # The ordinary container type may not use BPF.
            seLinuxOptions: { type: spc_t }
          volumeMounts:
            - { name: policy, mountPath: /etc/rocemark, readOnly: true }
            # containerd's default AppArmor profile forbids writing below /sys/fs/bpf, and judges by
            # the path in the container. On the node, the pins are in /sys/fs/bpf/rocemark.
            - { name: bpffs, mountPath: /bpf }
            # So that `kubectl exec POD -- rocemark status` finds them with no option.
            - { name: bpffs, mountPath: /sys/fs/bpf }
            {{- range list "sys" "proc" }}
            - name: {{ . }}
              mountPath: /host/{{ . }}
              readOnly: true
              {{- if semverCompare ">=1.30-0" $.Capabilities.KubeVersion.Version }}
              # readOnly alone leaves the mounts below writable: cgroups, configfs, debugfs.
              recursiveReadOnly: IfPossible
              {{- end }}
            {{- end }}
            # From these journals the next pod unbinds the counter sets of one that was killed.
            - { name: journals, mountPath: /run/rocemark }
            # What is known of each pod, for the next agent and for commands on the node.
            - { name: journals, mountPath: /host/run/rocemark }
            {{- if .Values.podLogs }}
            # The names of its folders tell each pod's namespace and name.
            - { name: pod-logs, mountPath: /host/var/log/pods, readOnly: true }
            {{- end }}
            {{- if include "rocemark.rdma" . }}
            # The pods' network namespaces, into which RDMA devices may be moved.
            - { name: netns, mountPath: /host/run/netns, readOnly: true, mountPropagation: HostToContainer }
            {{- end }}
            {{- if include "rocemark.nri" . }}
            # The directory, as the runtime makes a new socket at each start.
            - { name: nri, mountPath: /host/var/run/nri, readOnly: true }
            {{- end }}
            {{- if .Values.historyDirectory }}
            - { name: history, mountPath: /var/lib/rocemark }
            {{- end }}
      volumes:
        - { name: policy, configMap: { name: {{ .Release.Name | quote }} } }
        - { name: bpffs, hostPath: { path: /sys/fs/bpf, type: Directory } }
        - { name: sys, hostPath: { path: /sys, type: Directory } }
        - { name: proc, hostPath: { path: /proc, type: Directory } }
        - { name: journals, hostPath: { path: /run/rocemark, type: DirectoryOrCreate } }
        {{- with .Values.podLogs }}
        - { name: pod-logs, hostPath: { path: {{ quote . }}, type: DirectoryOrCreate } }
        {{- end }}
        {{- if include "rocemark.rdma" . }}
        - { name: netns, hostPath: { path: /run/netns, type: DirectoryOrCreate } }
        {{- end }}
        {{- if include "rocemark.nri" . }}
        - { name: nri, hostPath: { path: /var/run/nri, type: DirectoryOrCreate } }
        {{- end }}
        {{- with .Values.historyDirectory }}
        - { name: history, hostPath: { path: {{ quote . }}, type: DirectoryOrCreate } }
        {{- end }}
