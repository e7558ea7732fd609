//! The kernel side: loading, attaching, pinning, and reading its maps.

mod attachment;
mod cgroups;
mod clsact;
mod delta;
mod descriptors;
mod hooks;
mod inspection;
mod interfaces;
mod lockout;
pub mod log_reader;
mod mapped;
mod migration;
mod pins;
mod programs;
mod promiscuous;
pub mod rdma;
mod reader;
mod reclaim;
mod removal;
mod request;
mod settings;
mod stacking;
mod state;
mod sys;
mod totals;
pub mod trial;
mod view;
mod warnings;

use std::time::Duration;

pub use attachment::Attachment;
pub use cgroups::CgroupWatch;
pub use descriptors::descriptor_limit;
pub use hooks::{Hook, HookPoint, TcAttach};
pub use inspection::{HookStatus, IdleRule, Inspection};
pub use pins::{DEFAULT_PIN_DIR, PinDir};
pub use programs::verify;
pub use promiscuous::Promiscuous;
pub use reader::Idle;
pub use removal::{detach, detach_interfaces, detach_rdma};
pub use request::AttachRequest;
use roce_linux::clock::monotonic_time;
use roce_linux::netlink::own_namespace;
pub use settings::DatapathSettings;
pub use state::DatapathMaps;
pub use view::DatapathView;

pub const DEFAULT_FLOWS: u32 = 65_536;
pub const MAX_FLOWS: u32 = 1 << 22;
pub const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_secs(30);
