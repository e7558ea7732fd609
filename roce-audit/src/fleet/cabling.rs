//! Finds the ports that are plugged into another rail's switch.
//!
//! No plan of the cabling is needed: the nodes that share a switch are a group, and within it a
//! rail goes either to that switch or elsewhere.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use roce_model::text::count;
use roce_model::{Finding, Rocemark, Status, fix};

use super::compare::LatestSnapshots;
use super::facts::{Fact, SWITCH};
use crate::kinds;

/// How many times as many nodes must do otherwise.
const MAJORITY: usize = 3;
/// Of one node. The work grows with the square of it.
const MOST_CABLES: usize = 64;

/// Of the nodes on a switch, those that have a rail there and those that have it elsewhere.
#[derive(Default)]
struct RailCensus {
    here: usize,
    elsewhere: usize,
}

pub fn check(facts: &[Rc<Fact>], latest: &LatestSnapshots<'_>) -> Vec<Finding> {
    let cables_of = |numbers: &[u32]| -> Vec<&Fact> {
        let all = numbers.iter().map(|&number| &*facts[number as usize]);
        all.filter(|fact| fact.setting == SWITCH).take(MOST_CABLES).collect()
    };
    let nodes: Vec<(&str, Vec<&Fact>)> =
        latest.nodes().map(|(name, node)| (name, cables_of(&node.facts))).collect();
    let mut votes: HashMap<(&str, &str), RailCensus> = HashMap::new();
    for cable in nodes.iter().flat_map(|(_, cables)| cables) {
        votes.entry((&cable.value, &cable.rail)).or_default().here += 1;
    }
    for (_, cables) in &nodes {
        let switches: BTreeSet<&str> = cables.iter().map(|cable| &*cable.value).collect();
        for switch in switches {
            for cable in cables.iter().filter(|cable| &*cable.value != switch) {
                votes.entry((switch, &cable.rail)).and_modify(|votes| votes.elsewhere += 1);
            }
        }
    }
    let mut owners: HashMap<&str, usize> = HashMap::new();
    for cable in nodes.iter().flat_map(|(_, cables)| cables) {
        *owners.entry(&cable.rail).or_default() += 1;
    }
    let mut findings = Vec::new();
    for (host, cables) in &nodes {
        // A rail that hardly any node has shows that this node's devices are numbered otherwise.
        if cables.iter().any(|cable| owners[&*cable.rail] * (MAJORITY + 1) <= nodes.len()) {
            continue;
        }
        for Fact { rail, value: switch, .. } in cables {
            let RailCensus { here, elsewhere } = votes[&(&**switch, &**rail)];
            if elsewhere < MAJORITY * here {
                continue;
            }
            let others = count(elsewhere, "other node");
            let message =
                format!("it goes to {switch}; {others} on that switch have this rail on another");
            let finding =
                Finding::new(kinds::MISCABLED, Status::Warn, format!("{host}: {rail}"), message)
                    .nodes([host])
                    .cause("its traffic to the same rail of its neighbours crosses the spines")
                    .fix(fix![
                        "move the cable; ",
                        Rocemark::Nic,
                        " there shows each port's switch and port"
                    ]);
            findings.push(finding);
        }
    }
    findings
}
