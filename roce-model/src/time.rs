//! When something happened.

use std::time::Duration;

/// A table or a simulation may count from its own start, and a clock that was never set counts from
/// 1970. Seconds since the epoch got their tenth digit in 2001.
pub fn is_on_wall_clock(seconds: f64) -> bool {
    seconds >= 1e9
}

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

    pub fn at(time: f64) -> Self {
        Self { start: time, end: time }
    }

    /// Longer by so many seconds at each end.
    pub fn widened(self, seconds: f64) -> Self {
        Self { start: self.start - seconds, end: self.end + seconds }
    }

    /// The fewest spans that cover the same times, where a gap of up to `most_apart` is none.
    pub fn merged(mut spans: Vec<Self>, most_apart: f64) -> Vec<Self> {
        spans.sort_by(|a, b| a.start.total_cmp(&b.start));
        spans.dedup_by(|later, earlier| {
            let is_one = later.start <= earlier.end + most_apart;
            if is_one {
                *earlier = earlier.join(*later);
            }
            is_one
        });
        spans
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
