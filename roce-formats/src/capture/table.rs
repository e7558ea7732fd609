//! Counts parsed packets the way the kernel does, in a table that grows up to a limit.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;
use roce_common::count::{Exclusive, Outcome, Tally, Volume};
use roce_common::follow::Follow;
use roce_common::frame::Captured;
use roce_common::key::FlowKey;
use roce_common::packet::{Class, Packet, ecn, tcp};
use roce_common::parse::is_unread_tunnel;
use roce_common::table::{BUCKET_ENTRIES, Cached, KeyHasher, Stamp};
use roce_common::totals::CellKey;
use roce_common::verdict::{RuleMask, Ruleset, UnknownSender, Verdict};
use roce_model::flows::{
    Counts, Flow, Origin, Positions, SampledTotals, Total, Totals, Trimmed, mrc,
};
use roce_model::policy::{Compiled, Dscp, Mode, Policy};

use super::entry::TableEntry;
use super::sflow::Agents;
use super::trimmed;

/// Beyond this many, interfaces are counted together, without a name.
pub const MAX_PLACES: usize = 1 << 14;
/// Keeps these apart from the kernel's interface indexes, which are positive.
const FIRST_PLACE: u32 = 1 << 31;

/// Two flows that share a guess keep putting each other out.
const GUESSES_PER_FLOW: usize = 16;
/// More would not fit any cache, and so would not pay.
const MOST_GUESSES: usize = 1 << 20;

/// The flows of a capture.
pub struct FlowTable {
    policy: Policy,
    rules: Box<Ruleset>,
    stamp: Stamp,
    places: Vec<(Arc<Origin>, RuleMask)>,
    place_numbers: HashMap<Arc<Origin>, u32>,
    pub entries: Vec<TableEntry>,
    positions: Positions,
    /// The position of the last flow with each hash. It is right so often that it pays to try first.
    guesses: Vec<[u32; BUCKET_ENTRIES]>,
    hasher: KeyHasher,
    max_flows: usize,
    cells: Vec<Tally>,
    cell_numbers: HashMap<CellKey, u32>,
    untracked: u64,
    unread_tunnels: u64,
    pub trimmed: Trimmed,
    pub bad_datagrams: u64,
    pub agents: Agents,
}

impl FlowTable {
    pub fn new(policy: &Policy, max_flows: usize) -> Self {
        let mut table = Self {
            policy: Policy::default(),
            rules: Box::default(),
            stamp: Stamp(0),
            places: Vec::new(),
            place_numbers: HashMap::default(),
            entries: Vec::new(),
            positions: Positions::default(),
            guesses: Vec::new(),
            hasher: KeyHasher::default(),
            max_flows,
            cells: Vec::new(),
            cell_numbers: HashMap::default(),
            untracked: 0,
            unread_tunnels: 0,
            trimmed: Trimmed::default(),
            bad_datagrams: 0,
            agents: Agents::default(),
        };
        table.grow_guesses();
        table.set_policy(policy);
        table
    }

    /// Rules by cgroup match nothing here: a recorded packet has no socket.
    pub fn set_policy(&mut self, policy: &Policy) {
        let compiled = Compiled::new(policy, |_| None);
        compiled.write(Mode::Observe, &self.rules);
        self.stamp = self.stamp.next(compiled.uses_roce_src_port(), false);
        for (origin, rules) in &mut self.places {
            *rules = compiled.rules_on(origin.interface.as_deref());
        }
        self.policy = policy.clone();
    }

    /// The number that stands for `origin` as the interface of a key.
    pub fn place(&mut self, mut origin: Origin) -> u32 {
        if self.places.len() >= MAX_PLACES && !self.place_numbers.contains_key(&origin) {
            origin.interface = None;
        }
        *self.place_numbers.entry(Arc::new(origin)).or_insert_with_key(|origin| {
            let rules = Compiled::new(&self.policy, |_| None).rules_on(origin.interface.as_deref());
            self.places.push((origin.clone(), rules));
            FIRST_PLACE + self.places.len() as u32 - 1
        })
    }

    pub fn origin(&self, place: u32) -> &Arc<Origin> {
        &self.places[(place - FIRST_PLACE) as usize].0
    }

    /// Takes a second look at a `packet` that was parsed from `frame`, if it is malformed.
    #[inline(always)]
    pub fn recover_trimmed(&mut self, frame: Captured<'_>, packet: &mut Packet) {
        if packet.class == Class::Malformed {
            trimmed::recover(frame, packet, &mut self.trimmed);
        }
    }

    /// Counts a packet and returns the position of its flow, if it has one.
    pub fn count(&mut self, packet: &Packet) -> Option<usize> {
        self.count_guessed(packet, self.guess(&packet.key))
    }

