//! Builds a rule's input from parts: connections, ports, queue pairs, probes, gaps and a policy.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use roce_common::count::Tally;
use roce_common::key::{Addresses, FlowKey, Scope};
use roce_common::packet::{Class, ecn, opcode};
use roce_common::table::event;
use roce_model::flows::{
    Counts, Dcbx, FatalNak, Flow, FlowProgress, LargeRequest, LastHop, Marks, Origin, PairedBy,
    Pause, Peer, Signal, SourceKind, TcpEcn, Timing, Total, Totals,
};
use roce_model::host::{self, Netdev, Owner, QpState, QueuePair};
use roce_model::policy::{Dscp, Policy, Thresholds, Tos};
use roce_model::{Finding, Gap, Kind, Meter, Series, Values, Window, probe};

#[derive(Default)]
pub struct Input {
    flows: Vec<Flow>,
    totals: Totals,
    pauses: Vec<Pause>,
    dcbx: Vec<Dcbx>,
    ports: Vec<Meter>,
    queue_pairs: Vec<QueuePair>,
    probed: Vec<probe::Path>,
    gaps: Vec<Gap>,
    policy: Policy,
}

impl Input {
    pub fn of(part: impl Part) -> Self {
        let mut input = Self::default();
        part.add_to(&mut input);
        input
    }

    pub fn findings(&self, kind: &Kind) -> Vec<Finding> {
        let window = Window {
            flows: self.flows.iter().collect(),
            totals: self.totals.clone(),
            pauses: self.pauses.iter().collect(),
            dcbx: self.dcbx.iter().collect(),
            ports: self.ports.iter().map(Meter::whole).collect(),
            queue_pairs: self.queue_pairs.iter().collect(),
            probed: self.probed.iter().collect(),
            gaps: self.gaps.clone(),
            ..Window::default()
        };
        crate::findings_of(&window, &self.policy, |other| other == kind)
    }
}

/// Something that a rule reads. Pairs and arrays of parts are parts too.
pub trait Part {
    fn add_to(self, input: &mut Input);
}

impl<A: Part, B: Part> Part for (A, B) {
    fn add_to(self, input: &mut Input) {
        self.0.add_to(input);
        self.1.add_to(input);
    }
}

impl<P: Part, const N: usize> Part for [P; N] {
    fn add_to(self, input: &mut Input) {
        self.into_iter().for_each(|part| part.add_to(input));
    }
}

macro_rules! listed_parts {
    ($($part:ty => $list:ident),*) => {$(
        impl Part for $part {
            fn add_to(self, input: &mut Input) {
                input.$list.push(self);
            }
        }
    )*};
}
listed_parts! {
    Pause => pauses, Dcbx => dcbx, QueuePair => queue_pairs, probe::Path => probed, Gap => gaps,
    Meter => ports
}

impl Part for Policy {
    fn add_to(self, input: &mut Input) {
        input.policy = self;
    }
}

impl Part for Totals {
    fn add_to(self, input: &mut Input) {
        input.totals.absorb(self);
    }
}

pub fn policy(text: &str) -> Policy {
    Policy::parse(text, "test").unwrap()
}

/// The address 10.0.0.`host`.
pub fn address(host: u8) -> IpAddr {
    Ipv4Addr::new(10, 0, 0, host).into()
}

pub fn origin(source: SourceKind) -> Arc<Origin> {
    Arc::new(Origin { source, file: None, interface: Some("eth0".into()) })
}

/// Totals of so many packets of a class, on eth0.
pub fn packets(source: SourceKind, class: Class, count: u64) -> Totals {
    let counts = Counts::of_nic(count, 0, 0);
    let cell = Total { origin: origin(source), direction: None, class, dscp: None, counts };
    Totals { cells: vec![cell], ..Totals::default() }
}

