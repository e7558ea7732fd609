//! How long a capture lasted, although its clock may have been set while it ran.

use std::time::Duration;

/// A longer way from one stamp to the next may be the clock's doing.
const JUMP_NS: u64 = 10_000_000;
/// More silences than this are the rhythm of the traffic, and no accident of the clock.
const MOST_STEPS: u64 = 2;
/// A lone packet within this time is a quiet link's. Further off, its stamp is in doubt.
const QUIET_NS: u64 = 3_600_000_000_000;

/// Splits a file's stamps into stretches without a jump. A stamp of 0 tells no time.
#[derive(Default)]
pub struct CaptureClock {
    /// The ends of the current stretch.
    start_ns: u64,
    latest_ns: u64,
    /// The highest stamp and the total length of the stretches before it.
    highest_ns: u64,
    busy_ns: u64,
    silent_ns: u64,
    silences: u64,
    /// The stretches before the current one that took any time.
    stretches: u64,
}

/// How long a capture lasted, with and without the jumps of its clock.
#[derive(Clone, Copy)]
pub struct CaptureLength {
    pub whole: Duration,
    /// Without its silences, if they are so few that they may be steps of the clock.
    pub without_steps: Option<Duration>,
}

impl CaptureClock {
    #[inline(always)]
    pub fn note(&mut self, now: u64) {
        if now.wrapping_sub(self.latest_ns) <= JUMP_NS {
            self.latest_ns = now;
        } else {
            self.jump(now);
        }
    }

    #[cold]
    fn jump(&mut self, now: u64) {
        // A NIC's queues deliver slightly out of order.
        if now == 0 || now.abs_diff(self.latest_ns) <= JUMP_NS {
            return;
        }
        self.highest_ns = self.highest_ns.max(self.latest_ns);
        self.busy_ns = self.busy();
        self.stretches = self.stretches();
        // Silence is measured from the highest stamp so far, so that catching up after a backward
        // jump does not count as one.
        if self.highest_ns != 0 && now > self.highest_ns {
            let silence = now - self.highest_ns;
            self.silent_ns = self.silent_ns.saturating_add(silence);
            self.silences += u64::from(silence > JUMP_NS);
        }
        self.start_ns = now;
        self.latest_ns = now;
    }

    fn busy(&self) -> u64 {
        self.busy_ns.saturating_add(self.latest_ns.saturating_sub(self.start_ns))
    }

    fn stretches(&self) -> u64 {
        self.stretches + u64::from(self.latest_ns > self.start_ns)
    }

    /// The time of a packet that is stamped `stamp`.
    pub fn time_of(&self, stamp: u64) -> u64 {
        if stamp == 0 { self.latest_ns } else { stamp }
    }

    /// `span` reaches from the lowest stamp to the highest. It is the limit, because a file may
    /// go over the same time once for each interface.
    pub fn lasted(&self, span: Duration) -> CaptureLength {
        let busy = Duration::from_nanos(self.busy());
        let is_quiet_link = self.stretches() < 2 && self.silent_ns < QUIET_NS;
        let may_have_stepped = (1..=MOST_STEPS).contains(&self.silences) && !is_quiet_link;
        CaptureLength {
            whole: span.min(busy + Duration::from_nanos(self.silent_ns)),
            without_steps: may_have_stepped.then_some(busy),
        }
    }
}
