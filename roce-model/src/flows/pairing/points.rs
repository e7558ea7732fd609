//! Lays ends out by how far their PSNs have come.

use super::end::End;
use crate::flows::psn::distance;

/// Only one random start in 256 is below this, so such a connection probably counts from 0.
const NEAR_ZERO: u32 = 1 << 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Requester,
    Responder,
}

#[derive(Clone, Copy)]
pub struct Point {
    /// That of the highest request, or of the last response.
    pub psn: u32,
    pub role: Role,
    pub is_from_zero: bool,
    /// The end's position.
    pub end: usize,
}

/// The requesters of one direction and the responders of the other, in order of PSN.
pub fn of(ends: &[End], among: &[usize], requests_run_upward: bool) -> Vec<Point> {
    let point = |&end: &usize| {
        if ends[end].is_upward == requests_run_upward {
            let requests = ends[end].requests?;
            let is_from_zero = requests.first < NEAR_ZERO;
            Some(Point { psn: requests.highest(), role: Role::Requester, is_from_zero, end })
        } else {
            let psn = ends[end].last_response?;
            Some(Point { psn, role: Role::Responder, is_from_zero: psn < NEAR_ZERO, end })
        }
    };
    let mut points: Vec<Point> = among.iter().filter_map(point).collect();
    points.sort_unstable_by_key(|point| point.psn);
    // PSNs lie on a circle. It is cut where that parts no neighbours.
    let count = points.len();
    let gap_before = |&at: &usize| distance(points[(at + count - 1) % count].psn, points[at].psn);
    let widest = (0..count).max_by_key(gap_before).unwrap_or(0);
    points.rotate_left(widest);
    points
}
