//! Measures delays and bursts in one pass over a capture.
//!
//! A delay needs both directions of a connection, so flows are paired provisionally along the way.
//! What was measured against a peer that the final pairing does not confirm is thrown away.

use roce_common::key::FlowKey;
use roce_common::packet::{Class, Packet, ecn, opcode, syndrome};
use roce_common::table::PSN_MASK;
use roce_model::flows::psn::distance;
use roce_model::flows::{
    Connections, Disorder, Flow, FlowProgress, LargeRequest, Marks, Positions, Signal, Silences,
    Timing, link_directions, pair_queue_pairs,
};
use roce_model::policy::Thresholds;
use smallvec::SmallVec;

use super::entry::TableEntry;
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
    /// Until the end, its peak rate is in bytes for each window.
    timing: Timing,
    window_end_ns: u64,
    window_bytes: u64,
    outstanding: SmallVec<[(u32, u64); 1]>,
    sequence: PsnSequence,
    signals: Option<Box<Signals>>,
    group: u32,
    /// The group's member before this one, or itself for the first.
    earlier_member: u32,
    /// The flow whose feedback the delays were measured against.
    opposite: Option<u32>,
}

/// When a flow last met a mark and a CNP.
#[derive(Default)]
struct Signals {
    unanswered_ce_ns: Option<u64>,
    last_ce_ns: u64,
    last_cnp_ns: u64,
}

/// The flows between two hosts on one interface.
struct HostPairFlows {
    last_member: u32,
    members: u32,
    /// Unattributed feedback since the last try at pairing, and how much it takes for the next.
    waiting: u32,
    patience: u32,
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
    group_numbers: Positions,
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
            group_numbers: Positions::default(),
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
            self.start(table, at, now);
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
                    record(
                        &mut watch.timing.incidents_mut().cnps,
                        progress(table, data, now),
                        self.cnp_floor,
                    );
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
    fn start(&mut self, table: &FlowTable, at: usize, now: u64) {
        // Flows of sFlow samples lie in between, and are not timed.
        self.watches.resize_with(at + 1, FlowTimer::default);
        self.watches[at].timing.first_ns = now;
        let key = &table.entries[at].key;
        if key.is_tcp() {
            return;
        }
        let pair_of = |key: &FlowKey| {
            let (src, dst) = key.hosts();
            (key.interface, src.min(dst), src.max(dst))
        };
        let pair_at =
            |group: &HostPairFlows| pair_of(&table.entries[group.last_member as usize].key);
        let found = self.group_numbers.find(&pair_of(key), |number| pair_at(&self.groups[number]));
        let number = found.unwrap_or_else(|| {
            let number = self.groups.len();
            let new = HostPairFlows { last_member: at as u32, members: 0, waiting: 0, patience: 0 };
            self.groups.push(new);
            self.group_numbers.insert(number, |number| pair_at(&self.groups[number]));
            number
        });
        let (group, watch) = (&mut self.groups[number], &mut self.watches[at]);
        watch.group = number as u32;
        watch.earlier_member = std::mem::replace(&mut group.last_member, at as u32);
        group.members += 1;
        group.patience = group.members / 2;
    }

    /// Tries to pair the group of flow `at`. The patience keeps the cost per packet constant.
    #[inline(never)]
    fn pair(&mut self, table: &FlowTable, known: &Connections, at: usize) -> Option<u32> {
        let group = &mut self.groups[self.watches[at].group as usize];
        group.waiting += 1;
        if group.waiting < group.patience {
            return None;
        }
        (group.waiting, group.patience) = (0, group.patience.saturating_mul(2).saturating_add(1));
        let earlier = |member: &u32| Some(self.watches[*member as usize].earlier_member);
        let members = std::iter::successors(Some(group.last_member), earlier);
        let mut members: Vec<u32> = members.take(group.members as usize).collect();
        members.reverse();
        let mut flows: Vec<Flow> =
            members.iter().map(|&member| table.flow(&table.entries[member as usize])).collect();
        let peers = pair_queue_pairs(&flows.iter().collect::<Vec<_>>(), known);
        flows.iter_mut().zip(peers).for_each(|(flow, peer)| flow.peer = peer);
        for (&member, opposite) in members.iter().zip(link_directions(&flows)) {
            let watch = &mut self.watches[member as usize];
            watch.opposite = watch.opposite.or(opposite.map(|opposite| members[opposite as usize]));
        }
        self.watches[at].opposite
    }

    /// When the table's flow number `at` had its latest packet so far.
    pub fn last_ns(&self, at: usize) -> Option<u64> {
        Some(self.watches.get(at)?.timing.last_ns)
    }

    /// An empty one with the same settings.
    pub fn sibling(&self) -> Self {
        Self {
            watches: Vec::new(),
            groups: Vec::new(),
            group_numbers: Positions::default(),
            ..*self
        }
    }

    /// Takes over a file that has been read to its end, and whose flows start at `first`.
    pub fn absorb(&mut self, other: Self, first: usize) {
        self.watches.resize_with(first, FlowTimer::default);
        self.watches.extend(other.watches.into_iter().map(|watch| FlowTimer {
            opposite: watch.opposite.map(|at| first as u32 + at),
            ..watch
        }));
    }

