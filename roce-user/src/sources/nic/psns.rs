//! Each queue pair's packet rate, from how far its PSNs move between two lists.

use std::collections::HashMap;
use std::time::Instant;

use roce_linux::nldev::{Listed, RdmaLink};
use roce_model::flows::psn::distance;
use roce_model::host::{Activity, QpState, QpType};

/// PSNs have 24 bits, which last 1.4 s at 400 Gb/s with an MTU of 4096.
const WRAP: u32 = 1 << 24;
/// More packets than any queue pair has in flight: 256 MiB of the largest.
pub(super) const LARGEST_WINDOW: u32 = 1 << 16;
/// The port's counters are read a moment before the list. Its count is taken to be off by at most
/// one part in so many.
const SKEW: u64 = 16;

/// With another peer or thread, the number is a new connection. The change to RTS sets a PSN.
#[derive(PartialEq, Eq, Hash)]
struct PsnTrack {
    qp: u32,
    peer_qp: Option<u32>,
    thread: Option<u32>,
    can_send: bool,
}

struct PsnReading {
    taken: Instant,
    port_packets: Option<u64>,
    /// For sending and for receiving.
    psns: HashMap<PsnTrack, [u32; 2]>,
}

/// How one queue pair has moved.
#[derive(Clone, Copy, Default)]
pub(super) struct Moved {
    pub activity: Activity,
    /// It has sent nothing new: it is idle, or it waits, or it has gone back to send again.
    pub has_stopped_sending: bool,
}

#[derive(Default)]
pub(super) struct Psns {
    readings: HashMap<RdmaLink, PsnReading>,
}

fn psns_of(listed: &Listed) -> Option<(PsnTrack, [u32; 2])> {
    // Those of other kinds do not count one connection's packets.
    let is_counted = matches!(listed.kind, QpType::Rc | QpType::Uc)
        && matches!(listed.state, QpState::Rtr | QpState::Rts);
    let Listed { qp, peer_qp, thread, state, .. } = *listed;
    let connection = PsnTrack { qp, peer_qp, thread, can_send: state == QpState::Rts };
    is_counted.then_some((connection, [listed.send_psn?, listed.receive_psn?]))
}

impl Psns {
    pub fn retain(&mut self, is_there: impl Fn(RdmaLink) -> bool) {
        self.readings.retain(|link, _| is_there(*link));
    }

    /// One result for each of a port's queue pairs. `port_packets` is all that the port has sent
    /// and received: a READ moves the sender's PSN by packets that it receives.
    pub fn follow(
        &mut self,
        link: RdmaLink,
        listed: &[&Listed],
        port_packets: Option<u64>,
        taken: Instant,
    ) -> Vec<Moved> {
        let psns = listed.iter().copied().filter_map(psns_of).collect();
        let Some(before) = self.readings.insert(link, PsnReading { taken, port_packets, psns })
        else {
            return vec![Moved::default(); listed.len()];
        };
        let steps = |listed: &&Listed| {
            let (connection, now) = psns_of(listed)?;
            let then = before.psns.get(&connection)?;
            Some([0, 1].map(|side| distance(then[side], now[side])))
        };
        let counted =
            port_packets.zip(before.port_packets).and_then(|(now, then)| now.checked_sub(then));
        let most = counted.map(|counted| counted.saturating_add(counted / SKEW));
        let has_gone_back = |step: u32| step > WRAP - LARGEST_WINDOW;
        // One that was reset and connected again jumps by more than its port has carried.
        let has_jumped = |step: &u32| {
            let beyond = u64::from(step.saturating_sub(LARGEST_WINDOW));
            !has_gone_back(*step) && most.is_some_and(|most| beyond > most)
        };
        let sound = |listed| steps(listed).filter(|steps| !steps.iter().any(has_jumped));
        let steps: Vec<Option<[u32; 2]>> = listed.iter().map(sound).collect();
        let forward = steps.iter().flatten().flatten().filter(|step| !has_gone_back(**step));
        let explained: u64 = forward.map(|step| u64::from(*step)).sum();
        // A PSN that has wrapped leaves 2^24 of the port's packets unexplained.
        let may_have_wrapped =
            most.is_none_or(|most| most.saturating_sub(explained) >= WRAP.into());
        let seconds = taken.saturating_duration_since(before.taken).as_secs_f64();

        let moved = |steps: Option<[u32; 2]>| {
            let Some(steps @ [sent, _]) = steps else { return Moved::default() };
            let advance: u32 = steps.into_iter().filter(|step| !has_gone_back(*step)).sum();
            // Unchanged PSNs are taken as idle: the chance of an exact wrap is 1 in 2^24.
            let is_known =
                steps == [0, 0] || !may_have_wrapped && !steps.into_iter().any(has_gone_back);
            let rate = (is_known && seconds > 0.0).then(|| (f64::from(advance) / seconds).round());
            Moved {
                activity: Activity {
                    advance: Some(advance),
                    packets_per_second: rate,
                    ..Activity::default()
                },
                has_stopped_sending: sent == 0 || has_gone_back(sent),
            }
        };
        steps.into_iter().map(moved).collect()
    }
}
