//! The `port` and `qp` records.

use std::net::IpAddr;
use std::sync::Arc;

use roce_model::host::{QueuePair, Raw};
use roce_model::policy::{Dscp, Tos};
use serde::Serialize;
use serde_json::{Map, Value};

use super::table::Kind::{Alarm, Context, Extra, Number, Rare, Text};
use super::table::{Column, Row, column};
use super::units::{NOT_APPLICABLE, UNKNOWN, applicable, known, number, scaled};
use crate::sources::nic::{COUNTERS, PRIORITY_COUNTERS, PortMeter};

#[derive(Serialize)]
#[serde(tag = "type", rename = "port")]
pub struct PortRecord {
    time: Option<f64>,
    source: &'static str,
    device: String,
    port: u32,
    link_layer: Option<String>,
    state: Option<String>,
    driver: Option<String>,
    function: Option<String>,
    pf: Option<String>,
    netdev: Option<String>,
    members: Vec<String>,
    mtu: Option<u32>,
    roce_mtu: Option<u32>,
    /// Each counter of the vocabulary, and its rate.
    #[serde(flatten)]
    counters: Map<String, Value>,
    raw: Option<Raw>,
    #[serde(skip)]
    has_rates: bool,
}

impl PortRecord {
    pub fn new(meter: &PortMeter, time: Option<f64>, with_raw: bool) -> Self {
        let (port, totals, step) = (&meter.port, meter.totals(), meter.step());
        let mut counters = Map::new();
        for (name, _) in COUNTERS {
            counters.insert(name.into(), totals.get(name).into());
            counters.insert(format!("{name}_per_second"), meter.rate(step.get(name)).into());
        }
        for (name, _) in PRIORITY_COUNTERS {
            let or_null = |values: [Value; 8]| {
                if values.iter().all(Value::is_null) { Value::Null } else { values.into() }
            };
            counters.insert(name.into(), or_null(totals.by_priority(name).map(Value::from)));
            counters.insert(
                format!("{name}_per_second"),
                or_null(step.by_priority(name).map(|step| meter.rate(step).into())),
            );
        }
        Self {
            time,
            source: "nic",
            device: port.device.clone(),
            port: port.port,
            link_layer: port.link_layer.clone(),
            state: port.state.clone(),
            driver: port.driver.clone(),
            function: port.function.clone(),
            pf: port.pf.clone(),
            netdev: port.netdev.clone(),
            members: port
                .links
                .iter()
                .filter(|_| port.is_bond)
                .map(|link| link.name.clone())
                .collect(),
            mtu: port.mtu,
            roce_mtu: port.roce_mtu(),
            counters,
            raw: with_raw.then(|| port.counters.clone()),
            has_rates: !meter.step_time.is_zero(),
        }
    }

    /// The rate once there is one, and until then the count.
    fn value(&self, name: &str) -> &Value {
        &self.counters[&if self.has_rates { format!("{name}_per_second") } else { name.into() }]
    }

    fn cell(&self, name: &str) -> String {
        known(self.value(name).as_f64(), |value| {
            self.value(name).as_u64().map_or_else(|| scaled(value), number)
        })
    }

    fn throughput(&self, name: &str) -> String {
        known(self.value(name).as_f64(), |bytes| {
            if self.has_rates { scaled(8.0 * bytes) + "b" } else { scaled(bytes) + "B" }
        })
    }

    /// "3:120" for 120 on priority 3.
    fn by_priority(&self, name: &str) -> String {
        let Some(values) = self.value(name).as_array() else { return UNKNOWN.into() };
        let busy = values.iter().enumerate().filter_map(|(priority, value)| {
            Some(format!("{priority}:{}", scaled(value.as_f64().filter(|value| *value > 0.0)?)))
        });
        busy.reduce(|all, next| all + " " + &next).unwrap_or("0".into())
    }

    fn link(&self) -> String {
        match (&self.link_layer, &self.netdev) {
            (Some(layer), _) if !layer.eq_ignore_ascii_case("ethernet") => layer.clone(),
            (_, Some(bond)) if !self.members.is_empty() => {
                format!("{bond}({})", self.members.join("+"))
            }
            (_, netdev) => known(netdev.as_ref(), String::clone),
        }
    }
}

