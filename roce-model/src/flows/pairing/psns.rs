//! Pairs by PSN: a responder's last response lies close to its requester's highest request.
//!
//! That tells much where connections start at random PSNs. It tells little where they all count
//! from 0, as NCCL's do, and often advance in step.

use super::chance::Balance;
use super::crowding::{CollisionRates, Crowding};
use super::end::{self, ConnectionEnd, Fit};
use super::points::{self, EndRole, PsnPoint};
use crate::flows::PairedBy;
use crate::flows::psn::distance;

/// The ends to look for pairs among. Ends stay in it once paired: without them the rest would look
/// less crowded, and so a chance match less likely, than it is.
pub struct PsnSearch<'a> {
    pub among: &'a [usize],
    /// Whether all their partners are known to be among them.
    pub is_whole: bool,
    /// The most wrong pairs to expect of it.
    pub accepted: f64,
}

pub fn pair(ends: &mut [ConnectionEnd], search: &PsnSearch<'_>, crowding: &Crowding) {
    let lead = search.among.iter().map(|&at| ends[at].lead).max().unwrap_or(0);
    for requests_run_upward in [true, false] {
        let points = points::of(ends, search.among, requests_run_upward);
        for rates in crowding.by_tolerance(requests_run_upward) {
            if points.iter().all(|point| ends[point.end].peer.is_some()) {
                break;
            }
            // With every partner in view, only a response that leads can change places unnoticed.
            let is_whole = search.is_whole && rates.tolerance >= lead;
            for [a, b] in matches(&points, rates, is_whole, search.accepted) {
                let are_free = ends[a.end].peer.is_none() && ends[b.end].peer.is_none();
                if are_free && ends[a.end].fit(&ends[b.end]) != Fit::Refuted {
                    end::join(ends, [a.end, b.end], PairedBy::AckPsn);
                }
            }
        }
    }
}

/// The requesters and responders that have only each other within the tolerance, not by chance.
fn matches(
    points: &[PsnPoint],
    rates: &CollisionRates,
    is_whole: bool,
    accepted: f64,
) -> Vec<[PsnPoint; 2]> {
    let mut balance = Balance::default();
    let mut buckets_from_zero = 0;
    let mut found = Vec::new();
    for bucket in points.chunk_by(|a, b| distance(a.psn, b.psn) <= rates.tolerance) {
        let requesters = bucket.iter().filter(|point| point.role == EndRole::Requester).count();
        balance.add_bucket([requesters, bucket.len() - requesters]);
        buckets_from_zero += u32::from(bucket.iter().any(|point| point.is_from_zero));
        if let [a, b] = *bucket
            && a.role != b.role
        {
            found.push([a, b]);
        }
    }
    if is_whole && !balance.has_surplus() {
        return found;
    }
    let wrong_elsewhere = balance.stray_couples() * rates.elsewhere;
    // That connections with random PSNs are all in view says nothing of those from 0.
    balance.even_buckets = buckets_from_zero;
    let wrong_from_zero = balance.stray_couples() * rates.from_zero;
    found.retain(|[a, b]| {
        let is_from_zero = a.is_from_zero || b.is_from_zero;
        accepted >= if is_from_zero { wrong_from_zero } else { wrong_elsewhere }
    });
    found
}

/// The direction and highest request of every requester, in order.
pub struct Highest(Vec<(bool, u32)>);

impl Highest {
    pub fn of(ends: &[ConnectionEnd]) -> Self {
        let highest = ends.iter().filter_map(|end| Some((end.is_upward, end.requests?.highest())));
        let mut highest: Vec<_> = highest.collect();
        highest.sort_unstable();
        Self(highest)
    }

    /// Whether one of the two answers the other, and no other requester is near.
    pub fn single_out(&self, a: &ConnectionEnd, b: &ConnectionEnd) -> bool {
        let is_only_one = |requester: &ConnectionEnd, responder: &ConnectionEnd| {
            responder.answers(requester) == Some(true) && self.is_alone(requester)
        };
        is_only_one(a, b) || is_only_one(b, a)
    }

    fn is_alone(&self, requester: &ConnectionEnd) -> bool {
        let Some(requests) = requester.requests else { return false };
        let lowest = requests.highest().saturating_sub(requests.answerable());
        let highest = requests.highest() + requests.answerable();
        let from = self.0.partition_point(|&other| other < (requester.is_upward, lowest));
        let to = self.0.partition_point(|&other| other <= (requester.is_upward, highest));
        to - from == 1
    }
}
