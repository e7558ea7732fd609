//! The `flow` record.

use std::net::{IpAddr, SocketAddr};

use roce_common::key::Direction;
use roce_model::flows::{Delays, Flow, PairedBy, SourceKind, TcpEcn, Transport};
use roce_model::host::Owner;
use roce_model::policy::Dscp;
use serde::Serialize;

use super::table::ColumnKind::{Alarm, Context, Extra, Measure, Number, Rare, Text};
use super::table::{Column, Row, column};
use super::units::{
    NOT_APPLICABLE, UNKNOWN, applicable, bit_rate, known, microseconds, number, percent,
};

/// One flow, as JSON, CSV and tables show it.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(tag = "type", rename = "flow")]
pub struct FlowRecord {
    /// Seconds since the epoch, for live flows.
    time: Option<f64>,
    source: Option<SourceKind>,
    file: Option<String>,
    interface: Option<String>,
    direction: Option<&'static str>,
    protocol: &'static str,
    src: Option<IpAddr>,
    dst: Option<IpAddr>,
    src_port: Option<u16>,
    dst_port: u16,
    dest_qp: Option<u32>,
    peer_qp: Option<u32>,
    paired_by: Option<PairedBy>,
    transport: Option<Transport>,
    vlan: Option<u16>,
    inner_vlan: Option<u16>,
    pcp: Option<u8>,
    vni: Option<u32>,
    dscp: Option<Dscp>,
    cnp_dscp: Option<Dscp>,
    packets: Option<u64>,
    bytes: Option<u64>,
    ce: Option<u64>,
    not_ect: Option<u64>,
    mismarked: Option<u64>,
    rewritten: Option<u64>,
    dropped: Option<u64>,
    retransmits: Option<u64>,
    cnp: Option<u64>,
    nak: Option<u64>,
    rnr_nak: Option<u64>,
    cnp_received: Option<u64>,
    nak_received: Option<u64>,
    rnr_nak_received: Option<u64>,
    tcp_ecn: Option<TcpEcn>,
    ece: Option<u64>,
    cwr: Option<u64>,
    ce_echoed: Option<u64>,
    packets_per_second: Option<f64>,
    bits_per_second: Option<f64>,
    ce_per_second: Option<f64>,
    cnp_received_per_second: Option<f64>,
    peak_bits_per_second: Option<f64>,
    first_seen: Option<f64>,
    last_seen: Option<f64>,
    ce_to_cnp_p50_us: Option<f64>,
    ce_to_cnp_p99_us: Option<f64>,
    ce_to_cnp_max_us: Option<f64>,
    request_to_ack_p50_us: Option<f64>,
    request_to_ack_p99_us: Option<f64>,
    request_to_ack_max_us: Option<f64>,
    sampling_rate: Option<u32>,
    estimated_packets: Option<u64>,
    estimated_bytes: Option<u64>,
    estimated_ce: Option<u64>,
    #[serde(rename = "final")]
    is_final: bool,
    late: Option<u64>,
    restarts: Option<u32>,
    ce_share: Option<f64>,
    /// Of this host's end, where its queue pair is listed.
    job: Option<String>,
    rank: Option<u32>,
    /// What a table calls that owner, which need not be one of Slurm's jobs.
    #[serde(skip)]
    owner: Option<String>,
}

fn percentiles(delays: Option<&Delays>) -> [Option<f64>; 3] {
    let found = delays.and_then(Delays::percentiles);
    found.map_or([None; 3], |found| {
        [found.p50, found.p99, found.max].map(|delay| Some(delay.as_nanos() as f64 / 1000.0))
    })
}

fn unless<T>(is_uncounted: bool, value: T) -> Option<T> {
    (!is_uncounted).then_some(value)
}

