//! The `qp` record.

use std::net::IpAddr;
use std::sync::Arc;

use roce_model::Metric;
use roce_model::host::{QpType, QueuePair};
use roce_model::policy::{Dscp, Tos};
use serde::Serialize;

use super::table::Kind::{Extra, Number, Rare, Text};
use super::table::{Column, Row, column};
use super::times::time_of_day;
use super::units::{NOT_APPLICABLE, applicable, known, number};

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
    #[serde(skip)]
    given_tos: Option<Tos>,
}

impl QpRecord {
    pub fn new(qp: &QueuePair, time: Option<f64>) -> Self {
        let values = qp.values().unwrap_or_default();
        let counter = |metric: Metric| values.get(metric);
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
        column("TYPE", Text, 3, |qp| match qp.seen_by {
            Some("devx") => "DEVX".into(),
            _ => known(qp.qp_type, String::from),
        }),
        column("STATE", Text, 2, |qp| qp.state.into()),
        column("PEER", Text, 0, |qp| {
            applicable(qp.peer_qp, |peer_qp| {
                format!("{}#{peer_qp:#x}", known(qp.peer, |peer| peer.to_string()))
            })
        }),
        column("DSCP", Number, 0, Self::class),
        column("PID", Number, 0, |qp| qp.pid.map_or(NOT_APPLICABLE.into(), |pid| pid.to_string())),
        column("PROCESS", Text, 1, |qp| known(qp.comm.as_ref(), String::clone)),
        column("JOB", Extra, 1, |qp| qp.job.clone().unwrap_or_default()),
        column("RANK", Extra, 1, |qp| qp.rank.map(|rank| rank.to_string()).unwrap_or_default()),
        column("CONTAINER", Extra, 4, |qp| qp.container.clone().unwrap_or_default()),
        column("POD", Extra, 2, |qp| {
            pod_text(qp.namespace.as_deref(), qp.pod_name.as_deref(), qp.pod.as_deref())
        }),
        column("FROM", Extra, 1, |qp| applicable(qp.start, time_of_day)),
        column("UNTIL", Extra, 1, |qp| applicable(qp.end, time_of_day)),
        column("CE", Rare, 1, |qp| known(qp.ce_received, number)),
        column("CNP", Rare, 1, |qp| known(qp.cnp_received, number)),
    ];
}
