//! Who feeds a cause, and who else suffers from it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use roce_model::text::{count, listed};
use roce_model::timeline::{PortId, Role};
use roce_model::{Cause, CauseId, Entity, Metric, Place, Span};

use super::{Transfer, View, fit, host_marks, loss};
use crate::thresholds::{HARMFUL_SHARE, IDLE_DELAY_PERCENTILE, MINOR_FLOW, QUEUED_DELAY};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// Victims are looked for in the whole fabric.
    Far,
    /// Only at the cause's own link or switch, and where its pauses were followed to.
    Near,
}

/// Where no flow is in view, the senders that CNPs throttle feed the incast, if there is only one.
pub fn name_throttled(view: &View<'_>, causes: &mut [Cause]) {
    let mut incasts = causes.iter_mut().filter(|cause| cause.id == CauseId::Incast);
    if let (Some(only), None, []) = (incasts.next(), incasts.next(), &view.transfers[..]) {
        only.culprits = hosts(view, host_marks::throttled(view).into_iter());
    }
}

pub fn describe(view: &View<'_>, cause: &mut Cause, reach: Reach) {
    if cause.culprits.is_empty() {
        cause.culprits = culprits(view, cause);
    }
    if matches!(cause.id, CauseId::LossyLink | CauseId::LinkDown) && cause.victims.is_empty() {
        cause.victims = losers(view, cause, reach);
    }
    if !cause.spread.is_empty() || cause.id == CauseId::EcnTooLate {
        follow_pauses(view, cause, reach);
    }
    if matches!(cause.id, CauseId::SlowReceiver | CauseId::SlowLink) {
        cause.senders = std::mem::take(&mut cause.culprits);
    }
}

fn follow_pauses(view: &View<'_>, cause: &mut Cause, reach: Reach) {
    // Where the switches between are not counted, the pauses show again at the hosts.
    let is_cut_off = |host: &PortId| {
        let mut uplinks = view
            .topology
            .next_node(*host)
            .into_iter()
            .flat_map(|leaf| view.topology.uplinks(leaf))
            .peekable();
        view.is_paused(*host)
            && (uplinks.peek().is_none() || uplinks.any(|port| view.paused(port).is_none()))
    };
    if reach == Reach::Far {
        let known: BTreeSet<PortId> = cause.spread.iter().copied().collect();
        let cut_off = view.timeline.hosts().filter(is_cut_off);
        cause.spread.extend(cut_off.filter(|host| !known.contains(host)));
    }
    cause.victims = held_back(view, cause, reach);
    if cause.id != CauseId::PauseStorm {
        cause.message += &spread_in_words(view, cause);
    }
}

/// The ports whose queue it is.
fn bottleneck(view: &View<'_>, cause: &Cause) -> Vec<PortId> {
    match (cause.id, cause.place) {
        (CauseId::SlowReceiver, Place::Port(host)) => Vec::from_iter(view.timeline.peer(host)),
        (CauseId::SlowLink, Place::Link(link)) => {
            let ends = [link, view.timeline.peer(link).unwrap_or(link)];
            ends.into_iter()
                .filter(|&end| view.load(end).is_none_or(|load| load > HARMFUL_SHARE))
                .collect()
        }
        (CauseId::Oversubscribed, Place::Link(link)) => view.topology.parallel(link),
        (id, Place::Link(link)) if id.is_congestion() || id == CauseId::EcnTooLate => vec![link],
        _ => Vec::new(),
    }
}

