//! A flow as one capture point saw it, and how two such views relate.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::net::IpAddr;

use roce_common::key::{Direction, Scope};
use roce_common::table::event;

use crate::flows::psn::{Range, distance};
use crate::flows::{Feedback, Flow, LastHop};
use crate::policy::Dscp;

/// Views of one flow beyond this many are not compared.
const MOST_VIEWS: usize = 16;
/// Points that look alike are taken for two runs of a job if their stamps are further apart.
const SAME_RUN_NS: u64 = 1_000_000_000;
/// A longer delay between two capture points is taken for an offset between their clocks.
const LONGEST_TRANSIT_NS: u64 = 1_000_000;
/// Responses with PSNs further apart than this are not known to be of one connection.
const NEARBY_PSNS: u32 = 1 << 16;

/// The latest PSN that was answered, by capture interface, the requests' hosts and their sender's QP.
pub type Answers = HashMap<(u32, (IpAddr, IpAddr), u32), u32>;

/// What a view's packets carried throughout. Unknown, if it changed along the way.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Marking {
    pub dscp: Option<Dscp>,
    pub cnp_dscp: Option<Dscp>,
    pub is_ect: Option<bool>,
}

impl Marking {
    fn of(flow: &Flow) -> Self {
        let reading = &flow.reading();
        let cnps = reading.events[event::CNP];
        let others = flow.packets().saturating_sub(cnps);
        // CNPs are among the counts, and may be marked either way.
        let is_all = |count: u64| {
            let may_be_all = count >= others;
            let may_be_none = count <= cnps;
            (may_be_all != may_be_none).then_some(may_be_all)
        };
        let is_steady = is_all(reading.counts.mismarked()).is_some();
        Self {
            dscp: if is_steady { reading.marking.map(|(dscp, _)| dscp) } else { None },
            cnp_dscp: reading.cnp_marking.map(|(dscp, _)| dscp),
            is_ect: is_all(reading.counts.not_ect()).map(|is_not_ect| !is_not_ect),
        }
    }
}

/// One flow in one capture, or in parts of a rotated one that follow each other without a gap.
pub struct FlowView<'a> {
    pub parts: Vec<&'a Flow>,
    pub marking: Marking,
    /// From the first request to the highest.
    pub psns: Option<Range>,
    /// The first and last stamp.
    span: Option<(u64, u64)>,
}

/// The evidence that one capture point is upstream of another.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Clue {
    Ttl,
    Direction,
    CeMarks,
    AckDelay,
    /// It proves nothing, as clocks differ.
    Time,
}

/// The views that the `sightings` of one flow make.
pub fn views<'a>(sightings: &[&'a Flow]) -> Vec<FlowView<'a>> {
    let mut parts: Vec<FlowView<'a>> = sightings.iter().copied().map(FlowView::of).collect();
    parts.sort_by_key(|part| (part.span, &part.parts[0].origin));
    let mut views: Vec<FlowView<'a>> = Vec::new();
    for part in parts {
        if let Some(view) = views.iter_mut().find(|view| view.goes_on_in(&part)) {
            view.append(part);
        } else if views.len() < MOST_VIEWS {
            views.push(part);
        }
    }
    views
}

impl<'a> FlowView<'a> {
    pub fn of(flow: &'a Flow) -> Self {
        Self {
            parts: vec![flow],
            marking: Marking::of(flow),
            psns: flow.reading().requests.map(|(start, end)| Range { start, end }),
            span: flow.timing.as_ref().map(|timing| (timing.first_ns, timing.last_ns)),
        }
    }

    pub fn ends_before(&self, next: &Self) -> bool {
        self.span.zip(next.span).is_some_and(|((_, end), (start, _))| end <= start)
    }

    fn goes_on_in(&self, next: &Self) -> bool {
        let is_later = self.ends_before(next);
        let follows = self.psns.zip(next.psns).is_some_and(|(own, next)| own.end == next.start);
        let marking = |view: &Self| (view.marking.dscp, view.marking.is_ect);
        is_later && follows && self.place() == next.place() && marking(self) == marking(next)
    }

    fn append(&mut self, next: Self) {
        self.psns = self.psns.zip(next.psns).map(|(own, next)| Range { end: next.end, ..own });
        self.span = self.span.zip(next.span).map(|((start, _), (_, end))| (start, end));
        self.parts.extend(next.parts);
    }

