//! Counts feedback against two hosts where its flow is not known.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::{Feedback, Flow};

/// Feedback that belongs to some flow from `src` to `dst`, with no telling which.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unpaired {
    pub src: IpAddr,
    pub dst: IpAddr,
    pub feedback: Feedback,
}

pub fn unpaired<'a>(flows: impl IntoIterator<Item = &'a Flow>) -> Vec<Unpaired> {
    let mut fullest: BTreeMap<(IpAddr, IpAddr, u32), Feedback> = BTreeMap::new();
    for flow in flows.into_iter().filter(|flow| flow.peer.is_none()) {
        if let Some(carried) = flow.carried().filter(|carried| !carried.is_empty()) {
            let (receiver, sender) = flow.hosts();
            let seen = fullest.entry((sender, receiver, flow.key.id)).or_default();
            *seen = seen.combine(carried, u64::max);
        }
    }
    let mut pairs: Vec<Unpaired> = Vec::new();
    for ((src, dst, _), feedback) in fullest {
        match pairs.last_mut().filter(|pair| (pair.src, pair.dst) == (src, dst)) {
            Some(pair) => pair.feedback = pair.feedback.combine(feedback, u64::saturating_add),
            None => pairs.push(Unpaired { src, dst, feedback }),
        }
    }
    pairs
}