    /// Where the flow may be. Guessing for many packets at a time lets their cache misses overlap.
    #[inline(always)]
    pub fn guess(&self, key: &FlowKey) -> u32 {
        let (bucket, entry) = self.hasher.home(key, key.is_v6());
        self.guesses[bucket as usize][entry]
    }

    /// The same as [`Self::count`]. A wrong or old `guess` only costs time.
    #[inline(always)]
    pub fn count_guessed(&mut self, packet: &Packet, guess: u32) -> Option<usize> {
        let volume = Volume::single(packet);
        let at =
            if packet.class.has_flow() { self.position(&packet.key, guess as usize) } else { None };
        let (verdict, cell) = match at {
            Some(at) => self.cached_answer(at, packet),
            None => self.answer(*packet),
        };
        let outcome = Outcome { mismarked: verdict.is_mismarked(), ..Outcome::default() };
        self.cells[cell as usize].count::<Exclusive>(packet.tos, volume, outcome);
        let entry = &mut self.entries[at?];
        entry.count(packet, volume.bytes, outcome.mismarked);
        let stray = || entry.follow_stray::<Exclusive>(entry.expected().get(), packet.psn, 1);
        entry.follow::<Exclusive>(packet, volume, stray);
        at
    }

    /// Counts a packet that stands for `rate` of its kind.
    pub fn count_sample(&mut self, packet: &Packet, rate: u32) {
        let Some(at) = self.count(packet) else { return };
        let packets = u64::from(rate);
        let ce = if packet.ecn() == ecn::CE { packets } else { 0 };
        self.entries[at].absorb_sampling(&SampledTotals {
            rate,
            packets,
            bytes: packets * u64::from(packet.len),
            ce,
        });
    }

    #[inline(always)]
    fn position(&mut self, key: &FlowKey, guess: usize) -> Option<usize> {
        if self.entries.get(guess).is_some_and(|entry| entry.key == *key) {
            return Some(guess);
        }
        let at = self.find_or_insert(*key)?;
        let (bucket, entry) = self.hasher.home(key, key.is_v6());
        self.guesses[bucket as usize][entry] = at as u32;
        let wanted = (self.entries.len() * GUESSES_PER_FLOW).min(MOST_GUESSES);
        if wanted > self.guesses.len() * BUCKET_ENTRIES {
            self.grow_guesses();
        }
        Some(at)
    }

    /// They start small, so as to stay in the CPU's cache while flows are few.
    #[cold]
    fn grow_guesses(&mut self) {
        self.guesses = vec![[0; BUCKET_ENTRIES]; (2 * self.guesses.len()).max(4)];
        let random = self.place_numbers.hasher();
        self.hasher.seed(self.guesses.len() * BUCKET_ENTRIES, |word| random.hash_one(word));
    }

    #[cold]
    #[inline(never)]
    fn find_or_insert(&mut self, key: FlowKey) -> Option<usize> {
        if let Some(at) = self.positions.find(&key, |at| self.entries[at].key) {
            return Some(at);
        }
        if self.entries.len() >= self.max_flows {
            self.untracked += 1;
            return None;
        }
        Some(self.push(TableEntry::new(key)))
    }

    fn push(&mut self, entry: TableEntry) -> usize {
        let at = self.entries.len();
        self.entries.push(entry);
        self.positions.insert(at, |at| self.entries[at].key);
        at
    }

    /// How many more flows it takes.
    pub fn room(&self) -> usize {
        self.max_flows - self.entries.len()
    }

    /// Returns whether that is fewer than before.
    pub fn limit_flows(&mut self, most: usize) -> bool {
        let is_lower = most < self.max_flows;
        self.max_flows = self.max_flows.min(most).max(self.entries.len());
        is_lower
    }

    /// Takes the packets of a file that has no flows out of the totals.
    pub fn forget(&mut self, file: &str) {
        let file_of = |key: &CellKey| &self.places[(key.interface() - FIRST_PLACE) as usize].0.file;
        self.cell_numbers.retain(|key, _| file_of(key).as_deref() != Some(file));
    }

    /// An empty table with the same policy.
    pub fn sibling(&self, max_flows: usize) -> Self {
        Self::new(&self.policy, max_flows)
    }

    /// Whether [`Self::absorb`] gives what counting the other's packets here would have given.
    pub fn can_absorb(&self, other: &Self) -> bool {
        let has_sflow = other.bad_datagrams > 0 || other.agents.has_heard();
        let has_room = other.untracked == 0 && other.entries.len() <= self.room();
        has_room && !has_sflow && self.places.len() + other.places.len() <= MAX_PLACES
    }

