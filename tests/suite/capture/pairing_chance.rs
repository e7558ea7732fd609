//! Pairing is right or unknown, however ports and PSNs are chosen and whatever is in view.

use std::hash::BuildHasher;
use std::net::Ipv4Addr;
use std::sync::Arc;

use foldhash::quality::FixedState;
use roce_common::count::Tally;
use roce_common::key::{Addresses, FlowKey};
use roce_model::flows::{
    Connections, Counts, Flow, Origin, PairedBy, Peer, SourceKind, pair_queue_pairs,
};
use roce_model::steering::candidate_label;

use crate::support::dice::Dice;
use crate::support::*;

const PSNS: u32 = 1 << 24;
const SIZES: [usize; 6] = [1, 2, 3, 8, 40, 256];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ports {
    /// At random, and the same in both directions.
    Shared,
    /// From the product of the two queue pairs' numbers.
    Linux,
    /// One of eight, and the same in both directions.
    FewShared,
    One,
    /// Each side picks its own at random.
    Own,
    /// Each side picks one of 200.
    FewOwn,
    /// Each side counts up, in the order in which it made its queue pairs.
    Counted,
    /// Each side takes the labels of its table in turn.
    Steered,
    /// Only the sender does.
    HalfSteered,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Start {
    Random,
    Zero,
    /// Every other connection starts at 0.
    Mixed,
    /// All started at 0, long before the capture.
    Together,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Progress {
    Equal,
    /// Up to so many packets, all of them acknowledged.
    Finished(usize),
    /// Up to so many packets, the last of them still under way.
    Running(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum View {
    Whole,
    /// One link of two, which each direction picks by a hash of its port.
    Ecmp,
    /// One packet in 14.
    Thinned,
}

#[derive(Clone, Copy, Debug)]
struct Case {
    connections: usize,
    ports: Ports,
    start: Start,
    progress: Progress,
    view: View,
}

/// What was seen of one direction.
#[derive(Clone, Copy, Debug)]
struct Seen {
    is_data: bool,
    qp: u32,
    peer_qp: u32,
    port: u16,
    first_psn: u32,
    last_psn: u32,
    packets: u64,
}

impl Case {
    fn new(connections: usize, ports: Ports, start: Start, progress: Progress) -> Self {
        Self { connections, ports, start, progress, view: View::Whole }
    }

    fn seen(self, seed: u64) -> Vec<Seen> {
        let hasher = FixedState::with_seed(seed);
        let dice = &mut Dice(hasher.hash_one(format!("{self:?}")));
        let mut order: Vec<usize> = (0..self.connections).collect();
        for at in 1..order.len() {
            order.swap(at, dice.below(at + 1));
        }
        let first_qps = [0x100 + dice.below(5000), 0x100 + dice.below(5000)];
        let common_start = 100_000 + dice.below(16_000_000) as u32;
        let mut seen = Vec::new();
        for (at, &other) in order.iter().enumerate() {
            let qps = [(first_qps[0] + at) as u32, (first_qps[1] + other) as u32];
            let ports = self.ports(dice, qps, [at, other]);
            let start = match self.start {
                Start::Zero => 0,
                Start::Mixed if at % 2 == 0 => 0,
                Start::Mixed | Start::Random => dice.below(PSNS as usize) as u32,
                Start::Together => common_start,
            };
            for (side, count) in self.counts(dice).into_iter().enumerate() {
                if self.view == View::Ecmp && hasher.hash_one((side, ports[side])) % 2 == 0 {
                    continue;
                }
                let Some((first, last, packets)) = self.kept(dice, count) else { continue };
                seen.push(Seen {
                    is_data: side == 0,
                    qp: qps[1 - side],
                    peer_qp: qps[side],
                    port: ports[side],
                    first_psn: (start + first) % PSNS,
                    last_psn: (start + last) % PSNS,
                    packets,
                });
            }
        }
        seen
    }

    fn paired(self, seed: u64) -> (Vec<Seen>, Vec<Option<Peer>>) {
        let seen = self.seen(seed);
        let origin = Arc::new(Origin { source: SourceKind::Capture, file: None, interface: None });
        let flows: Vec<Flow> = seen.iter().map(|seen| seen.flow(&origin)).collect();
        let peers = pair_queue_pairs(&flows.iter().collect::<Vec<_>>(), &Connections::default());
        (seen, peers)
    }

    fn ports(self, dice: &mut Dice, qps: [u32; 2], order: [usize; 2]) -> [u16; 2] {
        let product = qps[0] as usize * qps[1] as usize;
        let label = (product ^ product >> 20) % (1 << 20);
        let steered = |side: usize| {
            let [src, dst] = [side, 1 - side].map(|host| [10, 0, 0, 1 + host as u8].into());
            usize::from(candidate_label(src, dst, order[side] as u16 % 64))
        };
        let offsets = match self.ports {
            Ports::Shared => [dice.below(1 << 14); 2],
            Ports::Linux => [(label % (1 << 14)) ^ (label >> 14); 2],
            Ports::FewShared => [dice.below(8); 2],
            Ports::One => [0; 2],
            Ports::Steered => [steered(0), steered(1)],
            Ports::HalfSteered => [steered(0), (label % (1 << 14)) ^ (label >> 14)],
            Ports::Own => [dice.below(1 << 14), dice.below(1 << 14)],
            Ports::FewOwn => [dice.below(200), dice.below(200)],
            Ports::Counted => order,
        };
        offsets.map(|offset| 0xc000 + offset as u16)
    }

    /// How many packets were sent, and how many acknowledged.
    fn counts(self, dice: &mut Dice) -> [u32; 2] {
        match self.progress {
            Progress::Equal => [200; 2],
            Progress::Finished(most) => [1 + dice.below(most) as u32; 2],
            Progress::Running(most) => {
                let sent = 1 + dice.below(most) as u32;
                [sent, sent.saturating_sub(dice.below(30) as u32)]
            }
        }
    }

    /// The first and last of `count` packets that the capture kept, and how many it did.
    fn kept(self, dice: &mut Dice, count: u32) -> Option<(u32, u32, u64)> {
        if self.view != View::Thinned {
            return Some((0, count.checked_sub(1)?, count.into()));
        }
        let mut missed = || (0..).find(|_| dice.below(14) == 0).unwrap();
        let first = missed();
        let last = count.checked_sub(1 + missed())?;
        Some((first, last, 1 + u64::from(last.checked_sub(first)?.div_ceil(14))))
    }

    /// Whether what is seen of two connections can be just what one connection would show.
    fn can_deceive(self) -> bool {
        let is_small = self.connections < 40;
        let is_in_step = self.start != Start::Random && self.progress == Progress::Equal;
        match self.ports {
            // Ports that all match are taken to be shared, unless PSNs refute enough of them.
            Ports::Counted => is_small || is_in_step,
            // Too few to show that the ports are not picked from all.
            Ports::FewOwn if is_small => true,
            // With so few ports and packets, one connection's data and another's ACKs may be all.
            Ports::One | Ports::FewShared if is_small && self.view == View::Thinned => true,
            // One data flow and one of ACKs, far from 0, look like a random start.
            _ => is_small && self.start == Start::Together && self.view != View::Whole,
        }
    }
}

impl Seen {
    fn flow(self, origin: &Arc<Origin>) -> Flow {
        let hosts = [Ipv4Addr::new(10, 0, 0, 1), Ipv4Addr::new(10, 0, 0, 2)];
        let addresses =
            Addresses::v4(hosts[usize::from(!self.is_data)], hosts[usize::from(self.is_data)]);
        let mut flow =
            Flow::new(FlowKey { addresses, id: self.qp, ..FlowKey::default() }, origin.clone());
        let tally = Tally::default();
        tally.words()[0].add_exclusive(self.packets);
        flow.change_reading(|reading| reading.counts = Counts::of(&tally));
        let opcode = if self.is_data { 0x0a } else { 0x11 };
        flow.change_reading(|reading| reading.notes = Some(opcode << 16 | u32::from(self.port)));
        if self.is_data {
            flow.change_reading(|reading| {
                reading.requests = Some((self.first_psn, (self.last_psn + 1) % PSNS));
            });
        } else {
            flow.change_reading(|reading| reading.last_response = Some(self.last_psn));
        }
        flow
    }
}

/// Asserts that no pair is wrong. Gives how many flows were paired, and how many could have been.
#[track_caller]
fn pair(case: Case, seed: u64) -> (usize, usize) {
    let (seen, peers) = case.paired(seed);
    for (seen, peer) in seen.iter().zip(&peers) {
        let is_right = peer.is_none_or(|peer| peer.qp == seen.peer_qp);
        assert!(is_right, "{case:?}, seed {seed}: {seen:?} got {peer:?}");
    }
    let in_view: foldhash::HashSet<_> = seen.iter().map(|seen| (seen.is_data, seen.qp)).collect();
    let possible = seen.iter().filter(|seen| in_view.contains(&(!seen.is_data, seen.peer_qp)));
    (peers.iter().flatten().count(), possible.count())
}

fn cases(connections: usize) -> Vec<Case> {
    use {Ports::*, Progress::*, Start::*};
    let mut cases = Vec::new();
    for ports in [Shared, Linux, FewShared, One, Own, FewOwn, Counted] {
        for start in [Random, Zero, Mixed, Together] {
            for progress in [Equal, Finished(40), Finished(5000), Running(100), Running(5000)] {
                for view in [View::Whole, View::Ecmp, View::Thinned] {
                    cases.push(Case { connections, ports, start, progress, view });
                }
            }
        }
    }
    cases.retain(|case| !case.can_deceive());
    cases
}

#[test]
fn no_pair_is_wrong() {
    for (seed, case) in SIZES.into_iter().flat_map(cases).enumerate() {
        pair(case, seed as u64);
    }
}

/// PSNs alone are then left, and those may mislead for one pair of hosts in 1,000.
#[test]
fn steered_ports_make_no_wrong_pair() {
    let of_own = SIZES.into_iter().flat_map(cases).filter(|case| case.ports == Ports::Own);
    let steered = |case| [Ports::Steered, Ports::HalfSteered].map(|ports| Case { ports, ..case });
    let cases = Vec::from_iter(of_own.flat_map(steered)).repeat(8);
    let mut misled = 0;
    for (seed, case) in cases.iter().enumerate() {
        let (seen, peers) = case.paired(seed as u64);
        let is_wrong = |(seen, peer): &(&Seen, Peer)| peer.qp != seen.peer_qp;
        let found = seen.iter().zip(peers).filter_map(|(seen, peer)| Some((seen, peer?)));
        let wrong = Vec::from_iter(found.filter(is_wrong));
        assert!(wrong.iter().all(|(_, peer)| peer.evidence == PairedBy::AckPsn), "{case:?}");
        misled += usize::from(!wrong.is_empty());
    }
    assert!(misled <= cases.len() / 1000, "{misled} of {}", cases.len());
}

#[test]
fn no_pair_is_wrong_among_thousands() {
    for (seed, case) in cases(1000).into_iter().step_by(7).enumerate() {
        pair(case, seed as u64);
    }
    for progress in [Progress::Equal, Progress::Finished(5000), Progress::Running(5000)] {
        pair(Case::new(10_000, Ports::Own, Start::Zero, progress), 0);
    }
}

#[test]
fn what_is_certain_is_paired() {
    use {Ports::*, Progress::*, Start::*, View::*};
    // Of 10,000 on 16,384 ports, 54% have theirs alone.
    let wanted = [
        (1, Shared, Zero, Equal, Whole, 100),
        (1, Own, Random, Running(5000), Whole, 95),
        (1, Shared, Zero, Running(5000), Thinned, 100),
        (3, One, Zero, Finished(5000), Whole, 95),
        (8, Shared, Zero, Equal, Whole, 95),
        (8, Shared, Zero, Equal, Ecmp, 95),
        (8, Own, Random, Running(100), Ecmp, 95),
        (8, Own, Zero, Finished(5000), Whole, 95),
        (1, Steered, Random, Running(5000), Whole, 95),
        (8, Steered, Zero, Finished(5000), Whole, 95),
        (8, Steered, Random, Running(100), Whole, 95),
        (40, FewShared, Zero, Finished(5000), Whole, 95),
        (40, One, Random, Running(5000), Thinned, 95),
        (256, Linux, Zero, Equal, Ecmp, 95),
        (256, Shared, Together, Running(5000), Thinned, 95),
        (256, Counted, Random, Running(5000), Whole, 95),
        (1000, Own, Random, Running(5000), Whole, 95),
        (1000, Shared, Random, Running(5000), Ecmp, 95),
        (10_000, Shared, Zero, Equal, Whole, 50),
        (10_000, Own, Random, Running(5000), Whole, 85),
    ];
    for (connections, ports, start, progress, view, percent) in wanted {
        let case = Case { connections, ports, start, progress, view };
        let results: Vec<_> =
            (0..1 + 400 / connections as u64).map(|seed| pair(case, seed)).collect();
        let paired: usize = results.iter().map(|(paired, _)| paired).sum();
        let possible: usize = results.iter().map(|(_, possible)| possible).sum();
        assert!(
            possible > 0 && 100 * paired >= percent * possible,
            "{case:?}: {paired} of {possible}"
        );
    }
}

#[test]
fn cnps_are_not_charged_to_a_stranger_with_the_same_port() {
    let seen = Case::new(1000, Ports::Own, Start::Zero, Progress::Equal).seen(0);
    let frames = |seen: &Seen| {
        if seen.is_data {
            vec![data(seen.qp, 0).port(seen.port)]
        } else {
            vec![ack(seen.qp, 0, 0).port(seen.port), cnp(seen.qp)]
        }
    };
    let records = read(seen.iter().flat_map(frames));
    assert_eq!(records.all(json!({"type": "flow", "peer_qp": null})).len(), 2000);
    assert_has(records.one(json!({"type": "unpaired"})), json!({"cnp_received": 1000}));
}
