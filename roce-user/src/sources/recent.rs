//! The last minutes of this node's rails, kept so that `why`'s rules can judge them while they run.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use anyhow::{Context, Result};
use roce_audit::host::{not_rails, slowing_settings};
use roce_diagnose::Episodes;
use roce_diagnose::detect::link_down;
use roce_diagnose::explain::{Answer, Question, Symptom, Verdict, explain};
use roce_model::host::{Port, Snapshot};
use roce_model::policy::Policy;
use roce_model::timeline::{Builder, StepSource, Timeline};
use roce_model::{CauseId, Entity, Finding, Ledger, Meter, Metric, Span, Values};

use super::roles::{Roles, fails_a_rail, port_of};
use crate::pipeline::Pipeline;

/// So many seconds are kept, which is as far as `why` looks back.
const KEPT: f64 = 600.0;
/// Readings are joined into steps of so many seconds, as those of the history are.
pub const STEP: f64 = 5.0;
/// `why` watches for so many seconds. Fewer may hold one burst of a training step and no more.
const FIRST_LOOK: f64 = 3.0;
/// A cause is open until so many steps have not shown it, as its traffic comes in bursts.
const OPEN_STEPS: f64 = 3.0;

/// Whether `port` is a NIC's RoCE port that is meant to work.
fn is_watched(port: &Port) -> bool {
    port.is_roce() && !port.is_software() && !port.is_spare
}

/// Its times are on the monotonic clock, so that setting the other one moves no reading.
#[derive(Default)]
pub struct Recent {
    rails: BTreeMap<String, Track>,
    roles: Roles,
    began: Option<f64>,
    now: f64,
    /// The length of the last interval.
    interval: f64,
}

#[derive(Default)]
struct Track {
    port: Arc<Port>,
    is_gone: bool,
    /// Whether it is for something else, such as storage, or has no cable.
    is_no_rail: bool,
    readings: u64,
    read_at: f64,
    /// The oldest first: a span, how much of it was counted, and the counts.
    steps: VecDeque<(Span, f64, Values)>,
}

impl Track {
    fn read(&mut self, meter: &Meter, now: f64) {
        if meter.readings == self.readings && !self.is_gone {
            return;
        }
        // A port that is down loses its addresses and its neighbour, which tell that it is no spare.
        if meter.port.is_down() && self.readings > 0 {
            self.take_down();
        } else {
            self.port = meter.port.clone();
        }
        if !meter.step_time.is_zero() && self.readings > 0 {
            self.add(now, meter.step_time.as_secs_f64(), meter.step.clone());
        }
        (self.readings, self.read_at, self.is_gone) = (meter.readings, now, false);
    }

    /// A rail that has vanished is a link that is down.
    fn miss(&mut self, now: f64) {
        self.take_down();
        self.add(now, now - self.read_at, Values::default());
        (self.read_at, self.is_gone) = (now, true);
    }

    fn take_down(&mut self) {
        if !self.port.is_down() {
            Arc::make_mut(&mut self.port).state = Some(Port::DOWN.into());
        }
    }

    fn add(&mut self, now: f64, seconds: f64, mut counts: Values) {
        let (span, speed) = (Span { start: self.read_at, end: now }, self.port.megabits());
        counts.set(Metric::SpeedMbps, speed);
        if let Some((last_span, last_seconds, last)) = self.steps.back_mut() {
            let was = last.get(Metric::SpeedMbps);
            if was == speed && *last_seconds + seconds / 2.0 < STEP && last_span.end == span.start {
                last.follow_with(&counts);
                (last_span.end, *last_seconds) = (now, *last_seconds + seconds);
                return;
            }
            // Not every driver counts how often its link went down.
            if was > Some(0) && speed == Some(0) && last.get(Metric::LinkDowns) <= Some(0) {
                counts.raise_to(&[(Metric::LinkDowns, 1)].into_iter().collect());
            }
        }
        self.steps.push_back((span, seconds, counts));
        while self.steps.pop_front_if(|(span, ..)| span.end < now - KEPT).is_some() {}
    }
}

impl Recent {
    /// For each interval.
    pub fn note(&mut self, ledger: &Ledger, policy: &Policy) {
        let Some(now) = ledger.closed().map(|it| it.monotonic.as_secs_f64()) else { return };
        self.interval = ledger.interval_length().unwrap_or_default().as_secs_f64();
        self.now = now;
        self.roles = Roles::of(ledger, policy);
        let mut before = std::mem::take(&mut self.rails);
        for meter in ledger.nic_ports().filter(|meter| is_watched(&meter.port)) {
            self.began.get_or_insert(now);
            let mut track = before.remove(&meter.port.name()).unwrap_or_default();
            track.read(meter, now);
            track.is_no_rail = self.roles.not_rails.contains(&meter.port.name());
            self.rails.insert(meter.port.name(), track);
        }
        // VFs come and go with pods, and a device that a pod has taken has not vanished.
        let has_vanished = |name: &String, track: &Track| {
            let mut vanished = ledger.vanished_ports().iter();
            !track.port.is_vf()
                && (track.is_gone || vanished.any(|meter| meter.port.name() == *name))
        };
        for (name, mut track) in before.into_iter().filter(|(name, it)| has_vanished(name, it)) {
            track.miss(now);
            self.rails.insert(name, track);
        }
    }

