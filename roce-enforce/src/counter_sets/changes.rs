//! What we have changed on one port, and how each change is made and undone.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};

use roce_linux::netlink::Attributes;
use roce_linux::nldev::{ListedSet, Optional, Rdma, RdmaLink, attribute};
use serde::{Deserialize, Serialize};

use super::plan::QpGroup;

/// The number that mlx5 gives a set that a failed bind has cost its counters (Linux 6.12,
/// mlx5/counters.c, `mlx5_ib_counter_bind_qp`). Its queue pairs are still bound to it.
const BROKEN_SET: u32 = 0;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct SetChanges {
    /// The optional counters that were off, and that we have turned on or are about to.
    pub enabled: Vec<u32>,
    /// Each queue pair's set; `None` while it is about to be bound.
    pub bound: BTreeMap<u32, Option<u32>>,
}

impl SetChanges {
    pub fn is_empty(&self) -> bool {
        self.enabled.is_empty() && self.bound.is_empty()
    }

    /// Forgets the queue pairs that are not in their set. They have gone, and their numbers may
    /// have new owners.
    pub fn reconcile(&mut self, sets: &[ListedSet]) {
        let manual = sets.iter().filter(|set| set.is_manual);
        let listed: BTreeMap<u32, u32> =
            manual.flat_map(|set| set.queue_pairs.iter().map(|qp| (*qp, set.id))).collect();
        self.bound.retain(|qp, ours| {
            let Some(&set) = listed.get(qp) else { return false };
            let is_ours = ours.is_none_or(|ours| ours == set || set == BROKEN_SET);
            *ours = Some(set);
            is_ours
        });
    }

    pub fn groups(&self) -> Vec<QpGroup> {
        let mut by_set: BTreeMap<Option<u32>, QpGroup> = BTreeMap::new();
        for (&qp, &set) in &self.bound {
            by_set.entry(set).or_default().push(qp);
        }
        by_set.into_values().collect()
    }

    /// Returns the set.
    pub fn bind(
        &mut self,
        rdma: &mut Rdma,
        link: RdmaLink,
        qp: u32,
        set: Option<u32>,
    ) -> io::Result<u32> {
        let reply = rdma.ask(&link.bind_request(qp, set))?;
        let set = Attributes(&reply).u32(attribute::COUNTER_ID).ok_or(ErrorKind::InvalidData)?;
        self.bound.insert(qp, Some(set));
        Ok(set)
    }

    pub fn unbind(&mut self, rdma: &mut Rdma, link: RdmaLink, qp: u32) -> io::Result<()> {
        if let Some(&Some(set)) = self.bound.get(&qp) {
            match rdma.ask(&link.unbind_request(qp, set)) {
                // One that is gone has freed its set itself.
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        self.bound.remove(&qp);
        Ok(())
    }

    /// Turns on those of `self.enabled` that are off. The kernel stops at the first that the NIC
    /// cannot count (Linux 6.12, core/nldev.c, `nldev_stat_set_counter_dynamic_doit`), so each gets
    /// a request of its own.
    pub fn enable(
        &mut self,
        rdma: &mut Rdma,
        link: RdmaLink,
        counters: &[Optional],
    ) -> io::Result<()> {
        let mut on = indexes_of_enabled(counters);
        for index in self.enabled.clone() {
            if !on.contains(&index)
                && rdma.ask(&link.enable_request(&[&on[..], &[index]].concat())).is_ok()
            {
                on.push(index);
            }
        }
        let on = indexes_of_enabled(&rdma.optional_counters(link)?);
        self.enabled.retain(|index| on.contains(index));
        Ok(())
    }

    pub fn disable(&mut self, rdma: &mut Rdma, link: RdmaLink) -> io::Result<()> {
        if !self.enabled.is_empty() {
            // Read again, so that what others have enabled meanwhile stays on too.
            let mut kept = indexes_of_enabled(&rdma.optional_counters(link)?);
            kept.retain(|index| !self.enabled.contains(index));
            rdma.ask(&link.enable_request(&kept))?;
            self.enabled.clear();
        }
        Ok(())
    }

    /// What could not be undone stays in `self`.
    pub fn undo(&mut self, rdma: &mut Rdma, link: RdmaLink) -> io::Result<()> {
        let mut outcome = Ok(());
        if !self.bound.is_empty() {
            self.reconcile(&rdma.counter_sets(link)?);
        }
        for qp in Vec::from_iter(self.bound.keys().copied()) {
            outcome = outcome.and(self.unbind(rdma, link, qp));
        }
        outcome.and(self.disable(rdma, link))
    }
}

fn indexes_of_enabled(counters: &[Optional]) -> Vec<u32> {
    counters.iter().filter(|counter| counter.is_enabled).map(|counter| counter.index).collect()
}
