//! Sets the host to the policy, and back.

mod change;
mod connections;
mod journal;
mod journal_file;
mod machine;
mod plan;
mod usage;
mod value;
mod work;

pub use change::{ChangeOutcome, SettingChange};
pub use journal::{Journal, JournalAccess};
pub use machine::HostAccess;
pub use plan::plan;
use roce_model::policy::Dscp;
use serde::{Deserialize, Serialize};
pub use usage::Usage;
pub use value::SettingValue;
pub use work::Work;

/// Something on the host that can be read and written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[expect(missing_docs, reason = "the fields are a file's path and the names of devices")]
pub enum Setting {
    /// A file in /sys or /proc/sys.
    File { path: String },
    /// RDMA CM's default ToS, in a file that exists only while the device has a directory in configfs.
    CmDefault { device: String, path: String },
    /// The ToS that a vendor's driver forces on every queue pair of a port.
    ForcedClass { path: String },
    /// The lossless priorities.
    Pfc { netdev: String },
    /// The priorities that the application table gives a DSCP.
    DscpPriority { netdev: String, dscp: Dscp },
    /// Pause frames for the whole link.
    LinkPause { netdev: String },
    /// The bandwidth that ETS gives each traffic class.
    Shares { netdev: String },
    /// The traffic class of each priority.
    TrafficClasses { netdev: String },
}

impl Setting {
    /// What messages call it: a file's path, or the like of "ens1 PFC priorities".
    pub fn name(&self) -> String {
        match self {
            Self::File { path } | Self::CmDefault { path, .. } | Self::ForcedClass { path } => {
                path.clone()
            }
            Self::Pfc { netdev } => format!("{netdev} PFC priorities"),
            Self::DscpPriority { netdev, dscp } => format!("{netdev} priority of DSCP {dscp}"),
            Self::LinkPause { netdev } => format!("{netdev} link pause"),
            Self::Shares { netdev } => format!("{netdev} ETS shares"),
            Self::TrafficClasses { netdev } => format!("{netdev} ETS classes"),
        }
    }

    fn path(&self) -> Option<&str> {
        match self {
            Self::File { path } | Self::CmDefault { path, .. } | Self::ForcedClass { path } => {
                Some(path)
            }
            _ => None,
        }
    }

    fn is_in_debugfs(&self) -> bool {
        self.path().is_some_and(|path| path.starts_with("/sys/kernel/debug/"))
    }

    /// The interface that it belongs to.
    fn netdev(&self) -> Option<&str> {
        match self {
            Self::Pfc { netdev }
            | Self::DscpPriority { netdev, .. }
            | Self::Shares { netdev }
            | Self::TrafficClasses { netdev }
            | Self::LinkPause { netdev } => Some(netdev),
            Self::File { path } => path.strip_prefix("/sys/class/net/")?.split('/').next(),
            Self::CmDefault { .. } | Self::ForcedClass { .. } => None,
        }
    }

    /// In Linux 6.12, mlx5 takes the port down and up for PFC alone (en_dcbnl.c,
    /// `mlx5e_dcbnl_ieee_setpfc`), and ice closes the interface for any DCB setting (ice_dcb_nl.c,
    /// `ice_dcbnl_devreset`). Other drivers are assumed to do the worst.
    fn interrupts_link(&self, driver: Option<&str>) -> bool {
        match self {
            Self::Pfc { .. } | Self::Shares { .. } | Self::TrafficClasses { .. } => true,
            Self::DscpPriority { .. } | Self::LinkPause { .. } => driver != Some("mlx5_core"),
            Self::File { .. } | Self::CmDefault { .. } | Self::ForcedClass { .. } => false,
        }
    }

    /// Whether it names nothing outside /sys and /proc/sys, as all that `apply` makes do.
    fn is_of_the_kernel(&self) -> bool {
        if let Self::CmDefault { device, .. } = self
            && device.contains('/')
        {
            return false;
        }
        self.path().is_none_or(|path| {
            let is_inside = path.starts_with("/sys/") || path.starts_with("/proc/sys/");
            is_inside && path.split('/').all(|part| part != "..")
        })
    }
}
