//! Several senders that overrun one receiver's link.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use roce_model::flows::{Bout, Signal};
use roce_model::policy::Thresholds;
use roce_model::text::some_of;
use roce_model::{Course, Entity, Finding, Kind, Span, Status};

use crate::scene::Scene;
use crate::slowed::Receiver;
use crate::thresholds::{FULL_WHILE_MARKING, PACKETS_FOR_A_PEAK_RATE};

pub const KIND: &Kind = &Kind {
    id: "incast",
    course: Course::Bursts,
    statuses: "warn",
    raised: "`incast_senders` are congested towards one receiver. In a capture they must be \
             marked at the same moment, and together carry half or more of the highest rate \
             that one flow to it reached. A queue that they share on the way there can look \
             the same.",
};

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    // Flows to unknown hosts may well go to different ones.
    let known =
        scene.slowed_receivers().iter().filter(|receiver| !receiver.address.is_unspecified());
    known.filter_map(|receiver| incast(receiver, scene.thresholds)).collect()
}

fn incast(receiver: &Receiver<'_>, thresholds: &Thresholds) -> Option<Finding> {
    let slowed: BTreeSet<IpAddr> = receiver.slowed.iter().map(|slowed| slowed.sender).collect();
    let mut bouts = Vec::new();
    let mut untimed = slowed.clone();
    untimed.retain(|sender| !sender.is_unspecified());
    for flow in receiver.flows.iter().filter(|flow| slowed.contains(&flow.hosts().0)) {
        if let Some(marks) = flow.marks(Signal::Ce).or(flow.marks(Signal::Cnp)) {
            let sender = flow.hosts().0;
            untimed.remove(&sender);
            bouts.extend(marks.bouts().iter().map(|bout| (sender, *bout)));
        }
    }
    // The rate of a flow of a few packets says little about the link.
    let lasting = receiver.flows.iter().filter(|flow| flow.packets() >= PACKETS_FOR_A_PEAK_RATE);
    let peaks = lasting.filter_map(|flow| flow.timing.as_ref()?.peak_rate);
    let together = most_at_once(&bouts, FULL_WHILE_MARKING * peaks.fold(0.0, f64::max));
    let mut senders = untimed;
    senders.extend(together.iter().map(|(sender, _)| sender));
    if (senders.len() as u64) < thresholds.incast_senders {
        return None;
    }
    let message = format!(
        "{} senders are slowed on their way to this one receiver: {}",
        senders.len(),
        some_of(&senders, 4)
    );
    let spans = together.iter().map(|(_, bout)| Span::of_nanoseconds(bout.start_ns, bout.end_ns));
    let finding = Finding::about(KIND, Status::Warn, Entity::host(receiver.address), message)
        .involving(senders.iter().map(|sender| Entity::path(*sender, receiver.address)))
        .during(spans.reduce(Span::join))
        .strength(senders.len() as u64)
        .cause("together they send more than the receiver's link carries")
        .fix(
            "stagger the senders or use a ring or tree collective; check the receiver's link speed",
        );
    Some(finding)
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Edge {
    Start,
    End,
}

/// The bouts of the moment at which the most senders were in one, with
/// `least_rate` bits a second among them.
fn most_at_once(bouts: &[(IpAddr, Bout)], least_rate: f64) -> Vec<(IpAddr, Bout)> {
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
    bouts.iter().filter(|(_, bout)| is_open(bout)).copied().collect()
}

fn bit_rate(bout: &Bout) -> f64 {
    8e9 * bout.bytes as f64 / (bout.end_ns - bout.start_ns).max(1) as f64
}