/// Totals of so many RoCE packets that the BPF programs found in a wrong class.
pub fn mismarked_packets(count: u64) -> Totals {
    let tally = Tally::default();
    tally.mismarked.add_exclusive(count);
    let mut totals = packets(SourceKind::Bpf, Class::Roce, count);
    totals.cells[0].counts += Counts::of(&tally);
    totals
}

/// The default policy's classes.
const ROCE_DSCP: Dscp = Dscp::from_bits(26);
const CNP_DSCP: u8 = 48;
/// DSCP 26 with ECT(0).
const ROCE_TOS: u8 = 106;

/// A reliable connection in a capture: writes from one host to 10.0.0.9, and what comes back.
#[derive(Clone, Copy)]
pub struct Connection {
    pub is_mrc: bool,
    pub sender: u8,
    pub qp: u32,
    pub src_port: u16,
    pub packets: u64,
    pub tos: u8,
    pub is_rewritten: bool,
    pub ce: u64,
    /// When the marks begin.
    pub marked_at: Duration,
    pub resent: u64,
    pub late: u64,
    pub missing: u64,
    /// How often its last request, a large one, was resent without an answer.
    pub large_resends: Option<u32>,
    pub shows_replies: bool,
    pub reply_tos: u8,
    pub cnps: u64,
    pub cnp_dscp: u8,
    /// From each mark to its CNP.
    pub cnp_delay: Duration,
    pub naks: u64,
    pub rnr_naks: u64,
    pub hides_naks: bool,
    pub fatal_nak: Option<FatalNak>,
    /// The routers between the sender and the capture, which is named "hopN".
    pub hops: u8,
}

/// 100 writes from 10.0.0.1, in the right class and all acknowledged.
pub const HEALTHY: Connection = Connection {
    is_mrc: false,
    sender: 1,
    qp: 0x20,
    src_port: 50_000,
    packets: 100,
    tos: ROCE_TOS,
    is_rewritten: false,
    ce: 0,
    marked_at: Duration::ZERO,
    resent: 0,
    late: 0,
    missing: 0,
    large_resends: None,
    shows_replies: true,
    reply_tos: ROCE_TOS,
    cnps: 0,
    cnp_dscp: CNP_DSCP,
    cnp_delay: Duration::from_micros(10),
    naks: 0,
    rnr_naks: 0,
    hides_naks: false,
    fatal_nak: None,
    hops: 0,
};

const RECEIVER: u8 = 9;
const DATA_BYTES: u64 = 1000;
const ACK_BYTES: u64 = 62;
const PACKET_GAP_NS: u64 = 1000;

fn flow(src: u8, dst: u8, id: u32, scope: Scope, hops: u8) -> Flow {
    let addresses = Addresses::v4([10, 0, 0, src].into(), [10, 0, 0, dst].into());
    let file = Some(format!("hop{hops}"));
    let origin = Origin { source: SourceKind::Capture, file, interface: None };
    Flow::new(FlowKey { addresses, id, interface: hops.into(), scope }, Arc::new(origin))
}

/// Counts packets with one ToS byte, as the datapath does.
fn count(flow: &mut Flow, tos: u8, packets: u64, bytes_each: u64, is_rewritten: bool) {
    let tally = Tally::default();
    tally.packets[usize::from(tos & ecn::MASK)].add_exclusive(packets);
    tally.bytes.add_exclusive(packets * bytes_each);
    let (dscp, mut reading) = (Tos(tos).dscp(), flow.reading());
    if flow.is_roce() && dscp != ROCE_DSCP {
        tally.mismarked.add_exclusive(packets);
        reading.wanted_dscp = Some(ROCE_DSCP);
    }
    if is_rewritten {
        tally.rewritten.add_exclusive(packets);
    }
    reading.counts += Counts::of(&tally);
    reading.marking = Some((dscp, 0));
    flow.set_reading(&reading);
}