fn culprits(view: &View<'_>, cause: &Cause) -> Vec<Entity> {
    let links = bottleneck(view, cause);
    let is_at_a_host = links
        .iter()
        .any(|&link| view.timeline.is_host(link) || view.topology.host_behind(link).is_some());
    // Between switches, ECMP hides which flows took this link. CE marks are taken as the sign,
    // unless the fault is that ECN marks too late.
    let is_there = |transfer: &&Transfer| {
        is_at_a_host || transfer.marks > 0 || cause.id == CauseId::EcnTooLate
    };
    let flows: Vec<&Transfer> = view.transfers_over(&links).into_iter().filter(is_there).collect();
    let largest = flows.iter().map(|transfer| transfer.packets).max().unwrap_or(0);
    let large =
        flows.into_iter().filter(|transfer| transfer.packets as f64 >= MINOR_FLOW * largest as f64);
    let mut culprits: Vec<Entity> = large.map(Transfer::entity).collect();
    if view.transfers.is_empty()
        && let [uplink, ..] = links[..]
        && view.topology.leads_up(uplink)
    {
        let senders = view.topology.inputs_of(view.topology.node(uplink));
        culprits = hosts(
            view,
            senders.filter(|&host| {
                view.count(host, Metric::CnpHandled) >= Some(view.thresholds.min_marks)
            }),
        );
    }
    culprits
}

fn hosts(view: &View<'_>, ports: impl Iterator<Item = PortId>) -> Vec<Entity> {
    let nodes: BTreeSet<_> = ports
        .filter(|&port| view.timeline.is_host(port))
        .map(|port| view.topology.node(port))
        .collect();
    nodes.into_iter().map(|node| Entity::node(&view.timeline.nodes[node].name)).collect()
}

fn losers(view: &View<'_>, cause: &Cause, reach: Reach) -> Vec<Entity> {
    let Place::Link(link) = cause.place else { return Vec::new() };
    if view.transfers.is_empty() {
        let lower = view.topology.lower_end(link);
        let mut ports: Vec<PortId> = match reach {
            Reach::Far => view.timeline.hosts().collect(),
            Reach::Near if view.timeline.is_host(lower) => vec![lower],
            Reach::Near => view.topology.inputs_of(view.topology.node(lower)).collect(),
        };
        let signs = [Metric::NakReceived, Metric::ImpliedNaks, Metric::AckTimeouts];
        let has_resent = |host| {
            loss::at_host(view, host).is_some() && signs.iter().any(|&sign| view.has(host, sign))
        };
        ports.retain(|&host| has_resent(host) && loss::may_harm(view, link, host));
        return hosts(view, ports.into_iter());
    }
    let over = view.transfers_over(&[link, view.timeline.peer(link).unwrap_or(link)]);
    let is_harmed = |transfer: &&Transfer| {
        transfer.has_loss() && fit::is_then(view.span(link), Some(transfer.span))
    };
    over.into_iter().filter(is_harmed).map(Transfer::entity).collect()
}

fn held_back(view: &View<'_>, cause: &Cause, reach: Reach) -> Vec<Entity> {
    if view.transfers.is_empty() {
        let mut held =
            hosts(view, cause.spread.iter().copied().filter(|&port| view.is_paused(port)));
        let culprits: BTreeSet<&Entity> = cause.culprits.iter().collect();
        held.retain(|host| cause.id != CauseId::Incast || !culprits.contains(host));
        return held;
    }
    let harmful: BTreeSet<PortId> = cause
        .spread
        .iter()
        .copied()
        .filter(|&port| view.pause_level(port) >= HARMFUL_SHARE)
        .collect();
    let mut crosses = view.topology.crossing(harmful.iter().copied());
    let culprits: BTreeSet<&Entity> = cause.culprits.iter().collect();
    let is_culprit = |transfer: &Transfer| culprits.contains(&transfer.entity());
    if reach == Reach::Near {
        let stopped: Vec<PortId> =
            harmful.iter().copied().filter(|&port| view.timeline.is_host(port)).collect();
        let held = view.transfers_over(&stopped).into_iter();
        return held.filter(|transfer| !is_culprit(transfer)).map(Transfer::entity).collect();
    }
    let unchecked: BTreeSet<_> = view
        .transfers
        .iter()
        .filter(|transfer| cause.id == CauseId::EcnTooLate && is_culprit(transfer))
        .map(|transfer| transfer.src)
        .collect();
    let queued = Queued::among(view);
    let mut is_victim = |transfer: &Transfer| {
        let is_stopped =
            view.timeline.port_at(transfer.src).is_some_and(|host| harmful.contains(&host));

        // Its ACKs are in the same priority. And a culprit that no mark slows crowds its own NIC.
        let may_wait = crosses(transfer.src, transfer.dst) || crosses(transfer.dst, transfer.src);
        is_stopped || queued.has(transfer) && may_wait || unchecked.contains(&transfer.src)
    };
    let others = || view.transfers.iter().copied().filter(|transfer| !is_culprit(transfer));
    let (held, rest): (Vec<&Transfer>, Vec<&Transfer>) =
        others().partition(|transfer| is_victim(transfer));
    // What was held back arrives in bursts, and the flows to the same receiver queue behind it.
    let mut bursts: BTreeMap<IpAddr, Span> = BTreeMap::new();
    for transfer in held.iter().filter(|transfer| transfer.marks > 0) {
        bursts
            .entry(transfer.dst)
            .and_modify(|span| *span = span.join(transfer.span))
            .or_insert(transfer.span);
    }
    let is_behind = |transfer: &&Transfer| {
        queued.has(transfer)
            && bursts.get(&transfer.dst).is_some_and(|span| span.overlaps(transfer.span))
    };
    held.into_iter().chain(rest.into_iter().filter(is_behind)).map(Transfer::entity).collect()
}

