//! The kernel side: loading, attaching, pinning, and reading its maps.

mod attachment;
mod cgroups;
mod clsact;
mod descriptors;
mod handshakes;
mod hooks;
mod inspection;
mod interfaces;
mod mapped;
mod merge;
mod pins;
pub mod privilege;
mod programs;
mod promiscuous;
mod reader;
mod reclaim;
mod removal;
mod request;
mod settings;
mod state;
mod sys;
mod totals;
pub mod trial;
mod view;
mod warnings;

use std::sync::LazyLock;
use std::time::Duration;

use crate::sys::netlink::own_namespace;

pub use attachment::Attachment;
pub use cgroups::CgroupWatch;
pub use descriptors::descriptor_limit;
pub use hooks::{Hook, Point, TcAttach};
pub use inspection::{HookStatus, IdleRule, Inspection};
pub use pins::{DEFAULT_PIN_DIR, PinDir};
pub use programs::verify;
pub use promiscuous::Promiscuous;
pub use removal::{detach, detach_interfaces};
pub use request::Request;
pub use settings::Settings;
pub use state::State;
pub use view::View;
pub use warnings::lockout;

pub const DEFAULT_FLOWS: u32 = 65_536;
pub const MAX_FLOWS: u32 = 1 << 22;
pub const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_secs(30);

/// The clock that BPF programs and other processes read too.
pub(crate) fn monotonic_time() -> Duration {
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
