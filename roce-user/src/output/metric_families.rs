//! Each family of series that `/metrics` serves, declared once for the agent and for the manual.
//! Those of the ports' counters follow from [`roce_model::Metric`].

#[derive(Clone, Copy)]
pub struct Family<'a> {
    /// Without the prefix `rocemark_`. One that ends in `_total` is a counter.
    pub name: &'a str,
    /// A series leaves out those that have no value.
    pub labels: &'a [&'a str],
    pub help: &'a str,
}

macro_rules! families {
    ($(#[doc = $help:literal] $family:ident $name:literal [$($label:ident),*];)*) => {
        $(#[doc = $help]
        pub const $family: Family = Family {
            name: $name,
            labels: &[$(stringify!($label)),*],
            help: $help.trim_ascii_start(),
        };)*
        pub const ALL: &[Family] = &[$($family),*];
    };
}

families! {
    // Traffic
    /// Wire packets, by their DSCP before any rewrite. For sFlow, samples.
    PACKETS_TOTAL "packets_total" [source, interface, direction, protocol, dscp];
    /// Bytes on the wire.
    BYTES_TOTAL "bytes_total" [source, interface, direction, protocol, dscp];
    /// Packets marked CE.
    CE_PACKETS_TOTAL "ce_packets_total" [source, interface, direction, protocol, dscp];
    /// Packets that are not ECN-capable.
    NOT_ECT_PACKETS_TOTAL "not_ect_packets_total" [source, interface, direction, protocol, dscp];
    /// Packets that differed from the policy.
    MISMARKED_PACKETS_TOTAL "mismarked_packets_total" [source, interface, direction, protocol, dscp];
    /// Packets whose ToS byte was changed.
    REWRITTEN_PACKETS_TOTAL "rewritten_packets_total" [source, interface, direction, protocol, dscp];
    /// Packets that drop mode discarded.
    DROPPED_PACKETS_TOTAL "dropped_packets_total" [source, interface, direction, protocol, dscp];
    /// Throughput of the most troubled, then largest, active flows.
    FLOW_BYTES_PER_SECOND "flow_bytes_per_second" [interface, direction, protocol, src, dst, vlan, vni];
    /// CE marks of the most troubled flows.
    FLOW_CE_PER_SECOND "flow_ce_per_second" [interface, direction, protocol, src, dst, vlan, vni];
    /// CNPs that came back against the most troubled flows.
    FLOW_CNP_RECEIVED_PER_SECOND "flow_cnp_received_per_second" [interface, direction, protocol, src, dst, vlan, vni];
    // Ports
    /// An RDMA port.
    PORT_INFO "port_info" [device, port, netdev, link_layer, state, function, firmware];
    /// A RoCE port's host, address and LLDP neighbour.
    LINK_INFO "link_info" [device, port, hostname, netdev, address, switch, switch_port];
    /// A port's speed, or 0 while that is down.
    PORT_SPEED_BYTES_PER_SECOND "port_speed_bytes_per_second" [device, port];
    // Queue pairs and tenants
    /// Queue pairs, by their DSCP where it is known.
    QUEUE_PAIRS "queue_pairs" [device, dscp];
    /// Queue pairs and address handles that were given a path, by what became of their class.
    RDMA_CONNECTIONS_TOTAL "rdma_connections_total" [kind, outcome];
    /// Requests that the verbs kprobe missed.
    RDMA_MISSED_REQUESTS_TOTAL "rdma_missed_requests_total" [reason];
    /// A tenant's queue pairs, by their DSCP. With --metrics-tenants.
    TENANT_QUEUE_PAIRS "tenant_queue_pairs" [partition, pod_namespace, rest, dscp];
    /// A tenant's queue pairs in the wrong class.
    TENANT_MISMARKED_QUEUE_PAIRS "tenant_mismarked_queue_pairs" [partition, pod_namespace, rest];
    /// A tenant's data packets, both ways.
    TENANT_PACKETS_PER_SECOND "tenant_packets_per_second" [partition, pod_namespace, rest];
    /// The highest share of CE in one of a tenant's counter sets.
    TENANT_CE_RATIO "tenant_ce_ratio" [partition, pod_namespace, rest];
    /// The jobs that a rule by tenant is in force for.
    RULE_JOBS "rule_jobs" [rule];
    /// What was left as it was, because its tenant was not known.
    UNIDENTIFIED_TOTAL "unidentified_total" [kind];
    // Trouble
    /// Findings about hooks, queue pairs and offloaded traffic.
    FINDINGS "findings" [id, status];
    /// Results of `rocemark check host` that are not a pass.
    HOST_CHECKS "host_checks" [id, status];
    /// Trouble that has started and not ended.
    OPEN_EPISODES "open_episodes" [id, status];
    /// Episodes that have started.
    EPISODES_TOTAL "episodes_total" [id];
    /// Paths on which a probe of the last round was lost or changed.
    PROBE_BAD_PATHS "probe_bad_paths" [src, dst];
    /// The share of probes that were lost.
    PROBE_LOSS_RATIO "probe_loss_ratio" [src, dst];
    /// The median round trip of the slowest path.
    PROBE_RTT_SECONDS "probe_rtt_seconds" [src, dst];
    // The agent itself
    /// The release.
    BUILD_INFO "build_info" [version];
    /// 1 for the mode in force.
    MODE "mode" [mode];
    /// Whether the program is on its hook.
    ATTACHED "attached" [interface, direction];
    /// Whether the verbs kprobe is on ib_uverbs.
    RDMA_ATTACHED "rdma_attached" [];
    /// Whether the verbs kprobe corrects the class of queue pairs.
    RDMA_REWRITING "rdma_rewriting" [];
    /// Slots of the flow table in use.
    FLOW_TABLE_USED "flow_table_used" [];
    /// Slots of the flow table.
    FLOW_TABLE_CAPACITY "flow_table_capacity" [];
    /// RoCE and TCP packets that found no room in the flow table.
    UNTRACKED_PACKETS_TOTAL "untracked_packets_total" [];
    /// Packets that passed unchanged because the kernel could not make them writable.
    REWRITE_FAILURES_TOTAL "rewrite_failures_total" [];
    /// Findings of an interval that found no room among the open episodes.
    UNTRACKED_EPISODES_TOTAL "untracked_episodes_total" [];
    /// Whether the history is being written.
    HISTORY_WRITING "history_writing" [];
    /// Intervals that could not be written to the history.
    HISTORY_LOST_INTERVALS_TOTAL "history_lost_intervals_total" [];
    /// Time since the NIC was last read to the end.
    NIC_SAMPLE_AGE_SECONDS "nic_sample_age_seconds" [];
    /// Packets that --capture missed, where tcpdump or the stream counts them.
    CAPTURE_DROPPED_PACKETS_TOTAL "capture_dropped_packets_total" [];
    /// sFlow datagrams received.
    SFLOW_DATAGRAMS_TOTAL "sflow_datagrams_total" [];
    /// Datagrams that were not sound sFlow 5.
    SFLOW_BAD_DATAGRAMS_TOTAL "sflow_bad_datagrams_total" [];
}
