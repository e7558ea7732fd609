//! What the pairs that fail their probes have in common.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use roce_model::baseline::median;
use roce_model::policy::Policy;
use roce_model::probe::Path;
use roce_model::text::count;
use roce_model::{Cause, CauseId, Confidence, Entity, Finding, Kind, Place, Status, Window};

use super::{Topology, loss};
use crate::detect::{ecn_cleared, path_loss, path_mtu, remarked, unreachable};
use crate::probed::Shows;
use crate::thresholds::{
    FAILING_PEERS_PERCENT, MOST_CHANCE, MOST_CHANCE_AMONG_PAIRS, PEERS_FAIL_AT_MOST,
};

const CAUSES: [(&Kind, CauseId, &str); 5] = [
    (unreachable::KIND, CauseId::DeadPeer, "get no answer"),
    (path_loss::KIND, CauseId::LossyLink, "are lost"),
    (path_mtu::KIND, CauseId::PathMtu, "are lost if they are large"),
    (remarked::KIND, CauseId::Remarked, "arrive with another DSCP"),
    (ecn_cleared::KIND, CauseId::Remarked, "lose their ECN field"),
];

/// One direction between two ports that was probed, and what the detectors find in it.
struct Probed {
    src: IpAddr,
    dst: IpAddr,
    findings: Vec<Finding>,
}

fn directions(paths: &[Path], policy: &Policy) -> Vec<Probed> {
    let mut grouped: BTreeMap<_, Vec<&Path>> = BTreeMap::new();
    paths.iter().for_each(|path| grouped.entry((path.src, path.dst)).or_default().push(path));
    let judge = |((src, dst), probed)| {
        let findings = crate::findings(&Window { probed, ..Window::default() }, policy);
        Probed { src, dst, findings }
    };
    grouped.into_iter().map(judge).collect()
}

/// One direction that fails in one way.
#[derive(Clone, Copy)]
struct Failure<'a> {
    pair: &'a Probed,
    finding: &'a Finding,
}

impl<'a> Failure<'a> {
    fn hop(self) -> Option<&'a str> {
        self.finding.subjects.iter().find_map(|entity| match entity {
            Entity::Node { node } => Some(node.as_str()),
            _ => None,
        })
    }
}

pub fn add(topology: &Topology<'_>, policy: &Policy, causes: &mut Vec<Cause>) {
    let timeline = topology.timeline;
    let probed = directions(&timeline.probed, policy);
    for (kind, id, what) in CAUSES {
        let is_it = |finding: &&Finding| finding.kind == kind && finding.status == Status::Fail;
        let all = probed.iter();
        let mut failures: Vec<Failure<'_>> = all
            .filter_map(|pair| Some(Failure { pair, finding: pair.findings.iter().find(is_it)? }))
            .collect();
        let mut found = |place, confidence, common: String, failures: &[Failure<'_>]| {
            let message =
                format!("Probes {what} in {}{common}.", count(failures.len(), "direction"));
            let first = failures[0].finding;
            let mut cause = Cause::new(id, place, confidence, message)
                .weight(0.5)
                .evidence([format!("{}: {}", first.subject, first.message)])
                .fix(first.fix.clone().unwrap_or_default());
            cause.victims = failures
                .iter()
                .map(|failure| Entity::path(failure.pair.src, failure.pair.dst))
                .collect();
            if place == Place::Unknown {
                let pairs =
                    failures.iter().map(|failure| (failure.pair.src, failure.pair.dst)).collect();
                let (links, _) = loss::common_links(topology, &pairs, |_| true);
                cause = cause.undecided(
                    links.into_iter().map(Place::Link),
                    "Probes between more pairs, or the links.",
                );
            }
            match causes
                .iter_mut()
                .find(|known| known.id == id && known.place == place && place != Place::Unknown)
            {
                Some(known) => known.evidence.append(&mut cause.evidence),
                None => causes.push(cause),
            }
        };

        let mut by_hop: BTreeMap<&str, Vec<Failure<'_>>> = BTreeMap::new();
        for failure in &failures {
            if let Some(hop) = failure.hop() {
                by_hop.entry(hop).or_default().push(*failure);
            }
        }
        failures.retain(|failure| failure.hop().is_none());
        let shows = if kind == path_loss::KIND { Shows::ByChance } else { Shows::Always };
        let at_ends = bad_ends(&probed, &mut failures, shows);
        let unplaced = failures.len();
        for (hop, own) in by_hop {
            if shows == Shows::ByChance && may_be_chance(own.len(), unplaced) {
                failures.extend(own);
                continue;
            }
            let place = timeline.node_named(hop).map_or(Place::Unknown, Place::Node);
            found(place, Confidence::Likely, format!(", on the paths that cross {hop}"), &own);
        }
        for (address, own) in at_ends {
            let place = timeline.port_at(address).map_or(Place::Unknown, Place::Port);
            found(
                place,
                Confidence::Likely,
                format!(", all at {}", timeline.label_of(address)),
                &own,
            );
        }
        if failures.is_empty() {
            continue;
        }
        let pairs: BTreeSet<_> =
            failures.iter().map(|failure| (failure.pair.src, failure.pair.dst)).collect();
        match loss::common_links(topology, &pairs, |_| true) {
            (links, votes) if links.len() == 1 && votes > 1 && votes == pairs.len() => {
                let common = format!(", which share {}", timeline.link_label(links[0]));
                found(Place::Link(links[0]), Confidence::Possible, common, &failures);
            }
            _ => found(Place::Unknown, Confidence::Possible, String::new(), &failures),
        }
    }
}

