//! Sums the probes of one session into paths.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use roce_linux::verbs::CompletionTime;
use roce_model::host::Datagrams;
use roce_model::policy::{Dscp, Tos};
use roce_model::probe::Path;

use super::message::{Card, ProbeFate};

const NOT_ECT: u8 = 0;
const CE: u8 = 3;
/// A time by the NICs that exceeds the CPUs' by more than this comes from a faulty stamp.
const SLACK: Duration = Duration::from_micros(100);

/// One probe, and what is known of it.
pub struct SentProbe {
    pub dscp: Dscp,
    pub size: u32,
    pub path: u16,
    pub path_back: u16,
    pub time: Instant,
    /// `None` until a reply or the peer's log tells.
    pub fate: Option<ProbeFate>,
    /// The reply's ToS byte, and the round trip.
    pub reply: Option<(u8, Duration)>,
    pub by_nics: NicTimes,
}

/// What the NICs' own clocks tell of a probe. The two clocks need not agree.
#[derive(Default)]
pub struct NicTimes {
    pub left: Option<CompletionTime>,
    pub reply_arrived: Option<CompletionTime>,
    pub held: Option<Duration>,
}

impl NicTimes {
    fn on_the_wire(&self) -> Option<Duration> {
        self.reply_arrived?.since(self.left?).checked_sub(self.held?)
    }
}

/// The round trips of one path.
#[derive(Default)]
struct RoundTrips {
    by_cpus: Vec<Duration>,
    by_nics: Vec<Duration>,
    /// How much longer each round trip was by the CPUs' clocks than by the NICs'.
    in_hosts: Vec<Duration>,
}

impl RoundTrips {
    fn add(&mut self, probe: &SentProbe) {
        let Some((_, by_cpus)) = probe.reply else { return };
        self.by_cpus.push(by_cpus);
        let is_possible = |time: &Duration| !time.is_zero() && *time <= by_cpus + SLACK;
        if let Some(by_nics) = probe.by_nics.on_the_wire().filter(is_possible) {
            self.by_nics.push(by_nics);
            self.in_hosts.push(by_cpus.saturating_sub(by_nics));
        }
    }
}

/// In microseconds.
fn percentile(times: &mut [Duration], percent: usize) -> Option<f64> {
    times.sort_unstable();
    times.get(times.len() * percent / 100).map(|time| time.as_nanos() as f64 / 1e3)
}

/// One end's address and card.
pub type PathEnd<'a> = (IpAddr, &'a Card);

/// The class in which all of a port's probes left, if its device-wide class has overridden theirs.
/// Whether that reaches datagrams differs between drivers, so what arrived tells.
fn forced_class(card: &Card, asked_and_arrived: impl Iterator<Item = (Dscp, u8)>) -> Option<Dscp> {
    let forced = Tos(card.forced_tos?).dscp();
    let mut others = asked_and_arrived.filter(|(asked, _)| *asked != forced).peekable();
    others.peek()?;
    others.all(|(asked, arrived)| Tos(arrived).dscp() != asked).then_some(forced)
}

