//! Finds the switch queues that fill, and says why each does.

use std::collections::{BTreeSet, HashMap, HashSet};

use roce_model::fabric::{Counter, Ecn, NodeId, PortId, Role};
use roce_model::text::{count, listed, percent};
use roce_model::{Cause, CauseId, Confidence, Place};

use super::{View, pauses};

/// DCQCN keeps a link that it throttles at about this load or above.
const FULL: f64 = 0.75;
/// A link that marks this share is full in bursts, whatever its mean load is.
const HEAVY_MARKS: f64 = 0.05;
/// Steady DCQCN marks about half a per cent. Below this, a queue hardly marks.
pub const FEW_MARKS: f64 = 0.002;
/// Passing collisions are worth a word from this load on.
const BUSY: f64 = 0.4;
/// A parallel link has room if its load is lower by this much.
const ROOM: f64 = 0.25;

/// An egress queue that shows signs of filling.
struct Queue {
    port: PortId,
    load: f64,
    /// Their number and share. `None` if they are not counted.
    marks: Option<(u64, f64)>,
    /// The marks are those that the receiver saw, which any queue on the way may have made.
    is_inferred: bool,
    /// The neighbour's port that its switch pauses most for it.
    pauses: Option<PortId>,
}

impl Queue {
    fn share(&self) -> f64 {
        self.marks.map_or(0.0, |(_, share)| share)
    }

