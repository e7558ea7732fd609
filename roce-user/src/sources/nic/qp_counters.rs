//! Gives queue pairs counter sets of their own, and puts everything back afterwards.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{self, ErrorKind};

use roce_model::host::{QpState, QueuePair};
use roce_model::text::printable;

use crate::sys::netlink::Attributes;
use crate::sys::nldev::{Link, Rdma, attribute};

const WANTED: [&str; 7] = [
    "cc_rx_ce_pkts",
    "cc_rx_cnp_pkts",
    "cc_tx_cnp_pkts",
    "rdma_rx_packets",
    "rdma_rx_bytes",
    "rdma_tx_packets",
    "rdma_tx_bytes",
];

const VERSIONS: &str = "the mlx5 of Linux 6.15 or OFED 25.04";

/// Which queue pairs get a counter set. Each costs the NIC steering rules.
#[derive(Clone, Copy, Debug)]
pub struct Selection {
    pub most: usize,
    pub pid: Option<u32>,
}

pub(super) struct Binder {
    selection: Selection,
    /// The optional counters that we turned on.
    enabled: BTreeMap<Link, Vec<u32>>,
    /// The ports that cannot count by queue pair.
    refused: BTreeSet<Link>,
    sets: BTreeMap<(Link, u32), u32>,
}

impl Binder {
    pub fn new(selection: Selection) -> Self {
        Self {
            selection,
            enabled: BTreeMap::new(),
            refused: BTreeSet::new(),
            sets: BTreeMap::new(),
        }
    }

    pub fn has_sets(&self, link: Link) -> bool {
        self.sets.range((link, 0)..=(link, u32::MAX)).next().is_some()
    }

    /// Binds new queue pairs while there is room, and fills in the counters of all that are bound.
    pub fn update(&mut self, rdma: &mut Rdma, queue_pairs: &mut [QueuePair]) {
        let pid = self.selection.pid;
        let chosen = queue_pairs.iter_mut().filter(|qp| {
            qp.state == QpState::Rts
                && qp.peer_qp.is_some()
                && pid.is_none_or(|pid| qp.owner.pid == Some(pid))
        });
        let mut chosen: Vec<_> =
            chosen.filter_map(|qp| Some(((rdma.link(&qp.device, qp.port?)?, qp.qp), qp))).collect();
        let current: BTreeSet<(Link, u32)> = chosen.iter().map(|(key, _)| *key).collect();
        for ((link, qp), set) in self.sets.extract_if(.., |key, _| !current.contains(key)) {
            // It fails for a queue pair that is gone, and that has freed its set already.
            let _ = rdma.ask(&link.unbind_request(qp, set));
        }
        for ((link, number), qp) in &chosen {
            if self.sets.len() < self.selection.most && !self.sets.contains_key(&(*link, *number)) {
                self.bind(rdma, *link, qp);
            }
        }
        let links: BTreeSet<Link> = self.sets.keys().map(|(link, _)| *link).collect();
        let mut values = HashMap::new();
        for link in links {
            let Ok(sets) = rdma.counter_sets(link) else { continue };
            values.extend(sets.into_iter().map(|(set, raw)| ((link, set), raw)));
            // A set goes with its queue pair, whose number may have a new owner already.
            self.sets.retain(|key, set| key.0 != link || values.contains_key(&(link, *set)));
        }
        for (key, qp) in &mut chosen {
            qp.counters = self.sets.get(key).and_then(|set| values.remove(&(key.0, *set)));
            if qp
                .counters
                .as_ref()
                .is_some_and(|raw| !WANTED.iter().any(|name| raw.contains_key(*name)))
            {
                self.give_up_optional(rdma, key.0, &qp.device);
            }
        }
    }

    /// Older drivers have them for the port alone. The sets still count loss.
    fn give_up_optional(&mut self, rdma: &mut Rdma, link: Link, device: &str) {
        let Some(ours) = self.enabled.get_mut(&link) else { return };
        if !ours.is_empty() {
            log::warn!(
                "{}: its queue pairs count no CE marks or CNPs, which needs {VERSIONS}",
                printable(device)
            );
            disable(rdma, link, &std::mem::take(ours));
        }
    }

    fn bind(&mut self, rdma: &mut Rdma, link: Link, qp: &QueuePair) {
        // ionic binds without optional counters (Linux 6.18, ionic_hw_stats.c).
        self.enabled.entry(link).or_insert_with(|| enable(rdma, link).unwrap_or_default());
        if self.refused.contains(&link) {
            return;
        }
        // It fails for one that someone else has bound, and that is left as it is.
        match rdma.ask(&link.bind_request(qp.qp)) {
            Ok(reply) => {
                if let Some(set) = Attributes(&reply).u32(attribute::COUNTER_ID) {
                    // Whoever had this set before is gone.
                    self.sets.retain(|key, held| (key.0, *held) != (link, set));
                    self.sets.insert((link, qp.qp), set);
                }
            }
            Err(error)
                if matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::PermissionDenied) =>
            {
                log::warn!(
                    "{}: no counters by queue pair: {error}. They need CAP_NET_ADMIN, and ionic or mlx5; CE marks need {VERSIONS}",
                    printable(&qp.device)
                );
                self.refused.insert(link);
            }
            Err(error) => log::debug!("QP {} cannot be bound: {error}", qp.qp),
        }
    }

    pub fn restore(&mut self, rdma: &mut Rdma) {
        for ((link, qp), set) in std::mem::take(&mut self.sets) {
            let _ = rdma.ask(&link.unbind_request(qp, set));
        }
        for (link, ours) in std::mem::take(&mut self.enabled) {
            disable(rdma, link, &ours);
        }
    }
}

/// Turns on what is wanted and still off, and returns those.
fn enable(rdma: &mut Rdma, link: Link) -> io::Result<Vec<u32>> {
    let counters = rdma.optional_counters(link)?;
    let wanted = || counters.iter().filter(|counter| WANTED.contains(&counter.name.as_str()));
    let ours: Vec<u32> =
        wanted().filter(|counter| !counter.is_enabled).map(|counter| counter.index).collect();
    if ours.is_empty() {
        return Ok(ours);
    }
    let all: Vec<u32> = counters
        .iter()
        .filter(|counter| counter.is_enabled || ours.contains(&counter.index))
        .map(|counter| counter.index)
        .collect();
    rdma.ask(&link.enable_request(&all)).map(|_| ours)
}

fn disable(rdma: &mut Rdma, link: Link, ours: &[u32]) {
    if ours.is_empty() {
        return;
    }
    // Read again, so that what others enabled meanwhile stays on too.
    let restored = rdma.optional_counters(link).and_then(|counters| {
        let kept: Vec<u32> = counters
            .iter()
            .filter(|counter| counter.is_enabled && !ours.contains(&counter.index))
            .map(|counter| counter.index)
            .collect();
        rdma.ask(&link.enable_request(&kept))
    });
    if let Err(error) = restored {
        log::warn!("optional counters are still on: {error}; see `rdma statistic mode`");
    }
}
