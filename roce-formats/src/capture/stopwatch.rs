//! Measures delays and bursts in one pass over a capture.
//!
//! A delay needs both directions of a connection, so flows are paired provisionally along the way.
//! What was measured against a peer that the final pairing does not confirm is thrown away.

use std::net::IpAddr;

use foldhash::HashMap;
use roce_common::key::FlowKey;
use roce_common::packet::{Class, Packet, ecn, opcode, syndrome};
use roce_common::table::PSN_MASK;
use roce_model::flows::psn::distance;
use roce_model::flows::{
    Connections, Counts, Delays, Flow, FlowProgress, LargeRequest, Marks, Reading, Signal,
    Silences, Timing, link_directions, pair_queue_pairs,
};
use roce_model::policy::Thresholds;

use super::sequence::PsnSequence;
use super::table::{FlowTable, convert};

/// Requests that are timed at once in one flow; those beyond are skipped.
const MAX_OUTSTANDING: usize = 64;
/// Receivers send no CNP for a mark this soon after the last one.
const CNP_HOLD_OFF_NS: u64 = 64_000;
/// A mark that was followed by such a calm will not be answered any more.
const CALM_NS: u64 = 10_000_000;
/// A NIC's queues deliver packets a little out of order, but not by this much.
const CLOCK_STEP_NS: u64 = 10_000_000;

#[derive(Default)]
struct FlowTimer {
    timing: Timing,
    window_end_ns: u64,
    window_bytes: u64,
    peak_bytes: u64,
    outstanding: Vec<(u32, u64)>,
    sequence: PsnSequence,
    unanswered_ce_ns: Option<u64>,
    last_ce_ns: u64,
    last_cnp_ns: u64,
    group: u32,
    opposite: Option<u32>,
    /// The queue pair whose feedback the delays were measured against.
    peer_qp: Option<u32>,
}

/// The flows between two hosts on one interface.
#[derive(Default)]
struct HostPairFlows {
    members: Vec<u32>,
    /// Unattributed feedback since the last try at pairing, and how much it takes for the next.
    waiting: usize,
    patience: usize,
}

/// The timers of all flows in a capture.
pub struct Stopwatch {
    window_ns: u64,
    /// A longer time between two packets of a flow is noted.
    pub silence_ns: u64,
    ce_floor: f64,
    cnp_floor: f64,
    watches: Vec<FlowTimer>,
    groups: Vec<HostPairFlows>,
    group_numbers: HashMap<(u32, IpAddr, IpAddr), u32>,
}

impl Stopwatch {
    pub fn new(thresholds: &Thresholds) -> Self {
        Self {
            window_ns: thresholds.burst_window.as_nanos() as u64,
            silence_ns: u64::MAX,
            ce_floor: Signal::Ce.floor(thresholds),
            cnp_floor: Signal::Cnp.floor(thresholds),
            watches: Vec::new(),
            groups: Vec::new(),
            group_numbers: HashMap::default(),
        }
    }

    /// Notes a packet that `table` has just counted in its flow number `at`.
    #[inline(always)]
    pub fn note(
        &mut self,
        table: &FlowTable,
        known: &Connections,
        at: usize,
        packet: &Packet,
        now: u64,
    ) {
        if at >= self.watches.len() {
            self.start(at, packet.key, now);
        }
        let watch = &mut self.watches[at];
        if now >= watch.timing.last_ns {
            if now - watch.timing.last_ns > self.silence_ns {
                watch.was_silent(now);
            }
            watch.timing.last_ns = now;
        } else {
            watch.went_back(now, self.window_ns);
        }
        if now >= watch.window_end_ns {
            watch.open_window(now, self.window_ns);
        }
        watch.window_bytes += u64::from(packet.len);
        if packet.ecn() == ecn::CE {
            watch.marked(progress(table, at, now), self.ce_floor);
        }
        if packet.class == Class::Tcp {
            return;
        }
        if packet.class == Class::Cnp || opcode::is_response(packet.opcode) {
            if packet.class != Class::Cnp {
                watch.timing.first_response_psn.get_or_insert(packet.psn);
            }
            if let Some(data) = watch.opposite.or_else(|| self.pair(table, known, at)) {
                let data = data as usize;
                let watch = &mut self.watches[data];
                watch.answered(packet, now);
                if packet.class == Class::Cnp {
                    record(&mut watch.timing.cnps, progress(table, data, now), self.cnp_floor);
                }
            }
        } else if opcode::is_reliable(packet.opcode) {
            watch.timing.requests += 1;
            if watch.sequence.note(packet, now) {
                watch.requested(packet, now);
            } else {
                watch.stepped_back(table, at, *packet, now);
            }
        }
    }