    /// Each rail as it was last seen, and whether it has vanished since.
    pub fn rails(&self) -> impl Iterator<Item = (&Arc<Port>, bool)> {
        self.rails.values().map(|track| (&track.port, track.is_gone))
    }

    /// Whether the port of this name is for something else, such as storage, or has no cable.
    pub fn is_no_rail(&self, name: &str) -> bool {
        self.rails.get(name).is_some_and(|track| track.is_no_rail)
    }

    fn track_of(&self, finding: &Finding) -> Option<&Track> {
        self.rails.get(port_of(finding)?)
    }

    /// On the monotonic clock.
    pub fn now(&self) -> f64 {
        self.now
    }

    /// Whether it has watched for too short a time to judge any counts.
    pub fn is_new(&self) -> bool {
        self.began.is_none_or(|began| self.now - began < FIRST_LOOK - self.interval / 10.0)
    }

    /// Whether the counters have not been read for so long that they say nothing of now.
    pub fn is_stale(&self) -> bool {
        let mut present = self.rails.values().filter(|track| !track.is_gone).peekable();
        present.peek().is_some() && present.all(|track| track.read_at <= self.open_from())
    }

    fn open_from(&self) -> f64 {
        self.now - OPEN_STEPS * STEP.max(self.interval)
    }

    /// What `why` says of now. `findings` are all that `pipeline` has.
    pub fn explain(&self, pipeline: &Pipeline, findings: &[Finding]) -> Result<(Timeline, Answer)> {
        let (ledger, policy) = (&pipeline.ledger, &pipeline.policy);
        let wall = ledger.closed().context("nothing has been read")?.wall;
        let on_the_wall = |time: f64| wall - (self.now - time);
        let mut builder = Builder::default();
        let name = ledger.host.as_ref().and_then(|host| host.host.as_deref());
        let was_never_up = |port: &Port| port.is_down() && self.roles.is_as_built(&port.name());
        let tracks = || self.rails.values().filter(|track| !was_never_up(&track.port));
        let machine = builder.machine(name, tracks().map(|track| &*track.port))?;
        for track in tracks() {
            let port = builder.nic(machine, &track.port)?;
            if self.is_new() {
                continue;
            }
            for (span, seconds, counts) in &track.steps {
                let span = Span { start: on_the_wall(span.start), end: on_the_wall(span.end) };
                builder.step(port, StepSource::History, span, *seconds, counts)?;
            }
        }
        let record = builder.record_of(machine);
        // Settings are judged as a whole, which the ports behind one interface are not.
        if pipeline.sources.nic.as_ref().is_none_or(|nic| nic.passed_over().is_empty()) {
            record.snapshot = Some(Snapshot::clone(&self.roles.host));
        }
        record
            .queue_pairs
            .extend(ledger.queue_pairs().iter().filter(|qp| !qp.is_closed()).cloned());
        // The timeline has no flows, and so is told what was found in them.
        let is_of_flows = |finding: &&Finding| {
            finding.subjects.iter().any(|it| matches!(it, Entity::Flow { .. }))
        };
        let open = pipeline.episodes().into_iter().flat_map(Episodes::open);
        let open = open.filter(|episode| is_of_flows(&&episode.peak));
        let open = open.map(|it| it.peak.clone().during(Some(Span { start: it.start, end: wall })));
        let lasting = findings.iter().filter(is_of_flows).filter(|it| !it.kind.has_episodes());
        let lasting = lasting.map(|it| Finding { start: None, end: None, ..it.clone() });
        let timeline = builder.finish(None)?;
        let mut of_settings = slowing_settings(&timeline, policy);
        // A port with no link may have lost its address and its settings with it.
        of_settings.retain(|it| self.track_of(&it.finding).is_none_or(|it| !it.port.is_down()));
        of_settings.extend(open.chain(lasting).map(Symptom::new));
        let open_from = Some(on_the_wall(self.open_from()));
        let not_rails = not_rails(&timeline, policy);
        let question = Question { of_settings, not_rails, open_from, ..Question::default() };
        let mut answer = explain(&timeline, policy, question);
        self.weigh_links(&mut answer, policy);
        Ok((timeline, answer))
    }

    /// `why` asks what slows a job, and so makes little of a rail that no job has missed yet.
    fn weigh_links(&self, answer: &mut Answer, policy: &Policy) {
        answer.others.retain(|finding| !self.roles.is_by_design(finding));
        let has_slow_cause = answer.causes.iter().any(|it| it.id == CauseId::SlowLink);
        for link in self.roles.links(policy) {
            let is_it = |it: &&mut Finding| it.kind == link.kind && port_of(it) == port_of(&link);
            let is_down = link.kind == link_down::KIND;
            let is_as_built = port_of(&link).is_some_and(|port| self.roles.is_as_built(port));
            match answer.others.iter_mut().find(is_it) {
                Some(told) if is_down => told.status = link.status,
                // Several slow rails are too many for `why` to call them odd.
                None if is_as_built || !is_down && !has_slow_cause => answer.others.push(link),
                _ => {}
            }
        }
        answer.others.sort_by_key(|finding| !fails_a_rail(finding));
        if answer.others.iter().any(fails_a_rail) {
            answer.verdict = Verdict::Fault;
        }
    }
}
