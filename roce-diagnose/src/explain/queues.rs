//! Finds the switch queues that fill.

use std::collections::{HashMap, HashSet};

use roce_model::baseline::{Measure, median};
use roce_model::flows::Signal;
use roce_model::timeline::{NodeId, PortId, Role};
use roce_model::{Cause, CauseId, Metric, Place};

use super::queue_causes::judge;
use super::{View, pauses, spread};
use crate::thresholds::{
    ANY_PAUSE, BUSY_LOAD, DEEP_QUEUE_BYTES, FEEDER_MARGIN, FEEDING_LOAD, FEW_MARKS,
    FEW_MARKS_WHEN_FULL, FULL_IN_BURSTS_LOAD, FULL_LOAD, FULLER, HEAVY_MARKS, IDLE_LOAD,
    MANY_MARKS, MOSTLY, OVERRUN_MARKS,
};
use crate::usual;

/// What makes a queue's marks more than the control loop at work.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Harm {
    /// Its switch holds other ports back for it.
    Pauses,
    /// Its link is full, or most of its packets are marked.
    Standing,
    /// Its link stays fuller than those beside it.
    Lopsided,
    /// Throughput fell as its marks rose.
    Fall,
    /// It marks far more than its like, and whether its receiver pauses it is not counted.
    Unseen,
}

/// An egress queue that fills, and does harm.
pub struct Queue {
    pub port: PortId,
    pub load: f64,
    /// Their number and share. `None` if they are not counted.
    pub marks: Option<(u64, f64)>,
    /// The marks are those that the receiver saw, which any queue on the way may have made.
    pub is_inferred: bool,
    /// The neighbour's port that its switch pauses most for it.
    pub pauses: Option<PortId>,
    pub harm: Harm,
}

impl Queue {
    pub fn share(&self) -> f64 {
        self.marks.map_or(0.0, |(_, share)| share)
    }
}

pub fn add(view: &View<'_>, causes: &mut Vec<Cause>) {
    let topology = view.topology;
    let origins = pause_origins(view);
    let is_oversubscribed = is_oversubscribed(view);
    let mut queues: Vec<Queue> = view
        .switch_ports()
        .filter_map(|port| queue(view, port, origins.get(&port).copied(), is_oversubscribed))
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

    let outlets = queues
        .iter()
        .filter(|queue| slow.contains(&queue.port) || topology.host_behind(queue.port).is_some());
    let mut explained = slow.clone();
    explained.extend(feeders(view, outlets));
    // Traffic that has been held up comes in bursts.
    let spread = causes.iter().flat_map(|cause| &cause.spread).chain(origins.values());
    let behind_pauses: HashSet<NodeId> =
        spread.filter_map(|&port| topology.next_node(port)).collect();
    queues.retain(|queue| {
        !explained.contains(&queue.port)
            && (matches!(queue.harm, Harm::Standing | Harm::Lopsided)
                && queue.load >= FULL_IN_BURSTS_LOAD
                || queue.pauses.is_some()
                || !behind_pauses.contains(&topology.node(queue.port)))
    });
    queues.sort_by(|a, b| weight(b).total_cmp(&weight(a)));
    // One fall has one cause.
    let mut is_fall_explained =
        !view.has_open_fall(causes) || queues.iter().any(|queue| queue.harm != Harm::Fall);
    for queue in &queues {
        if explained.contains(&queue.port) || queue.harm == Harm::Fall && is_fall_explained {
            continue;
        }
        is_fall_explained = true;
        let mut cause = judge(view, queue);
        let parallel = topology.parallel(queue.port);
        if cause.id == CauseId::Oversubscribed {
            explained.extend(&parallel);
            if cause.spread.is_empty() && parallel.iter().any(|other| origins.contains_key(other)) {
                cause.spread = spread::from(view, queue.port);
            }
        }
        // These take the flows of a link that is down.
        let is_down = |&other: &PortId| view.speed(other) == Some(0.0);
        let is_shared = matches!(cause.id, CauseId::Oversubscribed | CauseId::EcmpCollision);
        if !(is_shared && parallel.iter().any(is_down)) {
            causes.push(cause);
        }
    }
}

/// Whether the uplinks of several switches, and most of all, are nearly full. Then that is how the
/// fabric was built to run.
fn is_oversubscribed(view: &View<'_>) -> bool {
    let is_uplink = |&port: &PortId| view.topology.leads_up(port) && !view.is_a_burst(port);
    let loads =
        view.switch_ports().filter(is_uplink).filter_map(|port| Some((port, view.load(port)?)));
    let (full, rest): (Vec<_>, Vec<_>) = loads
        .filter(|(_, load)| *load >= IDLE_LOAD)
        .partition(|(_, load)| *load >= MOSTLY * FULL_LOAD);
    let switches: HashSet<NodeId> =
        full.iter().map(|(port, _)| view.topology.node(*port)).collect();
    switches.len() > 1 && full.len() > rest.len()
}

