//! Which queue pairs count into which set, where there are too few for one each.

use std::collections::HashMap;
use std::hash::Hash;

use roce_model::host::QueuePair;

/// The numbers of the queue pairs of one set, in order.
pub(super) type QpGroup = Vec<u32>;

/// The kernel lists a set only if it fits in one message, which about 2,500 fill.
const LARGEST_GROUP: usize = 1024;

/// At most `room` groups of `ranked`, which has the most important first. As many of those as can
/// have a set of their own. The others share by peer, which keeps a path's marks together, or else
/// by job. Jobs never share.
pub(super) fn groups(ranked: &[&QueuePair], room: usize) -> Vec<QpGroup> {
    let job = |qp: &QueuePair| qp.owner.job.clone().or(qp.owner.pod.clone()).ok_or(qp.owner.pid);
    let by_peer = |qp: &QueuePair| (job(qp), qp.peer);
    fitting(ranked, room, by_peer).or_else(|| fitting(ranked, room, job)).unwrap_or_else(|| {
        let mut groups = grouped(ranked, job);
        groups.truncate(room);
        groups
    })
}

fn fitting<K: Eq + Hash>(
    ranked: &[&QueuePair],
    room: usize,
    key: impl Fn(&QueuePair) -> K + Copy,
) -> Option<Vec<QpGroup>> {
    (0..=room.min(ranked.len())).rev().find_map(|alone| {
        let (first, rest) = ranked.split_at(alone);
        let shared = grouped(rest, key);
        let singles = first.iter().map(|qp| vec![qp.qp]);
        (alone + shared.len() <= room).then(|| singles.chain(shared).collect())
    })
}

/// In the order of each group's first.
fn grouped<K: Eq + Hash>(ranked: &[&QueuePair], key: impl Fn(&QueuePair) -> K) -> Vec<QpGroup> {
    let mut positions = HashMap::new();
    let mut groups: Vec<QpGroup> = Vec::new();
    for qp in ranked {
        let at = *positions.entry(key(qp)).or_insert(groups.len());
        groups.resize_with(groups.len().max(at + 1), QpGroup::new);
        groups[at].push(qp.qp);
    }
    for group in &mut groups {
        group.truncate(LARGEST_GROUP);
        group.sort_unstable();
    }
    groups
}