    /// In the table's order.
    pub fn finish(self, table: &FlowTable) -> Vec<Measured> {
        let windows_per_second = 1e9 / self.window_ns as f64;
        convert(self.watches, |mut watch| {
            watch.close_window();
            let mut timing = Box::new(watch.timing);
            if watch.sequence.disorder() != Disorder::default() {
                timing.incidents_mut().disorder = watch.sequence.disorder();
            }
            let has_clock = timing.last_ns > timing.first_ns && !timing.incidents().has_clock_step;
            let peak_bits = 8.0 * timing.peak_rate.unwrap_or_default();
            timing.peak_rate = has_clock.then_some(peak_bits * windows_per_second);
            Measured { timing, peer_qp: watch.opposite.map(|at| table.entries[at as usize].key.id) }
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
        if is_untimed || flow.sampling().is_some() {
            return;
        }
        if flow.peer.map(|peer| peer.qp) != self.peer_qp {
            self.timing.forget_feedback();
        }
        flow.timing = Some(self.timing);
    }
}

/// How far the table's flow number `at` has come.
fn progress(table: &FlowTable, at: usize, time_ns: u64) -> FlowProgress {
    let entry = &table.entries[at];
    FlowProgress { time_ns, packets: entry.packets(), bytes: entry.bytes }
}

#[inline(never)]
fn record(marks: &mut Option<Box<Marks>>, at: FlowProgress, floor: f64) {
    marks.get_or_insert_with(|| Box::new(Marks::new(floor))).record(at);
}

impl FlowTimer {
    #[inline(always)]
    fn open_window(&mut self, now: u64, window_ns: u64) {
        self.close_window();
        self.window_end_ns = now.saturating_add(window_ns);
        self.window_bytes = 0;
    }

    #[inline(always)]
    fn close_window(&mut self) {
        let bytes = self.window_bytes as f64;
        if self.timing.peak_rate.is_none_or(|peak| bytes > peak) {
            self.timing.peak_rate = Some(bytes);
        }
    }

    #[cold]
    fn was_silent(&mut self, now: u64) {
        if self.timing.last_ns == 0 {
            return;
        }
        let start = self.timing.last_ns;
        let Silences(silences) =
            &mut **self.timing.incidents_mut().silences.get_or_insert_default();
        if silences.len() < Silences::MOST {
            silences.push((start, now));
        }
    }

    #[cold]
    fn went_back(&mut self, now: u64, window_ns: u64) {
        self.timing.first_ns = self.timing.first_ns.min(now);
        if self.timing.last_ns - now > CLOCK_STEP_NS {
            self.timing.incidents_mut().has_clock_step = true;
        }
        // Or else all that follows would fall into one window, until the clock has caught up.
        if self.window_end_ns.saturating_sub(now) > window_ns.saturating_mul(2) {
            self.open_window(now, window_ns);
        }
    }

    #[inline]
    fn marked(&mut self, at: FlowProgress, floor: f64) {
        record(&mut self.timing.incidents_mut().ce_marks, at, floor);
        let (signals, now) = (self.signals.get_or_insert_default(), at.time_ns);
        let is_answerable = |marked: u64| {
            marked.abs_diff(signals.last_cnp_ns) > CNP_HOLD_OFF_NS
                && now.abs_diff(signals.last_ce_ns) < CALM_NS
        };
        if !signals.unanswered_ce_ns.is_some_and(is_answerable) {
            signals.unanswered_ce_ns = Some(now);
        }
        signals.last_ce_ns = now;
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
        self.timing.first_large = Some(Box::new(LargeRequest {
            psn: packet.psn,
            frame_len: packet.len,
            resends: 0,
            sent_ns: now,
            has_small_behind: false,
        }));
    }

    /// Notes a request behind the highest. It takes a copy, so that the caller's packet can stay in
    /// registers.
    #[cold]
    #[inline(never)]
    fn stepped_back(&mut self, table: &FlowTable, at: usize, packet: Packet, now: u64) {
        // There is no telling which copy an ACK answers (Karn's rule).
        self.outstanding.clear();
        let entry = &table.entries[at];
        let answers = self.opposite.map(|opposite| &table.entries[opposite as usize]);
        let restarts = |answers: &TableEntry| {
            let is_acknowledged = |psn| answers.reading().acknowledges_all(psn);
            self.sequence.restart(&packet, now, entry, is_acknowledged)
        };
        if answers.is_some_and(restarts) {
            self.timing.first_large = None;
            self.requested(&packet, now);
            return;
        }
        self.timing.incidents_mut().first_resent_psn.get_or_insert(packet.psn);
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
            let signals = self.signals.get_or_insert_default();
            if let Some(delay) =
                signals.unanswered_ce_ns.take().and_then(|marked| now.checked_sub(marked))
            {
                self.timing.incidents_mut().ce_to_cnp.record(delay);
            }
            signals.last_cnp_ns = now;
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
