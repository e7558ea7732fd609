# Applying these drains and reboots each node of the pool in turn.
# Label the nodes with node-role.kubernetes.io/gpu-worker. A node can be in one custom pool only.
---
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfigPool
metadata:
  name: "gpu-worker"
spec:
  machineConfigSelector:
    matchExpressions:
      - key: machineconfiguration.openshift.io/role
        operator: In
        values: [worker, "gpu-worker"]
  nodeSelector:
    matchLabels:
      node-role.kubernetes.io/gpu-worker: ""
---
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 99-gpu-worker-tcp-ecn
  labels:
    machineconfiguration.openshift.io/role: "gpu-worker"
spec:
  config:
    ignition:
      version: 3.2.0
    storage:
      files:
        - path: /etc/sysctl.d/99-rocemark.conf
          mode: 420
          overwrite: true
          contents:
            source: data:text/plain;charset=utf-8;base64,IyBFQ04gZm9yIFRDUCBpbiB0aGUgaG9zdCdzIG5ldHdvcmsgbmFtZXNwYWNlLiBJdCBoYXMgbm8gZWZmZWN0IG9uIFJvQ0UuCm5ldC5pcHY0LnRjcF9lY24gPSAxCm5ldC5pcHY0LnRjcF9lY25fZmFsbGJhY2sgPSAxCg==
---
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 99-gpu-worker-roce-lossless
  labels:
    machineconfiguration.openshift.io/role: "gpu-worker"
spec:
  config:
    ignition:
      version: 3.2.0
    storage:
      files:
        - path: /usr/local/bin/roce-lossless.sh
          mode: 493
          overwrite: true
          contents:
            source: data:text/plain;charset=utf-8;base64,IyEvYmluL3NoCiMgTG9zc2xlc3MgUm9DRTogRFNDUCAyNiBvbiBwcmlvcml0eSAzLiBXcml0dGVuIGJ5IGByb2NlbWFyayByZW5kZXJgLgpzdGF0dXM9MAoKc2V0X2xpbmsoKSB7CiAgICBkY2IgYXBwIHJlcGxhY2UgZGV2ICIkMSIgZHNjcC1wcmlvIDI2OjMgNDg6NiB8fCBzdGF0dXM9MQogICAgcGF1c2VkPQogICAgaWYgZXRodG9vbCAtYSAiJDEiIHwgZ3JlcCAtRXEgJ14oUlh8VFgpOi4qb24kJzsgdGhlbgogICAgICAgIGV0aHRvb2wgLUEgIiQxIiByeCBvZmYgdHggb2ZmICYmIHBhdXNlZD15ZXMgfHwgc3RhdHVzPTEKICAgIGZpCiAgICBpZiAhIGRjYiBwZmMgc2V0IGRldiAiJDEiIHByaW8tcGZjIGFsbDpvZmYgMzpvbjsgdGhlbgogICAgICAgIHN0YXR1cz0xCiAgICAgICAgIyBBIGxpbmsgbXVzdCBub3QgYmUgbGVmdCB3aXRoIG5laXRoZXIuCiAgICAgICAgWyAteiAiJHBhdXNlZCIgXSB8fCBldGh0b29sIC1BICIkMSIgcnggb24gdHggb24KICAgIGZpCiAgICAjIE9ubHkgTlZJRElBJ3MgT0ZFRCBkcml2ZXIgaGFzIHRoZXNlOyBlbHNld2hlcmUgdGhlIGZpcm13YXJlIGRlY2lkZXMuCiAgICBlY249L3N5cy9jbGFzcy9uZXQvJDEvZWNuCiAgICBbIC1kICIkZWNuIiBdIHx8IHJldHVybiAwCiAgICBlY2hvIDEgPiAiJGVjbi9yb2NlX25wL2VuYWJsZS8zIiB8fCBzdGF0dXM9MQogICAgZWNobyAxID4gIiRlY24vcm9jZV9ycC9lbmFibGUvMyIgfHwgc3RhdHVzPTEKICAgIGVjaG8gNDggPiAiJGVjbi9yb2NlX25wL2NucF9kc2NwIiB8fCBzdGF0dXM9MQogICAgZWNobyA2ID4gIiRlY24vcm9jZV9ucC9jbnBfODAycF9wcmlvIiB8fCBzdGF0dXM9MQp9Cgptb2Rwcm9iZSByZG1hX2NtIHx8IHN0YXR1cz0xCmZvciBwb3J0IGluIC9zeXMvY2xhc3MvaW5maW5pYmFuZC8qL3BvcnRzLyo7IGRvCiAgICBncmVwIC1xc3ggRXRoZXJuZXQgIiRwb3J0L2xpbmtfbGF5ZXIiIHx8IGNvbnRpbnVlCiAgICBudW1iZXI9JChiYXNlbmFtZSAiJHBvcnQiKQogICAgZGV2aWNlPSQoYmFzZW5hbWUgIiQoZGlybmFtZSAiJChkaXJuYW1lICIkcG9ydCIpIikiKQogICAgY209L3N5cy9rZXJuZWwvY29uZmlnL3JkbWFfY20vJGRldmljZQogICAgeyBta2RpciAtcCAiJGNtIiAmJiBlY2hvIDEwNiA+ICIkY20vcG9ydHMvJG51bWJlci9kZWZhdWx0X3JvY2VfdG9zIiAmJiBybWRpciAiJGNtIjsgfSB8fCBzdGF0dXM9MQogICAgIyBUaGUgbGluayBvZiBhIHZpcnR1YWwgZnVuY3Rpb24gYmVsb25ncyB0byBpdHMgcGh5c2ljYWwgZnVuY3Rpb24uCiAgICBbIC1lICIvc3lzL2NsYXNzL2luZmluaWJhbmQvJGRldmljZS9kZXZpY2UvcGh5c2ZuIiBdICYmIGNvbnRpbnVlCiAgICBuZXRkZXY9JChjYXQgIiRwb3J0L2dpZF9hdHRycy9uZGV2cy8wIikgfHwgeyBzdGF0dXM9MTsgY29udGludWU7IH0KICAgIG1lbWJlcnM9JG5ldGRldgogICAgZm9yIGxpc3QgaW4gIi9zeXMvY2xhc3MvbmV0LyRuZXRkZXYvYm9uZGluZy9zbGF2ZXMiICIvc3lzL2NsYXNzL25ldC8kbmV0ZGV2L21hc3Rlci9ib25kaW5nL3NsYXZlcyI7IGRvCiAgICAgICAgWyAtciAiJGxpc3QiIF0gJiYgbWVtYmVycz0kKGNhdCAiJGxpc3QiKQogICAgZG9uZQogICAgc2V0IC1mCiAgICBmb3IgbWVtYmVyIGluICRtZW1iZXJzOyBkbyBzZXRfbGluayAiJG1lbWJlciI7IGRvbmUKICAgIHNldCArZgpkb25lCmV4aXQgIiRzdGF0dXMiCg==
    systemd:
      units:
        - name: roce-lossless.service
          enabled: true
          contents: |
            [Unit]
            Description=Lossless RoCE settings
            Wants=network-online.target modprobe@rdma_cm.service sys-kernel-config.mount
            After=network-online.target modprobe@rdma_cm.service sys-kernel-config.mount
            Before=kubelet.service

            [Install]
            WantedBy=multi-user.target

            [Service]
            Type=oneshot
            RemainAfterExit=yes
            ExecStart=/bin/sh /usr/local/bin/roce-lossless.sh
