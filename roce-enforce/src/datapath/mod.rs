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
mod log_reader;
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
mod tenants;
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
pub use log_reader::{LogReader, Logged};
pub use pins::{DEFAULT_PIN_DIR, PinDir};
pub use programs::verify;
pub use promiscuous::Promiscuous;
pub use reader::Idle;
pub use removal::{detach, detach_interfaces, detach_rdma};
pub use request::AttachRequest;
use roce_linux::clock::monotonic_time;
use roce_linux::netlink::own_namespace;
pub use settings::{AttachedInterface, DatapathSettings};
use state::DatapathMaps;
pub use tenants::{RuleUse, TenantStatus, UnidentifiedCounts, UnidentifiedJob};
pub use view::DatapathView;

/// How many flows the table has room for, unless the request says otherwise.
pub const DEFAULT_FLOWS: u32 = 65_536;
/// The largest table that may be asked for.
pub const MAX_FLOWS: u32 = 1 << 22;
/// How long a flow may stand still before its slot is freed, unless the request says otherwise.
pub const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_secs(30);
