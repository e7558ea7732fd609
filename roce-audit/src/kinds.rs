//! The kinds of finding about settings. Those about traffic are declared by their detectors.

use roce_model::{Course, Kind};

/// Declares each kind, and lists it for the catalogue.
macro_rules! kinds {
    ($(#[$doc:meta])* $list:ident: $($name:ident $id:literal $statuses:literal $raised:literal;)*) => {
        $(pub const $name: &Kind =
            &Kind { id: $id, course: Course::Persistent, statuses: $statuses, raised: $raised };)*
        $(#[$doc])*
        pub const $list: &[&Kind] = &[$($name),*];
    };
}

/// A check passes, fails, warns or is unknown, so the catalogue says only when it passes.
macro_rules! checks {
    ($(#[$doc:meta])* $list:ident: $($name:ident $id:literal $passes:literal;)*) => {
        kinds! { $(#[$doc])* $list: $($name $id "" $passes;)* }
    };
}

kinds! {
    /// About rocemark's own hooks and rules.
    OF_HOOKS:
    HOOK_DETACHED "hook-detached" "fail"
        "Someone removed one of the programs, or `ib_uverbs` was reloaded under the verbs kprobe.";
    HOOK_UNKNOWN "hook-unknown" "unknown"
        "Hooks cannot be inspected: no privilege, another namespace, or netlink does not \
         answer.";
    RULE_IDLE "rule-idle" "fail; warn while it is absent"
        "A rule's cgroup is gone or was made anew, or its scheduler keeps no cgroup v2 for jobs. So \
         the rule matches nothing.";
    NO_AGENT "no-agent" "warn; fail once a job has started"
        "The policy has a rule by tenant, and no agent follows new jobs.";
    TENANT_UNKNOWN "tenant-unknown" "warn; fail if the table is full"
        "A rule asks for what is not known of a running job, so its traffic is left as it is.";
    UNCONFIRMED "unconfirmed" "warn; fail if overdue"
        "A change made with `attach --revert-after` has not been confirmed.";
    NOT_ATTACHED "not-attached" "warn"
        "The policy's mode is not `observe`, and `check` finds nothing attached.";
    NO_INTERFACE "no-interface" "fail"
        "No interface matches the patterns, or the last one has gone.";
    RDMA_UNCOVERED "rdma-uncovered" "warn"
        "The verbs kprobe does not act on a hardware RoCE port: `--rdma` was not given or only \
         observes, `ib_uverbs` is not loaded, the device or its interfaces are new, it is in a \
         pod that is out of reach, or its driver would take a ToS byte for a DSCP.";
    CANNOT_REWRITE "cannot-rewrite" "fail"
        "The mode asks the verbs kprobe to rewrite, but lockdown or a missing capability lets it \
         only observe.";
    LEFT_ALONE "left-alone" "unknown"
        "The verbs kprobe could not judge, read or write some requests. It says how many, and why.";
    UNRECORDED "unrecorded" "unknown"
        "The verbs kprobe missed the end of some requests, so their queue pairs have no record.";
    NOT_STEERED "not-steered" "warn"
        "[Steering](steer.md) was asked for, and leaves a port or some peers to chance. It says why.";
}

checks! {
    /// Of `check host`.
    OF_HOST:
    TCP_ECN "tcp-ecn" "`net.ipv4.tcp_ecn` is the policy's.";
    TCP_ECN_FALLBACK "tcp-ecn-fallback" "`net.ipv4.tcp_ecn_fallback` is on.";
    SYSCTL_PERSISTENCE "sysctl-persistence" "Those two are set the same at boot.";
    DATAPATH "datapath" "The kernel's verifier accepts the programs.";
    RULE_CLASS "rule-class"
        "No rule without a `protocol` puts RoCE in a class that is not RoCE's. `check switch`, `manifest` and `fleet` say so too.";
    NO_ROCE_PORT "no-roce-port" "At least one RoCE port that is not excluded is up.";
    RAILS "rails" "The node has the policy's `rails`. Without that key, it does not have 7 or 15.";
    FIRMWARE "firmware" "Each rail has the policy's `firmware`, or else that of most rails like it.";
    FEC "fec" "A link has FEC at 200 Gb/s or more, and the same mode as most rails like it.";
    MAX_READ_REQUEST "max-read-request" "PCIe's MaxReadReq is 512 bytes or more, and no less than on most rails like it.";
    RELAXED_ORDERING "relaxed-ordering" "The NIC may use PCIe's relaxed ordering.";
    RP_FILTER "rp-filter" "On rails that share an IPv4 subnet, `rp_filter` is not strict, or routes go by source address.";
    ROCE_MODE "roce-mode" "RDMA CM's default mode is RoCE v2.";
    PCIE_LINK "pcie-link"
        "The NIC has all its PCIe lanes and speed, or enough for its ports' rates. A VF is not judged.";
    PCIE_ACS "pcie-acs" "No bridge between the NIC and a GPU on its PCIe switch redirects traffic.";
    GPUDIRECT "gpudirect" "With NVIDIA GPUs, `nvidia_peermem` or the open kernel module is loaded.";
    SHARED_SUBNET "shared-subnet" "Rails on one IPv4 subnet each answer ARP only for themselves.";
    DEFAULT_TOS "default-tos" "RDMA CM's default ToS is in the policy's class.";
    TOS_AS_DSCP "tos-as-dscp" "The driver does not take a whole ToS byte for the DSCP. `check job` says so too.";
    GID "gid" "The port has a routable RoCE v2 GID.";
    MTU "mtu" "The MTU is the policy's.";
    NETDEV "netdev" "The port's interface is in view.";
    TRUST "trust" "The NIC takes the priority from the policy's header.";
    DSCP_PRIORITY "dscp-priority" "Each DSCP of RoCE, and that of the CNPs, maps to its priority.";
    VLAN_EGRESS "vlan-egress" "Under PCP trust, a VLAN gives RoCE its priority.";
    PFC "pfc" "The policy's priorities are lossless.";
    LINK_PAUSE "link-pause" "Link pause is off.";
    ETS "ets" "Each of RoCE's priorities has bandwidth.";
    RECEIVE_BUFFER "receive-buffer" "Each of RoCE's lossless priorities has a buffer that no lossy one shares, and that holds a packet and what arrives after a pause.";
    CABLE_LENGTH "cable-length" "The driver was told the policy's `cable_length`. It sizes the headroom unless the firmware owns the buffers.";
    DCBX_MODE "dcbx-mode" "The host owns the DCB settings, and not the firmware.";
    DCQCN "dcqcn" "The NIC sends and obeys CNPs on each of RoCE's priorities.";
}

checks! {
    /// Of `check job`.
    OF_JOB:
    QP_CLASS "qp-class" "The queue pairs that the process has now are in the policy's class.";
    NCCL_CLASS "nccl-class" "NCCL's queue pairs get the policy's class.";
    UCX_CLASS "ucx-class" "UCX's do.";
    NVSHMEM_CLASS "nvshmem-class" "NVSHMEM's do.";
    CM_CLASS "cm-class" "Those of libfabric and other RDMA CM programs do.";
    LIBFABRIC_TOS "libfabric-tos" "libfabric is given no variable that it ignores.";
    NCCL_TRANSPORT "nccl-transport" "NCCL uses RDMA, on ports that exist, are up, can be opened and are alike.";
    VERBS_LIBRARY "verbs-library" "The job can load libibverbs.";
    VERBS_PROVIDER "verbs-provider" "That has a provider which fits each port's driver.";
    LOCKED_MEMORY "locked-memory" "The job may lock enough memory: 64 MiB or less fails, and less than 1 GiB warns.";
    GID_INDEX "gid-index" "The job picks a routable RoCE v2 GID.";
}

checks! {
    /// Of `check switch`.
    OF_SWITCH:
    SWITCH_CLASS "switch-class" "Each DSCP of RoCE leads to its class, priority group and queue.";
    SWITCH_PFC "switch-pfc" "PFC is on for it.";
    SWITCH_BUFFER "switch-buffer" "It has headroom for what arrives after a pause.";
    SWITCH_WATCHDOG "switch-watchdog" "The PFC watchdog would end a pause storm.";
    SWITCH_ECN "switch-ecn" "Its queue marks ECN, at thresholds that a buffer can have.";
    SWITCH_SCHEDULER "switch-scheduler" "Its queue has bandwidth.";
    SWITCH_CNP "switch-cnp" "CNPs have a queue of their own: the policy's, or a strict one.";
}

checks! {
    /// Of `check manifest`.
    OF_MANIFEST:
    INVALID_YAML "invalid-yaml" "Each document is YAML.";
    INVALID_BASE64 "invalid-base64" "A file's data is valid base64.";
    DATA_URL "data-url" "A file's data URL can be read.";
    IGNITION_VERSION "ignition-version" "The Ignition version is a known one.";
    IGNITION "ignition" "Ignition takes each file and unit, and has each key.";
    IRRECONCILABLE "irreconcilable" "The operator can apply it to a running node.";
    PATH_CONFLICT "path-conflict" "No two configurations write one path.";
    ROLE_WITHOUT_POOL "role-without-pool" "A pool selects each role.";
    POOL_WITHOUT_WORKER "pool-without-worker" "A custom pool also selects what is meant for workers.";
    CANNOT_RUN "cannot-run" "No script has CRLF line ends or a byte order mark.";
    BAD_OPTION "bad-option" "`mlnx_qos` and `dcb` take each option and value that a script gives them.";
    MLNX_QOS_ECN "mlnx-qos-ecn" "No script gives `mlnx_qos` an ECN option, which it lacks.";
    HIDDEN_ERRORS "hidden-errors" "No script hides the errors of its commands.";
    PFC_BITMAP "pfc-bitmap" "A script's PFC list is the policy's.";
    WRONG_TOS "wrong-tos" "A script's ToS is the policy's.";
    TOS_NOT_SET "tos-not-set" "Something sets the ToS.";
    UNIT_DISABLED "unit-disabled" "The units are enabled.";
    POD_CLASS "pod-class" "It is known which rule by tenant is for a workload's pods. It says the class.";
    POD_RDMA "pod-rdma" "They ask for an RDMA device, and a network for it.";
    NOT_JUDGED "not-judged" "Every document and script was understood.";
    MANIFEST "manifest" "None of these is wrong.";
}

checks! {
    /// Of `check fleet`.
    OF_FLEET:
    ODD_NODE "odd-node" "No node's setting differs from that of most others.";
    MISCABLED "miscabled" "No port goes to a switch that the nodes around it use for other rails.";
    CHANGED "changed" "No setting changed between a node's snapshots.";
    DAMAGED_SNAPSHOT "damaged-snapshot" "Each snapshot can be read.";
    FLEET "fleet" "None of these is wrong, and no node fails `check host`.";
}
