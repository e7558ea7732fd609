//! Turns the counters of any driver into our metrics.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use foldhash::HashMap;

pub use super::drivers::Holder;
use super::drivers::TABLES;
use super::{Netdev, Raw};
use crate::values::{PRIORITIES, Series};
use crate::{Metric, Split, Values};

/// InfiniBand's own, which count in units of four bytes.
pub const WORD_COUNTERS: [&str; 2] = ["port_rcv_data", "port_xmit_data"];

#[derive(Clone, Copy)]
struct Meaning {
    series: Series,
    /// The position of its entry in the tables.
    rank: usize,
}

type Index = HashMap<String, Meaning>;

static OF_DEVICES: LazyLock<Index> = LazyLock::new(|| index(Holder::Device));
static OF_NETDEVS: LazyLock<Index> = LazyLock::new(|| index(Holder::Netdev));

fn entries() -> impl Iterator<Item = (Holder, Metric, &'static [&'static str])> {
    TABLES.iter().flat_map(|&(holder, table)| {
        table.iter().map(move |&(metric, names)| (holder, metric, names))
    })
}

fn index(wanted: Holder) -> Index {
    let mut index = Index::default();
    for (rank, (holder, metric, names)) in entries().enumerate() {
        if holder != wanted {
            continue;
        }
        let parts = if metric.split() == Split::Priority { PRIORITIES as u8 } else { 1 };
        for part in 0..parts {
            let meaning = Meaning { series: metric.at(part), rank };
            index.extend(names.iter().map(|name| (name.replace('#', &part.to_string()), meaning)));
        }
    }
    index
}

/// `links` are the netdevs whose counters `raw` has too. Those of a bond's members are added up.
pub fn translate(raw: &Raw, links: &[Netdev]) -> Values {
    let mut best: BTreeMap<Series, (usize, u64)> = BTreeMap::new();
    for (name, &count) in raw {
        let Some(Meaning { series, rank }) = meaning(name, links) else { continue };
        let unit = if WORD_COUNTERS.contains(&name.as_str()) { 4 } else { 1 };
        let value = count.saturating_mul(unit);
        let (best_rank, sum) = best.entry(series).or_insert((rank, 0));
        match rank.cmp(best_rank) {
            Ordering::Less => (*best_rank, *sum) = (rank, value),
            Ordering::Equal => *sum = sum.saturating_add(value),
            Ordering::Greater => {}
        }
    }
    best.into_iter().map(|(series, (_, sum))| (series, sum)).collect()
}

fn meaning(name: &str, links: &[Netdev]) -> Option<Meaning> {
    let Some((netdev, name)) = name.split_once('/') else { return OF_DEVICES.get(name).copied() };
    let member = links.iter().position(|link| link.name == netdev)?;
    let mut meaning = *OF_NETDEVS.get(name)?;
    if meaning.series.metric.split() == Split::Member {
        meaning.series.part = member.try_into().ok()?;
    }
    Some(meaning)
}

/// Whether a counter of this name is one of our metrics.
pub fn is_known(holder: Holder, name: &str) -> bool {
    match holder {
        Holder::Device => OF_DEVICES.contains_key(name),
        Holder::Netdev => OF_NETDEVS.contains_key(name),
    }
}

/// The counters that `metric` is first looked for in. There are none if no driver has it there.
pub fn first_names(holder: Holder, metric: Metric) -> &'static [&'static str] {
    let entry = entries().find(|entry| (entry.0, entry.1) == (holder, metric));
    entry.map_or(&[], |(.., names)| names)
}
