//! Estimates how likely it is that a match is a coincidence.
//!
//! Connection ends are grouped into buckets by a value that the two ends of a connection share,
//! such as the UDP source port. A bucket with one end from each host is a match. The match is wrong
//! only if both ends are *strays*, whose real partners were not seen or are in another bucket.
//!
//! Most strays can be counted, because they leave a bucket with more ends from one host than from
//! the other. The expected number of wrong matches is the strays of one host, times those of the
//! other, times the chance that two unrelated ends share a bucket.

/// A round of pairing between two hosts is accepted if it expects at most this many wrong matches.
pub const ACCEPTED: f64 = 1e-3;

/// The chance that a bucket is balanced although ends are missing. A partial view, such as one link
/// of an ECMP group, sees at most half of each direction, and a half times a half is a quarter.
const EVEN_BY_LUCK: f64 = 0.25;

/// How evenly the ends of the two hosts fill the buckets.
#[derive(Clone, Copy, Default)]
pub struct Balance {
    surplus: [usize; 2],
    pub even_buckets: u32,
}

impl Balance {
    pub fn add_bucket(&mut self, [left, right]: [usize; 2]) {
        self.surplus[0] += left.saturating_sub(right);
        self.surplus[1] += right.saturating_sub(left);
        self.even_buckets += u32::from(left == right);
    }

    pub fn has_surplus(self) -> bool {
        self.surplus != [0, 0]
    }

    /// In how many ways two strays can be put together.
    pub fn stray_couples(self) -> f64 {
        if self.has_surplus() {
            // Two that did fall together are no surplus, so each side may have one more.
            (self.surplus[0] + 1) as f64 * (self.surplus[1] + 1) as f64
        } else {
            EVEN_BY_LUCK.powf(self.even_buckets.into())
        }
    }
}

/// The number of unordered pairs among `count` things.
pub fn couples(count: usize) -> f64 {
    count as f64 * count.saturating_sub(1) as f64 / 2.0
}