    /// Takes over the flows and totals of another file. Its flows keep their order.
    pub fn absorb(&mut self, other: Self) {
        let places: Vec<u32> =
            other.places.iter().map(|(origin, _)| self.place(Origin::clone(origin))).collect();
        let renumbered = |place: u32| places[(place - FIRST_PLACE) as usize];
        let mut cells = vec![0; other.cells.len()];
        for (key, cell) in other.cell_numbers {
            let own = self.cell(key.on(renumbered(key.interface())));
            Counts::of(&other.cells[cell as usize]).add_to(&self.cells[own as usize]);
            cells[cell as usize] = own;
        }
        for mut entry in other.entries {
            entry.key.interface = renumbered(entry.key.interface);
            entry.renumber_cells(&cells);
            self.push(entry);
        }
        self.unread_tunnels += other.unread_tunnels;
        self.trimmed.absorb(other.trimmed);
    }

    #[inline(always)]
    fn cached_answer(&mut self, at: usize, packet: &Packet) -> (Verdict, u32) {
        let question = self.stamp.question(packet, || 0);
        let (&mut cached, &mut cell) = self.entries[at].cache_for(packet);
        if Cached(cached).answers(question) && packet.tcp_flags & tcp::SYN == 0 {
            return (Cached(cached).verdict(), cell);
        }
        let (verdict, cell) = self.answer(*packet);
        let entry = &mut self.entries[at];
        entry.note(packet);
        let cache = entry.cache_for(packet);
        (*cache.0, *cache.1) = (question.answered(verdict, 0).0, cell);
        (verdict, cell)
    }

    /// It takes a copy, so that the caller's packet can stay in registers.
    #[cold]
    #[inline(never)]
    fn answer(&mut self, packet: Packet) -> (Verdict, u32) {
        let packet = &packet;
        self.unread_tunnels += u64::from(is_unread_tunnel(packet));
        // MRC has up to six classes (OCP MRC 1.0, table 7-7), and the policy names none of them.
        if packet.class == Class::Roce && mrc::has_opcode(packet.opcode) {
            return (Verdict::PASS, self.cell(CellKey::of(packet)));
        }
        let (_, on_interface) = &self.places[(packet.key.interface - FIRST_PLACE) as usize];
        let verdict =
            self.rules.judge(packet, self.rules.first_match(packet, on_interface, &UnknownSender));
        (verdict, self.cell(CellKey::of(packet)))
    }

    fn cell(&mut self, key: CellKey) -> u32 {
        *self.cell_numbers.entry(key).or_insert_with(|| {
            self.cells.push(Tally::default());
            self.cells.len() as u32 - 1
        })
    }

    pub fn flow(&self, entry: &TableEntry) -> Flow {
        let mut flow = Flow::new(entry.key, self.origin(entry.key.interface).clone());
        flow.set_reading(&entry.reading());
        if let Some(sampling) = entry.sampling() {
            flow.absorb_sampling(sampling);
        }
        flow
    }

    /// Removes the flows whose place in `is_kept` is false. The others move up.
    pub fn retain(&mut self, is_kept: &[bool]) {
        let mut is_kept = is_kept.iter();
        self.entries.retain(|_| is_kept.next() == Some(&true));
        self.positions.rebuild(self.entries.len(), |at| self.entries[at].key);
    }

    /// Empties the table of flows. The totals go on.
    pub fn take_flows(&mut self) -> Vec<Flow> {
        self.positions = Positions::default();
        self.guesses = Vec::new();
        self.grow_guesses();
        convert(std::mem::take(&mut self.entries), |entry| self.flow(&entry))
    }

    pub fn totals(&self) -> Totals {
        let cells = self.cell_numbers.iter().map(|(key, &cell)| Total {
            origin: self.origin(key.interface()).clone(),
            direction: key.direction(),
            class: key.class(),
            dscp: key.dscp().map(Dscp::from_bits),
            counts: Counts::of(&self.cells[cell as usize]),
        });
        let mut totals = Totals {
            cells: cells.collect(),
            untracked: self.untracked,
            unread_tunnels: self.unread_tunnels,
            trimmed: self.trimmed,
            bad_datagrams: self.bad_datagrams,
            sflow: self.agents.report.clone(),
            ..Totals::default()
        };
        totals.tidy();
        totals
    }
}

/// Maps a list that may be huge. It gives the old one's memory back as the new one grows.
pub fn convert<T, U>(mut old: Vec<T>, mut each: impl FnMut(T) -> U) -> Vec<U> {
    const STEP: usize = 1 << 14;
    let mut new = Vec::with_capacity(old.len());
    while !old.is_empty() {
        new.extend(old.drain(old.len().saturating_sub(STEP)..).rev().map(&mut each));
        old.shrink_to_fit();
    }
    new.reverse();
    new
}
