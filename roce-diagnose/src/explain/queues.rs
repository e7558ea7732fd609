//! Finds the switch queues that fill.

use std::collections::{BTreeSet, HashMap, HashSet};

use roce_model::text::listed;
use roce_model::timeline::{NodeId, PortId, Role};
use roce_model::{Cause, CauseId, Confidence, Metric, Place, Rocemark, fix};

use super::queue_causes::judge;
use super::{View, pauses, spread};
use crate::thresholds::{
    ANY_PAUSE, BUSY_LOAD, DEEP_QUEUE_BYTES, FEEDER_MARGIN, FEEDING_LOAD, FEW_MARKS,
    FEW_MARKS_WHEN_FULL, FULL_IN_BURSTS_LOAD, FULL_LOAD, HEAVY_MARKS, IDLE_BESIDE, MANY_MARKS,
    MARKS_BESIDE_AN_IDLE_LINK,
};

/// An egress queue that shows signs of filling.
pub struct Queue {
    pub port: PortId,
    pub load: f64,
    /// Their number and share. `None` if they are not counted.
    pub marks: Option<(u64, f64)>,
    /// The marks are those that the receiver saw, which any queue on the way may have made.
    pub is_inferred: bool,
    /// The neighbour's port that its switch pauses most for it.
    pub pauses: Option<PortId>,
}

impl Queue {
    pub fn share(&self) -> f64 {
        self.marks.map_or(0.0, |(_, share)| share)
    }

    pub fn is_full(&self) -> bool {
        self.load >= FULL_LOAD || self.share() >= HEAVY_MARKS || self.pauses.is_some()
    }
}

pub fn add(view: &View<'_>, causes: &mut Vec<Cause>) {
    let topology = view.topology;
    let origins = pause_origins(view);
    let mut queues: Vec<Queue> = view
        .switch_ports()
        .filter_map(|port| queue(view, port, origins.get(&port).copied()))
        .collect();
    let slow = causes.iter().filter(|cause| cause.id == CauseId::SlowLink);
    let slow: HashSet<PortId> = slow
        .filter_map(link_of)
        .flat_map(|link| [link, view.timeline.peer(link).unwrap_or(link)])
        .collect();
    for cause in causes.iter_mut().filter(|cause| cause.id == CauseId::SlowLink) {
        let ends = link_of(cause)
            .into_iter()
            .flat_map(|link| [Some(link), view.timeline.peer(link)])
            .flatten();
        cause.spread = ends
            .filter(|end| origins.contains_key(end))
            .flat_map(|end| spread::from(view, end))
            .collect();
    }

    let outlets = queues.iter().filter(|queue| {
        queue.is_full()
            && (slow.contains(&queue.port) || topology.host_behind(queue.port).is_some())
    });
    let mut explained = slow.clone();
    explained.extend(feeders(view, outlets));
    // Traffic that has been held up comes in bursts.
    let spread = causes.iter().flat_map(|cause| &cause.spread).chain(origins.values());
    let behind_pauses: HashSet<NodeId> =
        spread.filter_map(|&port| topology.next_node(port)).collect();
    queues.retain(|queue| {
        !explained.contains(&queue.port)
            && (queue.is_full() && queue.load >= FULL_IN_BURSTS_LOAD
                || queue.pauses.is_some()
                || !behind_pauses.contains(&topology.node(queue.port)))
    });
    queues.sort_by(|a, b| weight(b).total_cmp(&weight(a)));
    for queue in &queues {
        if explained.contains(&queue.port) {
            continue;
        }
        let mut cause = judge(view, queue);
        if cause.id == CauseId::Oversubscribed {
            let parallel = topology.parallel(queue.port);
            explained.extend(&parallel);
            if cause.spread.is_empty() && parallel.iter().any(|other| origins.contains_key(other)) {
                cause.spread = spread::from(view, queue.port);
            }
            if parallel.iter().any(|&other| view.speed(other) == Some(0.0)) {
                continue;
            }
        }
        causes.push(cause);
    }
    if causes.is_empty() {
        causes.extend(out_of_view(view));
    }
}

fn link_of(cause: &Cause) -> Option<PortId> {
    if let Place::Link(link) = cause.place { Some(link) } else { None }
}

