//! Reads and writes settings on the running host.

use std::io::{self, ErrorKind};
use std::time::Duration;

use roce_linux::configfs::RDMA_CM;
use roce_linux::ethtool::PauseSettings;
use roce_linux::host::interface::Interface;
use roce_linux::nldev::{Listed, Rdma};
use roce_linux::{Root, dcb, ethtool, routes};
use roce_model::flows::{Application, Ets};
use roce_model::host::ForcedClass;
use roce_model::policy::Dscp;

use super::value::bitmap;
use super::{Setting, SettingValue};
use crate::configfs;

/// What `apply` acts on: a [`Root`] and the kernel behind it, or in tests a model of a NIC.
pub trait HostAccess {
    /// The tree that holds /sys and /proc.
    fn root(&self) -> &Root;
    /// Fails with `NotFound` or `Unsupported` if the host has no such setting.
    fn get(&self, setting: &Setting) -> io::Result<SettingValue>;
    /// Writes it. A driver may still ignore that, so the caller reads it back.
    fn set(&self, setting: &Setting, value: &SettingValue) -> io::Result<()>;
    /// The queue pairs of an RDMA device, which would suffer if its link went down.
    fn queue_pairs(&self, device: &str) -> io::Result<Vec<Listed>>;
    /// The interfaces that the default routes leave by.
    fn default_routes(&self) -> io::Result<Vec<String>>;
    /// Waits between two looks at a link that is coming back.
    fn sleep(&self, time: Duration);
}

impl HostAccess for Root {
    fn root(&self) -> &Root {
        self
    }

    fn get(&self, setting: &Setting) -> io::Result<SettingValue> {
        Ok(match setting {
            Setting::File { path } => SettingValue::Text(self.attribute(path)?),
            Setting::CmDefault { device, path } => {
                let _directory = configfs::open(self, RDMA_CM, device);
                SettingValue::Text(self.attribute(path)?)
            }
            Setting::ForcedClass { path } => {
                SettingValue::ForcedClass(ForcedClass::parse(&self.attribute(path)?).tos)
            }
            Setting::Pfc { netdev } => {
                let enabled = dcb::read(reach(self, netdev)?)?.pfc;
                SettingValue::Priorities(enabled.ok_or(ErrorKind::Unsupported)?)
            }
            Setting::DscpPriority { netdev, dscp } => {
                SettingValue::Priorities(priorities_of(reach(self, netdev)?, *dscp)?)
            }
            Setting::LinkPause { netdev } => {
                SettingValue::pause_of(ethtool::pause_settings(reach(self, netdev)?)?)
            }
            Setting::Shares { netdev } => SettingValue::shares_of(&ets_of(reach(self, netdev)?)?),
            Setting::TrafficClasses { netdev } => {
                SettingValue::TrafficClasses(ets_of(reach(self, netdev)?)?.classes)
            }
        })
    }

    fn set(&self, setting: &Setting, value: &SettingValue) -> io::Result<()> {
        match (setting, value) {
            (Setting::File { path } | Setting::ForcedClass { path }, _) => {
                self.write(path, &value.to_string())
            }
            (Setting::CmDefault { device, path }, _) => {
                let _directory = configfs::open(self, RDMA_CM, device);
                self.write(path, &value.to_string())
            }
            (Setting::Pfc { netdev }, &SettingValue::Priorities(lossless)) => {
                dcb::set_pfc(reach(self, netdev)?, lossless)
            }
            (Setting::DscpPriority { netdev, dscp }, &SettingValue::Priorities(wanted)) => {
                set_priorities(reach(self, netdev)?, *dscp, wanted)
            }
            (Setting::LinkPause { netdev }, &SettingValue::LinkPause(pause)) => {
                set_link_pause(reach(self, netdev)?, pause)
            }
            (Setting::Shares { netdev }, &SettingValue::Shares { bandwidth, algorithms }) => {
                let netdev = reach(self, netdev)?;
                dcb::set_ets(netdev, Ets { bandwidth, algorithms, ..ets_of(netdev)? })
            }
            (Setting::TrafficClasses { netdev }, &SettingValue::TrafficClasses(classes)) => {
                let netdev = reach(self, netdev)?;
                dcb::set_ets(netdev, Ets { classes, ..ets_of(netdev)? })
            }
            _ => Err(ErrorKind::InvalidInput.into()),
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

/// To turn it off leaves autonegotiation alone, as ice refuses a change of that here (Linux 6.12,
/// ice_ethtool.c, `ice_set_pauseparam`).
fn set_link_pause(netdev: &str, pause: Option<PauseSettings>) -> io::Result<()> {
    let pause = match pause {
        Some(pause) => pause,
        None => PauseSettings { rx: false, tx: false, ..ethtool::pause_settings(netdev)? },
    };
    ethtool::set_pause(netdev, pause)
}

fn ets_of(netdev: &str) -> io::Result<Ets> {
    Ok(dcb::read(netdev)?.ets.ok_or(ErrorKind::Unsupported)?)
}

fn priorities_of(netdev: &str, dscp: Dscp) -> io::Result<u8> {
    Ok(bitmap(dcb::read(netdev)?.priorities_of(dscp)))
}

/// The old entry is deleted first, as ice maps a DSCP only once. If it is the table's only one, the
/// new one is added first, as an empty table makes mlx5 trust PCP.
fn set_priorities(netdev: &str, dscp: Dscp, wanted: u8) -> io::Result<()> {
    let table = dcb::read(netdev)?;
    let is_alone = (0..64)
        .map(Dscp::from_bits)
        .all(|other| other == dscp || table.priorities_of(other).is_empty());
    if is_alone && exchange(netdev, dscp, wanted, ExchangeOrder::AddFirst).is_ok() {
        return Ok(());
    }
    let before = priorities_of(netdev, dscp)?;
    exchange(netdev, dscp, wanted, ExchangeOrder::DeleteFirst).inspect_err(|_| {
        // The refusal is what is reported, whether or not the old entry can be put back.
        let _ = exchange(netdev, dscp, before, ExchangeOrder::AddFirst);
    })
}

#[derive(Clone, Copy)]
enum ExchangeOrder {
    AddFirst,
    DeleteFirst,
}

/// The table is read before each step, as a driver may delete the old entry by itself.
fn exchange(netdev: &str, dscp: Dscp, wanted: u8, order: ExchangeOrder) -> io::Result<()> {
    let entries = |bitmap: u8| {
        (0..8).filter(move |priority| bitmap >> priority & 1 != 0).map(|priority| Application {
            selector: Application::DSCP,
            protocol: dscp.value().into(),
            priority,
        })
    };
    let add = || {
        let missing = wanted & !priorities_of(netdev, dscp)?;
        entries(missing).try_for_each(|entry| dcb::add_application(netdev, entry))
    };
    let delete = || {
        let surplus = priorities_of(netdev, dscp)? & !wanted;
        entries(surplus).try_for_each(|entry| dcb::delete_application(netdev, entry))
    };
    match order {
        ExchangeOrder::AddFirst => add().and_then(|()| delete()),
        ExchangeOrder::DeleteFirst => delete().and_then(|()| add()),
    }
}