impl Default for PortRecord {
    fn default() -> Self {
        Self::new(&PortMeter::default(), None, false)
    }
}

impl Row for PortRecord {
    const COLUMNS: &[Column<Self>] = &[
        column("PORT", Text, 0, |port| format!("{}/{}", port.device, port.port)),
        column("LINK", Text, 1, Self::link),
        column("STATE", Context, 5, |port| known(port.state.as_ref(), String::clone)),
        column("FN", Extra, 6, |port| {
            port.pf.as_ref().map_or_else(
                || known(port.function.as_ref(), String::clone),
                |pf| format!("vf of {pf}"),
            )
        }),
        column("MTU", Extra, 7, |port| known(port.mtu, |mtu| mtu.to_string())),
        column("RX", Number, 2, |port| port.throughput("rx_bytes")),
        column("TX", Number, 2, |port| port.throughput("tx_bytes")),
        column("CE", Alarm, 0, |port| port.cell("ce_received")),
        column("CNP-TX", Alarm, 3, |port| port.cell("cnp_sent")),
        column("CNP-RX", Alarm, 0, |port| port.cell("cnp_handled")),
        column("IGNORED", Rare, 4, |port| port.cell("cnp_ignored")),
        column("SEQ", Alarm, 0, |port| port.cell("out_of_sequence")),
        column("NAK", Rare, 3, |port| port.cell("nak_received")),
        column("TMO", Alarm, 1, |port| port.cell("ack_timeouts")),
        column("RESENT", Rare, 2, |port| port.cell("adaptive_retransmits")),
        column("PFC-RX", Alarm, 1, |port| port.by_priority("rx_pause")),
        column("PFC-TX", Alarm, 2, |port| port.by_priority("tx_pause")),
        column("DISCARD", Alarm, 2, |port| port.by_priority("rx_discards")),
    ];
}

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
}

impl QpRecord {
    pub fn new(qp: &QueuePair, time: Option<f64>) -> Self {
        let counter = |name: &str| qp.counters.as_ref()?.get(name).copied();
        Self {
            time,
            device: qp.device.clone(),
            port: qp.port,
            qp: qp.qp,
            qp_type: qp.kind,
            state: qp.state,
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
            ce_received: counter("cc_rx_ce_pkts"),
            cnp_sent: counter("cc_tx_cnp_pkts"),
            cnp_received: counter("cc_rx_cnp_pkts"),
            out_of_sequence: counter("out_of_sequence"),
            ack_timeouts: counter("local_ack_timeout_err"),
        }
    }

    fn class(&self) -> String {
        let beaten =
            self.requested_tos.map(Tos::dscp).filter(|requested| Some(*requested) != self.dscp);
        let note = if self.forced_tos.is_some() {
            beaten.map_or(" (forced)".into(), |asked| format!(" (forced over {asked})"))
        } else {
            String::new()
        };
        known(self.dscp, |dscp| format!("{dscp}{note}"))
    }
}

impl Row for QpRecord {
    const COLUMNS: &[Column<Self>] = &[
        column("DEVICE", Text, 0, |qp| qp.device.to_string()),
        column("QP", Number, 0, |qp| format!("{:#x}", qp.qp)),
        column("TYPE", Text, 3, |qp| known(qp.qp_type, String::from)),
        column("STATE", Text, 2, |qp| qp.state.into()),
        column("PEER", Text, 0, |qp| {
            applicable(qp.peer_qp, |peer_qp| {
                format!("{}#{peer_qp:#x}", known(qp.peer, |peer| peer.to_string()))
            })
        }),
        column("DSCP", Number, 0, Self::class),
        column("PID", Number, 0, |qp| qp.pid.map_or(NOT_APPLICABLE.into(), |pid| pid.to_string())),
        column("PROCESS", Text, 1, |qp| known(qp.comm.as_ref(), String::clone)),
        column("CONTAINER", Extra, 4, |qp| qp.container.clone().unwrap_or_default()),
        column("POD", Extra, 5, |qp| qp.pod.clone().unwrap_or_default()),
        column("CE", Rare, 1, |qp| known(qp.ce_received, number)),
        column("CNP", Rare, 1, |qp| known(qp.cnp_received, number)),
    ];
}
