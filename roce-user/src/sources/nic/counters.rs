//! Reads a port's counters, under its driver's names.

use roce_model::host::vocabulary::{WORD_COUNTERS, is_netdev_metric};
use roce_model::host::{Port, Raw};

use crate::sys::nldev::{DEVICES, Rdma};
use crate::sys::{Root, dcb, ethtool};

const PACKET_COUNTERS: [&str; 2] = ["port_rcv_packets", "port_xmit_packets"];

pub fn read(root: &Root, rdma: Option<&mut Rdma>, port: &Port) -> Raw {
    let base = format!("{DEVICES}/{}/ports/{}", port.device, port.port);
    let file = |directory: &str, name: &str| {
        Some((name.to_owned(), root.number(&format!("{base}/{directory}/{name}"))?))
    };
    // One request replaces some thirty files, and works where a namespace hides them.
    let mut raw = rdma
        .and_then(|rdma| rdma.port_counters(rdma.link(&port.device, port.port)?).ok())
        .unwrap_or_default();
    if raw.is_empty() {
        let mut names = root.list(&format!("{base}/hw_counters"));
        names.retain(|name| name != "lifespan");
        raw.extend(names.iter().filter_map(|name| file("hw_counters", name)));
    }
    let standard = WORD_COUNTERS.iter().chain(&PACKET_COUNTERS);
    raw.extend(standard.filter_map(|name| file("counters", name)));
    if !root.is_live() {
        return raw;
    }
    for link in &port.links {
        let mut counters = ethtool::statistics(&link.name, is_wanted).unwrap_or_default();
        if link.dcb.is_some() {
            counters.extend(dcb::read_pause_counts(&link.name));
        }
        let named = |(name, value)| (format!("{}/{name}", link.name), value);
        raw.extend(counters.into_iter().map(named));
    }
    raw
}

/// A netdev has thousands of counters. `nic --raw` shows those that concern a priority too.
fn is_wanted(name: &str) -> bool {
    let is_traffic = name.ends_with("bytes") || name.ends_with("packets");
    (name.contains("pri") && !is_traffic) || is_netdev_metric(name)
}
