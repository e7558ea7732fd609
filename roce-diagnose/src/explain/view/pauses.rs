//! How much each port of a slice was paused, and whether that held it back.

use roce_model::baseline::{Measure, PausedTraffic};
use roce_model::text::percent;
use roce_model::timeline::{PortId, Role};
use roce_model::{Finding, Metric, Values};

use super::View;
use crate::detect::pause_storm::Paused;
use crate::thresholds::{BETWEEN_SWITCHES, SHARED_LINK, UNUSUAL_WAIT};
use crate::usual;

impl View<'_> {
    /// Pauses are no storm if the link's other end, or the hosts' traffic, shows them to be mild.
    pub(super) fn is_refuted_by_peer(&self, port: PortId, finding: &Finding) -> bool {
        let counts = |metrics: [Metric; 2]| {
            let has =
                |it: &Values| metrics.iter().any(|own| it.get(own.at(self.priority)).is_some());
            finding.evidence.as_ref().is_some_and(has)
        };
        let paused = if counts([Metric::RxPause, Metric::RxPauseUs]) {
            Some(port)
        } else if counts([Metric::TxPause, Metric::TxPauseUs]) {
            self.timeline.peer(port)
        } else {
            None
        };
        paused.is_some_and(|port| self.paused(port).is_some() && !self.is_paused(port))
    }

    /// How much `port` was kept from sending.
    pub fn paused(&self, port: PortId) -> Option<Paused> {
        self.pauses[port]
    }

    pub(super) fn measure_pauses(&self, port: PortId) -> Option<Paused> {
        use Metric::*;
        let peer = self.timeline.peer(port);
        // A switch's watchdog steps in when it is paused, and a NIC's when it has been pausing.
        let has_stalled =
            |end, at_host| self.timeline.is_host(end) == at_host && self.has(end, PauseStorms);
        if self.has(port, Stormed)
            || has_stalled(port, false)
            || peer.is_some_and(|peer| has_stalled(peer, true))
        {
            return Some(Paused::Stalled);
        }
        // The members of a bond are added up.
        let share = |end: PortId, metric| {
            let device = self.timeline.ports[end].settings.device.as_ref();
            Some(
                self.rate(end, metric)? / 1e6 / device.map_or(1, |it| it.links.len().max(1)) as f64,
            )
        };
        // Link pause stops RoCE's priority too.
        let most = |of: [Option<f64>; 2]| of.into_iter().flatten().reduce(f64::max);
        let frames = most([
            self.either(port, RxPause, TxPause),
            self.either(port, RxLinkPause, TxLinkPause),
        ]);
        let times = [(RxPauseUs, TxPauseUs), (RxLinkPauseUs, TxLinkPauseUs)];
        let share = most(times.map(|metrics| self.by_finer_end(port, metrics, share)));
        // SONiC reads the time only while its watchdog runs.
        let is_untimed = share == Some(0.0)
            && self.count(port, QueuePackets).is_some()
            && frames >= Some(self.thresholds.pause_rate as f64);
        Paused::of(if is_untimed { None } else { share }, frames)
    }

    /// What the pauses of `port` hold back. Between switches, they count against the time in which
    /// the jobs communicate, as that is what they lengthen.
    fn paused_traffic(&self, port: PortId) -> Option<PausedTraffic> {
        let (rate, speed) = (self.sent(port)?, self.speed(port).filter(|speed| *speed > 0.0));
        if self.topology.host_behind(port).is_some() {
            return Some(PausedTraffic { rate, speed, pauser: Role::Host });
        }
        let allowed = match self.duty().zip(speed) {
            _ if self.is_a_burst(port) => {
                return Some(PausedTraffic { rate, speed, pauser: Role::Switch });
            }
            _ if self.timeline.is_host(port) => rate,
            Some((duty, speed)) => BETWEEN_SWITCHES * rate.max(duty * speed),
            None => SHARED_LINK * rate,
        };
        let rate = usual::leeway_for_pfc(self.likes[0].as_ref()) * allowed;
        Some(PausedTraffic { rate, speed, pauser: Role::Switch })
    }

    pub(super) fn judge_pauses(&self, port: PortId) -> (f64, bool) {
        let paused = match self.paused(port) {
            None | Some(Paused::Share(0.0) | Paused::Frames(0.0)) => return (0.0, false),
            Some(paused) => paused,
        };
        let (baseline, measure) = match self.topology.host_behind(port) {
            Some(host) => (self.baseline(host), Measure::Pausing),
            None => (self.baseline(port), Measure::Paused),
        };
        let traffic = self.paused_traffic(port);
        let is_storm = paused.is_storm(traffic, (baseline, measure), self.thresholds);
        (paused.level(traffic, self.thresholds), is_storm)
    }

    /// The same as a share of the time.
    pub fn pause_level(&self, port: PortId) -> f64 {
        self.holds[port].0
    }

    /// Whether its pauses hold `port` back.
    pub fn is_paused(&self, port: PortId) -> bool {
        self.holds[port].1
    }

    /// Whether the pause frames that `port` gets have jumped to half of what holds it back. They grow
    /// more slowly than their time, so a short fault in a long reading shows no more than that.
    pub fn has_new_frames(&self, port: PortId) -> bool {
        let Some(paused @ Paused::Frames(_)) = self.paused(port) else { return false };
        let Some(wait) = paused.wait(self.paused_traffic(port)) else { return false };
        let host = self.topology.host_behind(port);
        let past = host.and_then(|host| self.baseline(host).of_past(Measure::Pausing));
        let past = past.or_else(|| self.baseline(port).of_past(Measure::Paused));
        2.0 * wait >= UNUSUAL_WAIT * self.thresholds.pause_ratio
            && past.is_some()
            && usual::stands_out(wait, past)
    }

    /// In bits a second: what `port` sends while it has something to send.
    pub fn drain_rate(&self, port: PortId) -> Option<f64> {
        if self.is_a_burst(port) {
            return self.sent(port);
        }
        let Paused::Share(share) = self.paused(port)? else { return None };
        let load = self.load(port)?;
        Some(self.speed(port)? * load / (load + share)).filter(|rate| rate.is_finite())
    }

    /// "64% of the time".
    pub fn pause_words(&self, port: PortId) -> String {
        match self.paused(port) {
            Some(Paused::Share(share)) => format!("{} of the time", percent(share)),
            Some(Paused::Frames(frames)) => format!("with {frames:.0} frames a second"),
            Some(Paused::Stalled) => "until the PFC watchdog steps in".into(),
            None => "for an unknown time".into(),
        }
    }
}
