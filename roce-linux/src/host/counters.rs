//! Reads a port's counters, under its driver's names.

use roce_model::Metric;
use roce_model::host::vocabulary::{Holder, WORD_COUNTERS, is_known, translate};
use roce_model::host::{Driver, Netdev, Port, Raw};

use crate::nldev::{DEVICES, Rdma};
use crate::pods::Locations;
use crate::{Root, dcb, ethtool};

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

/// Calls `read` in the network namespace that has `port`. Nothing is known if that has gone.
pub fn where_it_is(
    locations: &Locations,
    port: &Port,
    read: impl FnOnce(&Root) -> Raw + Send,
) -> Raw {
    if !port.is_in_pod {
        return read(locations.host());
    }
    locations.pod_of(&port.device).and_then(|pod| pod.enter(read)).unwrap_or_default()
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

/// The few of the device's that tell whether the port is marked.
pub fn watched(root: &Root, port: &Port) -> Raw {
    let directory = format!("{DEVICES}/{}/ports/{}/hw_counters", port.device, port.port);
    let names = Driver::of(port).counter_sets.map_or(&[][..], |sets| sets.watched);
    named_in(root, &directory, names.iter().copied())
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
        let counters = ethtool::statistics(&link.name, is_wanted).unwrap_or_default();
        raw.extend(with_pauses(link, counters, || dcb::read_pause_counts(&link.name)));
    }
    raw
}

/// Names a link's `counters` after it. dcbnl is asked only if they have no pauses: its are copies of
/// ethtool's, and cost mlx5 27 register reads under the RTNL lock (Linux 6.12, en_dcbnl.c).
fn with_pauses(
    link: &Netdev,
    counters: impl IntoIterator<Item = (String, u64)>,
    ask_dcbnl: impl FnOnce() -> Vec<(String, u64)>,
) -> Raw {
    let named = |(name, value)| (format!("{}/{name}", link.name), value);
    let mut raw: Raw = counters.into_iter().map(named).collect();
    let values = translate(&raw, std::slice::from_ref(link));
    let lacks = |metric| values.by_priority(metric).is_none();
    // mlx5 lists no priority's pauses while PFC is off (en_stats.c), and then there are none.
    let has_pfc = link.dcb.as_ref().is_some_and(|dcb| dcb.pfc != Some(0));
    if has_pfc && (lacks(Metric::RxPause) || lacks(Metric::TxPause)) {
        raw.extend(ask_dcbnl().into_iter().map(named));
    }
    raw
}

fn is_useful(name: &str) -> bool {
    let is_traffic = name.ends_with("bytes") || name.ends_with("packets");
    (name.contains("pri") && !is_traffic) || is_known(Holder::Netdev, name)
}

#[cfg(test)]
mod tests {
    use roce_model::host::Dcb;

    use super::*;

    #[test]
    fn dcbnl_is_asked_only_where_ethtool_has_no_pauses() {
        let is_asked = |pfc: u8, names: &[&str]| {
            let dcb = Some(Dcb { pfc: Some(pfc), ..Dcb::default() });
            let link = Netdev { name: "ens1".into(), dcb, ..Netdev::default() };
            let counters = names.iter().map(|name| (name.to_string(), 1));
            let raw = with_pauses(&link, counters, || vec![("dcb_requests_3".into(), 1)]);
            raw.contains_key("ens1/dcb_requests_3")
        };
        assert!(!is_asked(8, &["rx_prio3_pause", "tx_prio3_pause"]));
        assert!(!is_asked(0, &["rx_prio3_discards"]));
        assert!(is_asked(8, &["rx_pripause_3_1us_count"]));
    }
}
