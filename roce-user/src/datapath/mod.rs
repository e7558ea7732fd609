//! The kernel side: loading, attaching, pinning, and reading its maps.

mod attachment;
mod cgroups;
mod clsact;
mod hooks;
mod interfaces;
mod mapped;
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
mod view;

use std::time::Duration;

use crate::netlink::own_namespace;

pub use attachment::Attachment;
pub use hooks::{Hook, Point, TcAttach};
pub use pins::{DEFAULT_PIN_DIR, PinDir};
pub use programs::verify;
pub use promiscuous::Promiscuous;
pub use removal::{detach, detach_interfaces};
pub use request::Request;
pub use settings::Settings;
pub use state::State;
pub use view::{HookStatus, View};

pub const DEFAULT_FLOWS: u32 = 65_536;
pub const MAX_FLOWS: u32 = 1 << 22;
pub const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_secs(30);

/// The clock that BPF programs and other processes read too.
fn monotonic_time() -> Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::Monotonic).try_into().unwrap_or_default()
}
