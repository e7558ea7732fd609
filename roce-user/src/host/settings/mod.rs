//! Sets the host to the policy, and back.

mod journal;
mod plan;

use std::io;

use serde::{Deserialize, Serialize};

pub use journal::Journal;
pub use plan::{Change, Outcome, apply, plan, revert};

use super::inventory::with_cm_directory;
use super::{Configfs, ForcedClass, Root, dcb, ethtool};
use crate::flows::Application;
use crate::policy::{Dscp, priority_list};

/// Something that can be read and written as text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Setting {
    File {
        path: String,
    },
    /// A file that exists only while the device has a directory in configfs.
    CmDefault {
        device: String,
        path: String,
    },
    /// "-1" is unset.
    ForcedClass {
        path: String,
    },
    /// The lossless priorities, as "3,4" or "none".
    Pfc {
        netdev: String,
    },
    /// The priorities that the application table gives a DSCP, in the same form.
    DscpPriority {
        netdev: String,
        dscp: Dscp,
    },
    /// "off", or those of "autoneg,rx,tx" that are on.
    LinkPause {
        netdev: String,
    },
}

const PAUSE_FLAGS: [&str; 3] = ["autoneg", "rx", "tx"];

impl Setting {
    pub fn name(&self) -> String {
        match self {
            Self::File { path } | Self::CmDefault { path, .. } | Self::ForcedClass { path } => {
                path.clone()
            }
            Self::Pfc { netdev } => format!("{netdev} PFC priorities"),
            Self::DscpPriority { netdev, dscp } => format!("{netdev} priority of DSCP {dscp}"),
            Self::LinkPause { netdev } => format!("{netdev} link pause"),
        }
    }

    fn read(&self, root: &Root) -> io::Result<String> {
        let file = |path: &str| Ok(crate::text::decode(&root.bytes(path)?).trim().to_owned());
        match self {
            Self::File { path } => file(path),
            Self::CmDefault { device, path } => {
                with_cm_directory(root, device, Configfs::Open, || file(path))
            }
            Self::ForcedClass { path } => {
                Ok(ForcedClass::parse(&file(path)?).tos.map_or("-1".into(), |tos| tos.to_string()))
            }
            _ if !root.is_live() => Err(io::ErrorKind::Unsupported.into()),
            Self::Pfc { netdev } => {
                Ok(priority_list(dcb::read(netdev)?.pfc.ok_or(io::ErrorKind::Unsupported)?))
            }
            Self::DscpPriority { netdev, dscp } => {
                Ok(priority_list(bitmap(dcb::read(netdev)?.priorities_of(*dscp))))
            }
            Self::LinkPause { netdev } => {
                let set: Vec<&str> = PAUSE_FLAGS
                    .into_iter()
                    .zip(ethtool::pause_settings(netdev)?)
                    .filter(|(_, on)| *on != 0)
                    .map(|(flag, _)| flag)
                    .collect();
                Ok(if set.is_empty() { "off".into() } else { set.join(",") })
            }
        }
    }

    fn write(&self, root: &Root, value: &str) -> io::Result<()> {
        let priorities =
            |list: &str| bitmap(list.split(',').filter_map(|priority| priority.parse().ok()));
        match self {
            Self::File { path } | Self::ForcedClass { path } => root.write(path, value),
            Self::CmDefault { device, path } => {
                with_cm_directory(root, device, Configfs::Open, || root.write(path, value))
            }
            Self::Pfc { netdev } => dcb::set_pfc(netdev, priorities(value)),
            Self::LinkPause { netdev } => ethtool::set_pause(
                netdev,
                PAUSE_FLAGS.map(|flag| value.split(',').any(|set| set == flag).into()),
            ),
            Self::DscpPriority { netdev, dscp } => {
                // Deleting comes first, as ice maps a DSCP only once; but not if that empties the
                // table, which flips mlx5 to trusting PCP. A driver may drop the old entry itself,
                // so the table is read each time.
                let table = dcb::read(netdev)?;
                let is_alone = (0..64)
                    .map(Dscp::from_bits)
                    .all(|other| other == *dscp || table.priorities_of(other).is_empty());
                for add in [is_alone, !is_alone] {
                    let (held, wanted) = (priorities(&self.read(root)?), priorities(value));
                    let differing = if add { wanted & !held } else { held & !wanted };
                    for priority in (0..8).filter(|priority| differing >> priority & 1 != 0) {
                        dcb::set_application(
                            netdev,
                            Application {
                                selector: Application::DSCP,
                                protocol: dscp.value().into(),
                                priority,
                            },
                            add,
                        )?;
                    }
                }
                Ok(())
            }
        }
    }
}

fn bitmap(priorities: impl IntoIterator<Item = u8>) -> u8 {
    priorities.into_iter().fold(0, |bitmap, priority| bitmap | 1 << (priority & 7))
}
