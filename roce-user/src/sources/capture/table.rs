//! Counts parsed packets the way the kernel does, in a table that grows up to a limit.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;
use roce_common::count::{Exclusive, Outcome, Tally, Volume};
use roce_common::key::FlowKey;
use roce_common::packet::{Class, Packet, ecn, tcp};
use roce_common::parse::is_unread_tunnel;
use roce_common::table::{BUCKET_ENTRIES, Cached, KeyHasher, Slot, Stamp};
use roce_common::totals::CellKey;
use roce_common::verdict::{RuleMask, Ruleset, UnknownSender, Verdict};
use roce_model::flows::{Counts, Flow, Origin, Reading, Sampling, Total, Totals};
use roce_model::policy::{Compiled, Dscp, Mode, Policy};

use super::sflow::Agents;

/// Beyond this many, interfaces are counted together, without a name.
const MAX_PLACES: usize = 1 << 14;
/// Keeps these apart from the kernel's interface indexes, which are positive.
const FIRST_PLACE: u32 = 1 << 31;

/// Two flows that share a guess keep putting each other out.
const GUESSES_PER_FLOW: usize = 16;

pub struct Entry {
    pub slot: Slot,
    /// The cells of the totals that the two cached verdicts belong to.
    cells: [u32; 2],
    sampling: Option<Box<Sampling>>,
}

pub struct Table {
    policy: Policy,
    rules: Box<Ruleset>,
    stamp: Stamp,
    places: Vec<(Arc<Origin>, RuleMask)>,
    place_numbers: HashMap<Arc<Origin>, u32>,
    pub entries: Vec<Entry>,
    positions: HashMap<FlowKey, u32>,
    /// The position of the last flow with each hash. It is right so often that it pays to try first.
    guesses: Vec<[u32; BUCKET_ENTRIES]>,
    hasher: KeyHasher,
    max_flows: usize,
    cells: Vec<Tally>,
    cell_numbers: HashMap<CellKey, u32>,
    untracked: u64,
    unread_tunnels: u64,
    pub bad_datagrams: u64,
    pub agents: Agents,
}