impl Connection {
    fn direction(&self, src: u8, dst: u8, [qp, peer_qp]: [u32; 2], opcode: u8) -> Flow {
        let mut flow = flow(src, dst, qp, Scope(0), self.hops);
        // MRC's writes and its ACK are RC's under another prefix.
        let opcode = if self.is_mrc { 0xc0 | opcode } else { opcode };
        flow.change_reading(|reading| {
            reading.notes = Some(u32::from(opcode) << 16 | u32::from(self.src_port));
        });
        flow.peer = self.shows_replies.then_some(Peer { qp: peer_qp, evidence: PairedBy::AckPsn });
        flow
    }

    fn sender_qp(&self) -> u32 {
        self.qp + 0x100
    }

    fn requests(&self) -> Flow {
        let queue_pairs = [self.qp, self.sender_qp()];
        let mut flow = self.direction(self.sender, RECEIVER, queue_pairs, opcode::WRITE_ONLY);
        count(&mut flow, self.tos, self.packets - self.ce, DATA_BYTES, self.is_rewritten);
        count(&mut flow, self.tos | ecn::CE, self.ce, DATA_BYTES, self.is_rewritten);
        flow.change_reading(|reading| reading.requests = Some((0, self.packets as u32)));
        // The datapath counts a late request as a resent one too.
        let large_resends = u64::from(self.large_resends.unwrap_or(0));
        flow.change_reading(|reading| {
            reading.events[event::RETRANSMIT] = self.resent + self.late + large_resends;
        });
        flow.last_hop = Some(LastHop { ttl: 64 - self.hops, sender: None });
        flow.timing = Some(Box::new(self.timing()));
        flow
    }

    fn timing(&self) -> Timing {
        let mut timing = Timing::default();
        (timing.last_ns, timing.requests) = (self.packets * PACKET_GAP_NS, self.packets);
        timing.incidents_mut().disorder.late = self.late;
        timing.incidents_mut().disorder.missing = self.missing;
        timing.first_large = self.large_resends.map(|resends| {
            Box::new(LargeRequest {
                psn: self.packets as u32 - 1,
                frame_len: 4154,
                resends,
                sent_ns: timing.last_ns,
                has_small_behind: false,
            })
        });
        // The marks are spread evenly over the packets.
        for mark in 0..self.ce {
            let packets = mark * self.packets / self.ce;
            let time_ns = self.marked_at.as_nanos() as u64 + packets * PACKET_GAP_NS;
            let new = || Box::new(Marks::new(Signal::Ce.floor(&Thresholds::default())));
            let progress = FlowProgress { time_ns, packets, bytes: packets * DATA_BYTES };
            timing.incidents_mut().ce_marks.get_or_insert_with(new).record(progress);
        }
        for _ in 0..self.ce.min(self.cnps) {
            timing.incidents_mut().ce_to_cnp.record(self.cnp_delay.as_nanos() as u64);
        }
        timing
    }

    fn replies(&self) -> Flow {
        let queue_pairs = [self.sender_qp(), self.qp];
        let mut flow = self.direction(RECEIVER, self.sender, queue_pairs, opcode::ACK);
        count(&mut flow, self.reply_tos, self.packets, ACK_BYTES, self.is_rewritten);
        let mut reading = flow.reading();
        reading.counts += Counts::of_nic(self.cnps, self.cnps * ACK_BYTES, 0);
        reading.cnp_marking = (self.cnps > 0).then_some((Dscp::from_bits(self.cnp_dscp), 0));
        reading.events[event::CNP] = self.cnps;
        reading.events[event::NAK] = self.naks;
        reading.events[event::RNR_NAK] = self.rnr_naks;
        let answered = self.packets as u32 - u32::from(self.large_resends.is_some());
        reading.last_response = answered.checked_sub(1);
        reading.hides_naks = self.hides_naks;
        reading.fatal_nak = self.fatal_nak;
        flow.set_reading(&reading);
        flow
    }
}

impl Part for Connection {
    fn add_to(self, input: &mut Input) {
        let mut requests = self.requests();
        if self.shows_replies {
            let mut replies = self.replies();
            requests.set_received(replies.carried());
            replies.set_received(requests.carried());
            input.flows.push(replies);
        }
        input.flows.push(requests);
    }
}

