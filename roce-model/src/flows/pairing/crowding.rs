//! Estimates the chance that two unrelated queue pairs have similar PSNs.
//!
//! Two requesters never belong to one connection, and neither do two responders. So how often their
//! PSNs are close is an estimate of how often a requester's is close to an unrelated responder's.

use roce_common::table::PSN_MASK;

use super::chance::couples;
use super::end::ConnectionEnd;
use super::points::{self, EndRole, PsnPoint};
use crate::flows::psn::distance;

/// The distances allowed between a request's PSN and its response's. The smallest is tried first.
const TOLERANCES: [u32; 6] = [0, 8, 64, 512, 4096, 16_384];
/// With few ends, PSNs can be clustered although no two are within a tolerance. Wider distances
/// show that.
const WIDE_REACHES: [u32; 2] = [1 << 17, 1 << 20];
const ALL_PSNS: f64 = PSN_MASK as f64 + 1.0;

/// The chance that two unrelated PSNs are within `tolerance` of each other.
pub struct CollisionRates {
    pub tolerance: u32,
    /// Among the connections that count from 0.
    pub from_zero: f64,
    pub elsewhere: f64,
}

/// The collision rates at each tolerance, for each of the two directions of requests.
pub struct Crowding([[CollisionRates; TOLERANCES.len()]; 2]);

/// The PSNs of the requesters and of the responders, each in order.
struct PsnSample([Vec<u32>; 2]);

impl Crowding {
    pub fn of(ends: &[ConnectionEnd], among: &[usize]) -> Self {
        Self([false, true].map(|is_upward| {
            let points = points::of(ends, among, is_upward);
            let from_zero = PsnSample::of(points.iter().filter(|point| point.is_from_zero));
            let elsewhere = PsnSample::of(points.iter().filter(|point| !point.is_from_zero));
            TOLERANCES.map(|tolerance| CollisionRates {
                tolerance,
                from_zero: from_zero.rate(tolerance).max(from_zero.rate_in_step(tolerance)),
                elsewhere: elsewhere.rate(tolerance),
            })
        }))
    }

    pub fn by_tolerance(&self, requests_run_upward: bool) -> &[CollisionRates] {
        &self.0[usize::from(requests_run_upward)]
    }
}

impl PsnSample {
    fn of<'a>(points: impl Iterator<Item = &'a PsnPoint> + Clone) -> Self {
        Self([EndRole::Requester, EndRole::Responder].map(|role| {
            points.clone().filter(|point| point.role == role).map(|point| point.psn).collect()
        }))
    }

    /// The rate of random PSNs, or more if these crowd.
    fn rate(&self, tolerance: u32) -> f64 {
        let width = |reach: u32| f64::from(2 * reach + 1);
        let all: f64 = self.0.iter().map(|psns| couples(psns.len())).sum();
        let reaches = TOLERANCES.into_iter().chain(WIDE_REACHES);
        let mut rate = width(tolerance) / ALL_PSNS;
        for reach in reaches.filter(|&reach| reach >= tolerance) {
            let close: f64 = self.0.iter().map(|psns| couples_within(psns, reach)).sum();
            rate = rate.max(close / all.max(1.0) * width(tolerance) / width(reach));
        }
        rate
    }

    /// The rate if requesters are taken to be in step until seen not to be (Laplace's rule).
    fn rate_in_step(&self, tolerance: u32) -> f64 {
        let [requests, _] = &self.0;
        (couples_within(requests, tolerance) + 1.0) / (couples(requests.len()) + 1.0)
    }
}

/// How many pairs of these sorted PSNs are at most `reach` apart.
fn couples_within(psns: &[u32], reach: u32) -> f64 {
    let mut count = 0;
    let mut nearest = 0;
    for (at, &psn) in psns.iter().enumerate() {
        while distance(psns[nearest], psn) > reach {
            nearest += 1;
        }
        count += at - nearest;
    }
    count as f64
}
