---
# Source: rocemark/templates/daemonset.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: "rocemark"
  labels:
    app.kubernetes.io/name: rocemark
    app.kubernetes.io/instance: "rocemark"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: rocemark
      app.kubernetes.io/instance: "rocemark"
  # The hooks are pinned on the node, so they go on marking between the old pod and the new.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: { maxUnavailable: 10% }
  template:
    metadata:
      labels:
        app.kubernetes.io/name: rocemark
        app.kubernetes.io/instance: "rocemark"
    spec:
      serviceAccountName: "rocemark"
      hostNetwork: true
      # The kernel lists only the queue pairs of processes that the asker can see.
      hostPID: true
      nodeSelector: {"nvidia.com/gpu.present":"true"}
      tolerations: [{"effect":"NoSchedule","key":"nvidia.com/gpu","operator":"Exists"}]
      imagePullSecrets: []
      containers:
        - name: rocemark
          image: "rocemark:0.1.0"
          command:
            - rocemark
            - run
            - --quiet
            - --root=/host
            - --pin-dir=/sys/fs/bpf/rocemark
            - --policy=/etc/rocemark/policy.toml
            - --watch-policy
            - "--listen=0.0.0.0:9479"
            - "--interface=send0"
          ports:
            - { name: metrics, containerPort: 9479 }
          readinessProbe:
            httpGet: { path: /healthz, port: metrics }
          # It fails when someone has removed a hook, and the restart puts that back.
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 20
            timeoutSeconds: 5
          resources: {"limits":{"cpu":"1","memory":"512Mi"},"requests":{"cpu":"20m","memory":"96Mi"}}
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: ["BPF","NET_ADMIN","PERFMON"]
            # The ordinary container type may not use BPF.
            seLinuxOptions: { type: spc_t }
          volumeMounts:
            - { name: policy, mountPath: /etc/rocemark, readOnly: true }
            - { name: bpffs, mountPath: /sys/fs/bpf }
            - { name: sys, mountPath: /host/sys, readOnly: true }
            - { name: proc, mountPath: /host/proc, readOnly: true }
      volumes:
        - { name: policy, configMap: { name: "rocemark" } }
        - { name: bpffs, hostPath: { path: /sys/fs/bpf, type: Directory } }
        - { name: sys, hostPath: { path: /sys, type: Directory } }
        - { name: proc, hostPath: { path: /proc, type: Directory } }

