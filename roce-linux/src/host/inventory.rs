//! Finds the RDMA ports and reads their settings.

use std::net::Ipv6Addr;

use roce_model::host::{Driver, Fec, ForcedClass, Gid, Netdev, Port, Vlan};
use roce_model::policy::{PortNames, Tos, matches_any};

use super::interface::{Interface, PortNetdevs, Readiness};
use super::{dcqcn, model, pci, subnets};
use crate::configfs::{self, Configfs};
use crate::nldev::DEVICES;
use crate::{Root, dcb, ethtool, linux};

const UNUSED_GIDS: [Ipv6Addr; 2] =
    [Ipv6Addr::UNSPECIFIED, Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 0)];

pub fn devices(root: &Root, exclude: &[String]) -> Vec<String> {
    root.list(DEVICES).into_iter().filter(|device| !matches_any(exclude, device)).collect()
}

/// The VFs whose PF is in view, with only their names. A node can have hundreds.
pub fn unread_vfs(root: &Root, exclude: &[String]) -> Vec<Port> {
    let vf = |device: String| {
        let pf = root
            .list(&format!("{DEVICES}/{device}/device/physfn/infiniband"))
            .into_iter()
            .next()?;
        let link_layer = root.text(&format!("{DEVICES}/{device}/ports/1/link_layer"));
        Some(Port {
            device,
            port: 1,
            link_layer,
            function: Some("vf".into()),
            pf: Some(pf),
            ..Port::default()
        })
    };
    devices(root, exclude).into_iter().filter_map(vf).collect()
}

pub(super) fn ports(root: &Root, devices: &[String], configfs: Configfs) -> Vec<Port> {
    let mut ports = Vec::new();
    for device in devices {
        let mut numbers = root.list(&format!("{DEVICES}/{device}/ports"));
        if is_switchdev(root, device) {
            numbers.retain(|number| number == "1");
        }
        ports.extend(
            numbers
                .iter()
                .filter_map(|number| Some(port(root, device, number.parse().ok()?, configfs))),
        );
    }
    let routes = root.text("/proc/net/route").unwrap_or_default();
    for port in &mut ports {
        port.subnets = subnets::of(root, &routes, port);
    }
    ports
}

/// Only then does mlx5 count CNPs for the whole device (Linux 6.12, mlx5/counters.c,
/// `hw_switchdev_stats_ops`).
fn is_switchdev(root: &Root, device: &str) -> bool {
    root.exists(&format!("{DEVICES}/{device}/hw_counters/rp_cnp_handled"))
}

/// Among the representors of an eSwitch, it is the one that is named `p0` or `p1`, and not `pf0vf3`.
fn uplink(root: &Root, device: &str) -> Option<String> {
    let is_uplink = |netdev: &String| {
        let name = root.text(&format!("/sys/class/net/{netdev}/phys_port_name"));
        name.is_some_and(|name| name.strip_prefix('p').is_some_and(|n| n.parse::<u32>().is_ok()))
    };
    root.list(&format!("{DEVICES}/{device}/device/net")).into_iter().find(is_uplink)
}

pub fn port(root: &Root, device: &str, number: u32, configfs: Configfs) -> Port {
    let base = format!("{DEVICES}/{device}");
    let attribute = |name: &str| {
        root.text(&format!("{base}/ports/{number}/{name}")).filter(|text| !text.is_empty())
    };
    let software_parent = root.text(&format!("{base}/parent"));
    let pf = root.link_name(&format!("{base}/device/physfn")).map(|address| {
        let places = [
            format!("{base}/device/physfn/infiniband"),
            format!("/sys/bus/pci/devices/{address}/infiniband"),
        ];
        places.iter().find_map(|place| root.list(place).into_iter().next()).unwrap_or(address)
    });
    // A VF in a guest shows no PF either, so that alone proves nothing.
    let can_have_vfs = root.exists(&format!("{base}/device/sriov_totalvfs"))
        || root.exists(&format!("{base}/device/sriov_numvfs"));
    let function = if software_parent.is_some() {
        Some("software")
    } else if pf.is_some() {
        Some("vf")
    } else {
        can_have_vfs.then_some("pf")
    };
    let mut port = Port {
        device: device.into(),
        port: number,
        link_layer: attribute("link_layer"),
        state: attribute("state").map(|state| state_name(&state).into()),
        rate: attribute("rate"),
        driver: root.link_name(&format!("{base}/device/driver")),
        firmware: root.text(&format!("{base}/fw_ver")).filter(|version| !version.is_empty()),
        board_id: root.text(&format!("{base}/board_id")).filter(|id| !id.is_empty()),
        function: function.map(String::from),
        pf,
        pcie: pci::link(root, &base),
        is_switchdev: is_switchdev(root, device),
        is_iwarp: root.text(&format!("{base}/node_type")).as_deref() == Some("4: RNIC"),
        ..Port::default()
    };
    port.model = model::of(root, &base, &port);
    port.driver_version = model::driver_version(root, &port);
    if !port.is_roce() {
        return port;
    }
    let driver = Driver::of(&port);
    port.is_inbox = is_inbox(root, driver);
    port.takes_tos_as_dscp = takes_tos_as_dscp(root, driver);
    port.gids = gids(root, &format!("{base}/ports/{number}"));
    let of_any_gid = port.gids.iter().flatten().find_map(|gid| gid.netdev.clone());
    if let Some(found) = attachment(root, device, number, of_any_gid) {
        describe_netdev(root, &mut port, found, configfs);
    }
    let directory = configfs.open(root, configfs::RDMA_CM, device);
    port.default_roce_tos = root.number(&port.default_tos_file()).map(Tos);
    port.default_roce_version = root.text(&port.default_mode_file()).and_then(roce_version);
    drop(directory);
    port.forced_class = root.text(&port.forced_class_file()).as_deref().map(ForcedClass::parse);
    port
}

