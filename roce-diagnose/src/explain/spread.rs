//! Follows pauses from a queue to all the ports that wait for it.

use std::collections::{HashMap, HashSet};

use roce_model::timeline::{NodeId, PortId};

use super::{MOST_IN_FULL, View};
use crate::thresholds::PASSED_ON_PAUSE;

/// The ports that pauses have been followed to.
#[derive(Default)]
pub struct Reached {
    ports: HashSet<PortId>,
    /// How often a switch's inputs were looked at, for a port that leads up and for one that does not.
    visits: HashMap<(NodeId, bool), u8>,
}

/// The origins of one slice, which come the worst first.
#[derive(Default)]
pub struct Origins {
    count: usize,
    /// Beyond [`MOST_IN_FULL`] origins, a port on a further switch goes to the first that reaches it.
    of_the_rest: Reached,
}

/// The paused ports that wait, hop by hop, for the queue of `origin`.
pub fn from(view: &View<'_>, origin: PortId) -> Vec<PortId> {
    let mut origins = view.origins.borrow_mut();
    origins.count += 1;
    if origins.count <= MOST_IN_FULL {
        return Reached::default().follow(view, origin);
    }
    let mut ports: Vec<PortId> = waiting_for(view, origin).collect();
    let near: HashSet<PortId> = ports.iter().copied().collect();
    let all = origins.of_the_rest.follow(view, origin);
    ports.extend(all.into_iter().filter(|port| !near.contains(port)));
    ports
}

fn waiting_for(view: &View<'_>, port: PortId) -> impl Iterator<Item = PortId> {
    let topology = view.topology;
    let inputs = (!view.timeline.is_host(port)).then(|| topology.inputs_of(topology.node(port)));
    inputs.into_iter().flatten().filter(move |&input| {
        // Traffic does not turn back, nor go up again once it has come down.
        let can_feed = Some(input) != view.timeline.peer(port)
            && (topology.leads_up(input) || !topology.leads_up(port));
        can_feed && view.pause_level(input) >= PASSED_ON_PAUSE
    })
}

impl Reached {
    /// Those that wait for `origin`, and were not reached before.
    pub fn follow(&mut self, view: &View<'_>, origin: PortId) -> Vec<PortId> {
        let is_new = self.ports.insert(origin);
        let mut reached = Vec::from_iter(is_new.then_some(origin));
        let mut next = 0;
        while let Some(&port) = reached.get(next) {
            next += 1;
            let way = (view.topology.node(port), view.topology.leads_up(port));
            let visits = self.visits.entry(way).or_default();
            // Each leaves out only its own way back, so two such ports find all that any can.
            if *visits < 2 {
                *visits += 1;
                reached.extend(waiting_for(view, port).filter(|&input| self.ports.insert(input)));
            }
        }
        reached.split_off(is_new.into())
    }
}
