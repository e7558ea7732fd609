//! Sums the per-CPU totals, and frees the cells of interfaces that are gone.

use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use anyhow::Result;
use roce_common::count::Tally;
use roce_common::packet::Class;
use roce_common::totals::{CELLS, CellKey, MISSES_CELL, Miss};
use roce_model::flows::{Counts, Origin, Total, Totals};
use roce_model::policy::Dscp;

use super::DatapathMaps;
use super::sys::GracePeriod;

/// Retiring cells takes microseconds. If it is still under way after this many tries, the process
/// that began it was killed.
const READ_ATTEMPTS: usize = 100;

impl DatapathMaps {
    fn per_cpu(&self, cell: usize) -> impl Iterator<Item = &Tally> {
        self.totals.iter().skip(cell).step_by(CELLS as usize)
    }

    fn sum(&self, cell: usize) -> Counts {
        self.per_cpu(cell).map(Counts::of).sum()
    }

    fn keyed_cells(&self) -> impl Iterator<Item = (usize, CellKey)> {
        self.control()
            .cells
            .iter()
            .map(|word| CellKey(word.get()))
            .enumerate()
            .filter(|(_, key)| key.0 != 0)
    }

    /// `origin` names an interface; index 0 stands for those that have no cell of their own.
    pub(super) fn read_totals(&self, origin: impl Fn(u32) -> Arc<Origin>) -> Totals {
        let control = self.control();
        let mut totals = Totals::default();
        for _ in 0..READ_ATTEMPTS {
            let epoch = control.totals_epoch.get();
            fence(Ordering::Acquire);
            let keyed = self.keyed_cells().map(|(cell, key)| Total {
                origin: origin(key.interface()),
                direction: key.direction(),
                class: key.class(),
                dscp: key.dscp().map(Dscp::from_bits),
                counts: self.sum(cell),
            });
            let unplaced = Class::ALL.map(|class| {
                let counts =
                    [self.sum(class as usize), Counts::of(&control.retired[class as usize])];
                Total {
                    origin: origin(0),
                    direction: None,
                    class,
                    dscp: None,
                    counts: counts.into_iter().sum(),
                }
            });
            totals.cells = keyed.chain(unplaced).collect();
            fence(Ordering::Acquire);
            if epoch.is_multiple_of(2) && control.totals_epoch.get() == epoch {
                break;
            }
            std::thread::yield_now();
        }
        let misses = self.sum(MISSES_CELL as usize).by_ecn();
        totals.untracked = misses[Miss::TableFull as usize];
        totals.unindexed = misses[Miss::BucketFull as usize];
        totals.rewrite_failures = misses[Miss::RewriteFailed as usize];
        totals.unread_tunnels = misses[Miss::UnreadTunnel as usize];
        totals.tidy();
        totals
    }

    /// Moves the counts of detached interfaces out of their cells, so that pods and VFs can come
    /// and go for ever. The caller holds the lock on changes.
    pub(super) fn retire_cells(
        &self,
        is_gone: impl Fn(u32) -> bool,
        grace: &GracePeriod,
    ) -> Result<()> {
        let gone: Vec<(usize, CellKey)> =
            self.keyed_cells().filter(|(_, key)| is_gone(key.interface())).collect();
        if gone.is_empty() {
            return Ok(());
        }
        grace.wait()?;
        let control = self.control();
        let epoch = control.totals_epoch.get() | 1;
        control.totals_epoch.set(epoch);
        fence(Ordering::SeqCst);
        for (cell, key) in gone {
            self.sum(cell).add_to(&control.retired[key.class() as usize]);
            self.per_cpu(cell).flat_map(Tally::words).for_each(|word| word.set(0));
            control.cells[cell].compare_and_swap(key.0, 0);
        }
        control.totals_epoch.add(1);
        Ok(())
    }
}