fn is_inbox(root: &Root, driver: &Driver) -> Option<bool> {
    // "O" marks a module from outside the kernel (Linux 6.12, kernel/panic.c, `taint_flags`).
    root.text(&format!("/sys/module/{}/taint", driver.module?)).map(|flags| !flags.contains('O'))
}

/// True unless the module or the kernel is known to be one that does not.
pub fn takes_tos_as_dscp(root: &Root, driver: &Driver) -> bool {
    let Some(mended_in) = driver.takes_tos_as_dscp_before else { return false };
    is_inbox(root, driver) != Some(false) && linux::of(root).is_none_or(|own| own < mended_in)
}

fn attachment(
    root: &Root,
    device: &str,
    port: u32,
    last_resort: Option<String>,
) -> Option<PortNetdevs> {
    if is_switchdev(root, device) {
        return PortNetdevs::of(root, device, &uplink(root, device)?);
    }
    let base = format!("{DEVICES}/{device}");
    let software_parent = root.text(&format!("{base}/parent"));
    let of_first_gid = root.text(&format!("{base}/ports/{port}/gid_attrs/ndevs/0"));
    let on_the_bus =
        root.list(&format!("{base}/device/net")).into_iter().nth(port.saturating_sub(1) as usize);
    let names = [software_parent, of_first_gid, on_the_bus, last_resort];
    let mut names = names.iter().flatten().filter(|name| !name.is_empty());
    names.find_map(|name| PortNetdevs::of(root, device, name))
}

/// It takes a few reads, and none of them goes to the firmware.
pub fn port_names(root: &Root, device: &str, port: u32) -> PortNames {
    let mut names = PortNames { own: vec![device.into()], upper: Vec::new() };
    if let Some(PortNetdevs { netdev, links, .. }) = attachment(root, device, port, None) {
        names.upper.extend(Interface::new(root, &netdev).stack());
        names.own.push(netdev);
        names.own.extend(links);
        names.own.dedup();
        names.upper.retain(|name| !names.own.contains(name));
    }
    names
}

/// The table is sparse, and reading an unused entry's attributes fails.
fn gids(root: &Root, port: &str) -> Option<Vec<Gid>> {
    let indexes = root.list(&format!("{port}/gids"));
    let gid = |index: &String| {
        let address = root
            .number::<Ipv6Addr>(&format!("{port}/gids/{index}"))
            .filter(|address| !UNUSED_GIDS.contains(address))?;
        let kind = root.text(&format!("{port}/gid_attrs/types/{index}"));
        Some(Gid {
            index: index.parse().ok()?,
            address: address.to_canonical(),
            roce_version: kind.and_then(roce_version),
            netdev: root.text(&format!("{port}/gid_attrs/ndevs/{index}")),
        })
    };
    (!indexes.is_empty()).then(|| indexes.iter().filter_map(gid).collect())
}

/// From "IB/RoCE v1" or "RoCE v2" (Linux 6.12, core/cache.c, `gid_type_str`).
fn roce_version(name: String) -> Option<u8> {
    name.rsplit_once(['v', 'V'])?.1.parse().ok()
}

fn describe_netdev(root: &Root, port: &mut Port, attachment: PortNetdevs, configfs: Configfs) {
    let name = attachment.netdev;
    port.is_bond = attachment.is_bond;
    port.links = attachment.links.iter().map(|link| netdev(root, port, link, configfs)).collect();
    port.mtu = root.number(&format!("/sys/class/net/{name}/mtu"));
    port.vlans = vlans(root, &name);
    port.netdev = Some(name);
    correct_rate(root, port);
}