impl Table {
    pub fn new(policy: &Policy, max_flows: usize) -> Self {
        let mut table = Self {
            policy: Policy::default(),
            rules: Box::default(),
            stamp: Stamp(0),
            places: Vec::new(),
            place_numbers: HashMap::default(),
            entries: Vec::new(),
            positions: HashMap::default(),
            guesses: Vec::new(),
            hasher: KeyHasher::default(),
            max_flows,
            cells: Vec::new(),
            cell_numbers: HashMap::default(),
            untracked: 0,
            unread_tunnels: 0,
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

    /// Counts a packet and returns the position of its flow, if it has one.
    #[inline(always)]
    pub fn count(&mut self, packet: &Packet) -> Option<usize> {
        let volume = Volume::single(packet);
        let at = if packet.class.has_flow() { self.position(&packet.key) } else { None };
        let (verdict, cell) = match at {
            Some(at) => self.cached_answer(at, packet),
            None => self.answer(*packet),
        };
        let outcome = Outcome { mismarked: verdict.is_mismarked(), ..Outcome::default() };
        self.cells[cell as usize].count::<Exclusive>(packet.tos, volume, outcome);
        let slot = &self.entries[at?].slot;
        slot.own.count::<Exclusive>(packet.tos, volume, outcome);
        let stray = || slot.follow_stray::<Exclusive>(slot.expected.get(), packet.psn, 1);
        slot.follow::<Exclusive>(packet, volume, stray);
        at
    }

    /// Counts a packet that stands for `rate` of its kind.
    pub fn count_sample(&mut self, packet: &Packet, rate: u32) {
        let Some(at) = self.count(packet) else { return };
        let estimate = self.entries[at].sampling.get_or_insert_default();
        let packets = u64::from(rate);
        let ce = if packet.ecn() == ecn::CE { packets } else { 0 };
        estimate.absorb(&Sampling { rate, packets, bytes: packets * u64::from(packet.len), ce });
    }

    #[inline(always)]
    fn position(&mut self, key: &FlowKey) -> Option<usize> {
        let (bucket, entry) = self.hasher.home(key, key.is_v6());
        let guess = self.guesses[bucket as usize][entry] as usize;
        if self.entries.get(guess).is_some_and(|entry| entry.slot.holds(key, key.is_v6())) {
            return Some(guess);
        }
        let at = self.find_or_insert(*key)?;
        self.guesses[bucket as usize][entry] = at as u32;
        if self.entries.len() * GUESSES_PER_FLOW > self.guesses.len() * BUCKET_ENTRIES {
            self.grow_guesses();
        }
        Some(at)
    }

    /// They start small, so as to stay in the CPU's cache while flows are few.
    #[cold]
    fn grow_guesses(&mut self) {
        self.guesses = vec![[0; BUCKET_ENTRIES]; (2 * self.guesses.len()).max(4)];
        let random = self.positions.hasher();
        self.hasher.seed(self.guesses.len() * BUCKET_ENTRIES, |word| random.hash_one(word));
    }

    #[cold]
    #[inline(never)]
    fn find_or_insert(&mut self, key: FlowKey) -> Option<usize> {
        if let Some(&at) = self.positions.get(&key) {
            return Some(at as usize);
        }
        if self.entries.len() >= self.max_flows {
            self.untracked += 1;
            return None;
        }
        let slot = Slot::default();
        slot.set_key(&key);
        self.positions.insert(key, self.entries.len() as u32);
        self.entries.push(Entry { slot, cells: [0; 2], sampling: None });
        Some(self.entries.len() - 1)
    }

    #[inline(always)]
    fn cached_answer(&mut self, at: usize, packet: &Packet) -> (Verdict, u32) {
        let (entry, kind) = (&self.entries[at], usize::from(packet.class == Class::Cnp));
        let (question, cached) =
            (self.stamp.question(packet, || 0), Cached(entry.slot.cache_for(packet).get()));
        if cached.answers(question) && packet.tcp_flags & tcp::SYN == 0 {
            return (cached.verdict(), entry.cells[kind]);
        }
        let (verdict, cell) = self.answer(*packet);
        let entry = &mut self.entries[at];
        entry.slot.note(packet);
        entry.slot.cache_for(packet).set(question.answered(verdict, 0).0);
        entry.cells[kind] = cell;
        (verdict, cell)
    }

    /// It takes a copy, so that the caller's packet can stay in registers.
    #[cold]
    #[inline(never)]
    fn answer(&mut self, packet: Packet) -> (Verdict, u32) {
        let packet = &packet;
        self.unread_tunnels += u64::from(is_unread_tunnel(packet));
        let (_, on_interface) = &self.places[(packet.key.interface - FIRST_PLACE) as usize];
        let verdict =
            self.rules.judge(packet, self.rules.first_match(packet, on_interface, &UnknownSender));
        let cell = self.cell_numbers.entry(CellKey::of(packet)).or_insert_with(|| {
            self.cells.push(Tally::default());
            self.cells.len() as u32 - 1
        });
        (verdict, *cell)
    }

    pub fn flow(&self, entry: &Entry) -> Flow {
        let key = entry.slot.key();
        let flow = Flow::new(key, self.origin(key.interface).clone());
        Flow { reading: Reading::of(&entry.slot), sampling: entry.sampling.clone(), ..flow }
    }

    /// Removes the flows whose place in `is_kept` is false. The others move up.
    pub fn retain(&mut self, is_kept: &[bool]) {
        let mut is_kept = is_kept.iter();
        self.entries.retain(|_| is_kept.next() == Some(&true));
        let positions = self.entries.iter().zip(0..).map(|(entry, at)| (entry.slot.key(), at));
        self.positions.clear();
        self.positions.extend(positions);
    }

    /// Empties the table of flows. The totals go on.
    pub fn take_flows(&mut self) -> Vec<Flow> {
        self.positions = HashMap::default();
        std::mem::take(&mut self.entries).iter().map(|entry| self.flow(entry)).collect()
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
            bad_datagrams: self.bad_datagrams,
            sflow: self.agents.report.clone(),
            ..Totals::default()
        };
        totals.tidy();
        totals
    }
}
