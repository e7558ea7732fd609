//! Reads and writes settings on the running host.

use std::io::{self, ErrorKind};
use std::time::Duration;

use roce_linux::configfs::RDMA_CM;
use roce_linux::host::interface::Interface;
use roce_linux::nldev::{Listed, Rdma};
use roce_linux::{Root, dcb, ethtool, routes};
use roce_model::ets;
use roce_model::flows::{Application, Ets};
use roce_model::host::ForcedClass;
use roce_model::policy::{Dscp, priority_list};

use super::Setting;
use crate::configfs;

const PAUSE_FLAGS: [&str; 3] = ["autoneg", "rx", "tx"];

/// What `apply` acts on: a [`Root`] and the kernel behind it, or in tests a model of a NIC.
pub trait Machine {
    fn root(&self) -> &Root;
    fn get(&self, setting: &Setting) -> io::Result<String>;
    fn set(&self, setting: &Setting, value: &str) -> io::Result<()>;
    fn queue_pairs(&self, device: &str) -> io::Result<Vec<Listed>>;
    /// The interfaces that the default routes leave by.
    fn default_routes(&self) -> io::Result<Vec<String>>;
    fn sleep(&self, time: Duration);
}

impl Machine for Root {
    fn root(&self) -> &Root {
        self
    }

    fn get(&self, setting: &Setting) -> io::Result<String> {
        match setting {
            Setting::File { path } => self.attribute(path),
            Setting::CmDefault { device, path } => {
                let _directory = configfs::open(self, RDMA_CM, device);
                self.attribute(path)
            }
            Setting::ForcedClass { path } => {
                let class = ForcedClass::parse(&self.attribute(path)?);
                Ok(class.tos.map_or("-1".into(), |tos| tos.to_string()))
            }
            Setting::Pfc { netdev } => {
                let enabled = dcb::read(reach(self, netdev)?)?.pfc;
                Ok(priority_list(enabled.ok_or(ErrorKind::Unsupported)?))
            }
            Setting::DscpPriority { netdev, dscp } => {
                Ok(priority_list(priorities_of(reach(self, netdev)?, *dscp)?))
            }
            Setting::LinkPause { netdev } => link_pause(reach(self, netdev)?),
            Setting::Shares { netdev } => Ok(ets::shares(&ets_of(reach(self, netdev)?)?)),
            Setting::TrafficClasses { netdev } => {
                Ok(ets::classes(&ets_of(reach(self, netdev)?)?.classes))
            }
        }
    }

    fn set(&self, setting: &Setting, value: &str) -> io::Result<()> {
        match setting {
            Setting::File { path } | Setting::ForcedClass { path } => self.write(path, value),
            Setting::CmDefault { device, path } => {
                let _directory = configfs::open(self, RDMA_CM, device);
                self.write(path, value)
            }
            Setting::Pfc { netdev } => dcb::set_pfc(reach(self, netdev)?, parse_priorities(value)),
            Setting::DscpPriority { netdev, dscp } => {
                set_priorities(reach(self, netdev)?, *dscp, parse_priorities(value))
            }
            Setting::LinkPause { netdev } => set_link_pause(reach(self, netdev)?, value),
            Setting::Shares { netdev } => {
                change_ets(reach(self, netdev)?, |found| ets::with_shares(found, value))
            }
            Setting::TrafficClasses { netdev } => {
                change_ets(reach(self, netdev)?, |found| ets::with_classes(found, value))
            }
        }
    }

    fn queue_pairs(&self, device: &str) -> io::Result<Vec<Listed>> {
        let mut rdma = Rdma::open(self).ok_or(ErrorKind::Unsupported)?;
        let link = rdma.link(device, 1).ok_or(ErrorKind::NotFound)?;
        rdma.queue_pairs(link.device)
    }

    fn default_routes(&self) -> io::Result<Vec<String>> {
        if !self.is_live() {
            return Err(ErrorKind::Unsupported.into());
        }
        routes::default_interfaces()
    }

