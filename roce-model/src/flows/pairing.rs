//! Joins the two directions of a connection.
//!
//! A packet names only its destination's queue pair, so a CNP or NAK does not say which flow it is
//! about. The evidence is tried from the strongest down, and only a unique answer counts.

use std::collections::BTreeMap;
use std::net::IpAddr;

use foldhash::{HashMap, HashMapExt};
use roce_common::key::{FlowKey, Scope};
use roce_common::packet::opcode;
use roce_common::table::PSN_MASK;

use super::psn::distance;
use super::{Connections, Evidence, Feedback, Flow, Peer, Source};

/// A response is taken to answer one of this many latest requests.
const RESPONSE_WINDOW: u32 = 1 << 16;
/// How far responses may lead: a READ's use up PSNs, and live counters are not read at one instant.
const RESPONSE_LEAD: u32 = 1 << 12;
/// With more candidates near a PSN than this, it tells nothing.
const MAX_CANDIDATES: usize = 64;
const MAX_ROUNDS: usize = 8;

/// The flows to one queue pair from one host, wherever they were seen.
#[derive(Clone, Copy, Debug)]
struct End {
    qp: u32,
    /// Whether it runs from the lower address to the higher.
    is_upward: bool,
    port: Option<u16>,
    requests: Option<(u32, u32)>,
    last_response: Option<u32>,
    lead: u32,
    peer: Option<Peer>,
}

impl End {
    fn of(flow: &Flow, connections: &Connections) -> Self {
        let (src, dst) = flow.hosts();
        let has_sequence = flow.sampling.is_none();
        let answers_reads =
            flow.opcode().is_some_and(|code| opcode::is_response(code) && code < opcode::ACK);
        Self {
            qp: flow.key.id,
            is_upward: src < dst,
            port: flow.src_port().filter(|&port| port != 0),
            requests: flow.reading.requests.filter(|_| has_sequence),
            last_response: flow.reading.last_response.filter(|_| has_sequence),
            lead: if answers_reads || flow.origin.source == Source::Bpf {
                RESPONSE_LEAD
            } else {
                0
            },
            peer: connections.sender((src, dst, flow.key.id)),
        }
    }

    /// Whether this end's last response can answer a request of `requester`. `None` without both.
    fn answers(&self, requester: &Self) -> Option<bool> {
        let ((first, next), response) = requester.requests.zip(self.last_response)?;
        let sent = distance(first, next).min(RESPONSE_WINDOW);
        // A sequence NAK names the PSN that is expected, which may be the very next.
        Some(distance(response, next.wrapping_add(self.lead)) <= sent + self.lead)
    }
}

/// The sender's queue pair for each of `flows`.
pub fn pair_queue_pairs(flows: &[&Flow], connections: &Connections) -> Vec<Option<Peer>> {
    let mut groups: HashMap<(IpAddr, IpAddr, Option<u32>), Vec<usize>> = HashMap::new();
    for (at, flow) in flows.iter().enumerate().filter(|(_, flow)| flow.is_connected()) {
        let (src, dst) = flow.hosts();
        groups.entry((src.min(dst), src.max(dst), flow.key.scope.vni())).or_default().push(at);
    }
    let mut peers = vec![None; flows.len()];
    for mut group in groups.into_values() {
        let identity = |&at: &usize| (flows[at].hosts().0, flows[at].key.id);
        // Of several sightings of one flow, the fullest speaks for all.
        group.sort_unstable_by_key(|at| (identity(at), u64::MAX - flows[*at].packets()));
        let sightings: Vec<&[usize]> = group.chunk_by(|a, b| identity(a) == identity(b)).collect();
        let mut ends: Vec<End> =
            sightings.iter().map(|seen| End::of(flows[seen[0]], connections)).collect();
        pair_ends(&mut ends);
        for (seen, end) in sightings.iter().zip(&ends) {
            seen.iter().for_each(|&at| peers[at] = end.peer);
        }
    }
    peers
}

/// Pairs the ends between two hosts.
fn pair_ends(ends: &mut [End]) {
    mirror_known(ends);
    if ends.iter().all(|end| end.peer.is_some())
        || ends.iter().all(|end| end.is_upward == ends[0].is_upward)
    {
        return;
    }
    let mut by_port: HashMap<u16, Vec<usize>> = HashMap::new();
    for (at, end) in ends.iter().enumerate() {
        if let Some(port) = end.port {
            by_port.entry(port).or_default().push(at);
        }
    }
    by_port.retain(|_, sharing| {
        sharing.iter().any(|&at| ends[at].is_upward != ends[sharing[0]].is_upward)
    });

    let everyone: Vec<usize> = (0..ends.len()).collect();
    // Most NICs use one port for both directions. Where one is shared, PSNs may not overrule it.
    let fits_ports = |a: &End, b: &End| {
        a.port == b.port
            || [a, b].iter().all(|end| end.port.is_none_or(|port| !by_port.contains_key(&port)))
    };
    pair_by_psn(ends, &everyone, &fits_ports);
    for sharing in by_port.values() {
        if let [a, b] = sharing[..] {
            let is_refuted = ends[a].answers(&ends[b]) == Some(false)
                && ends[b].answers(&ends[a]) != Some(true)
                || ends[b].answers(&ends[a]) == Some(false)
                    && ends[a].answers(&ends[b]) != Some(true);
            if !is_refuted {
                join(ends, a, b, Evidence::SourcePort);
            }
        } else {
            pair_by_psn(ends, sharing, &|_, _| true);
        }
    }
}