/// Tells the flows that have waited in some queue.
struct Queued<'a> {
    view: &'a View<'a>,
    /// The time for an ACK on the idle fabric: between leaves, and under one.
    idle: [f64; 2],
}

impl<'a> Queued<'a> {
    fn among(view: &'a View<'a>) -> Self {
        let mut queued = Self { view, idle: [f64::INFINITY; 2] };
        let mut usual = [Vec::new(), Vec::new()];
        for transfer in &view.transfers {
            usual[queued.kind_of(transfer)].extend(transfer.delays.map(|(usual, _)| usual));
        }
        for (idle, mut usual) in
            queued.idle.iter_mut().zip(usual).filter(|(_, usual)| !usual.is_empty())
        {
            usual.sort_by(f64::total_cmp);
            *idle = usual[usual.len() * IDLE_DELAY_PERCENTILE / 100];
        }
        queued
    }

    fn kind_of(&self, transfer: &Transfer) -> usize {
        usize::from(
            self.view.topology.leaf_of(transfer.src) == self.view.topology.leaf_of(transfer.dst),
        )
    }

    fn has(&self, transfer: &Transfer) -> bool {
        transfer.marks > 0
            || transfer.delays.is_some_and(|(_, longest)| {
                longest > QUEUED_DELAY * self.idle[self.kind_of(transfer)]
            })
    }
}

/// " The pauses spread through spine0 to leaf0, and slow 3 other flows."
fn spread_in_words(view: &View<'_>, cause: &Cause) -> String {
    let origin = bottleneck(view, cause).first().map(|&port| view.topology.node(port));
    let mut seen = BTreeSet::from_iter(origin);
    let nodes =
        cause.spread.iter().map(|&port| view.topology.node(port)).filter(|node| seen.insert(*node));
    let named = nodes.map(|node| &view.timeline.nodes[node]).filter(|node| !node.name.is_empty());
    let (hosts, switches): (Vec<_>, Vec<_>) = named.partition(|node| node.role == Role::Host);
    let hosts = listed(hosts.iter().map(|node| &node.name), 3);
    let switches = listed(switches.iter().map(|node| &node.name), 3);
    let way = match (switches.is_empty(), hosts.is_empty()) {
        (true, true) => return String::new(),
        (true, false) => format!("reach {hosts}"),
        (false, true) => format!("spread to {switches}"),
        (false, false) => format!("spread through {switches} to {hosts}"),
    };
    match cause.victims.len() {
        flows @ 1.. if !view.transfers.is_empty() => {
            format!(" The pauses {way}, and slow {}.", count(flows, "other flow"))
        }
        _ => format!(" The pauses {way}."),
    }
}
