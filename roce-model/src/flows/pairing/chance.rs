//! How likely it is that a match is a coincidence.
//!
//! Ends are put in buckets by what partners have in common. A bucket with one end of each side is
//! a match. It is wrong only if both are *strays*, whose partners are out of view or in another
//! bucket, and the two fell together by chance. Most strays show, as the surplus of a bucket. So
//! the wrong matches to expect are the strays of one side, times those of the other, times the
//! rate at which two unrelated ends fall together.

/// The most wrong matches to expect between two hosts, in one try.
pub const ACCEPTED: f64 = 1e-3;

/// A view that hides ends, as one link of an ECMP group does, shows at most half of each
/// direction. This is how often a bucket would still come out even.
const EVEN_BY_LUCK: f64 = 0.25;

/// How well the two sides fill the same buckets.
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

/// In how many ways two of `count` things can be picked.
pub fn couples(count: usize) -> f64 {
    count as f64 * count.saturating_sub(1) as f64 / 2.0
}
