//! Turns the counters of any driver into our metrics.

use super::{Netdev, Raw};
use crate::values::PRIORITIES;
use crate::{Metric, Split, Values};

/// InfiniBand's own, which count in units of four bytes.
pub const WORD_COUNTERS: [&str; 2] = ["port_rcv_data", "port_xmit_data"];

/// `links` are the netdevs whose counters `raw` has too.
pub fn translate(raw: &Raw, links: &[Netdev]) -> Values {
    let mut values = Values::default();
    let has_netdev_counters = raw.keys().any(|name| name.contains('/'));
    let links = if has_netdev_counters { links } else { &[] };
    for &metric in Metric::ALL {
        match metric.split() {
            Split::Whole => values.set(metric, of_device(raw, metric)),
            Split::Priority => {
                for priority in 0..PRIORITIES as u8 {
                    let of_links =
                        links.iter().filter_map(|link| of_link(raw, link, metric, priority));
                    values.set(metric.at(priority), of_links.reduce(u64::saturating_add));
                }
            }
            Split::Member => {
                for (member, link) in (0..=u8::MAX).zip(links) {
                    values.set(metric.at(member), of_link(raw, link, metric, 0));
                }
            }
        }
    }
    values
}

fn of_device(raw: &Raw, metric: Metric) -> Option<u64> {
    let value = |name: &str| {
        let unit = if WORD_COUNTERS.contains(&name) { 4 } else { 1 };
        Some(raw.get(name)?.saturating_mul(unit))
    };
    metric.nic_names().iter().find_map(|name| match name.split_once('+') {
        Some((first, second)) => Some(value(first)?.saturating_add(value(second)?)),
        None => value(name),
    })
}

fn of_link(raw: &Raw, link: &Netdev, metric: Metric, priority: u8) -> Option<u64> {
    metric.nic_names().iter().find_map(|name| {
        let name = match name.split_once('#') {
            Some((start, end)) => format!("{}/{start}{priority}{end}", link.name),
            None => format!("{}/{name}", link.name),
        };
        raw.get(&name).copied()
    })
}

/// Whether a netdev's counter of this name is one of our metrics.
pub fn is_netdev_metric(name: &str) -> bool {
    let fits = |known: &&str| match known.split_once('#') {
        Some((start, end)) => {
            let priority = name.strip_prefix(start).and_then(|rest| rest.strip_suffix(end));
            priority.is_some_and(|priority| priority.len() == 1)
        }
        None => *known == name,
    };
    let split = Metric::ALL.iter().filter(|metric| metric.split() != Split::Whole);
    split.flat_map(|metric| metric.nic_names()).any(fits)
}