    pub fn flow(&self) -> &'a Flow {
        self.parts[0]
    }

    /// What is alike in all captures of one point. Two points on one subnet may share it.
    pub fn place(&self) -> (Option<LastHop>, Scope, Option<&'a str>) {
        let flow = self.flow();
        (flow.last_hop, flow.key.scope, flow.origin.interface.as_deref())
    }

    pub fn name(&self) -> String {
        let flow = self.flow();
        let direction = flow.key.scope.direction().map(Direction::name);
        let vlan = flow.key.scope.vlan().map(|vlan| format!("VLAN {vlan}"));
        let words = [
            flow.origin.file.as_deref(),
            flow.origin.interface.as_deref(),
            direction,
            vlan.as_deref(),
        ];
        words.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }

    pub fn sum(&self, each: impl Fn(&Flow) -> u64) -> u64 {
        self.parts.iter().map(|flow| each(flow)).fold(0, u64::saturating_add)
    }

    /// How many requests passed, resent ones too.
    pub fn requests(&self) -> Option<u64> {
        self.parts.iter().map(|flow| Some(flow.timing.as_ref()?.requests)).sum()
    }

    pub fn resent(&self) -> u64 {
        self.sum(|flow| flow.resent().unwrap_or(0))
    }

    /// Whether the sender went back to the first request in view, or further.
    pub fn resent_its_start(&self) -> bool {
        let resent =
            self.parts.iter().find_map(|flow| flow.timing.as_ref()?.incidents().first_resent_psn);
        resent.zip(self.psns).is_some_and(|(psn, own)| distance(psn, own.start) < NEARBY_PSNS)
    }

    /// Sequence NAKs and RNR NAKs, if the way back is in view.
    pub fn naks(&self) -> Option<(u64, u64)> {
        let mut parts = self.parts.iter().map(|flow| flow.received().and_then(Feedback::naks));
        parts.try_fold((0, 0), |sum, naks| naks.map(|naks| (sum.0 + naks.0, sum.1 + naks.1)))
    }

    /// Whether the answer to the highest request passed here.
    pub fn is_acknowledged(&self, answers: &Answers) -> bool {
        let last = self.parts[self.parts.len() - 1];
        let key = |own_qp| (last.key.interface, last.hosts(), own_qp);
        let answered = last.peer.and_then(|peer| answers.get(&key(peer.qp)));
        let covers = |(&psn, own): (&u32, Range)| distance(own.end, psn + 1) < NEARBY_PSNS;
        answered.zip(self.psns).is_some_and(covers)
    }

    pub fn lasted_ns(&self) -> Option<u64> {
        self.span.map(|(start, end)| end.saturating_sub(start))
    }

    /// The time from the end of one view to the start of the other; 0 if they overlap.
    pub fn apart_ns(&self, other: &Self) -> u64 {
        let apart = |(a, b): ((u64, u64), (u64, u64))| a.0.max(b.0).saturating_sub(a.1.min(b.1));
        self.span.zip(other.span).map_or(0, apart)
    }

    pub fn routers_to(&self, other: &Self) -> u8 {
        self.flow().last_hop.zip(other.flow().last_hop).map_or(0, |(a, b)| a.ttl.abs_diff(b.ttl))
    }

    /// Whether the two saw the same traffic, and not two parts of it or two runs of a job.
    pub fn shares_traffic_with(&self, other: &Self) -> bool {
        let is_elsewhere = self.place() != other.place();
        if !is_elsewhere && self.apart_ns(other) > SAME_RUN_NS {
            return false;
        }
        if let Some((a, b)) = self.psns.zip(other.psns) {
            return a.common(b).is_some();
        }
        let responses =
            self.flow().reading().last_response.zip(other.flow().reading().last_response);
        let distance = responses.map(|(a, b)| distance(a, b).min(distance(b, a)));
        let overlaps = self.span.zip(other.span).is_some_and(|(a, b)| a.0 < b.1 && b.0 < a.1);
        match distance {
            Some(0) => true,
            Some(distance) => overlaps || is_elsewhere && distance < NEARBY_PSNS,
            None => overlaps,
        }
    }

    /// `Less` if this point comes before `other`, by the strongest clue that tells them apart.
    pub fn order(&self, other: &Self) -> Option<(Ordering, Clue)> {
        let clues = [
            (self.by_ttl(other), Clue::Ttl),
            (self.by_direction(other), Clue::Direction),
            (self.by_ce_marks(other), Clue::CeMarks),
            (self.by_ack_delay(other), Clue::AckDelay),
            (self.by_time(other), Clue::Time),
        ];
        clues
            .into_iter()
            .find_map(|(order, clue)| Some((order.filter(|order| order.is_ne())?, clue)))
    }

    fn by_ttl(&self, other: &Self) -> Option<Ordering> {
        Some(other.flow().last_hop?.ttl.cmp(&self.flow().last_hop?.ttl))
    }

    fn by_direction(&self, other: &Self) -> Option<Ordering> {
        // Within one host a packet may just as well come in first and go out later.
        if self.flow().origin.file == other.flow().origin.file {
            return None;
        }
        let has_arrived =
            |view: &Self| Some(view.flow().key.scope.direction()? == Direction::Ingress);
        Some(has_arrived(self)?.cmp(&has_arrived(other)?))
    }

    /// Marks are only ever added, unless the ECN field is wiped.
    fn by_ce_marks(&self, other: &Self) -> Option<Ordering> {
        let both_ect = self.marking.is_ect? && other.marking.is_ect?;
        let is_marked = |view: &Self| view.sum(|flow| flow.counts().ce()) > 0;
        (both_ect && self.psns? == other.psns?).then(|| is_marked(self).cmp(&is_marked(other)))
    }

    /// The nearer the sender, the longer the wait for an ACK. Each is timed by one clock.
    fn by_ack_delay(&self, other: &Self) -> Option<Ordering> {
        let delay =
            |view: &Self| Some(view.flow().timing.as_ref()?.request_to_ack.percentiles()?.p50);
        let (own, others) = (delay(self)?, delay(other)?);
        let is_clear = own.max(others) > 2 * own.min(others);
        (is_clear && self.psns? == other.psns?).then(|| others.cmp(&own))
    }

    fn by_time(&self, other: &Self) -> Option<Ordering> {
        let (own, others) = (self.span?.0, other.span?.0);
        let is_same_packet = self.psns?.start == other.psns?.start;
        (is_same_packet && own.abs_diff(others) <= LONGEST_TRANSIT_NS).then(|| own.cmp(&others))
    }
}
