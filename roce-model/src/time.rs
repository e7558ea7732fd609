//! When something happened.

use std::time::Duration;

/// Seconds since the epoch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    pub start: f64,
    pub end: f64,
}

impl Span {
    pub fn of_nanoseconds(start: u64, end: u64) -> Self {
        Self { start: start as f64 / 1e9, end: end as f64 / 1e9 }
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.start <= other.end && other.start <= self.end
    }

    pub fn seconds(self) -> f64 {
        self.end - self.start
    }

    /// The shortest span that holds both.
    pub fn join(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }
}

/// The end of an interval, on two clocks. Lengths come from the one that is never set.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub monotonic: Duration,
    /// Seconds since the epoch.
    pub wall: f64,
}

impl Moment {
    /// The span of this length that ends now.
    pub fn back(self, length: Duration) -> Span {
        Span { start: self.wall - length.as_secs_f64(), end: self.wall }
    }
}