    fn is_full(&self) -> bool {
        self.load >= FULL || self.share() >= HEAVY_MARKS || self.pauses.is_some()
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
        .flat_map(|link| [link, view.fabric.peer(link).unwrap_or(link)])
        .collect();
    for cause in causes.iter_mut().filter(|cause| cause.id == CauseId::SlowLink) {
        let ends = link_of(cause)
            .into_iter()
            .flat_map(|link| [Some(link), view.fabric.peer(link)])
            .flatten();
        cause.spread = ends
            .filter(|end| origins.contains_key(end))
            .flat_map(|end| pauses::spread_from(view, end))
            .collect();
    }

    let outlets = queues.iter().filter(|queue| {
        queue.is_full()
            && (slow.contains(&queue.port) || topology.host_behind(queue.port).is_some())
    });
    let mut explained = slow.clone();
    for outlet in outlets {
        explained.extend(feeders(view, outlet));
    }
    // Traffic that has been held up comes in bursts.
    let spread = causes.iter().flat_map(|cause| &cause.spread).chain(origins.values());
    let shaken: HashSet<NodeId> = spread.filter_map(|&port| topology.next_node(port)).collect();
    queues.retain(|queue| {
        !explained.contains(&queue.port)
            && (queue.is_full() || !shaken.contains(&topology.node(queue.port)))
    });
    queues.sort_by(|a, b| weight(b).total_cmp(&weight(a)));
    for queue in &queues {
        if explained.contains(&queue.port) {
            continue;
        }
        let cause = judge(view, queue);
        if cause.id == CauseId::Oversubscribed {
            let parallel = topology.parallel(queue.port);
            explained.extend(&parallel);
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
        let is_in_view = |port| view.paused(port).is_some() || view.fabric.peer(port).is_none();
        if !view.topology.ports_of(switch).all(is_in_view) {
            return None;
        }
        let fullness = |port: PortId| {
            (view.count(port, Counter::QueuePeakBytes), view.load(port).unwrap_or(0.0))
        };
        let mut ports: Vec<PortId> = view.topology.ports_of(switch).collect();
        ports.retain(|&port| {
            fullness(port).1 >= BUSY || fullness(port).0 > Some(0) && fullness(port).1 > 0.0
        });
        let fullest = ports.into_iter().max_by(|a, b| {
            fullness(*a).0.cmp(&fullness(*b).0).then(fullness(*a).1.total_cmp(&fullness(*b).1))
        })?;
        // A few pauses that arrive can set many off, where buffers are small.
        let gets_pauses = view
            .topology
            .ports_of(switch)
            .any(|port| view.pause_level(port) >= pauses::TRACE / 4.0);
        (!gets_pauses || view.load(fullest) >= Some(FULL)).then_some((fullest, paused))
    };
    (0..view.fabric.nodes.len())
        .filter(|&node| view.fabric.nodes[node].role == Role::Switch)
        .filter_map(origin)
        .collect()
}

fn queue(view: &View<'_>, port: PortId, pauses: Option<PortId>) -> Option<Queue> {
    if view.is_paused(port) {
        return None;
    }
    let counted = |at: PortId, counter| {
        Some((
            view.count(at, counter)?,
            view.share_of_packets(port, view.rate(at, counter)?).unwrap_or(0.0),
        ))
    };
    let own = counted(port, Counter::EcnMarked);
    let at_receiver = || counted(view.topology.host_behind(port)?, Counter::CeReceived);
    let queue = Queue {
        port,
        load: view.load(port).unwrap_or(0.0),
        marks: own.or_else(at_receiver),
        is_inferred: own.is_none(),
        pauses,
    };
    let least = view.thresholds.min_marks;
    let is_marking = queue.marks.is_some_and(|(marks, share)| marks >= least && share >= FEW_MARKS);
    let is_dropping = view.count(port, Counter::TxDiscards) >= Some(least);
    let has_many = queue.marks.is_some_and(|(marks, _)| marks >= 10 * least);
    let is_busy =
        has_many && (queue.load >= BUSY || queue.share() >= view.thresholds.congestion_ratio);
    let is_filling = if queue.is_inferred {
        queue.load >= FULL && (is_marking || is_dropping || has_slowed_senders(view, port))
    } else {
        (is_marking || is_dropping) && (queue.is_full() || is_busy)
    };
    (is_filling || pauses.is_some()).then_some(queue)
}

/// Whether `port` is a leaf's uplink, and several hosts under it get CNPs.
fn has_slowed_senders(view: &View<'_>, port: PortId) -> bool {
    let inputs = view.topology.inputs_of(view.topology.node(port));
    let mut slowed = inputs
        .filter(|&host| view.count(host, Counter::CnpHandled) >= Some(view.thresholds.min_marks));
    view.topology.leads_up(port) && slowed.nth(1).is_some()
}

/// The queues on the way to `outlet` that fill only because its senders do not slow down at once.
fn feeders(view: &View<'_>, outlet: &Queue) -> Vec<PortId> {
    let topology = view.topology;
    let marks = |port| view.count(port, Counter::EcnMarked).unwrap_or(0);
    let is_feeder = |port: &PortId| {
        let carries_no_more = view.sent(*port) <= view.sent(outlet.port).map(|sent| 1.25 * sent);
        !view.fabric.is_host(*port)
            && carries_no_more
            && (view.load(*port) < Some(FULL) || marks(*port) < marks(outlet.port))
    };
    let mut found: Vec<PortId> =
        topology.inputs_of(topology.node(outlet.port)).filter(is_feeder).collect();
    let from_above = found
        .iter()
        .copied()
        .filter(|&port| !topology.leads_up(port) && view.load(port) > Some(0.1));
    let further: Vec<PortId> =
        from_above.flat_map(|port| topology.inputs_of(topology.node(port))).collect();
    found.extend(
        further.into_iter().filter(|&port| is_feeder(&port) && view.load(port) < Some(FULL)),
    );
    found
}

fn weight(queue: &Queue) -> f64 {
    (queue.load.min(1.0) + 5.0 * queue.share().min(0.1)) / 1.5
}

fn judge(view: &View<'_>, queue: &Queue) -> Cause {
    let port = queue.port;
    let settings = &view.fabric.ports[port].settings;
    let hardly_marks = queue.marks.map_or(settings.ecn == Some(Ecn::Off), |(_, share)| {
        share < view.thresholds.congestion_ratio
    });
    let mut cause = if settings.is_lossless == Some(false) && view.has(port, Counter::TxDiscards) {
        let message = format!(
            "{} drops RoCE when its queue fills, as PFC is off for that priority there.",
            view.fabric.label(port)
        );
        Cause::new(CauseId::Mismarked, Place::Link(port), Confidence::Likely, message).fix(
            "Run `rocemark check switch` on its configuration, and make the priority lossless.",
        )
    } else if let Some(paused) = queue.pauses
        && hardly_marks
    {
        too_late(view, queue, paused)
    } else if let Some(host) = view.topology.host_behind(port) {
        incast(view, queue, host)
    } else {
        between_switches(view, queue)
    };
    if !queue.is_full() {
        cause.confidence = Confidence::Possible;
    }
    if queue.pauses.is_some() {
        cause.spread = pauses::spread_from(view, port);
    }
    cause.evidence.splice(..0, evidence(view, queue));
    cause.weight(weight(queue))
}

fn evidence(view: &View<'_>, queue: &Queue) -> Vec<String> {
    let port = queue.port;
    let mut evidence = vec![format!("{} sends {}", view.fabric.label(port), view.load_words(port))];
    evidence.push(match queue.marks {
        Some((_, share)) if queue.is_inferred => {
            format!("{} of its packets arrive marked", percent(share))
        }
        Some((_, share)) => format!("it marks {} of its packets", percent(share)),
        None => "its marks are not counted".into(),
    });
    if let Some(peak @ 1..) = view.count(port, Counter::QueuePeakBytes) {
        evidence.push(format!("its queue reached {} kB", peak / 1000));
    }
    if let Some(drops @ 1..) = view.count(port, Counter::TxDiscards) {
        evidence.push(format!("it dropped {}", count(drops, "packet")));
    }
    evidence
}

fn too_late(view: &View<'_>, queue: &Queue, paused: PortId) -> Cause {
    let port = queue.port;
    let is_measured =
        !queue.is_inferred && queue.load >= FULL && view.has(port, Counter::QueuePeakBytes);
    let confidence = if is_measured { Confidence::Sure } else { Confidence::Likely };
    let message = format!(
        "The queue of {} fills until PFC fires, with hardly a mark, and its switch pauses {} {}.",
        view.fabric.link_label(port),
        view.fabric.label(paused),
        view.pause_words(paused)
    );
    let cause = Cause::new(CauseId::EcnTooLate, Place::Link(port), confidence, message);
    match view.fabric.ports[port].settings.ecn {
        Some(Ecn::Off) => cause
            .evidence(["its configuration has no ECN for that queue".into()])
            .fix("Give the queue a WRED profile that marks: see `rocemark render sonic`."),
        Some(Ecn::From(bytes)) => cause
            .evidence([format!("it is set to mark from {} kB on", bytes / 1000)])
            .fix(LOWER_ECN),
        None => cause.fix(LOWER_ECN),
    }
}

pub const LOWER_ECN: &str = "Lower the queue's ECN thresholds to well below PFC's, and see that the job's packets are ECN-capable.";
pub const SPREAD_SENDERS: &str = "Stagger the senders, or use a ring or tree collective.";
pub const MORE_PATHS: &str = "Use more queue pairs for each peer (NCCL_IB_QPS_PER_CONNECTION), hash on the queue pair, or turn adaptive routing on.";
pub const MORE_UPLINKS: &str =
    "Place the job's ranks so that less traffic leaves this switch, or add uplinks.";

fn incast(view: &View<'_>, queue: &Queue, host: PortId) -> Cause {
    let is_plain = !queue.is_inferred
        && queue.load >= FULL
        && queue.share() >= HEAVY_MARKS
        && view.paused(queue.port).is_some();
    let confidence = if is_plain { Confidence::Sure } else { Confidence::Likely };
    let message = format!(
        "Together, the senders to {} exceed its link, and queue at {}.",
        view.fabric.label(host),
        view.fabric.label(queue.port)
    );
    Cause::new(CauseId::Incast, Place::Link(queue.port), confidence, message).fix(SPREAD_SENDERS)
}

fn between_switches(view: &View<'_>, queue: &Queue) -> Cause {
    let port = queue.port;
    let (name, place) = (view.fabric.link_label(port), Place::Link(port));
    if view.fabric.peer(port).is_none() {
        let cause = Cause::new(
            CauseId::Congestion,
            place,
            Confidence::Possible,
            format!("The queue of {} fills.", view.fabric.label(port)),
        );
        return cause
            .undecided([], "Its LLDP neighbour: a host means incast, and a switch a collision.")
            .fix("Give `rocemark why` the links too.");
    }
    let mut others = view.topology.parallel(port);
    others.retain(|&other| other != port && view.speed(other) != Some(0.0));
    let loads: Vec<(PortId, f64)> =
        others.iter().filter_map(|&other| Some((other, view.load(other)?))).collect();
    let confidence = if queue.is_inferred { Confidence::Possible } else { Confidence::Likely };
    // One that marks too was full for a part of the time.
    let has_room = |other: PortId, load: f64| {
        let marks = view.count(other, Counter::EcnMarked) >= Some(10 * view.thresholds.min_marks);
        load <= queue.load / 2.0 || load <= queue.load - ROOM && !marks
    };
    match loads.iter().min_by(|a, b| a.1.total_cmp(&b.1)) {
        Some(&(idlest, load)) if has_room(idlest, load) => {
            let message =
                format!("Flows collide on {name}, while {} has room.", view.fabric.label(idlest));
            let evidence =
                format!("{} sends {}", view.fabric.label(idlest), view.load_words(idlest));
            Cause::new(CauseId::EcmpCollision, place, confidence, message)
                .evidence([evidence])
                .fix(MORE_PATHS)
        }
        _ if loads.len() == others.len() => {
            let beside = if others.is_empty() {
                "there is no other".into()
            } else {
                format!("so is each of the {} beside it", count(others.len(), "link"))
            };
            Cause::new(
                CauseId::Oversubscribed,
                place,
                confidence,
                format!("{name} is full, and {beside}."),
            )
            .fix(MORE_UPLINKS)
        }
        _ => Cause::new(
            CauseId::EcmpCollision,
            place,
            Confidence::Possible,
            format!("Flows queue at {name}."),
        )
        .undecided(
            [],
            "The bytes that the links beside it send: if they are full too, it is oversubscribed.",
        )
        .fix(MORE_PATHS),
    }
}

/// Hosts see marks that no queue in view has made.
fn out_of_view(view: &View<'_>) -> Option<Cause> {
    let topology = view.topology;
    let is_marked = |host: PortId, counter, link: PortId| {
        let share = view.rate(host, counter).and_then(|rate| view.share_of_packets(link, rate));
        view.count(host, counter) >= Some(10 * view.thresholds.min_marks)
            && share.is_none_or(|share| share >= FEW_MARKS)
    };
    let senders: Vec<PortId> =
        view.fabric.hosts().filter(|&host| is_marked(host, Counter::CnpHandled, host)).collect();
    let receivers = view.fabric.hosts().filter_map(|host| {
        view.fabric.peer(host).filter(|&edge| is_marked(host, Counter::CeReceived, edge))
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
    suspects.retain(|&port| view.count(port, Counter::EcnMarked).is_none());
    if !view.transfers.is_empty() || suspects.is_empty() && (!has_no_topology || senders.is_empty())
    {
        return None;
    }
    let mut signs = Vec::new();
    if !senders.is_empty() {
        signs.push(format!(
            "CNPs slow {}",
            listed(senders.iter().map(|&host| view.fabric.label(host)), 3)
        ));
    }
    if !receivers.is_empty() {
        let hosts = receivers
            .iter()
            .filter_map(|&edge| view.fabric.peer(edge))
            .map(|host| view.fabric.label(host));
        signs.push(format!("marks arrive at {}", listed(hosts, 3)));
    }
    let message = format!("{}, and the queue that marks is out of view.", signs.join("; "));
    let cause = Cause::new(CauseId::Congestion, Place::Unknown, Confidence::Possible, message)
        .undecided(suspects.into_iter().map(Place::Link), "The ECN marks of the switches' queues. On SONiC, `counterpoll wredqueue enable` counts them.")
        .fix("Give `rocemark why` the switches' counters, or a short capture from a receiver.");
    Some(cause)
}