impl FlowRecord {
    pub fn new(flow: &Flow, time: Option<f64>) -> Self {
        let counts = flow.counts();
        let scope = flow.key.scope;
        let (src, dst) = flow.known_hosts();
        let carried = flow.carried();
        let timing = flow.timing.as_deref();
        let sampling = flow.sampling();
        let uncounted = flow.uncounted();
        let [ce_to_cnp_p50_us, ce_to_cnp_p99_us, ce_to_cnp_max_us] =
            percentiles(timing.map(|timing| &timing.incidents().ce_to_cnp));
        let [request_to_ack_p50_us, request_to_ack_p99_us, request_to_ack_max_us] =
            percentiles(timing.map(|timing| &timing.request_to_ack));
        let (nak, rnr_nak) = carried.unwrap_or_default().naks().unzip();
        let (nak_received, rnr_nak_received) = flow.received().and_then(|back| back.naks()).unzip();
        let disorder =
            (flow.retransmits().is_some() && flow.knows_disorder()).then(|| flow.disorder());
        Self {
            time,
            source: Some(flow.origin.source),
            file: flow.origin.file.clone(),
            interface: flow.origin.interface.clone(),
            direction: scope.direction().map(Direction::name),
            protocol: flow.protocol(),
            src,
            dst,
            src_port: flow.src_port(),
            dst_port: flow.dst_port(),
            dest_qp: flow.dest_qp(),
            peer_qp: flow.peer.map(|peer| peer.qp),
            paired_by: flow.peer.map(|peer| peer.evidence),
            transport: flow.transport(),
            vlan: scope.vlan(),
            inner_vlan: scope.inner_vlan(),
            pcp: scope.vlan().and(flow.marking()).map(|(_, pcp)| pcp),
            vni: scope.vni(),
            dscp: flow.marking().map(|(dscp, _)| dscp),
            cnp_dscp: flow.reading().cnp_marking.map(|(dscp, _)| dscp),
            packets: unless(uncounted.packets, counts.packets()),
            bytes: unless(uncounted.bytes, counts.bytes()),
            ce: unless(uncounted.ce, counts.ce()),
            not_ect: unless(uncounted.marking, counts.not_ect()),
            mismarked: flow.mismarked(),
            rewritten: unless(uncounted.marking, counts.rewritten()),
            dropped: unless(uncounted.marking, counts.dropped()),
            retransmits: flow.retransmits(),
            cnp: unless(uncounted.cnps, carried.map_or(0, |carried| carried.cnp)),
            nak,
            rnr_nak,
            cnp_received: flow.received().map(|received| received.cnp),
            nak_received,
            rnr_nak_received,
            tcp_ecn: flow.tcp_ecn,
            ece: flow.ece_and_cwr().map(|(ece, _)| ece),
            cwr: flow.ece_and_cwr().map(|(_, cwr)| cwr),
            ce_echoed: flow.ce_echoed(),
            packets_per_second: flow
                .rates()
                .and_then(|rates| unless(uncounted.packets, rates.packets)),
            bits_per_second: flow.rates().and_then(|rates| unless(uncounted.bytes, rates.bits)),
            ce_per_second: flow.rates().and_then(|rates| unless(uncounted.ce, rates.ce)),
            cnp_received_per_second: flow.rates().and_then(|rates| rates.cnp_received),
            peak_bits_per_second: timing.and_then(|timing| timing.peak_rate),
            first_seen: timing.map(|timing| timing.first_ns as f64 / 1e9),
            last_seen: timing.map(|timing| timing.last_ns as f64 / 1e9),
            ce_to_cnp_p50_us,
            ce_to_cnp_p99_us,
            ce_to_cnp_max_us,
            request_to_ack_p50_us,
            request_to_ack_p99_us,
            request_to_ack_max_us,
            sampling_rate: sampling.map(|sampling| sampling.rate),
            estimated_packets: sampling.map(|sampling| sampling.packets),
            estimated_bytes: sampling.map(|sampling| sampling.bytes),
            estimated_ce: sampling.map(|sampling| sampling.ce),
            is_final: flow.is_final,
            late: disorder.map(|disorder| disorder.late),
            restarts: disorder.map(|disorder| disorder.restarts),
            ce_share: unless(uncounted.ce || uncounted.packets || counts.packets() == 0, counts)
                .map(|counts| counts.ce() as f64 / counts.packets() as f64),
            job: None,
            rank: None,
            owner: None,
        }
    }

    pub fn owned_by(self, owner: Option<&Owner>) -> Self {
        let Some(owner) = owner else { return self };
        let name = owner.job.clone().or_else(|| owner.job_name());
        Self { job: owner.job.clone(), rank: owner.rank, owner: name, ..self }
    }

