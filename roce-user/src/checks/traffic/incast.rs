//! Whether several senders overrun one receiver's link, or are only slowed on their way to it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use roce_model::flows::{Bout, Flow, Signal};
use roce_model::policy::Thresholds;
use roce_model::text::some_of;
use roce_model::{Entity, Finding, Status};

/// A link marks only while it is full. Marked flows that carry less than this share of what one
/// flow alone has carried over it were marked somewhere else.
const FULL: f64 = 0.5;
const LASTING_PACKETS: u64 = 100;

/// `flows` are all the data flows to `receiver`, and `slowed` the senders that are being slowed.
pub fn incast(
    receiver: IpAddr,
    flows: &[&Flow],
    slowed: &BTreeSet<IpAddr>,
    thresholds: &Thresholds,
) -> Option<Finding> {
    let mut bouts = Vec::new();
    let mut untimed = slowed.clone();
    for flow in flows.iter().filter(|flow| slowed.contains(&flow.hosts().0)) {
        if let Some(marks) = flow.marks(Signal::Ce).or(flow.marks(Signal::Cnp)) {
            let sender = flow.hosts().0;
            untimed.remove(&sender);
            bouts.extend(marks.bouts().iter().map(|bout| (sender, *bout)));
        }
    }
    // The rate of a flow of a few packets says little about the link.
    let lasting = flows.iter().filter(|flow| flow.packets() >= LASTING_PACKETS);
    let peaks = lasting.filter_map(|flow| flow.timing.as_ref()?.peak_rate);
    let mut senders = most_at_once(&bouts, FULL * peaks.fold(0.0, f64::max));
    senders.extend(untimed);
    if (senders.len() as u64) < thresholds.incast_senders {
        return None;
    }
    let message = format!(
        "{} senders are slowed on their way to this one receiver: {}",
        senders.len(),
        some_of(&senders, 4)
    );
    let finding = Finding::new("incast", Status::Warn, receiver, message)
        .strength(senders.len() as u64)
        .flows(senders.iter().map(|sender| Entity::path(*sender, receiver)))
        .cause("together they send more than the receiver's link carries");
    Some(finding.fix(
        "stagger the senders or use a ring or tree collective; check the receiver's link speed",
    ))
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Edge {
    Start,
    End,
}

/// The most senders that were in a bout at one moment, with `least_rate` bits a second among them.
fn most_at_once(bouts: &[(IpAddr, Bout)], least_rate: f64) -> BTreeSet<IpAddr> {
    let mut edges = Vec::new();
    for (at, (_, bout)) in bouts.iter().enumerate() {
        edges.extend([(bout.start_ns, Edge::Start, at), (bout.end_ns, Edge::End, at)]);
    }
    edges.sort_unstable();

    let mut open: BTreeMap<IpAddr, usize> = BTreeMap::new();
    let mut rate = 0.0;
    let mut most = 0;
    let mut moment = None;
    for (time_ns, edge, at) in edges {
        let (sender, bout) = &bouts[at];
        let count = open.entry(*sender).or_default();
        if edge == Edge::End {
            rate -= bit_rate(bout);
            *count -= 1;
            if *count == 0 {
                open.remove(sender);
            }
            continue;
        }
        rate += bit_rate(bout);
        *count += 1;
        if open.len() > most && rate >= least_rate {
            most = open.len();
            moment = Some(time_ns);
        }
    }
    let is_open =
        |bout: &Bout| moment.is_some_and(|at| (bout.start_ns..=bout.end_ns).contains(&at));
    bouts.iter().filter(|(_, bout)| is_open(bout)).map(|(sender, _)| *sender).collect()
}

fn bit_rate(bout: &Bout) -> f64 {
    8e9 * bout.bytes as f64 / (bout.end_ns - bout.start_ns).max(1) as f64
}
