//! Reads a port's counters, under its driver's names.

use roce_model::Metric;
use roce_model::host::vocabulary::{Holder, WORD_COUNTERS, is_known, translate};
use roce_model::host::{Port, Raw};

use crate::sys::nldev::{DEVICES, Rdma};
use crate::sys::{Root, dcb, ethtool};

const PACKET_COUNTERS: [&str; 2] = ["port_rcv_packets", "port_xmit_packets"];
const LINK_COUNTERS: [&str; 3] = ["port_rcv_errors", "symbol_error", "link_downed"];

/// A netdev has thousands of counters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Extent {
    /// Those that make a metric, and those of the priorities.
    #[default]
    Useful,
    All,
}

pub fn read(root: &Root, rdma: Option<&mut Rdma>, port: &Port, extent: Extent) -> Raw {
    let device = format!("{DEVICES}/{}", port.device);
    let base = format!("{device}/ports/{}", port.port);
    let mut raw = if port.is_switchdev {
        // Its ports are those of the eSwitch (Linux 6.12, mlx5/counters.c, `do_get_hw_stats`).
        all_in(root, &format!("{device}/hw_counters"))
    } else {
        // One request replaces some thirty files, and works where a namespace hides them.
        rdma.and_then(|rdma| rdma.port_counters(rdma.link(&port.device, port.port)?).ok())
            .filter(|raw| !raw.is_empty())
            .unwrap_or_else(|| all_in(root, &format!("{base}/hw_counters")))
    };
    raw.extend(without_the_devices(root, port, extent));
    raw
}

/// Those of its interfaces, and the standard ones.
pub fn without_the_devices(root: &Root, port: &Port, extent: Extent) -> Raw {
    let mut raw = Raw::new();
    let of_links = of_links(root, port, extent);
    let standard = format!("{DEVICES}/{}/ports/{}/counters", port.device, port.port);
    if extent == Extent::All {
        raw.extend(all_in(root, &standard));
    } else {
        raw.extend(named_in(root, &standard, WORD_COUNTERS.into_iter().chain(PACKET_COUNTERS)));
    }
    // Each of these files is a firmware command, and ethtool tells more.
    let has_link_counters = translate(&of_links, &port.links).get(Metric::CrcErrors).is_some();
    if extent == Extent::Useful && !has_link_counters {
        raw.extend(named_in(root, &standard, LINK_COUNTERS));
    }
    raw.extend(of_links);
    raw
}

fn all_in(root: &Root, directory: &str) -> Raw {
    let names = root.list(directory);
    named_in(root, directory, names.iter().map(String::as_str).filter(|name| *name != "lifespan"))
}

fn named_in<'a>(root: &Root, directory: &str, names: impl IntoIterator<Item = &'a str>) -> Raw {
    let read = |name: &str| Some((name.to_owned(), root.number(&format!("{directory}/{name}"))?));
    names.into_iter().filter_map(read).collect()
}

fn of_links(root: &Root, port: &Port, extent: Extent) -> Raw {
    let mut raw = Raw::new();
    if !root.is_live() {
        return raw;
    }
    for link in &port.links {
        let is_wanted = |name: &str| extent == Extent::All || is_useful(name);
        let mut counters = ethtool::statistics(&link.name, is_wanted).unwrap_or_default();
        if link.dcb.is_some() {
            counters.extend(dcb::read_pause_counts(&link.name));
        }
        let named = |(name, value)| (format!("{}/{name}", link.name), value);
        raw.extend(counters.into_iter().map(named));
    }
    raw
}

fn is_useful(name: &str) -> bool {
    let is_traffic = name.ends_with("bytes") || name.ends_with("packets");
    (name.contains("pri") && !is_traffic) || is_known(Holder::Netdev, name)
}