    fn sleep(&self, time: Duration) {
        std::thread::sleep(time);
    }
}

/// `netdev`, if netlink and ethtool mean by that name what the tree does.
fn reach<'a>(root: &Root, netdev: &'a str) -> io::Result<&'a str> {
    if !root.is_live() || !root.holds("/sys/class") {
        return Err(ErrorKind::Unsupported.into());
    }
    if !Interface::new(root, netdev).is_within_reach() {
        return Err(io::Error::from_raw_os_error(libc::ENODEV));
    }
    Ok(netdev)
}

fn link_pause(netdev: &str) -> io::Result<String> {
    let flags = PAUSE_FLAGS.into_iter().zip(ethtool::pause_settings(netdev)?);
    let on: Vec<&str> = flags.filter(|(_, on)| *on != 0).map(|(flag, _)| flag).collect();
    Ok(if matches!(on[..], [] | ["autoneg"]) { "off".into() } else { on.join(",") })
}

/// ice refuses a change of autoneg here (Linux 6.12, ice_ethtool.c, `ice_set_pauseparam`).
fn set_link_pause(netdev: &str, value: &str) -> io::Result<()> {
    let mut flags = PAUSE_FLAGS.map(|flag| value.split(',').any(|set| set == flag).into());
    if value == "off" {
        flags[0] = ethtool::pause_settings(netdev)?[0];
    }
    ethtool::set_pause(netdev, flags)
}

fn ets_of(netdev: &str) -> io::Result<Ets> {
    Ok(dcb::read(netdev)?.ets.ok_or(ErrorKind::Unsupported)?)
}

fn change_ets(netdev: &str, change: impl FnOnce(Ets) -> Option<Ets>) -> io::Result<()> {
    dcb::set_ets(netdev, change(ets_of(netdev)?).ok_or(ErrorKind::InvalidData)?)
}

fn priorities_of(netdev: &str, dscp: Dscp) -> io::Result<u8> {
    Ok(bitmap(dcb::read(netdev)?.priorities_of(dscp)))
}

/// Deleting comes first, as ice maps a DSCP only once; but only second if that empties the table, which
/// flips mlx5 to trusting PCP. A driver may drop the old entry itself, so the table is read each
/// time.
fn set_priorities(netdev: &str, dscp: Dscp, wanted: u8) -> io::Result<()> {
    let table = dcb::read(netdev)?;
    let is_alone = (0..64)
        .map(Dscp::from_bits)
        .all(|other| other == dscp || table.priorities_of(other).is_empty());
    if is_alone && exchange(netdev, dscp, wanted, [true, false]).is_ok() {
        return Ok(());
    }
    let before = priorities_of(netdev, dscp)?;
    exchange(netdev, dscp, wanted, [false, true]).inspect_err(|_| {
        // The refusal is what is reported, whether or not the old entry can be put back.
        let _ = exchange(netdev, dscp, before, [true, false]);
    })
}

/// `order` says whether each of the two steps adds or deletes.
fn exchange(netdev: &str, dscp: Dscp, wanted: u8, order: [bool; 2]) -> io::Result<()> {
    for add in order {
        let held = priorities_of(netdev, dscp)?;
        let differing = if add { wanted & !held } else { held & !wanted };
        for priority in (0..8).filter(|priority| differing >> priority & 1 != 0) {
            let entry = Application {
                selector: Application::DSCP,
                protocol: dscp.value().into(),
                priority,
            };
            dcb::set_application(netdev, entry, add)?;
        }
    }
    Ok(())
}

fn parse_priorities(list: &str) -> u8 {
    bitmap(list.split(',').filter_map(|priority| priority.parse().ok()))
}

fn bitmap(priorities: impl IntoIterator<Item = u8>) -> u8 {
    priorities.into_iter().fold(0, |bitmap, priority| bitmap | 1 << (priority & 7))
}