/// Where all directions lose a little, a few of them share a router by chance. This is whether so
/// many that have `named` one are too few, beside the `others` that name none.
fn may_be_chance(named: usize, others: usize) -> bool {
    let ways_to_choose = (1..=named).map(|nth| (others + nth) as f64 / nth as f64);
    let log_chance: f64 = ways_to_choose.map(|ways| (ways * MOST_CHANCE).ln()).sum();
    log_chance > MOST_CHANCE_AMONG_PAIRS.ln()
}

/// Takes out the failures of each port that fails with several peers, and with nearly all of them.
fn bad_ends<'a>(
    probed: &[Probed],
    failures: &mut Vec<Failure<'a>>,
    shows: Shows,
) -> Vec<(IpAddr, Vec<Failure<'a>>)> {
    let peers = |pairs: &mut dyn Iterator<Item = &Probed>| {
        let mut peers: BTreeMap<IpAddr, BTreeSet<IpAddr>> = BTreeMap::new();
        for pair in pairs {
            peers.entry(pair.src).or_default().insert(pair.dst);
            peers.entry(pair.dst).or_default().insert(pair.src);
        }
        peers
    };
    let all = peers(&mut probed.iter());
    let bad = peers(&mut failures.iter().map(|failure| failure.pair));
    let fails_with_most =
        |address: &IpAddr| 100 * bad[address].len() >= FAILING_PEERS_PERCENT * all[address].len();
    // If its peers fail with all of theirs too, it is the fabric between them.
    let has_witnesses =
        |address: &IpAddr| bad[address].iter().filter(|peer| !fails_with_most(peer)).count() >= 2;
    // Where half of all pairs lose enough to fail, some ports fail with most peers by chance.
    let stands_out = |address: &IpAddr| {
        let share_without = |peer: &IpAddr| {
            let others =
                |peers: &BTreeSet<IpAddr>| peers.len() - usize::from(peers.contains(address));
            bad.get(peer).map_or(0, others) as f64 / others(&all[peer]).max(1) as f64
        };
        shows == Shows::Always
            || median(all[address].iter().map(share_without)) <= Some(PEERS_FAIL_AT_MOST)
    };
    let suspects: BTreeSet<IpAddr> = bad
        .keys()
        .copied()
        .filter(fails_with_most)
        .filter(has_witnesses)
        .filter(stands_out)
        .collect();
    let mut own: BTreeMap<IpAddr, Vec<Failure<'a>>> = BTreeMap::new();
    failures.retain(|failure| {
        let suspect =
            [failure.pair.src, failure.pair.dst].into_iter().find(|end| suspects.contains(end));
        if let Some(address) = suspect {
            own.entry(address).or_default().push(*failure);
        }
        suspect.is_none()
    });
    own.into_iter().collect()
}