/// The fullest queue of each switch at which pauses start, with the port that is paused most.
fn pause_origins(view: &View<'_>) -> HashMap<PortId, PortId> {
    let origin = |switch: NodeId| {
        let paused = pauses::starts_at(view, switch)?;
        // A port that is not counted may be paused, or fuller.
        let is_in_view = |port| view.paused(port).is_some() || view.timeline.peer(port).is_none();
        if !view.topology.ports_of(switch).all(is_in_view) {
            return None;
        }
        let fullness = |port: PortId| {
            (view.count(port, Metric::QueuePeakBytes), view.load(port).unwrap_or(0.0))
        };
        let mut ports: Vec<PortId> = view.topology.ports_of(switch).collect();
        ports.retain(|&port| {
            fullness(port).1 >= BUSY_LOAD || fullness(port).0 > Some(0) && fullness(port).1 > 0.0
        });
        let fullest = ports.into_iter().max_by(|a, b| {
            fullness(*a).0.cmp(&fullness(*b).0).then(fullness(*a).1.total_cmp(&fullness(*b).1))
        })?;
        // A few pauses that arrive can set many off, where buffers are small.
        let gets_pauses =
            view.topology.ports_of(switch).any(|port| view.pause_level(port) >= ANY_PAUSE);
        (!gets_pauses || view.load(fullest) >= Some(FULL_LOAD)).then_some((fullest, paused))
    };
    (0..view.timeline.nodes.len())
        .filter(|&node| view.timeline.nodes[node].role == Role::Switch)
        .filter_map(origin)
        .chain(view.switch_ports().filter_map(|port| unmarked_origin(view, port)))
        .collect()
}

/// A deep queue that is neither paused nor marking sets off pauses, whatever else its switch gets.
fn unmarked_origin(view: &View<'_>, port: PortId) -> Option<(PortId, PortId)> {
    let share = view.share_of_packets(port, view.rate(port, Metric::EcnMarked)?)?;
    let is_deep = view.count(port, Metric::QueuePeakBytes) >= Some(DEEP_QUEUE_BYTES);
    if !is_deep || share >= FEW_MARKS || view.load(port) < Some(FULL_LOAD) || view.is_paused(port) {
        return None;
    }
    let inputs = view.topology.inputs_of(view.topology.node(port));
    let worst = inputs.max_by(|a, b| view.pause_level(*a).total_cmp(&view.pause_level(*b)))?;
    view.is_paused(worst).then_some((port, worst))
}

fn queue(view: &View<'_>, port: PortId, pauses: Option<PortId>) -> Option<Queue> {
    if view.is_paused(port) && !pauses::hardly_holds_back(view, port) {
        return None;
    }
    let counted = |at: PortId, counter| {
        Some((
            view.count(at, counter)?,
            view.share_of_packets(port, view.rate(at, counter)?).unwrap_or(0.0),
        ))
    };
    let own = counted(port, Metric::EcnMarked);
    let at_receiver = || counted(view.topology.host_behind(port)?, Metric::CeReceived);
    let queue = Queue {
        port,
        load: view.load(port).unwrap_or(0.0),
        marks: own.or_else(at_receiver),
        is_inferred: own.is_none(),
        pauses,
    };
    let least = view.thresholds.min_marks;
    let is_marking = queue.marks.is_some_and(|(marks, share)| marks >= least && share >= FEW_MARKS);
    let is_dropping = view.count(port, Metric::TxDiscards) >= Some(least);
    let has_many = queue.marks.is_some_and(|(marks, _)| marks >= MANY_MARKS * least);
    let is_busy = has_many
        && (view.load(port).is_none_or(|load| load >= BUSY_LOAD)
            || queue.share() >= view.thresholds.congestion_ratio);
    let is_filling = if queue.is_inferred {
        queue.load >= FULL_LOAD && (is_marking || is_dropping || has_slowed_senders(view, port))
    } else {
        (is_marking || is_dropping) && (queue.is_full() || is_busy)
    };
    (is_filling || pauses.is_some() || is_lopsided(view, &queue)).then_some(queue)
}

/// A link that keeps marking beside an idle one. Its mean load is low if the job sends in bursts.
fn is_lopsided(view: &View<'_>, queue: &Queue) -> bool {
    if queue.is_inferred {
        return false;
    }
    let Some((marks, share)) = queue.marks else { return false };
    let few = if queue.load >= FULL_LOAD { FEW_MARKS_WHEN_FULL } else { FEW_MARKS };
    if marks < MARKS_BESIDE_AN_IDLE_LINK * view.thresholds.min_marks || share < few {
        return false;
    }
    let is_idle =
        |other: PortId| view.load(other).is_some_and(|load| load <= IDLE_BESIDE * queue.load);
    view.topology.host_behind(queue.port).is_none()
        && view.topology.parallel(queue.port).into_iter().any(is_idle)
}