    #[cold]
    fn start(&mut self, at: usize, key: FlowKey, now: u64) {
        // Flows of sFlow samples lie in between, and are not timed.
        self.watches.resize_with(at + 1, FlowTimer::default);
        let watch = &mut self.watches[at];
        watch.timing.first_ns = now;
        if !key.is_tcp() {
            let (src, dst) = key.hosts();
            watch.group = *self
                .group_numbers
                .entry((key.interface, src.min(dst), src.max(dst)))
                .or_insert_with(|| {
                    self.groups.push(HostPairFlows::default());
                    self.groups.len() as u32 - 1
                });
            let group = &mut self.groups[watch.group as usize];
            group.members.push(at as u32);
            group.patience = group.members.len() / 2;
        }
    }

    /// Tries to pair the group of flow `at`. The patience keeps the cost per packet constant.
    #[inline(never)]
    fn pair(&mut self, table: &FlowTable, known: &Connections, at: usize) -> Option<u32> {
        let group = &mut self.groups[self.watches[at].group as usize];
        group.waiting += 1;
        if group.waiting < group.patience {
            return None;
        }
        (group.waiting, group.patience) = (0, 2 * group.patience + 1);
        let mut flows: Vec<Flow> = group
            .members
            .iter()
            .map(|&member| table.flow(&table.entries[member as usize]))
            .collect();
        let peers = pair_queue_pairs(&flows.iter().collect::<Vec<_>>(), known);
        flows.iter_mut().zip(peers).for_each(|(flow, peer)| flow.peer = peer);
        for (&member, opposite) in group.members.iter().zip(link_directions(&flows)) {
            let watch = &mut self.watches[member as usize];
            if watch.opposite.is_none()
                && let Some(opposite) = opposite
            {
                (watch.opposite, watch.peer_qp) =
                    (Some(group.members[opposite]), Some(flows[opposite].key.id));
            }
        }
        self.watches[at].opposite
    }

    /// When the table's flow number `at` had its latest packet so far.
    pub fn last_ns(&self, at: usize) -> Option<u64> {
        Some(self.watches.get(at)?.timing.last_ns)
    }

    /// An empty one with the same settings.
    pub fn sibling(&self) -> Self {
        Self { watches: Vec::new(), groups: Vec::new(), group_numbers: HashMap::default(), ..*self }
    }

    /// Takes over a file that has been read to its end, and whose flows start at `first`.
    pub fn absorb(&mut self, other: Self, first: usize) {
        self.watches.resize_with(first, FlowTimer::default);
        self.watches.extend(other.watches);
    }

    /// In the table's order.
    pub fn finish(self) -> Vec<Measured> {
        let windows_per_second = 1e9 / self.window_ns as f64;
        convert(self.watches, |watch| {
            let mut timing = Box::new(watch.timing);
            timing.disorder = watch.sequence.disorder();
            let has_clock = timing.last_ns > timing.first_ns && !timing.has_clock_step;
            let peak_bits = 8.0 * watch.peak_bytes.max(watch.window_bytes) as f64;
            timing.peak_rate = has_clock.then_some(peak_bits * windows_per_second);
            Measured { timing, peer_qp: watch.peer_qp }
        })
    }
}

/// A flow's timing, and the peer that it was measured against.
pub struct Measured {
    timing: Box<Timing>,
    peer_qp: Option<u32>,
}

impl Measured {
    /// `flow` has been paired for the last time.
    pub fn give_to(mut self, flow: &mut Flow) {
        // Simple packet blocks have no time.
        let is_untimed = self.timing.last_ns == 0 && flow.packets() > 1;
        if is_untimed || flow.sampling.is_some() {
            return;
        }
        if flow.peer.map(|peer| peer.qp) != self.peer_qp {
            self.timing.ce_to_cnp = Delays::default();
            self.timing.request_to_ack = Delays::default();
            self.timing.cnps = None;
        }
        flow.timing = Some(self.timing);
    }
}

/// How far the table's flow number `at` has come.
fn progress(table: &FlowTable, at: usize, time_ns: u64) -> FlowProgress {
    let counts = Counts::of(&table.entries[at].slot.own);
    FlowProgress { time_ns, packets: counts.packets(), bytes: counts.bytes() }
}

#[inline(never)]
fn record(marks: &mut Option<Box<Marks>>, at: FlowProgress, floor: f64) {
    marks.get_or_insert_with(|| Box::new(Marks::new(floor))).record(at);
}

