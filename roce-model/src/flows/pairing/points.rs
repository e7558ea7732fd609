//! Sorts connection ends by their latest PSN.

use super::end::ConnectionEnd;
use crate::flows::psn::distance;

/// Only one random start in 256 is below this, so such a connection probably counts from 0.
const NEAR_ZERO: u32 = 1 << 16;

/// Whether a PSN is that of an end's requests or of its responses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EndRole {
    Requester,
    Responder,
}

/// An end's latest PSN in one role.
#[derive(Clone, Copy)]
pub struct PsnPoint {
    /// That of the highest request, or of the last response.
    pub psn: u32,
    pub role: EndRole,
    pub is_from_zero: bool,
    /// The end's position.
    pub end: usize,
}

/// The requesters of one direction and the responders of the other, in order of PSN.
pub fn of(ends: &[ConnectionEnd], among: &[usize], requests_run_upward: bool) -> Vec<PsnPoint> {
    let point = |&end: &usize| {
        if ends[end].is_upward == requests_run_upward {
            let requests = ends[end].requests?;
            let is_from_zero = requests.first < NEAR_ZERO;
            Some(PsnPoint { psn: requests.highest(), role: EndRole::Requester, is_from_zero, end })
        } else {
            let psn = ends[end].last_response?;
            Some(PsnPoint { psn, role: EndRole::Responder, is_from_zero: psn < NEAR_ZERO, end })
        }
    };
    let mut points: Vec<PsnPoint> = among.iter().filter_map(point).collect();
    points.sort_unstable_by_key(|point| point.psn);
    // PSNs lie on a circle. It is cut where that parts no neighbours.
    let count = points.len();
    let gap_before = |&at: &usize| distance(points[(at + count - 1) % count].psn, points[at].psn);
    let widest = (0..count).max_by_key(gap_before).unwrap_or(0);
    points.rotate_left(widest);
    points
}