/// Whether `port` is a leaf's uplink, and several hosts under it get CNPs.
fn has_slowed_senders(view: &View<'_>, port: PortId) -> bool {
    let inputs = view.topology.inputs_of(view.topology.node(port));
    let mut slowed = inputs
        .filter(|&host| view.count(host, Metric::CnpHandled) >= Some(view.thresholds.min_marks));
    view.topology.leads_up(port) && slowed.nth(1).is_some()
}

/// The queues on the way to `outlets` that fill only because their senders do not slow down at once.
fn feeders<'q>(view: &View<'_>, outlets: impl Iterator<Item = &'q Queue>) -> Vec<PortId> {
    let topology = view.topology;
    let marks = |port| view.count(port, Metric::EcnMarked).unwrap_or(0);
    let has_room = |port| view.load(port) < Some(FULL_LOAD);
    let inputs = |switch: NodeId, sent: Option<f64>| {
        let carries_no_more = move |port| view.sent(port) <= sent.map(|sent| FEEDER_MARGIN * sent);
        topology
            .inputs_of(switch)
            .filter(move |&it| !view.timeline.is_host(it) && carries_no_more(it))
    };
    let mut found = Vec::new();
    // A spine has many inputs, so they are gone through once: for the busiest outlet below it.
    let mut above: HashMap<NodeId, Option<f64>> = HashMap::new();
    for outlet in outlets {
        let sent = view.sent(outlet.port);
        let near = inputs(topology.node(outlet.port), sent);
        for port in near.filter(|&port| has_room(port) || marks(port) < marks(outlet.port)) {
            found.push(port);
            if !topology.leads_up(port) && view.load(port) > Some(FEEDING_LOAD) {
                let most = above.entry(topology.node(port)).or_default();
                *most = if sent > *most { sent } else { *most };
            }
        }
    }
    let further = above.into_iter().flat_map(|(switch, sent)| inputs(switch, sent));
    found.extend(further.filter(|&port| has_room(port)));
    found
}

pub fn weight(queue: &Queue) -> f64 {
    (queue.load.min(1.0) + 5.0 * queue.share().min(0.1)) / 1.5
}

/// Hosts see marks that no queue in view has made.
fn out_of_view(view: &View<'_>) -> Option<Cause> {
    let topology = view.topology;
    let is_marked = |host: PortId, counter, link: PortId| {
        let share = view.rate(host, counter).and_then(|rate| view.share_of_packets(link, rate));
        view.count(host, counter) >= Some(MANY_MARKS * view.thresholds.min_marks)
            && share.is_none_or(|share| share >= FEW_MARKS)
    };
    let senders: Vec<PortId> =
        view.timeline.hosts().filter(|&host| is_marked(host, Metric::CnpHandled, host)).collect();
    let receivers = view.timeline.hosts().filter_map(|host| {
        view.timeline.peer(host).filter(|&edge| is_marked(host, Metric::CeReceived, edge))
    });
    let receivers: Vec<PortId> = receivers.collect();
    let leaves: BTreeSet<NodeId> =
        senders.iter().filter_map(|&host| topology.next_node(host)).collect();
    let mut suspects: Vec<PortId> = leaves
        .iter()
        .flat_map(|&leaf| topology.uplinks(leaf))
        .chain(receivers.iter().copied())
        .collect();
    let has_no_topology = suspects.is_empty();
    suspects.retain(|&port| view.count(port, Metric::EcnMarked).is_none());
    if !view.transfers.is_empty() || suspects.is_empty() && (!has_no_topology || senders.is_empty())
    {
        return None;
    }
    let mut signs = Vec::new();
    if !senders.is_empty() {
        signs.push(format!(
            "CNPs slow {}",
            listed(senders.iter().map(|&host| view.timeline.label(host)), 3)
        ));
    }
    if !receivers.is_empty() {
        let hosts = receivers
            .iter()
            .filter_map(|&edge| view.timeline.peer(edge))
            .map(|host| view.timeline.label(host));
        signs.push(format!("marks arrive at {}", listed(hosts, 3)));
    }
    let message = format!("{}, and the queue that marks is out of view.", signs.join("; "));
    let cause = Cause::new(CauseId::Congestion, Place::Unknown, Confidence::Possible, message)
        .undecided(suspects.into_iter().map(Place::Link), "The ECN marks of the switches' queues. On SONiC, `counterpoll wredqueue enable` counts them.")
        .fix(fix!["Give ", Rocemark::Why, " the switches' counters, or a short capture from a receiver."]);
    Some(cause)
}
