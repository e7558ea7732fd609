//! The two clocks: the wall's, and the one that is never set.

use std::sync::LazyLock;
use std::time::{Duration, UNIX_EPOCH};

use roce_model::Moment;

/// Seconds since the epoch, to the millisecond.
pub fn now() -> Option<f64> {
    UNIX_EPOCH.elapsed().ok().map(|elapsed| elapsed.as_millis() as f64 / 1000.0)
}

pub fn moment() -> Moment {
    Moment { monotonic: monotonic_time(), wall: now().unwrap_or_default() }
}

/// The clock that BPF programs and other processes read too.
pub fn monotonic_time() -> Duration {
    static OFFSET_NS: LazyLock<i128> = LazyLock::new(|| time_namespace_offset().unwrap_or(0));
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    let nanoseconds = i128::from(now.tv_sec) * 1_000_000_000 + i128::from(now.tv_nsec);
    Duration::from_nanos((nanoseconds - *OFFSET_NS) as u64)
}

/// How far a time namespace shifts this process's clock from the kernel's. See time_namespaces(7).
fn time_namespace_offset() -> Option<i128> {
    let offsets = std::fs::read_to_string("/proc/self/timens_offsets").ok()?;
    let line = offsets.lines().find_map(|line| line.strip_prefix("monotonic"))?;
    let mut numbers = line.split_whitespace().map(|number| number.parse::<i128>().ok());
    Some(numbers.next()?? * 1_000_000_000 + numbers.next()??)
}