/// TCP from 10.0.0.1 to 10.0.0.9, in packets of 1,000 bytes.
#[derive(Clone, Copy)]
pub struct Tcp {
    pub packets: u64,
    pub tos: u8,
    pub is_rewritten: bool,
    /// `None` if the handshake was not seen.
    pub negotiated: Option<TcpEcn>,
}

pub const TCP: Tcp = Tcp { packets: 100, tos: 0, is_rewritten: false, negotiated: None };

impl Part for Tcp {
    fn add_to(self, input: &mut Input) {
        let mut flow = flow(1, RECEIVER, 40_000 << 16 | 80, Scope(Scope::TCP), 0);
        count(&mut flow, self.tos, self.packets, DATA_BYTES, self.is_rewritten);
        flow.tcp_ecn = self.negotiated;
        input.flows.push(flow);
    }
}

/// A port, and what it counted in one second.
pub struct PortOrPair {
    source: SourceKind,
    settings: host::Port,
    values: Values,
    is_first_reading: bool,
}

/// The port mlx5_0/1, on eth0.
pub fn nic<S: Into<Series>>(counts: impl IntoIterator<Item = (S, u64)>) -> PortOrPair {
    let settings = host::Port {
        device: "mlx5_0".into(),
        port: 1,
        netdev: Some("eth0".into()),
        ..host::Port::default()
    };
    let values = counts.into_iter().collect();
    PortOrPair { source: SourceKind::Nic, settings, values, is_first_reading: false }
}

pub fn idle_nic() -> PortOrPair {
    nic([(roce_model::Metric::RxPackets, 0)])
}

/// The port leaf/1, as sFlow reports it.
pub fn switch_port<S: Into<Series>>(counts: impl IntoIterator<Item = (S, u64)>) -> PortOrPair {
    PortOrPair { source: SourceKind::Sflow, ..nic(counts) }.with(|port| port.device = "leaf".into())
}

impl PortOrPair {
    pub fn with(mut self, change: impl FnOnce(&mut host::Port)) -> Self {
        change(&mut self.settings);
        self
    }

    /// The counts are all that the port ever counted.
    pub fn in_its_life(self) -> Self {
        Self { is_first_reading: true, ..self }
    }

    pub fn soft_roce(self) -> Self {
        self.with(|port| port.function = Some("software".into()))
    }

    pub fn bonded(self, members: &[&str]) -> Self {
        let link = |name: &&str| Netdev { name: (*name).into(), ..Netdev::default() };
        self.with(|port| port.links = members.iter().map(link).collect())
    }
}

impl Part for PortOrPair {
    fn add_to(self, input: &mut Input) {
        let mut meter = Meter::new(self.source, None, Arc::new(self.settings));
        meter.advance(&self.values, Values::default(), Duration::ZERO);
        if !self.is_first_reading {
            meter.advance(&self.values, self.values.clone(), Duration::from_secs(1));
        }
        input.ports.push(meter);
    }
}

/// The process that owns each [`queue_pair`].
pub const JOB: &str = "pid 42 (train)";

/// A connected queue pair of mlx5_0/1 that asked for this ToS byte.
pub fn queue_pair(tos: u8) -> QueuePair {
    QueuePair {
        device: "mlx5_0".into(),
        port: Some(1),
        qp: 0x20,
        state: QpState::Rts,
        peer_qp: Some(0x21),
        owner: Arc::new(Owner { pid: Some(42), comm: Some("train".into()), ..Owner::default() }),
        requested_tos: Some(Tos(tos)),
        ..QueuePair::default()
    }
}

/// 20 small probes from 10.0.0.1 to 10.0.0.9, of which so many are lost.
pub fn probes(lost: u32) -> probe::Path {
    probe::Path {
        src: address(1),
        dst: address(RECEIVER),
        dscp: ROCE_DSCP,
        size: 64,
        sent: 20,
        lost,
        ..probe::Path::default()
    }
}