    fn end(&self, address: Option<IpAddr>, port: Option<u16>, qp: Option<u32>) -> String {
        let host = address.map_or_else(|| UNKNOWN.into(), |address| address.to_string());
        match (address.zip(port), qp) {
            (Some(socket), _) if self.protocol == "tcp" => SocketAddr::from(socket).to_string(),
            (_, Some(qp)) => format!("{host}#{qp:#x}"),
            _ => host,
        }
    }

    fn for_roce(&self, value: Option<u64>) -> String {
        if self.protocol == "roce" { known(value, number) } else { NOT_APPLICABLE.into() }
    }
}

/// An estimate from samples is marked as one.
fn counted(exact: Option<u64>, estimate: Option<u64>) -> String {
    estimate
        .filter(|estimate| *estimate > 0)
        .map_or_else(|| known(exact, number), |estimate| format!("~{}", number(estimate)))
}

impl Row for FlowRecord {
    const COLUMNS: &[Column<Self>] = &[
        column("FILE", Context, 2, |flow| {
            flow.file.as_deref().and_then(|file| file.rsplit('/').next()).unwrap_or_default().into()
        }),
        column("IFACE", Context, 3, |flow| flow.interface.clone().unwrap_or_default()),
        column("DIR", Context, 4, |flow| {
            applicable(flow.direction, |direction| {
                if direction == "egress" { "out" } else { "in" }.into()
            })
        }),
        column("SOURCE", Text, 0, |flow| flow.end(flow.src, flow.src_port, flow.peer_qp)),
        column("DESTINATION", Text, 0, |flow| {
            flow.end(flow.dst, Some(flow.dst_port), flow.dest_qp)
        }),
        column("JOB", Extra, 2, |flow| flow.owner.clone().unwrap_or_default()),
        column("RANK", Measure, 2, |flow| applicable(flow.rank, |rank| rank.to_string())),
        column("VLAN", Extra, 7, |flow| applicable(flow.vlan, |vlan| vlan.to_string())),
        column("VNI", Extra, 7, |flow| applicable(flow.vni, |vni| vni.to_string())),
        column("DSCP", Number, 0, |flow| known(flow.dscp, |dscp| dscp.to_string())),
        column("PACKETS", Number, 1, |flow| counted(flow.packets, flow.estimated_packets)),
        column("BYTES", Number, 8, |flow| counted(flow.bytes, flow.estimated_bytes)),
        column("RATE", Extra, 5, |flow| {
            let sign = if flow.sampling_rate.is_some() { "~" } else { "" };
            // A bare 0 lets the column be left out while all flows stand still.
            let show =
                |rate| if rate == 0.0 { "0".into() } else { format!("{sign}{}", bit_rate(rate)) };
            known(flow.bits_per_second, show)
        }),
        column("PEAK", Extra, 9, |flow| applicable(flow.peak_bits_per_second, bit_rate)),
        column("CE", Alarm, 0, |flow| counted(flow.ce, flow.estimated_ce)),
        column("CE%", Rare, 0, |flow| known(flow.ce_share, percent)),
        column("CNP", Alarm, 1, |flow| flow.for_roce(flow.cnp_received)),
        column("NAK", Rare, 2, |flow| flow.for_roce(flow.nak_received)),
        column("RNR", Rare, 3, |flow| flow.for_roce(flow.rnr_nak_received)),
        column("RETX", Rare, 3, |flow| flow.for_roce(flow.retransmits)),
        column("CWR", Rare, 6, |flow| applicable(flow.cwr, number)),
        column("MISMARKED", Rare, 1, |flow| known(flow.mismarked, number)),
        column("REWRITTEN", Extra, 2, |flow| known(flow.rewritten, number)),
        column("DROPPED", Rare, 1, |flow| known(flow.dropped, number)),
        column("CE>CNP", Extra, 10, |flow| applicable(flow.ce_to_cnp_p50_us, microseconds)),
        column("ACK-P99", Extra, 10, |flow| applicable(flow.request_to_ack_p99_us, microseconds)),
        column("SAMPLED", Extra, 6, |flow| {
            applicable(flow.sampling_rate, |rate| format!("1:{rate}"))
        }),
    ];
}
