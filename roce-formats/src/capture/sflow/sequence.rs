//! Tells loss from reordering, copies and restarts, by the numbers of one sender's datagrams.

/// How many datagrams may overtake one that is then still known not to be lost.
const WINDOW: u32 = 256;
/// A datagram that was sent this long before the newest is not late: the agent's clock restarted.
const MAX_DELAY_MS: i64 = 10_000;
/// Some agents' clocks move once a second.
const TICK_MS: i64 = 1000;
/// No agent sends more, so a faster rise in the numbers is a new start.
const MAX_PER_MS: i64 = 1000;

/// Both wrap around.
#[derive(Clone, Copy)]
pub struct DatagramStamp {
    pub number: u32,
    pub uptime_ms: u32,
}

impl DatagramStamp {
    /// How many datagrams and milliseconds this is after `other`.
    fn since(self, other: Self) -> (i64, i64) {
        let ahead = self.number.wrapping_sub(other.number).cast_signed();
        let elapsed = self.uptime_ms.wrapping_sub(other.uptime_ms).cast_signed();
        (ahead.into(), elapsed.into())
    }
}

/// Where a datagram falls among the earlier ones of its sender.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    /// The newest so far, after `skipped` that have not come.
    Newest {
        skipped: u32,
    },
    /// One that was skipped.
    Late,
    Duplicate,
    Restart,
    /// Its number says nothing: it is too old, or its sender is not followed.
    Unplaced,
}

/// The recent sequence numbers of one sender.
pub struct DatagramSequence {
    newest: DatagramStamp,
    /// How far the numbers have risen since the first.
    span: i64,
    /// A hash of each recent datagram that has come, by its number. Zero for the others.
    hashes: Box<[u32; WINDOW as usize]>,
    before_restart: Option<DatagramStamp>,
}

impl DatagramSequence {
    pub fn new(first: DatagramStamp, hash: u64) -> Self {
        let hashes = Box::new([0; WINDOW as usize]);
        let mut sequence = Self { newest: first, span: 0, hashes, before_restart: None };
        *sequence.slot(first.number) = nonzero(hash);
        sequence
    }

    pub fn note(&mut self, stamp: DatagramStamp, hash: u64) -> Arrival {
        let (ahead, elapsed) = stamp.since(self.newest);
        let is_recent = (0..i64::from(WINDOW)).contains(&-ahead);
        if is_recent && *self.slot(stamp.number) == nonzero(hash) {
            return Arrival::Duplicate;
        }
        if self.is_from_before_restart(stamp) {
            return Arrival::Unplaced;
        }
        if (1..=(elapsed + TICK_MS) * MAX_PER_MS).contains(&ahead) {
            return self.advance(stamp, ahead as u32, hash);
        }
        let was_overtaken = ahead < 0 && (-MAX_DELAY_MS..=0).contains(&elapsed);
        if was_overtaken && !is_recent {
            return Arrival::Unplaced;
        }
        if was_overtaken && *self.slot(stamp.number) == 0 {
            *self.slot(stamp.number) = nonzero(hash);
            return if -ahead < self.span { Arrival::Late } else { Arrival::Unplaced };
        }
        *self = Self { before_restart: Some(self.newest), ..Self::new(stamp, hash) };
        Arrival::Restart
    }

    fn advance(&mut self, stamp: DatagramStamp, ahead: u32, hash: u64) -> Arrival {
        for back in 1..ahead.min(WINDOW) {
            *self.slot(stamp.number.wrapping_sub(back)) = 0;
        }
        *self.slot(stamp.number) = nonzero(hash);
        self.newest = stamp;
        self.span += i64::from(ahead);
        Arrival::Newest { skipped: ahead - 1 }
    }

    /// A straggler would otherwise look like a leap over all the numbers up to its own.
    fn is_from_before_restart(&self, stamp: DatagramStamp) -> bool {
        let Some(old) = self.before_restart else { return false };
        let (ahead_of_old, after_old) = stamp.since(old);
        let (ahead, _) = stamp.since(self.newest);
        let is_young = self.span < i64::from(WINDOW);
        let is_nearer = ahead != 1 && ahead_of_old.abs() < ahead.abs();
        is_young && is_nearer && (-MAX_DELAY_MS..=TICK_MS).contains(&after_old)
    }

    fn slot(&mut self, number: u32) -> &mut u32 {
        &mut self.hashes[(number % WINDOW) as usize]
    }
}

fn nonzero(hash: u64) -> u32 {
    hash as u32 | 1
}