impl FlowTimer {
    #[inline(always)]
    fn open_window(&mut self, now: u64, window_ns: u64) {
        self.peak_bytes = self.peak_bytes.max(self.window_bytes);
        self.window_end_ns = now.saturating_add(window_ns);
        self.window_bytes = 0;
    }

    #[cold]
    fn was_silent(&mut self, now: u64) {
        if self.timing.last_ns == 0 {
            return;
        }
        let Silences(silences) = &mut **self.timing.silences.get_or_insert_default();
        if silences.len() < Silences::MOST {
            silences.push((self.timing.last_ns, now));
        }
    }

    #[cold]
    fn went_back(&mut self, now: u64, window_ns: u64) {
        self.timing.first_ns = self.timing.first_ns.min(now);
        self.timing.has_clock_step |= self.timing.last_ns - now > CLOCK_STEP_NS;
        // Or else all that follows would fall into one window, until the clock has caught up.
        if self.window_end_ns.saturating_sub(now) > window_ns.saturating_mul(2) {
            self.open_window(now, window_ns);
        }
    }

    #[inline]
    fn marked(&mut self, at: FlowProgress, floor: f64) {
        record(&mut self.timing.ce_marks, at, floor);
        let now = at.time_ns;
        let is_answerable = |marked: u64| {
            marked.abs_diff(self.last_cnp_ns) > CNP_HOLD_OFF_NS
                && now.abs_diff(self.last_ce_ns) < CALM_NS
        };
        if !self.unanswered_ce_ns.is_some_and(is_answerable) {
            self.unanswered_ce_ns = Some(now);
        }
        self.last_ce_ns = now;
    }

    /// Notes a request that is the highest so far.
    #[inline(always)]
    fn requested(&mut self, packet: &Packet, now: u64) {
        if packet.len > LargeRequest::LONGEST_SMALL_FRAME && self.timing.first_large.is_none() {
            self.first_large(packet, now);
        }
        if (packet.is(Packet::ACK_REQUESTED) || packet.opcode == opcode::READ_REQUEST)
            && self.outstanding.len() < MAX_OUTSTANDING
        {
            self.outstanding.push((packet.psn, now));
        }
    }

    #[inline(always)]
    fn first_large(&mut self, packet: &Packet, now: u64) {
        std::hint::cold_path();
        self.timing.first_large = Some(LargeRequest {
            psn: packet.psn,
            frame_len: packet.len,
            resends: 0,
            sent_ns: now,
            has_small_behind: false,
        });
    }

    /// Notes a request behind the highest. It takes a copy, so that the caller's packet can stay in
    /// registers.
    #[cold]
    #[inline(never)]
    fn stepped_back(&mut self, table: &FlowTable, at: usize, packet: Packet, now: u64) {
        // There is no telling which copy an ACK answers (Karn's rule).
        self.outstanding.clear();
        let slot = &table.entries[at].slot;
        let answers = self.opposite.map(|opposite| &table.entries[opposite as usize].slot);
        let restarts = |answers| {
            let is_acknowledged = |psn| Reading::of(answers).acknowledges_all(psn);
            self.sequence.restart(&packet, now, slot, is_acknowledged)
        };
        if answers.is_some_and(restarts) {
            self.timing.first_large = None;
            self.requested(&packet, now);
            return;
        }
        self.timing.first_resent_psn.get_or_insert(packet.psn);
        if let Some(large) = &mut self.timing.first_large {
            let is_small = packet.len <= LargeRequest::LONGEST_SMALL_FRAME;
            let is_behind = distance(large.psn, packet.psn) <= PSN_MASK / 2;
            large.resends = large.resends.saturating_add((packet.psn == large.psn).into());
            large.has_small_behind |= is_small && is_behind;
        }
    }

    #[inline(always)]
    fn answered(&mut self, feedback: &Packet, now: u64) {
        if feedback.class == Class::Cnp {
            if let Some(delay) =
                self.unanswered_ce_ns.take().and_then(|marked| now.checked_sub(marked))
            {
                self.timing.ce_to_cnp.record(delay);
            }
            self.last_cnp_ns = now;
        } else if feedback.syndrome & syndrome::KIND == 0 {
            let is_covered = |(psn, _): &&(u32, u64)| distance(*psn, feedback.psn) <= PSN_MASK / 2;
            let covered = self.outstanding.iter().take_while(is_covered).count();
            if let Some(&(psn, sent)) = self.outstanding[..covered].last()
                && psn == feedback.psn
                && let Some(delay) = now.checked_sub(sent)
            {
                self.timing.request_to_ack.record(delay);
            }
            self.outstanding.copy_within(covered.., 0);
            self.outstanding.truncate(self.outstanding.len() - covered);
        }
    }
}
