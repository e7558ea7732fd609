//! Loss that no link in view owns up to: what do the flows that suffer it have in common?

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::net::IpAddr;

use roce_model::baseline::Measure;
use roce_model::text::{count, listed};
use roce_model::timeline::PortId;
use roce_model::{Cause, CauseId, Confidence, Entity, Fix, Metric, Place, Rocemark, Span, fix};

use super::{Topology, Transfer, View, drops, fit};
use crate::detect::{loss, qp_failed};

/// More pairs than this add nothing to a vote.
const MOST_PAIRS: usize = 256;

const READ_ERRORS: &str = "The CRC errors and discards of these links.";

/// How a host's own counters show loss.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HostLoss {
    /// Later packets arrived.
    SequenceErrors,
    /// Nothing came back.
    Timeouts,
}

/// By what the detectors have found at `host`.
pub fn at_host(view: &View<'_>, host: PortId) -> Option<HostLoss> {
    let signs = |kind| view.finding(host, kind)?.evidence.as_ref();
    let has = |kind, metric| signs(kind).and_then(|signs| signs.get(metric)) > Some(0);
    if signs(loss::KIND).is_some_and(loss::has_sequence_errors) {
        return Some(HostLoss::SequenceErrors);
    }
    let has_timeouts =
        has(loss::KIND, Metric::AckTimeouts) || has(qp_failed::KIND, Metric::RetriesExceeded);
    has_timeouts.then_some(HostLoss::Timeouts)
}

/// Whether a broken `link` can be where `host` loses packets, as far as counters tell.
pub fn may_harm(view: &View<'_>, link: PortId, host: PortId) -> bool {
    let topology = view.topology;
    let is_its_own = topology.ends(link).any(|end| end == host);
    let is_on_a_way =
        || !topology.are_apart(link, host) && topology.was_in_use(link, view.span(host));
    fit::is_then(view.span(link), view.span(host)) && (is_its_own || is_on_a_way())
}

pub fn add(view: &View<'_>, causes: &mut Vec<Cause>) {
    let topology = view.topology;
    let link_of = |cause: &Cause| {
        let link = cause.place.port()?;
        let loses =
            matches!(cause.id, CauseId::LossyLink | CauseId::LinkDown | CauseId::PauseDeadlock);
        (loses || view.finding(link, loss::KIND).is_some() && view.has(link, Metric::TxDiscards))
            .then_some(link)
    };
    let broken: Vec<PortId> = causes.iter().filter_map(link_of).collect();
    // A flow crosses its hosts' links for sure, and of the others only those that carry traffic.
    let flow_times = Span::merged(view.transfers.iter().map(|it| it.span).collect(), 0.0);
    let may_be_crossed = |link: &PortId| {
        let is_at_host = topology.ends(*link).any(|end| view.timeline.is_host(end));
        fit::is_among(view.span(*link), &flow_times)
            && (is_at_host || topology.was_in_use(*link, view.span(*link)))
    };
    let crossed = broken.iter().copied().filter(may_be_crossed);
    let mut crosses = topology.crossing(crossed.flat_map(|link| topology.ends(link)));
    let suffering = view
        .transfers
        .iter()
        .copied()
        .filter(|transfer| transfer.has_loss() && !crosses(transfer.src, transfer.dst));
    let (silent, lossy): (Vec<&Transfer>, Vec<&Transfer>) =
        suffering.partition(|transfer| transfer.is_unanswered);
    causes.extend(silent_hosts(view, &silent));
    let in_flows = in_flows(view, &lossy);
    let with_cause: &[&Transfer] = if in_flows.is_some() { &lossy } else { &[] };
    let ends = silent.iter().chain(with_cause).flat_map(|transfer| [transfer.src, transfer.dst]);
    let mut explained: HashSet<PortId> =
        ends.filter_map(|end| view.timeline.port_at(end)).collect();
    causes.extend(in_flows);

    // Hosts are tried against their own links first, and then against the few that can harm others.
    let own = broken.iter().flat_map(|&link| topology.ends(link).map(move |end| (link, end)));
    explained.extend(own.filter(|&(link, end)| may_harm(view, link, end)).map(|(_, end)| end));
    let mut in_use = broken.clone();
    in_use.retain(|&link| topology.was_in_use(link, view.span(link)));
    let is_open = |&(host, _): &(PortId, HostLoss)| {
        !explained.contains(&host) && !in_use.iter().any(|&link| may_harm(view, link, host))
    };
    let losing = view.timeline.hosts().filter_map(|host| Some((host, at_host(view, host)?)));
    let losing: Vec<(PortId, HostLoss)> = losing.collect();
    // A bad link elsewhere must not hide these, whose own counters tell them from its victims.
    let unexplained = losing.iter().map(|(host, _)| *host).filter(|host| !explained.contains(host));
    let misclassed = drops::lossy_class(view, &Vec::from_iter(unexplained), &in_use);
    if misclassed.is_empty() {
        causes.extend(in_counters(view, &Vec::from_iter(losing.into_iter().filter(is_open))));
    }
    causes.extend(misclassed);
}

