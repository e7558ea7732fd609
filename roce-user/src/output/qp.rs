//! The `qp` record, which is also a queue pair as one flow.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use roce_model::Metric;
use roce_model::host::{CounterSet, EcnCounting, QpType, QueuePair, Tenant};
use roce_model::policy::{Dscp, Tos};
use roce_model::steering::{UPLINK, Via};
use roce_model::text::some_of;
use serde::Serialize;

use super::steering::hop_text;
use super::table::ColumnKind::{Extra, Measure, Number, Rare, Text};
use super::table::{Column, Row, column};
use super::times::time_of_day;
use super::units::{NOT_APPLICABLE, applicable, known, number, percent, scaled};

/// One queue pair, with its owner, class and counters.
#[derive(Default, Serialize)]
#[serde(tag = "type", rename = "qp")]
pub struct QpRecord {
    time: Option<f64>,
    device: Arc<str>,
    port: Option<u32>,
    qp: u32,
    qp_type: Option<&'static str>,
    state: &'static str,
    peer_qp: Option<u32>,
    peer: Option<IpAddr>,
    pid: Option<u32>,
    comm: Option<String>,
    container: Option<String>,
    pod: Option<String>,
    dscp: Option<Dscp>,
    tos: Option<Tos>,
    requested_tos: Option<Tos>,
    forced_tos: Option<Tos>,
    ce_received: Option<u64>,
    cnp_sent: Option<u64>,
    cnp_received: Option<u64>,
    out_of_sequence: Option<u64>,
    ack_timeouts: Option<u64>,
    /// From the history: when it was first listed, when it was last, and when it got its state.
    start: Option<f64>,
    end: Option<f64>,
    state_since: Option<f64>,
    job: Option<String>,
    rank: Option<u32>,
    pod_name: Option<String>,
    namespace: Option<String>,
    cgroup: Option<String>,
    rewritten: Option<bool>,
    flow_label: Option<u32>,
    connected: Option<f64>,
    seen_by: Option<&'static str>,
    packets_per_second: Option<f64>,
    src_port: Option<u16>,
    stuck: Option<bool>,
    /// Of its counter set, which so many queue pairs share.
    ce_share: Option<f64>,
    counted_with: Option<usize>,
    ce_counting: Option<EcnCounting>,
    tenant: Tenant,
    via: Option<Via>,
    #[serde(skip)]
    is_live_flow: bool,
    #[serde(skip)]
    given_tos: Option<Tos>,
}

impl QpRecord {
    pub fn new(qp: &QueuePair, time: Option<f64>) -> Self {
        let counter = |metric: Metric| qp.values()?.get(metric);
        let set = qp.counters.as_deref();
        Self {
            time,
            device: qp.device.clone(),
            port: qp.port,
            qp: qp.qp,
            qp_type: qp.kind.map(QpType::name),
            state: qp.state.name(),
            peer_qp: qp.peer_qp,
            peer: qp.peer,
            pid: qp.owner.pid,
            comm: qp.owner.comm.clone(),
            container: qp.owner.container.clone(),
            pod: qp.owner.pod.clone(),
            dscp: qp.dscp(),
            tos: qp.tos(),
            requested_tos: qp.requested_tos,
            forced_tos: qp.forced_tos,
            ce_received: counter(Metric::CeReceived),
            cnp_sent: counter(Metric::CnpSent),
            cnp_received: counter(Metric::CnpHandled),
            out_of_sequence: counter(Metric::OutOfSequence),
            ack_timeouts: counter(Metric::AckTimeouts),
            start: qp.life.map(|life| life.span.start),
            end: qp.life.filter(|life| life.is_gone).map(|life| life.span.end),
            state_since: qp.life.map(|life| life.state_since),
            job: qp.owner.job.clone(),
            rank: qp.owner.rank,
            pod_name: qp.owner.pod_name.clone(),
            namespace: qp.owner.namespace.clone(),
            cgroup: qp.owner.cgroup.clone(),
            rewritten: qp.is_rewritten(),
            flow_label: qp.connection.map(|connection| connection.flow_label),
            connected: qp.connection.and_then(|connection| connection.time),
            seen_by: qp.seen_by(),
            packets_per_second: qp.activity.packets_per_second,
            src_port: qp.activity.src_port,
            stuck: qp.activity.is_stuck,
            ce_share: set.and_then(CounterSet::ce_share),
            counted_with: set.map(|set| set.queue_pairs),
            ce_counting: qp.ecn_counting,
            tenant: qp.owner.tenant.without_labels(),
            via: qp.via.clone(),
            is_live_flow: qp.is_flow() && qp.life.is_none(),
            given_tos: qp.given_tos(),
        }
    }

    fn class(&self) -> String {
        let other = |tos: Option<Tos>| tos.map(Tos::dscp).filter(|dscp| Some(*dscp) != self.dscp);
        let note = match (self.forced_tos, other(self.given_tos), other(self.requested_tos)) {
            (Some(_), Some(given), _) => format!(" (forced over {given})"),
            (Some(_), None, _) => " (forced)".into(),
            (None, _, Some(requested)) => format!(" (was {requested})"),
            (None, _, None) => String::new(),
        };
        known(self.dscp, |dscp| format!("{dscp}{note}"))
    }

