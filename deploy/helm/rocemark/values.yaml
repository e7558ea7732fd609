image:
  # Build it from deploy/Containerfile, and push it to your own registry.
  repository: rocemark
  # The chart's appVersion, if empty.
  tag: ""
  pullSecrets: []

# Names or patterns of the nodes' interfaces, for TCP and Soft-RoCE.
interfaces: ["en*"]

# The queue pairs of every RDMA port, whatever its interface: see docs/how-to/enforce.md.
#   observe  records their class as they connect, and never writes to a job
#   true     also corrects it, if the policy's mode says so
#   false    neither, and only the ports behind `interfaces` are read
# The first two add the capabilities SYS_ADMIN, SYS_PTRACE and DAC_READ_SEARCH.
rdma: observe

# true makes the agent a plugin of containerd or CRI-O: see docs/how-to/tenants.md. Rules by
# `label` need that, and so does setting NCCL's variables in pods.
nri: false

# The kubelet's `podLogsDir`, from which the agent learns each pod's namespace and name. It opens no
# log. Empty leaves it out.
podLogs: /var/log/pods

# A change takes effect within a minute or two, with no restart.
policy: |
  mode = "observe"

  [roce]
  dscp = 26

# The pods use the host's network, so this is open on the nodes' own addresses.
metrics:
  address: 0.0.0.0
  port: 9479

# NET_RAW is for hearing the switches' LLDP.
capabilities: [BPF, NET_ADMIN, NET_RAW, PERFMON]

# The directory on each node for the history, which takes up to 256 MiB. Empty turns it off.
historyDirectory: /var/lib/rocemark

# More options for `rocemark run`.
extraArgs: []

# true removes every hook and pin from the nodes. Roll it out before `helm uninstall`.
detach: false

# null is the nodes with nvidia.com/gpu.present=true. Any other replaces that, and {} is all nodes.
nodeSelector: null
tolerations:
  - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
  - { key: amd.com/gpu, operator: Exists, effect: NoSchedule }

resources:
  requests: { cpu: 20m, memory: 96Mi }
  limits: { cpu: "1", memory: 512Mi }

# Needs the Prometheus Operator.
podMonitor:
  enabled: false
  labels: {}

# Adds a SecurityContextConstraints object for the pods.
openshift: false