/// The links that the most of these pairs may cross, each by its lower end, and how many do.
pub fn common_links(
    topology: &Topology<'_>,
    pairs: &BTreeSet<(IpAddr, IpAddr)>,
    is_suspect: impl Fn(PortId) -> bool,
) -> (Vec<PortId>, usize) {
    let mut votes: BTreeMap<PortId, usize> = BTreeMap::new();
    for &(src, dst) in pairs.iter().take(MOST_PAIRS) {
        for link in topology.way(src, dst).into_iter().filter(|&link| is_suspect(link)) {
            *votes.entry(topology.lower_end(link)).or_default() += 1;
        }
    }
    let most = votes.values().copied().max().unwrap_or(0);
    votes.retain(|_, votes| *votes == most);
    (votes.into_keys().collect(), most)
}

/// Whether what arrives over `link` may have been damaged, for all that the counters say.
fn is_unchecked(view: &View<'_>, link: PortId) -> bool {
    view.timeline.peer(link).is_none_or(|end| view.damaged_frames(end).is_none())
}

fn in_flows(view: &View<'_>, lossy: &[&Transfer]) -> Option<Cause> {
    let pairs: BTreeSet<(IpAddr, IpAddr)> =
        lossy.iter().map(|transfer| (transfer.src, transfer.dst)).collect();
    let (links, votes) = common_links(view.topology, &pairs, |link| is_unchecked(view, link));
    let &(src, dst) = pairs.first()?;
    let has_topology = [src, dst].iter().any(|host| {
        view.topology.leaf_of(*host).is_some_and(|leaf| !view.timeline.nodes[leaf].name.is_empty())
    });
    if links.is_empty() && has_topology {
        return None;
    }
    let (place, shared) = match links[..] {
        [only] if votes > 1 => (
            Place::Link(only),
            format!(", and {votes} of them share {}", view.timeline.link_label(only)),
        ),
        _ => (Place::Unknown, String::new()),
    };
    let whose = match pairs.len() {
        1 => format!(
            "Packets from {} to {}",
            view.timeline.label_of(src),
            view.timeline.label_of(dst)
        ),
        many => format!("Packets between {many} pairs of hosts"),
    };
    let sum = |part: fn(&Transfer) -> u64| {
        lossy.iter().map(|transfer| part(transfer)).fold(0, u64::saturating_add)
    };
    let evidence = format!(
        "{}, and {} sent again",
        count(sum(|transfer| transfer.naks), "NAK"),
        count(sum(|transfer| transfer.resent), "packet")
    );
    let mut cause = Cause::new(
        CauseId::LossyLink,
        place,
        Confidence::Possible,
        format!("{whose} are lost{shared}. A queue that drops would look the same."),
    )
    .evidence([evidence])
    .undecided(links.into_iter().map(Place::Link), READ_ERRORS)
    .fix(find_the_link());
    cause.victims = lossy.iter().map(|transfer| transfer.entity()).collect();
    cause.span = lossy.iter().map(|transfer| transfer.span).reduce(Span::join);
    Some(cause)
}

fn silent_hosts(view: &View<'_>, silent: &[&Transfer]) -> Vec<Cause> {
    let mut by_host: BTreeMap<PortId, Vec<&Transfer>> = BTreeMap::new();
    for &transfer in silent {
        if let Some(host) = view.timeline.port_at(transfer.dst) {
            by_host.entry(host).or_default().push(transfer);
        }
    }
    let cause = |(host, transfers): (PortId, Vec<&Transfer>)| {
        let senders: BTreeSet<IpAddr> = transfers.iter().map(|transfer| transfer.src).collect();
        let confidence = if senders.len() > 1 { Confidence::Likely } else { Confidence::Possible };
        let names = listed(senders.iter().map(|sender| view.timeline.label_of(*sender)), 3);
        let mut cause = dead_peer(
            Place::Port(host),
            confidence,
            format!("{} has stopped answering {names}.", view.timeline.label(host)),
        );
        cause.victims = transfers.iter().map(|transfer| transfer.entity()).collect();
        cause.span = transfers.iter().map(|transfer| transfer.span).reduce(Span::join);
        cause
    };
    by_host.into_iter().map(cause).collect()
}

