//! Turns captures into flows, and their pause frames and sFlow counters into steps of ports.

use std::collections::{BTreeMap, HashMap};
use std::io::Read;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::Result;
use roce_common::key::FlowKey;
use roce_formats::capture::{Analysis, DEFAULT_MAX_FLOWS, End, FIRST_TTLS};
use roce_model::flows::{Flow, Origin, Pause, Pauser};
use roce_model::policy::Policy;
use roce_model::timeline::{Builder, Counter, Counters, Role, Step, Transfer, Witness};
use roce_model::{Ledger, Meter, Span};

/// Between two steps of a collective, a flow rests at least for a round trip.
const BETWEEN_STEPS: Duration = Duration::from_micros(5);
/// A peer has stopped if requests went on for this many seconds after its last packet.
const UNANSWERED: f64 = 0.01;

pub struct Captures(Analysis);

impl Captures {
    pub fn new(policy: &Policy) -> Self {
        let mut analysis = Analysis::new(policy, DEFAULT_MAX_FLOWS, None);
        analysis.fit_into_memory(roce_linux::memory::room());
        analysis.note_silences(BETWEEN_STEPS);
        Self(analysis)
    }

    pub fn read(&mut self, name: &str, content: impl Read, builder: &mut Builder) -> Result<End> {
        let end = self.0.read(name, content)?;
        match &end {
            End::Clean => {}
            End::CutOff => log::warn!("{name} is truncated; all that came before is counted"),
            End::Damaged(why) => {
                log::warn!("{name} is damaged: {why}. All that came before is counted");
                builder.unseen.push(format!("What follows the damage in {name}."));
            }
        }
        Ok(end)
    }

    pub fn finish(self, policy: &Policy, builder: &mut Builder) -> Result<()> {
        let mut ledger = Ledger::default();
        self.0.finish_into(&mut ledger);
        let traffic = &ledger.captured;
        let Some(span) = traffic.span else { return Ok(()) };
        builder
            .findings
            .extend(roce_diagnose::findings(&ledger.whole(traffic.totals.clone()), policy));

        if traffic.totals.untracked > 0 {
            builder.unseen.push(format!("Flows beyond the first {}.", traffic.flows.len()));
        }
        let originals: HashMap<FlowKey, &Flow> = traffic
            .repeats
            .iter()
            .filter_map(|it| Some((traffic.flows[it.at].key, &traffic.flows[it.packets?.original])))
            .collect();
        let transfer = |place: &Vantage, flow: &Flow| {
            let mut transfer = place.transfer(flow, span);
            // They are the same packets, however far the two clocks are apart.
            let original = originals.get(&flow.key).and_then(|original| original.span());
            transfer.span = original.filter(|it| !transfer.is_near(*it)).unwrap_or(transfer.span);
            transfer
        };
        let mut places: BTreeMap<&Origin, Vec<&Flow>> = BTreeMap::new();
        for flow in traffic.flows.iter().filter(|flow| flow.is_roce()) {
            places.entry(&flow.origin).or_default().push(flow);
        }
        let mut hosts = BTreeMap::new();
        for (origin, flows) in places {
            let place = Vantage::of(&flows);
            hosts.extend(place.host.map(|host| (origin, host)));
            builder.transfers.extend(
                flows
                    .iter()
                    .filter(|flow| !flow.is_feedback_only())
                    .map(|flow| transfer(&place, flow)),
            );
        }
        for pause in traffic
            .pauses
            .iter()
            .filter(|pause| pause.priority.is_none_or(|priority| priority == policy.roce.priority))
        {
            add_pause(pause, hosts.get(&*pause.origin).copied(), builder)?;
        }
        ledger.switch_ports().try_for_each(|meter| add_switch_port(meter, span, policy, builder))
    }
}

/// A place at which packets were captured.
struct Vantage {
    /// `None` for a mirror, and where it cannot be told.
    host: Option<IpAddr>,
    /// When each host was last heard to send to each other.
    last_heard: BTreeMap<(IpAddr, IpAddr), f64>,
}

