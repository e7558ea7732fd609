//! Adds up the time for which one station pauses one priority.

use std::time::Duration;

use roce_model::Span;
use roce_model::flows::{Pause, Pauser};

use super::neighbours::Station;

const ASSUMED_BITS_PER_SECOND: u64 = 100_000_000_000;
const QUANTUM_BITS: u64 = 512;

/// Frames give their time in units of 512 bits.
#[derive(Clone, Copy)]
pub struct LinkSpeed {
    bits_per_second: u64,
    is_assumed: bool,
}

impl LinkSpeed {
    pub fn known(bits_per_second: u64) -> Self {
        Self { bits_per_second, is_assumed: false }
    }

    pub fn assumed(guess: Option<u64>) -> Self {
        Self { bits_per_second: guess.unwrap_or(ASSUMED_BITS_PER_SECOND), is_assumed: true }
    }
}

/// How long one station has paused one priority.
pub struct PauseTime {
    /// In the intervals that have been closed.
    earlier: Pause,
    lately: Pause,
    since_ns: u64,
    until_ns: u64,
    unbroken: Duration,
}

impl PauseTime {
    pub fn new(station: &Station<'_>, priority: Option<u8>, now: u64) -> Self {
        let none = Pause {
            origin: station.origin.clone(),
            sender: station.address,
            pauser: Pauser::Unknown,
            priority,
            frames: 0,
            resumes: 0,
            paused: Duration::ZERO,
            longest: Duration::ZERO,
            span: None,
            paused_ratio: None,
            ratio_without_steps: None,
            untimed: 0,
            link_bits_per_second: station.speed.bits_per_second,
            is_link_speed_assumed: station.speed.is_assumed,
            held_back: Vec::new(),
        };
        Self {
            earlier: none.clone(),
            lately: none,
            since_ns: now,
            until_ns: now,
            unbroken: Duration::ZERO,
        }
    }

    /// A frame replaces the one before, whose time may not have run out.
    pub fn note(&mut self, quanta: u16, speed: LinkSpeed, now: u64) {
        if quanta > 0 && self.lately.frames > 0 && now == self.since_ns {
            self.lately.untimed += 1;
        }
        self.settle(now);
        let length_ns = u64::from(quanta) * QUANTUM_BITS * 1_000_000_000 / speed.bits_per_second;
        self.until_ns = now.saturating_add(length_ns);
        self.lately.link_bits_per_second = speed.bits_per_second;
        if quanta == 0 {
            self.lately.resumes += 1;
        } else {
            self.lately.frames += 1;
            self.cover(now, now);
        }
    }

    /// Counts the pause that is running up to `now`, and ends it there.
    fn settle(&mut self, now: u64) {
        let end_ns = self.until_ns.min(now);
        let lasted = Duration::from_nanos(end_ns.saturating_sub(self.since_ns));
        if !lasted.is_zero() {
            self.lately.paused += lasted;
            self.lately.longest = self.lately.longest.max(self.unbroken + lasted);
            self.cover(self.since_ns, end_ns);
        }
        self.unbroken = if now <= self.until_ns { self.unbroken + lasted } else { Duration::ZERO };
        self.since_ns = now;
        self.until_ns = now;
    }

    fn cover(&mut self, start_ns: u64, end_ns: u64) {
        // A stamp of 0 tells no time.
        if start_ns != 0 {
            let span = Span::of_nanoseconds(start_ns, end_ns);
            self.lately.span = joined(self.lately.span, Some(span));
        }
    }

    /// What happened since the last call. A pause that runs beyond `now` goes on.
    pub fn close_interval(&mut self, now: u64) -> Pause {
        if now > self.since_ns {
            let until_ns = self.until_ns;
            self.settle(now);
            self.until_ns = until_ns.max(now);
        }
        let interval = self.lately.clone();
        let earlier = &mut self.earlier;
        let lately = &mut self.lately;
        earlier.frames += std::mem::take(&mut lately.frames);
        earlier.resumes += std::mem::take(&mut lately.resumes);
        earlier.untimed += std::mem::take(&mut lately.untimed);
        earlier.paused += std::mem::take(&mut lately.paused);
        earlier.longest = earlier.longest.max(std::mem::take(&mut lately.longest));
        earlier.span = joined(earlier.span, lately.span.take());
        earlier.link_bits_per_second = lately.link_bits_per_second;
        interval
    }

    /// All intervals that have been closed.
    pub fn whole(&self) -> Pause {
        self.earlier.clone()
    }
}

fn joined(one: Option<Span>, other: Option<Span>) -> Option<Span> {
    one.into_iter().chain(other).reduce(Span::join)
}