/// What is known of one direction holds for the other.
fn mirror_known(ends: &mut [End]) {
    let known = ends.iter().filter_map(|end| {
        let peer = end.peer?;
        Some(((!end.is_upward, peer.qp), Peer { qp: end.qp, ..peer }))
    });
    let known: HashMap<(bool, u32), Peer> = known.collect();
    for end in ends.iter_mut().filter(|end| end.peer.is_none()) {
        end.peer = known.get(&(end.is_upward, end.qp)).copied();
    }
}

/// Pairs each responder that can answer only one requester, if no other such responder claims it.
fn pair_by_psn(ends: &mut [End], among: &[usize], fits: &dyn Fn(&End, &End) -> bool) {
    for _ in 0..MAX_ROUNDS {
        let free = || among.iter().copied().filter(|&at| ends[at].peer.is_none());
        let mut requesters: Vec<(bool, u32, usize)> =
            free().filter_map(|at| Some((ends[at].is_upward, ends[at].requests?.1, at))).collect();
        requesters.sort_unstable();
        let mut claims: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        for responder in free() {
            if let Some(requester) = only_requester(ends, &ends[responder], &requesters) {
                claims.entry(requester).or_default().push(responder);
            }
        }
        let mut has_joined = false;
        for (requester, responders) in claims {
            if let [responder] = responders[..]
                && fits(&ends[requester], &ends[responder])
            {
                has_joined |= join(ends, requester, responder, Evidence::AckPsn);
            }
        }
        if !has_joined {
            return;
        }
    }
}

fn only_requester(
    ends: &[End],
    responder: &End,
    requesters: &[(bool, u32, usize)],
) -> Option<usize> {
    let (upward, downward) = {
        let (down, up) =
            requesters.split_at(requesters.partition_point(|(is_upward, ..)| !is_upward));
        (up, down)
    };
    let opposite = if responder.is_upward { downward } else { upward };
    let lowest = responder.last_response?.wrapping_sub(responder.lead) & PSN_MASK;
    let (before, after) =
        opposite.split_at(opposite.partition_point(|(_, next, _)| *next < lowest));
    let is_near = |next: u32| distance(lowest, next) <= RESPONSE_WINDOW + responder.lead;
    let mut found = None;
    for (tried, &(_, _, at)) in
        after.iter().chain(before).take_while(|(_, next, _)| is_near(*next)).enumerate()
    {
        let is_answered = responder.answers(&ends[at]) == Some(true);
        if tried == MAX_CANDIDATES || (is_answered && found.replace(at).is_some()) {
            return None;
        }
    }
    found
}

fn join(ends: &mut [End], a: usize, b: usize, evidence: Evidence) -> bool {
    let are_free = ends[a].peer.is_none() && ends[b].peer.is_none();
    if are_free {
        ends[a].peer = Some(Peer { qp: ends[b].qp, evidence });
        ends[b].peer = Some(Peer { qp: ends[a].qp, evidence });
    }
    are_free
}

/// For each flow, the position of its opposite direction: on the same interface if it is there,
/// and otherwise where most of it was seen.
pub fn link_directions(flows: &[Flow]) -> Vec<Option<usize>> {
    let path =
        |key: &FlowKey, (src, dst), id| (src, dst, id, key.scope.has(Scope::TCP), key.scope.vni());
    let wanted = |flow: &Flow| {
        let id = if flow.is_roce() { flow.peer?.qp } else { flow.key.id.rotate_left(16) };
        let (src, dst) = flow.hosts();
        Some(path(&flow.key, (dst, src), id))
    };
    let mut best = HashMap::new();
    for (at, flow) in
        flows.iter().enumerate().filter(|(_, flow)| !flow.is_roce() || flow.peer.is_some())
    {
        for interface in [Some(flow.key.interface), None] {
            let held =
                best.entry((path(&flow.key, flow.hosts(), flow.key.id), interface)).or_insert(at);
            if flows[*held].packets() < flow.packets() {
                *held = at;
            }
        }
    }
    let opposite = |flow: &Flow| {
        let wanted = wanted(flow)?;
        best.get(&(wanted, Some(flow.key.interface))).or_else(|| best.get(&(wanted, None))).copied()
    };
    flows.iter().map(opposite).collect()
}

impl Flow {
    /// Takes from the opposite direction what it tells about this one.
    pub fn learn(flows: &mut [Self], at: usize, opposite: Option<usize>) {
        let opposite = opposite.map(|opposite| &flows[opposite]);
        let (received, negotiated) =
            (opposite.and_then(Self::carried), opposite.and_then(Self::negotiation));
        let flow = &mut flows[at];
        flow.received = received.or(flow.received);
        flow.tcp_ecn = flow.negotiation().or(negotiated).or(flow.tcp_ecn);
    }
}

/// Feedback that belongs to some flow from `src` to `dst`, with no telling which.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unpaired {
    pub src: IpAddr,
    pub dst: IpAddr,
    pub feedback: Feedback,
}

pub fn unpaired<'a>(flows: impl IntoIterator<Item = &'a Flow>) -> Vec<Unpaired> {
    let mut fullest: BTreeMap<(IpAddr, IpAddr, u32), Feedback> = BTreeMap::new();
    for flow in flows.into_iter().filter(|flow| flow.peer.is_none()) {
        if let Some(carried) = flow.carried().filter(|carried| !carried.is_empty()) {
            let (receiver, sender) = flow.hosts();
            let seen = fullest.entry((sender, receiver, flow.key.id)).or_default();
            *seen = seen.combine(carried, u64::max);
        }
    }
    let mut pairs: Vec<Unpaired> = Vec::new();
    for ((src, dst, _), feedback) in fullest {
        match pairs.last_mut().filter(|pair| (pair.src, pair.dst) == (src, dst)) {
            Some(pair) => pair.feedback = pair.feedback.combine(feedback, u64::saturating_add),
            None => pairs.push(Unpaired { src, dst, feedback }),
        }
    }
    pairs
}