impl Vantage {
    /// On a host, every flow is its own. Of two that fit, it is the one whose packets have passed no router.
    fn of(flows: &[&Flow]) -> Self {
        let mut last_heard = BTreeMap::new();
        for (hosts, span) in flows.iter().filter_map(|flow| Some((flow.hosts(), flow.span()?))) {
            let end = last_heard.entry(hosts).or_insert(span.end);
            *end = span.end.max(*end);
        }
        let is_in_all = |host: &IpAddr| {
            flows.iter().all(|flow| flow.hosts().0 == *host || flow.hosts().1 == *host)
        };
        let mut hosts: Vec<IpAddr> = flows
            .first()
            .into_iter()
            .flat_map(|flow| <[IpAddr; 2]>::from(flow.hosts()))
            .filter(is_in_all)
            .collect();
        if hosts.len() > 1 {
            let is_unrouted =
                |flow: &&Flow| flow.last_hop.is_some_and(|hop| FIRST_TTLS.contains(&hop.ttl));
            hosts.retain(|host| {
                flows.iter().copied().filter(is_unrouted).any(|flow| flow.hosts().0 == *host)
            });
        }
        Self { host: if let [host] = hosts[..] { Some(host) } else { None }, last_heard }
    }

    fn transfer(&self, flow: &Flow, whole: Span) -> Transfer {
        let (src, dst) = flow.hosts();
        let feedback = flow.received.unwrap_or_default();
        let mut transfer = Transfer::new(src, dst, flow.dest_qp(), flow.span().unwrap_or(whole));
        (transfer.packets, transfer.marks) = match &flow.sampling {
            Some(estimate) => (estimate.packets, estimate.ce),
            None => (flow.packets(), flow.reading.counts.ce().max(feedback.cnp)),
        };
        transfer.naks = feedback.nak;
        // What a receiver was not ready for is sent again too.
        transfer.resent = if feedback.rnr_nak == 0 { flow.retransmits().unwrap_or(0) } else { 0 };
        let Some(timing) = &flow.timing else { return transfer };
        transfer.rate = flow.rates.map(|rates| rates.bits);
        transfer.peak_rate = timing.peak_rate;
        transfer.top_rate = timing.peak_rate;
        let answered = self.last_heard.get(&(dst, src));
        transfer.is_unanswered = transfer.resent > 0
            && feedback.nak == 0
            && answered.is_some_and(|last| last + UNANSWERED < transfer.span.end);
        if self.host == Some(dst) {
            transfer.received = timing.bursts();
        } else {
            transfer.delays = timing
                .request_to_ack
                .percentiles()
                .map(|delays| (delays.p50.as_secs_f64(), delays.max.as_secs_f64()));
        }
        if self.host == Some(src) {
            transfer.sent = timing.bursts();
        }
        transfer
    }
}

fn add_pause(pause: &Pause, here: Option<IpAddr>, builder: &mut Builder) -> Result<()> {
    let (host, frames, time) = match pause.pauser {
        Pauser::Host(host) => (Some(host), Counter::TxPause, Counter::TxPauseUs),
        Pauser::Switch { facing } => (facing.or(here), Counter::RxPause, Counter::RxPauseUs),
        Pauser::Unknown => return Ok(()),
    };
    let (Some(host), Some(span), Some(share @ 1e-9..)) = (host, pause.span, pause.paused_ratio)
    else {
        return Ok(());
    };
    let mut counts = Counters::default();
    counts.set(frames, Some(pause.frames));
    // A pause that is not lifted lasts for a time that depends on the link's speed.
    if pause.resumes > 0 || !pause.is_link_speed_assumed {
        counts.set(time, Some(pause.paused.as_micros() as u64));
    }
    let port = builder.at_address(host)?;
    builder.step(
        port,
        Step {
            span,
            seconds: pause.paused.as_secs_f64() / share,
            witness: Witness::Capture,
            counts,
        },
    )
}

/// sFlow's pause counts are left out, as agents disagree on their direction.
fn add_switch_port(
    meter: &Meter,
    span: Span,
    policy: &Policy,
    builder: &mut Builder,
) -> Result<()> {
    let name = meter.port.netdev.clone().unwrap_or(meter.port.port.to_string());
    let port = builder.port(&meter.port.device, &name)?;
    builder.role(port, Role::Switch);
    if meter.watched.is_zero() {
        return Ok(());
    }
    let counts = Counters::of(&meter.growth, policy.roce.priority);
    builder.step(
        port,
        Step { span, seconds: meter.watched.as_secs_f64(), witness: Witness::Capture, counts },
    )
}