fn find_the_link() -> Fix {
    fix!["Give ", Rocemark::Why, " the switches' counters."]
}

pub fn dead_peer(place: Place, confidence: Confidence, message: String) -> Cause {
    Cause::new(CauseId::DeadPeer, place, confidence, message).weight(0.9).fix(
        "Read that node's job log and dmesg from just before: its process, NIC or link has failed.",
    )
}

/// Hosts lose packets, and no link on their way damages any.
fn without_damage(view: &View<'_>, hosts: &str) -> Cause {
    let drops = |port: &PortId| view.count(*port, Metric::TxDiscards).unwrap_or(0);
    let worst = view.switch_ports().max_by_key(drops);
    let Some(port) = worst.filter(|port| drops(port) >= view.thresholds.min_marks) else {
        let message =
            format!("Packets of {hosts} are lost or reordered, and no link counts an error.");
        return Cause::new(CauseId::LossyLink, Place::Unknown, Confidence::Possible, message)
            .undecided([], "The switches' drop counters by reason, and whether they spray packets.")
            .fix("Look for a route, an ACL or an MTU that drops them.");
    };
    let message =
        format!("{} drops packets, and those of {hosts} are lost.", view.timeline.label(port));
    Cause::new(CauseId::LossyLink, Place::Link(port), Confidence::Likely, message)
        .evidence([format!("it dropped {}", count(drops(&port), "packet"))])
        .fix(fix![
            "Run ",
            Rocemark::CheckSwitch,
            " on its configuration: a lossless queue does not drop."
        ])
}

fn in_counters(view: &View<'_>, losing: &[(PortId, HostLoss)]) -> Option<Cause> {
    let with = |loss: HostLoss| -> Vec<PortId> {
        losing.iter().filter(|(_, own)| *own == loss).map(|(host, _)| *host).collect()
    };
    let names = |hosts: &[PortId]| listed(hosts.iter().map(|&host| view.timeline.label(host)), 3);
    let hosts = with(HostLoss::SequenceErrors);
    let (mut cause, hosts) = if hosts.is_empty() {
        let hosts = with(HostLoss::Timeouts);
        let message = format!(
            "Requests of {} time out with no NAK, so a peer does not answer.",
            names(&hosts)
        );
        let cause = dead_peer(Place::Unknown, Confidence::Possible, message)
            .undecided([], "The job's log, whose first error names the peer.");
        (cause.fix(fix!["Give ", Rocemark::Why, " the job's logs."]), hosts)
    } else {
        let topology = view.topology;
        let leaves: BTreeSet<_> =
            hosts.iter().filter_map(|&host| topology.next_node(host)).collect();
        let own = hosts.iter().copied();
        let mut links: Vec<PortId> =
            own.chain(leaves.iter().flat_map(|&leaf| topology.uplinks(leaf))).collect();
        let has_uplinks = links.len() > hosts.len();
        links.retain(|&link| {
            is_unchecked(view, link)
                || view.timeline.peer(link).is_some_and(|end| is_unchecked(view, end))
        });
        if links.is_empty() && has_uplinks {
            (without_damage(view, &names(&hosts)), hosts)
        } else {
            let message = format!(
                "Packets of {} are lost out of view: on a link, or in a queue, as in a lossy class.",
                names(&hosts)
            );
            let cause =
                Cause::new(CauseId::LossyLink, Place::Unknown, Confidence::Possible, message);
            (
                cause
                    .undecided(links.into_iter().map(Place::Link), READ_ERRORS)
                    .fix(find_the_link()),
                hosts,
            )
        }
    };
    let worst =
        hosts.iter().copied().max_by_key(|&it| Measure::Loss.count(&view.sums[it].counts))?;
    cause.span = view.span(worst);
    cause.signal = Some((worst, Measure::Loss));
    cause.victims =
        hosts.iter().map(|&host| Entity::node(&view.timeline.node_of(host).name)).collect();
    cause.victims.dedup();
    Some(cause)
}