/// mlx5 gives this rate for a link mode that is newer than it is (Linux 6.12, mlx5/main.c,
/// `mlx5_query_port_roce`).
const MLX5_FALLBACK_RATE: &str = "40 Gb/sec (4X QDR)";

/// The other drivers round a link's speed to one of InfiniBand's. Linux 6.12 stops at 400 Gb/s, and
/// 6.1 at 100 (core/verbs.c, `ib_get_eth_speed`).
fn correct_rate(root: &Root, port: &mut Port) {
    let ([link], Some(driver), Some(shown)) = (&port.links[..], &port.driver, port.gigabits())
    else {
        return;
    };
    if driver.starts_with("mlx") && port.rate.as_deref() != Some(MLX5_FALLBACK_RATE) {
        return;
    }
    match root.number::<i32>(&Interface::new(root, &link.name).path("speed")) {
        Some(..=0) => port.rate = None,
        Some(megabits) if megabits as f32 / 1000.0 != shown => {
            port.rate = Some(format!("{} Gb/sec", megabits as f32 / 1000.0));
        }
        _ => {}
    }
}

fn netdev(root: &Root, port: &Port, name: &str, configfs: Configfs) -> Netdev {
    let base = format!("/sys/class/net/{name}");
    let mut netdev =
        Netdev { name: name.into(), mtu: root.number(&format!("{base}/mtu")), ..Netdev::default() };
    let interface = Interface::new(root, name);
    if port.is_bond {
        let has_lacp =
            |name: &String| Interface::new(root, name).readiness() == Readiness::Aggregated;
        let is_left_out =
            interface.readiness() == Readiness::Up && interface.siblings().iter().any(has_lacp);
        let in_bond = root.text(&interface.path("bonding_slave/mii_status"));
        netdev.is_down_in_bond = is_left_out || in_bond.is_some_and(|status| status == "down");
        netdev.member_mbps = root.number(&interface.path("speed")).filter(|megabits| *megabits > 0);
    }
    let is_within_reach = interface.is_within_reach();
    // Only a NIC with a PCIe link of its own has a PHY.
    if port.pcie.is_some() {
        netdev.fec = Some(if is_within_reach { ethtool::fec(name) } else { Fec::Unknown });
    }
    if is_within_reach {
        netdev.dcb = dcb::read(name).ok();
        netdev.link_pause = ethtool::link_pause(name).ok();
    }
    dcqcn::read(root, port, configfs, &mut netdev);
    netdev
}

/// `None` if there are VLANs whose maps cannot be read.
fn vlans(root: &Root, netdev: &str) -> Option<Vec<Vlan>> {
    let config = root.text("/proc/net/vlan/config");
    let uppers = root.list(&format!("/sys/class/net/{netdev}"));
    let is_vlan = |upper: &str| {
        root.text(&format!("/sys/class/net/{upper}/uevent"))
            .is_some_and(|event| event.contains("DEVTYPE=vlan"))
    };
    let Some(config) = config else {
        return (!uppers.iter().filter_map(|name| name.strip_prefix("upper_")).any(is_vlan))
            .then(Vec::new);
    };
    let name_on_it = |line: &str| match line.split('|').map(str::trim).collect::<Vec<_>>()[..] {
        [name, _, lower] if lower == netdev => Some(name.to_owned()),
        _ => None,
    };
    let vlan = |name: String| {
        let text = root.text(&format!("/proc/net/vlan/{name}"))?;
        let pairs = text
            .split_once("EGRESS priority mappings:")?
            .1
            .split_whitespace()
            .filter_map(|pair| pair.split_once(':'));
        Some(Vlan {
            name,
            egress: pairs.filter_map(|(from, to)| from.parse().ok().zip(to.parse().ok())).collect(),
        })
    };
    config.lines().filter_map(name_on_it).map(vlan).collect()
}

/// "ACTIVE" of "4: ACTIVE".
fn state_name(state: &str) -> &str {
    state.rsplit(' ').next().unwrap_or_default()
}

/// Whether the state or the speed of `port` is now another.
pub fn has_link_changed(root: &Root, port: &Port) -> bool {
    let base = format!("{DEVICES}/{}/ports/{}", port.device, port.port);
    let now = |name| root.text(&format!("{base}/{name}")).filter(|text| !text.is_empty());
    now("state").as_deref().map(state_name) != port.state.as_deref() || now("rate") != port.rate
}
