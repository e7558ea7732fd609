//! A port's own recent past, in blocks that are longer than a training step.

use std::collections::VecDeque;

use super::{Levels, Measure, median};
use crate::Values;
use crate::timeline::Role;

/// Seconds. Readings that are meant to be 10 s apart may come a little early.
const SHORTEST_BLOCK: f64 = 9.0;
/// Half an hour of the shortest blocks. What lasts for half of that becomes the usual.
const MOST_BLOCKS: usize = 180;
/// The blocks that stand for the present. A job that stops for a moment, as for a checkpoint, leaves
/// two blocks partly filled, but never three in a row.
const RECENT_BLOCKS: usize = 3;

#[derive(Clone, Debug, Default)]
pub struct Past {
    /// The oldest first.
    blocks: VecDeque<Levels>,
    /// The counts and seconds of a block that is not yet long enough.
    open: (Values, f64),
    /// The blocks of a time that the user has chosen, which stand in for the earlier ones.
    chosen: Vec<Levels>,
}

impl Past {
    /// A past that stays as `chosen` is, whatever is added.
    pub fn fixed(chosen: Vec<Levels>) -> Self {
        Self { chosen, ..Self::default() }
    }

    /// Adds what the port counted in its next `seconds`. Returns the block that this ends, if any.
    pub fn add(
        &mut self,
        counts: &Values,
        seconds: f64,
        megabits: Option<u64>,
        role: Role,
    ) -> Option<Levels> {
        let (open, open_seconds) = &mut self.open;
        let ends_block = *open_seconds + seconds >= SHORTEST_BLOCK;
        if ends_block && open.is_empty() {
            return Some(self.push(Levels::of(counts, seconds, megabits, role)));
        }
        open.follow_with(counts);
        *open_seconds += seconds;
        if !ends_block {
            return None;
        }
        let (counts, seconds) = std::mem::take(&mut self.open);
        Some(self.push(Levels::of(&counts, seconds, megabits, role)))
    }

    fn push(&mut self, block: Levels) -> Levels {
        if self.blocks.len() == MOST_BLOCKS {
            self.blocks.pop_front();
        }
        self.blocks.push_back(block);
        block
    }

    /// Whether the port was in use in the time that the user has chosen.
    pub fn has_chosen(&self) -> bool {
        self.chosen.iter().any(Levels::is_in_use)
    }

    /// Those that stand for the present, if there are enough.
    pub fn recent(&self) -> Option<[&Levels; RECENT_BLOCKS]> {
        // A time that the user compares with another may be short, and then a block counts twice.
        let least = if self.chosen.is_empty() { RECENT_BLOCKS } else { 1 };
        let last = self.blocks.len().checked_sub(least)? + least - 1;
        Some(std::array::from_fn(|back| &self.blocks[last.saturating_sub(back)]))
    }

    /// The blocks before those, in which the port was in use. One alone is no past.
    pub fn earlier(&self) -> impl Iterator<Item = &Levels> {
        let own = self.blocks.len().saturating_sub(RECENT_BLOCKS);
        let own = if self.chosen.is_empty() && own > 1 { own } else { 0 };
        self.blocks.iter().take(own).chain(&self.chosen).filter(|block| block.is_in_use())
    }

    /// Those since the port was last idle, as what came before may have been another job.
    pub fn of_this_run(&self) -> impl Iterator<Item = &Levels> {
        let run = self.blocks.iter().rev().take_while(|block| block.is_in_use()).count();
        let own =
            if self.chosen.is_empty() && run > RECENT_BLOCKS + 1 { run - RECENT_BLOCKS } else { 0 };
        let chosen = self.chosen.iter().filter(|block| block.is_in_use());
        self.blocks.iter().skip(self.blocks.len() - run).take(own).chain(chosen)
    }

    /// All of its own, the latest first.
    pub fn backwards(&self) -> impl Iterator<Item = &Levels> {
        self.blocks.iter().rev()
    }

    /// The highest speed that the link has had, whether it was in use or not.
    pub fn top_speed(&self) -> Option<f64> {
        self.blocks.iter().filter_map(|block| block.get(Measure::Speed)).reduce(f64::max)
    }

    /// For a time that has nothing to do with what came before.
    pub fn forget(&mut self) {
        self.blocks.clear();
        self.open = Default::default();
    }

    pub fn usual(&self, measure: Measure) -> Option<f64> {
        median(self.earlier().filter_map(|block| block.get(measure)))
    }
}