    /// For what only a connected queue pair has, and the history does not keep.
    fn of_flow<T>(&self, value: Option<T>, show: impl FnOnce(T) -> String) -> String {
        if self.is_live_flow { known(value, show) } else { NOT_APPLICABLE.into() }
    }

    fn ce_share(&self) -> String {
        // It is counted, and nothing has come yet.
        if self.ce_share.is_none() && self.ce_received == Some(0) {
            return "0".into();
        }
        let sign = if self.counted_with > Some(1) { "~" } else { "" };
        self.of_flow(self.ce_share, |share| format!("{sign}{}", percent(share)))
    }
}

fn has_ce_count(qp: &QueuePair) -> bool {
    qp.counters.as_ref().is_some_and(|set| set.values.get(Metric::CeReceived).is_some())
}

/// What the column of CE cannot say. `turn_on` tells how counting is asked for, unless it has been.
pub fn ce_notes(queue_pairs: &[&QueuePair], turn_on: Option<&str>) -> Vec<String> {
    let mut uncounted: BTreeMap<EcnCounting, BTreeSet<&str>> = BTreeMap::new();
    let flows = || queue_pairs.iter().filter(|qp| qp.is_flow());
    for qp in flows().filter(|qp| !has_ce_count(qp)) {
        if let Some(counting) = qp.ecn_counting {
            uncounted.entry(counting).or_default().insert(&qp.device);
        }
    }
    let versions = EcnCounting::VERSIONS;
    let note = |(counting, devices): (EcnCounting, BTreeSet<&str>)| {
        let why = match (counting, turn_on) {
            (EcnCounting::OnRequest, Some(how)) => format!("{how} counts it, and changes the NIC while it does"),
            (EcnCounting::OnRequest, None) => "only the chosen queue pairs are counted; under auto, the busiest of a port that is marked".into(),
            (EcnCounting::NeedsNewerDriver, _) => format!("this driver counts it for the port alone. For each queue pair that takes {versions}"),
            (EcnCounting::Unsupported, _) => "this NIC counts it for the port alone. A ConnectX can for each queue pair, and so can a mirror".into(),
            (EcnCounting::InPackets, _) => "Soft-RoCE does not count it, and `rocemark top -i IFACE` does".into(),
        };
        format!("No CE (?) on {}: {why}.", some_of(devices, 4))
    };
    let mut notes: Vec<String> = uncounted.into_iter().map(note).collect();
    if flows().any(|qp| has_ce_count(qp) && qp.values().is_none()) {
        notes.push("~ is the CE of a counter set that several queue pairs share.".into());
    }
    notes
}

/// A pod by its name, or else by its UID.
pub(super) fn pod_text(namespace: Option<&str>, name: Option<&str>, uid: Option<&str>) -> String {
    match (namespace, name.or(uid)) {
        (Some(namespace), Some(name)) => format!("{namespace}/{name}"),
        (_, name) => name.unwrap_or_default().into(),
    }
}

impl Row for QpRecord {
    const COLUMNS: &[Column<Self>] = &[
        column("DEVICE", Text, 0, |qp| qp.device.to_string()),
        column("QP", Number, 0, |qp| format!("{:#x}", qp.qp)),
        column("TYPE", Text, 4, |qp| match qp.seen_by {
            Some("devx") => "DEVX".into(),
            _ => known(qp.qp_type, String::from),
        }),
        column("STATE", Text, 3, |qp| qp.state.into()),
        column("STUCK", Rare, 0, |qp| if qp.stuck == Some(true) { "yes" } else { "" }.into()),
        column("PEER", Text, 0, |qp| {
            applicable(qp.peer_qp, |peer_qp| {
                format!("{}#{peer_qp:#x}", known(qp.peer, |peer| peer.to_string()))
            })
        }),
        column("DSCP", Number, 0, Self::class),
        column("PID", Number, 2, |qp| qp.pid.map_or(NOT_APPLICABLE.into(), |pid| pid.to_string())),
        column("PROCESS", Text, 2, |qp| known(qp.comm.as_ref(), String::clone)),
        column("JOB", Extra, 1, |qp| qp.job.clone().unwrap_or_default()),
        column("RANK", Measure, 1, |qp| applicable(qp.rank, |rank| rank.to_string())),
        column("CONTAINER", Extra, 6, |qp| qp.container.clone().unwrap_or_default()),
        column("POD", Extra, 2, |qp| {
            pod_text(qp.namespace.as_deref(), qp.pod_name.as_deref(), qp.pod.as_deref())
        }),
        column("FROM", Extra, 1, |qp| applicable(qp.start, time_of_day)),
        column("UNTIL", Extra, 1, |qp| applicable(qp.end, time_of_day)),
        column("SPORT", Extra, 5, |qp| qp.of_flow(qp.src_port, |port| port.to_string())),
        column("VIA", Extra, 1, |qp| {
            let hops = qp.via.iter().flatten().skip(UPLINK);
            Vec::from_iter(hops.map(|router| hop_text(*router))).join(" > ")
        }),
        column("PKT/S", Measure, 1, |qp| qp.of_flow(qp.packets_per_second, scaled)),
        column("CE%", Measure, 0, Self::ce_share),
        column("CE", Rare, 3, |qp| qp.of_flow(qp.ce_received, number)),
        column("CNP", Rare, 2, |qp| qp.of_flow(qp.cnp_received, number)),
    ];
}
