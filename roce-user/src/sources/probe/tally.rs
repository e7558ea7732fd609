//! Sums the probes of one session into paths.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use roce_model::policy::{Dscp, Tos};
use roce_model::probe::Path;

use super::message::{Card, Fate};

const NOT_ECT: u8 = 0;
const CE: u8 = 3;

/// One probe, and what is known of it.
pub struct Sent {
    pub dscp: Dscp,
    pub size: u32,
    pub path: u16,
    pub path_back: u16,
    pub time: Instant,
    /// `None` until a reply or the peer's log tells.
    pub fate: Option<Fate>,
    /// The reply's ToS byte, and the round trip.
    pub reply: Option<(u8, Duration)>,
}

/// One end's address and card.
pub type End<'a> = (IpAddr, &'a Card);

/// The paths there, and then those back.
pub fn paths(probes: &[Sent], own: End<'_>, peer: End<'_>, time: Option<f64>) -> Vec<Path> {
    let mut paths: BTreeMap<_, (Path, Vec<Duration>)> = BTreeMap::new();
    let mut count = |is_back: bool, probe: &Sent, arrived: Option<u8>| {
        let ((src, card), (dst, _), number) =
            if is_back { (peer, own, probe.path_back) } else { (own, peer, probe.path) };
        let (dscp, size) = (probe.dscp, probe.size);
        let new = || Path {
            time,
            src,
            dst,
            path: number,
            src_port: card.source_port(number),
            dscp,
            size,
            ..Path::default()
        };
        let (path, times) =
            paths.entry((is_back, dscp, size, number)).or_insert_with(|| (new(), Vec::new()));
        add(path, arrived.map(Tos));
        path.is_round_trip |= probe.fate.is_none();
        if !is_back {
            times.extend(probe.reply.map(|(_, time)| time));
        }
    };
    for probe in probes {
        match probe.fate.unwrap_or_default() {
            Fate::Missing => count(false, probe, None),
            Fate::Unanswered(tos) => count(false, probe, Some(tos)),
            Fate::Answered(tos) => {
                count(false, probe, Some(tos));
                count(true, probe, probe.reply.map(|(tos, _)| tos));
            }
        }
    }
    let finish = |(path, mut times): (Path, Vec<Duration>)| {
        times.sort_unstable();
        let at = |percent: usize| {
            times.get(times.len() * percent / 100).map(|time| time.as_nanos() as f64 / 1e3)
        };
        Path { rtt_p50_us: at(50), rtt_p99_us: at(99), ..path }
    };
    let mut paths: Vec<Path> = paths.into_values().map(finish).collect();
    if paths.iter().any(|path| path.arrived() > 0) && paths.iter().all(|path| path.src == own.0) {
        let failure = Some("the responder gets probes and sends no reply: it has no route back, or is over its rate".into());
        paths.push(Path { time, src: peer.0, dst: own.0, failure, ..Path::default() });
    }
    paths
}

fn add(path: &mut Path, arrived: Option<Tos>) {
    path.sent += 1;
    let Some(tos) = arrived else {
        path.lost += 1;
        return;
    };
    if !path.is_remarked() {
        path.dscp_arrived = Some(tos.dscp());
    }
    path.ce += u32::from(tos.ecn() == CE);
    path.ecn_cleared += u32::from(tos.ecn() == NOT_ECT);
}
