image:
  # Build it from deploy/Containerfile, and push it to your own registry.
  repository: rocemark
  # The chart's appVersion, if empty.
  tag: ""
  pullSecrets: []

# Names or patterns of the nodes' interfaces.
interfaces: ["en*"]

# Record queue pairs as they connect, and in rewrite mode correct their class: see docs/rdma.md.
# It adds the capabilities SYS_ADMIN, SYS_PTRACE and DAC_READ_SEARCH.
rdma: false

# A change takes effect within a minute or two, with no restart.
policy: |
  mode = "observe"

  [roce]
  dscp = 26

# The pods use the host's network, so this is open on the nodes' own addresses.
metrics:
  address: 0.0.0.0
  port: 9479

# Debian's and Ubuntu's kernels also want SYS_ADMIN for the probe that sees queue pairs' classes.
# Without it, all else works. All but the first two are dropped after the start.
capabilities: [BPF, NET_ADMIN, PERFMON]

# The directory on each node for the history, which takes up to 256 MiB. Empty turns it off.
historyDirectory: /var/lib/rocemark

# More options for `rocemark run`.
extraArgs: []

# true removes every hook and pin from the nodes. Roll it out before `helm uninstall`.
detach: false

nodeSelector:
  nvidia.com/gpu.present: "true"
tolerations:
  - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }

resources:
  requests: { cpu: 20m, memory: 96Mi }
  limits: { cpu: "1", memory: 512Mi }

# Needs the Prometheus Operator.
podMonitor:
  enabled: false
  labels: {}

# Adds a SecurityContextConstraints object for the pods.
openshift: false