/// The paths there, and then those back.
pub fn paths(
    probes: &[SentProbe],
    own: PathEnd<'_>,
    peer: PathEnd<'_>,
    time: Option<f64>,
) -> Vec<Path> {
    let mut paths: BTreeMap<_, (Path, RoundTrips)> = BTreeMap::new();
    let there = probes.iter().filter_map(|probe| match probe.fate? {
        ProbeFate::Answered(tos) | ProbeFate::Unanswered(tos) => Some((probe.dscp, tos)),
        ProbeFate::Missing => None,
    });
    let back = probes.iter().filter_map(|probe| Some((probe.dscp, probe.reply?.0)));
    let forced = [forced_class(own.1, there), forced_class(peer.1, back)];
    let mut count = |is_back: bool, probe: &SentProbe, arrived: Option<u8>| {
        let ((src, card), (dst, _), number) =
            if is_back { (peer, own, probe.path_back) } else { (own, peer, probe.path) };
        let dscp = forced[usize::from(is_back)].unwrap_or(probe.dscp);
        let size = probe.size;
        let new = || Path {
            time,
            src,
            dst,
            path: number,
            src_port: card.source_port(number),
            dscp,
            size,
            ecn_cleared: (card.datagrams != Datagrams::OnePort { clears_ecn: true }).then_some(0),
            is_only_path: matches!(card.datagrams, Datagrams::OnePort { .. }),
            ..Path::default()
        };
        let (path, times) = paths
            .entry((is_back, dscp, size, number))
            .or_insert_with(|| (new(), RoundTrips::default()));
        add(path, arrived.map(Tos));
        path.is_round_trip |= probe.fate.is_none();
        if !is_back {
            times.add(probe);
        }
    };
    for probe in probes {
        match probe.fate.unwrap_or_default() {
            ProbeFate::Missing => count(false, probe, None),
            ProbeFate::Unanswered(tos) => count(false, probe, Some(tos)),
            ProbeFate::Answered(tos) => {
                count(false, probe, Some(tos));
                count(true, probe, probe.reply.map(|(tos, _)| tos));
            }
        }
    }
    // One kind of time for all paths, so that they can be compared.
    let has_stamps =
        paths.values().all(|(_, times)| times.by_cpus.is_empty() || !times.by_nics.is_empty());
    let finish = |(path, mut times): (Path, RoundTrips)| {
        let round_trips = if has_stamps { &mut times.by_nics } else { &mut times.by_cpus };
        Path {
            rtt_p50_us: percentile(round_trips, 50),
            rtt_p99_us: percentile(round_trips, 99),
            host_delay_p50_us: if has_stamps { percentile(&mut times.in_hosts, 50) } else { None },
            ..path
        }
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
    if let Some(cleared) = &mut path.ecn_cleared {
        *cleared += u32::from(tos.ecn() == NOT_ECT);
    }
}

#[cfg(test)]
mod tests {
    use roce_model::host::{Driver, Port};

    use super::*;

    /// What a probe each way gives, where neither arrives with ECN.
    fn between(own: &str, peer: &str) -> Vec<Path> {
        let card = |driver: &str| {
            let port = Port { driver: Some(driver.into()), ..Port::default() };
            Card {
                mtu: 4096,
                datagrams: Driver::of(&port).datagrams,
                queue_pairs: vec![17],
                forced_tos: None,
            }
        };
        let probe = SentProbe {
            dscp: Dscp::AF31,
            size: 64,
            path: 0,
            path_back: 0,
            time: Instant::now(),
            fate: Some(ProbeFate::Answered(104)),
            reply: Some((104, SLACK)),
            by_nics: NicTimes::default(),
        };
        paths(
            &[probe],
            ([10, 0, 0, 1].into(), &card(own)),
            ([10, 0, 0, 2].into(), &card(peer)),
            None,
        )
    }

    #[test]
    fn nor_for_the_senders_device_wide_class() {
        let card = |forced_tos| Card {
            mtu: 4096,
            datagrams: Datagrams::ByFlowLabel,
            queue_pairs: vec![17],
            forced_tos,
        };
        let remarked = |own, peer, (there, back)| {
            let probe = SentProbe {
                dscp: Dscp::from_bits(48),
                size: 64,
                path: 0,
                path_back: 0,
                time: Instant::now(),
                fate: Some(ProbeFate::Answered(there)),
                reply: Some((back, SLACK)),
                by_nics: NicTimes::default(),
            };
            let address = |last| [10, 0, 0, last].into();
            let paths = paths(&[probe], (address(1), &card(own)), (address(2), &card(peer)), None);
            Vec::from_iter(paths.iter().map(Path::is_remarked))
        };
        assert_eq!(remarked(Some(106), Some(106), (106, 106)), [false, false]);
        assert_eq!(remarked(Some(106), Some(106), (194, 194)), [false, false]);
        assert_eq!(remarked(Some(106), None, (106, 106)), [false, true]);
        assert_eq!(remarked(Some(106), Some(106), (2, 106)), [true, false]);
    }

    #[test]
    fn the_fabric_is_not_blamed_for_what_the_senders_driver_does() {
        let told = |paths: Vec<Path>| {
            Vec::from_iter(paths.iter().map(|path| (path.ecn_cleared, path.is_only_path)))
        };
        assert_eq!(told(between("ionic", "mlx5_core")), [(None, true), (Some(1), false)]);
        assert_eq!(told(between("ice", "ionic")), [(Some(1), true), (None, true)]);
        assert!(between("ionic", "ionic").iter().all(Path::is_sound));
    }
}