/// Whether a link is full, or busy for much longer than the hosts' links are.
fn is_bottleneck(view: &View<'_>, port: PortId) -> bool {
    let outlasts =
        |load| !view.is_a_burst(port) && view.duty().is_some_and(|it| load >= FULLER * it);
    view.load(port).is_some_and(|load| load >= FULL_LOAD || outlasts(load))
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
            let is_bottleneck = !view.is_a_burst(port) && is_bottleneck(view, port);
            let depth = view.count(port, Metric::QueuePeakBytes);
            ((is_bottleneck && depth != Some(0), depth), view.load(port).unwrap_or(0.0))
        };
        let mut ports: Vec<PortId> = view.topology.ports_of(switch).collect();
        ports.retain(|&port| {
            let ((is_bottleneck, depth), load) = fullness(port);
            is_bottleneck || load >= BUSY_LOAD || depth > Some(0) && load > 0.0
        });
        let fullest = ports.into_iter().max_by(|a, b| {
            fullness(*a).0.cmp(&fullness(*b).0).then(fullness(*a).1.total_cmp(&fullness(*b).1))
        })?;
        // In a burst, a few pauses that arrive can set many off. Over seconds, a few always arrive.
        let may_pass_on = |port| {
            view.is_paused(port) || view.is_a_burst(port) && view.pause_level(port) >= ANY_PAUSE
        };
        let gets_pauses = view.topology.ports_of(switch).any(may_pass_on);
        (!gets_pauses || is_bottleneck(view, fullest)).then_some((fullest, paused))
    };
    (0..view.timeline.nodes.len())
        .filter(|&node| view.timeline.nodes[node].role == Role::Switch)
        .filter_map(origin)
        .chain(view.switch_ports().filter_map(|port| unmarked_origin(view, port)))
        .collect()
}

/// A deep queue that is neither paused nor marking sets off pauses, whatever else its switch gets.
fn unmarked_origin(view: &View<'_>, port: PortId) -> Option<(PortId, PortId)> {
    let share = view.marks_share(port)?;
    let is_deep = view.count(port, Metric::QueuePeakBytes) >= Some(DEEP_QUEUE_BYTES);
    if !is_deep || share >= FEW_MARKS || view.load(port) < Some(FULL_LOAD) || view.is_paused(port) {
        return None;
    }
    let inputs = view.topology.inputs_of(view.topology.node(port));
    let worst = inputs.max_by(|a, b| view.pause_level(*a).total_cmp(&view.pause_level(*b)))?;
    view.is_paused(worst).then_some((port, worst))
}

fn queue(
    view: &View<'_>,
    port: PortId,
    pauses: Option<PortId>,
    is_oversubscribed: bool,
) -> Option<Queue> {
    if view.is_paused(port) {
        return None;
    }
    let counted =
        |at, counter| Some((view.count(at, counter)?, view.marks_share(at).unwrap_or(0.0)));
    let own = counted(port, Metric::EcnMarked);
    let at_receiver = || counted(view.topology.host_behind(port)?, Metric::CeReceived);
    let mut queue = Queue {
        port,
        load: view.load(port).unwrap_or(0.0),
        marks: own.or_else(at_receiver),
        is_inferred: own.is_none(),
        pauses,
        harm: Harm::Pauses,
    };
    queue.harm = if pauses.is_some() {
        Harm::Pauses
    } else if is_standing(view, &queue, is_oversubscribed) {
        Harm::Standing
    } else if is_lopsided(view, &queue) {
        Harm::Lopsided
    } else if may_be_paused(view, &queue) {
        Harm::Unseen
    } else {
        view.rise_with_a_fall(port, Signal::Ce).map(|_| Harm::Fall)?
    };
    Some(queue)
}

fn is_standing(view: &View<'_>, queue: &Queue, is_oversubscribed: bool) -> bool {
    let (port, least) = (queue.port, view.thresholds.min_marks);
    let is_marking = queue.marks.is_some_and(|(marks, share)| marks >= least && share >= FEW_MARKS);
    let is_lossy = view.timeline.ports[port].settings.is_lossless == Some(false);
    let is_dropping = is_lossy && view.count(port, Metric::TxDiscards) >= Some(least);
    let is_full = queue.load >= FULL_LOAD;
    let Some(host) = view.topology.host_behind(port) else {
        let is_pressed = is_marking || queue.is_inferred && has_slowed_senders(view, port);
        return is_dropping
            || is_full && is_pressed && !is_oversubscribed && !has_one_feeder(view, port);
    };
    if view.is_a_burst(port) {
        return is_dropping || is_full && is_marking;
    }
    // One sender alone fills a link that is slower than its own.
    let is_slower =
        view.speed(port) < view.baseline(host).of_like(Measure::Speed).map(|it| FULL_LOAD * it);
    let heavy = if is_slower { 2.0 * HEAVY_MARKS } else { HEAVY_MARKS };
    // Without DCQCN, a queue that is in use stands above its threshold as a matter of course.
    let is_answered = view.count(host, Metric::CnpSent) != Some(0);
    // In bursts, it is full for as long as a job waits for it.
    let is_funnel =
        || is_bottleneck(view, port) && view.sent(port) >= view.sent(host).map(|it| FULLER * it);
    let is_overrun = queue.share() >= OVERRUN_MARKS
        || is_full && queue.share() >= heavy
        || queue.share() >= 2.0 * HEAVY_MARKS && is_funnel();
    is_dropping || !queue.is_inferred && is_marking && is_answered && is_overrun
}

fn may_be_paused(view: &View<'_>, queue: &Queue) -> bool {
    let Some(host) = view.topology.host_behind(queue.port) else { return false };
    let baseline = view.baseline(queue.port);
    let is_counted_elsewhere = baseline.of_like(Measure::Paused).is_some()
        || view.baseline(host).of_like(Measure::Pausing).is_some();
    view.paused(queue.port).is_none()
        && is_counted_elsewhere
        && !queue.is_inferred
        && queue.share() >= HEAVY_MARKS
        && usual::stands_out(queue.share(), baseline.of_like(Measure::Marks))
}

/// What a link between switches carries, by the clock of the lower switch. That one counts all the
/// parallel links at the same moments.
pub fn shared_load(view: &View<'_>, port: PortId) -> Option<f64> {
    let at_lower_end = || {
        let lower = view.timeline.peer(port).filter(|&peer| view.topology.leads_up(peer))?;
        Some(8.0 * view.rate(lower, Metric::RxBytes)? / view.speed(port).filter(|it| *it > 0.0)?)
    };
    at_lower_end().or_else(|| view.load(port))
}

/// Whether one host under a leaf moves nearly all that its uplink `port` does, as the writer of a
/// checkpoint may. One flow collides with nothing.
fn has_one_feeder(view: &View<'_>, port: PortId) -> bool {
    let topology = view.topology;
    let edges = topology.ports_of(topology.node(topology.lower_end(port)));
    let links = edges.filter_map(|edge| {
        let host = topology.host_behind(edge)?;
        Some(if topology.leads_up(port) { host } else { edge })
    });
    let mut rates: Vec<f64> = links.filter_map(|link| view.sent(link)).collect();
    rates.sort_by(|a, b| b.total_cmp(a));
    let [most, next, ..] = rates[..] else { return false };
    !view.is_a_burst(port) && most >= FULLER * next && view.sent(port) <= Some(FEEDER_MARGIN * most)
}

/// A link that marks, is fuller than those beside it, and is busy for longer than the hosts are.
fn is_lopsided(view: &View<'_>, queue: &Queue) -> bool {
    let (topology, port) = (view.topology, queue.port);
    let few = if queue.load >= FULL_LOAD { FEW_MARKS_WHEN_FULL } else { FEW_MARKS };
    let is_marking = || match queue.marks {
        Some((marks, share)) => marks >= MANY_MARKS * view.thresholds.min_marks && share >= few,
        None => has_slowed_senders(view, port),
    };
    if topology.host_behind(port).is_some() || !is_marking() {
        return false;
    }
    if view.is_a_burst(port) && queue.load < FULL_LOAD {
        return false;
    }
    let Some(load) = shared_load(view, port) else { return false };
    let others = topology.parallel(port).into_iter().filter(|&other| other != port);
    let beside = median(others.filter_map(|other| shared_load(view, other)));
    let below = topology.inputs_of(topology.node(topology.lower_end(port)));
    let hosts = below.filter(|&it| view.timeline.is_host(it) && view.levels[it].is_in_use());
    let duty = median(hosts.filter_map(|host| view.levels[host].load())).or(view.duty());
    let outlasts_hosts = load >= FULL_LOAD || duty.is_none_or(|duty| load >= FEEDER_MARGIN * duty);
    outlasts_hosts
        && !has_one_feeder(view, port)
        && beside.is_some_and(|beside| load >= FULLER * beside)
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
