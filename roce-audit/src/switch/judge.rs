//! Judges the chain of one port, whatever the dialect.

use std::collections::HashSet;

use roce_model::policy::{Dscp, Lane, Policy, Trust};
use roce_model::timeline::{Ecn, PortSettings};
use roce_model::{Finding, Kind, Rocemark, Status, fix};

use super::chain::{
    Classified, Dialect, EIGHT, Ingress, Lookup, LookupOutcome, LookupResult, PORT, Schedule,
    SwitchPorts,
};
use super::sizes::marking;
use crate::kinds;

/// A configuration in any dialect.
pub trait Judged {
    fn name(&self) -> &'static str;
    fn target(&self) -> &'static str;
    fn ports(&self) -> SwitchPorts<'_>;
    fn unread(&self) -> Vec<String>;
    fn judge(&self, port: &str, lanes: &[Lane], policy: &Policy) -> Vec<Finding>;
    fn lossless(&self, port: &str) -> Vec<Lane>;
    fn roce_queue(&self, port: &str, policy: &Policy) -> Option<PortSettings>;
}

impl<D: Dialect> Judged for D {
    fn name(&self) -> &'static str {
        D::NAME
    }

    fn target(&self) -> &'static str {
        D::TARGET
    }

    fn ports(&self) -> SwitchPorts<'_> {
        Dialect::ports(self)
    }

    fn unread(&self) -> Vec<String> {
        Dialect::unread(self)
    }

    fn judge(&self, port: &str, lanes: &[Lane], policy: &Policy) -> Vec<Finding> {
        let mut judge = PortJudge { switch: self, port, policy, findings: Vec::new() };
        let queues: Vec<u8> = lanes.iter().filter_map(|lane| judge.data(*lane)).collect();
        judge.cnp(&queues);
        // Classes that share a priority share most of their way.
        let mut said = HashSet::new();
        judge.findings.retain(|finding| said.insert((finding.kind, finding.message.clone())));
        judge.findings
    }

    fn lossless(&self, port: &str) -> Vec<Lane> {
        let lane = |dscp: Dscp| {
            let wanted_priority = dscp.lossless_priority();
            let traffic = Ingress { port, dscp, pcp: None, wanted_priority };
            let class = unwrap_either(self.class(traffic));
            let class = class.value()?;
            let priority = *unwrap_either(self.priority(traffic, class)).value()?;
            unwrap_either(self.pfc(&Classified { traffic, class, priority, queue: priority }))
                .value()?;
            Some(Lane { dscp, priority })
        };
        (0..64).map(Dscp::from_bits).filter_map(lane).collect()
    }

    fn roce_queue(&self, port: &str, policy: &Policy) -> Option<PortSettings> {
        let judge = PortJudge { switch: self, port, policy, findings: Vec::new() };
        let traffic = judge.traffic(policy.roce.dscp, policy.roce.priority);
        let (class, stock) =
            (unwrap_either(self.class(traffic)), self.stock_class(policy.roce.priority));
        let class = class.value().or(stock.as_ref())?;
        let wanted = policy.roce.priority;
        let queue = unwrap_either(self.queue(traffic, class))
            .value()
            .copied()
            .or(stock.as_ref().and(Some(wanted)))?;
        let priority =
            unwrap_either(self.priority(traffic, class)).value().copied().unwrap_or(wanted);
        let at = Classified { traffic, class, priority, queue };
        let is_lossless = match unwrap_either(self.pfc(&at)).answer {
            LookupOutcome::Is(()) => Some(true),
            LookupOutcome::Broken => Some(false),
            LookupOutcome::Unknown => None,
        };
        let ecn = match unwrap_either(self.ecn(&at)).answer {
            LookupOutcome::Is(curve) if &*curve.unit == "bytes" => {
                curve.thresholds.map(|[from, _]| Ecn::From(from))
            }
            LookupOutcome::Broken => Some(Ecn::Off),
            LookupOutcome::Is(_) | LookupOutcome::Unknown => None,
        };
        Some(PortSettings {
            queue: Some(queue),
            priority_group: self.priority_group(&at),
            is_lossless,
            ecn,
            ..PortSettings::default()
        })
    }
}

fn unwrap_either<T>(search: LookupResult<T>) -> Lookup<T> {
    let (Ok(lookup) | Err(lookup)) = search;
    lookup
}

struct PortJudge<'a, D> {
    switch: &'a D,
    port: &'a str,
    policy: &'a Policy,
    findings: Vec<Finding>,
}

/// What a finding says about a lookup.
struct LookupVerdict {
    status: Status,
    message: String,
    found: Option<String>,
}

impl LookupVerdict {
    fn new(status: Status, message: String, found: impl ToString) -> Self {
        Self { status, message, found: Some(found.to_string()) }
    }

    /// For a lookup that has no value: `broken` says what follows, and `what` is what is unknown.
    fn of_gap<T>(lookup: &Lookup<T>, broken: &str, what: &str) -> Self {
        let why = &lookup.basis;
        match lookup.answer {
            LookupOutcome::Broken => Self::new(Status::Fail, format!("{broken}: {why}"), "none"),
            _ => Self {
                status: Status::Unknown,
                message: format!("{what} is unknown: {why}"),
                found: None,
            },
        }
    }
}

impl<'a, D: Dialect> PortJudge<'a, D> {
    fn traffic(&self, dscp: Dscp, wanted_priority: u8) -> Ingress<'a> {
        let is_tagged = self.policy.host.trust == Trust::Pcp;
        Ingress {
            port: self.port,
            dscp,
            pcp: is_tagged.then_some(wanted_priority),
            wanted_priority,
        }
    }

    fn report<T>(
        &mut self,
        kind: &'static Kind,
        lookup: &Lookup<T>,
        verdict: LookupVerdict,
        wanted: impl ToString,
    ) {
        let origin =
            lookup.line.map_or_else(|| lookup.basis.clone(), |line| format!("line {line}"));
        let fix = if lookup.fix.is_empty() {
            let render = Rocemark::Render(D::TARGET).with(format!("--port {PORT}"));
            fix!["compare with what ", render, " writes"]
        } else {
            lookup.fix.clone()
        };
        let finding = Finding::new(kind, verdict.status, "", verdict.message);
        let finding = match lookup.field.as_deref() {
            Some([found, origin, wanted]) => finding.values(Some(found), origin, wanted),
            None if verdict.status == Status::Unknown => finding,
            None => finding.values(verdict.found, origin, wanted),
        };
        self.findings.push(finding.fix(fix));
    }

    /// Returns the class's queue.
    fn data(&mut self, Lane { dscp, priority: wanted }: Lane) -> Option<u8> {
        let traffic = self.traffic(dscp, wanted);
        let classified = unwrap_either(self.switch.class(traffic));
        let Some(class) = classified.value() else {
            let broken = format!("DSCP {dscp} has no class");
            let what = format!("DSCP {dscp}'s class");
            let verdict = LookupVerdict::of_gap(&classified, &broken, &what);
            self.report(kinds::SWITCH_CLASS, &classified, verdict, wanted);
            if matches!(classified.answer, LookupOutcome::Unknown) {
                self.in_any_class(traffic);
            }
            return None;
        };
        let priority = self.priority(traffic, class, &classified);
        self.follow(traffic, class, priority)
    }

    /// What holds although the class is unknown. Only a class of the wanted priority would be
    /// right, so what fails for all of those fails whatever the class is.
    fn in_any_class(&mut self, traffic: Ingress<'_>) {
        let wanted = traffic.wanted_priority;
        let classes = self.switch.classes();
        let mut ways = Vec::new();
        for class in &classes {
            let priority = unwrap_either(self.switch.priority(traffic, class));
            let priority = match priority.answer {
                LookupOutcome::Is(priority) if priority == wanted => Some(priority),
                LookupOutcome::Unknown => None,
                LookupOutcome::Broken if !self.policy.is_lossless(wanted) => None,
                LookupOutcome::Is(_) | LookupOutcome::Broken => continue,
            };
            let mut judge = PortJudge { findings: Vec::new(), ..*self };
            judge.follow(traffic, class, priority);
            ways.push((class, priority, judge.findings));
        }
        let Some((class, priority, mut findings)) = ways.pop() else {
            if !classes.is_empty() && self.policy.is_lossless(wanted) {
                let none = Lookup::<()>::broken(format!("no class is paused by priority {wanted}"));
                let verdict =
                    LookupVerdict::of_gap(&none, &format!("priority {wanted} is lossy"), "");
                self.report(kinds::SWITCH_PFC, &none, verdict, wanted);
            }
            return;
        };
        let fails = |findings: &[Finding], kind| {
            findings.iter().any(|finding| finding.kind == kind && finding.status == Status::Fail)
        };
        let is_the_one = ways.is_empty() && priority.is_some();
        findings.retain_mut(|finding| {
            if finding.status == Status::Fail {
                return ways.iter().all(|(.., others)| fails(others, finding.kind));
            }
            finding.message = format!("if RoCE is in class {class}, {}", finding.message);
            is_the_one
        });
        self.findings.extend(findings);
    }

    /// The way on from a class. Returns its queue.
    fn follow(
        &mut self,
        traffic: Ingress<'_>,
        class: &D::Class,
        priority: Option<u8>,
    ) -> Option<u8> {
        let wanted = traffic.wanted_priority;
        let queued = unwrap_either(self.switch.queue(traffic, class));
        let queue = queued.value().copied();
        let at = Classified {
            traffic,
            class,
            priority: priority.unwrap_or(wanted),
            queue: queue.unwrap_or(wanted),
        };

        let is_lossless = self.pfc(&at, priority.is_some());
        if is_lossless {
            self.headroom(&at);
            self.watchdog(&at);
        }
        let is_unmarked = |queue| {
            matches!(
                unwrap_either(self.switch.ecn(&Classified { queue, ..at })).answer,
                LookupOutcome::Broken
            )
        };
        if queue.is_none() && EIGHT.into_iter().all(is_unmarked) {
            let ecn = unwrap_either(self.switch.ecn(&at));
            let verdict =
                LookupVerdict::of_gap(&ecn, "whichever queue RoCE is in, it marks nothing CE", "");
            self.report(kinds::SWITCH_ECN, &ecn, verdict, "ecn");
            return None;
        } else if queue.is_none() {
            let what = "RoCE's queue, and so its ECN marking,";
            let verdict = LookupVerdict::of_gap(&queued, "RoCE has no queue", what);
            self.report(kinds::SWITCH_ECN, &queued, verdict, wanted);
            return None;
        }
        if is_lossless {
            self.paused_queue(&at);
        }
        self.ecn(&at);
        self.scheduler(&at);
        queue
    }

    fn priority(
        &mut self,
        traffic: Ingress<'_>,
        class: &D::Class,
        classified: &Lookup<D::Class>,
    ) -> Option<u8> {
        let wanted = traffic.wanted_priority;
        let way = format!("DSCP {} goes to class {class} ({})", traffic.dscp, classified.basis);
        let paused = unwrap_either(self.switch.priority(traffic, class));
        let Some(&priority) = paused.value() else {
            let verdict = if !self.policy.is_lossless(wanted) {
                LookupVerdict::new(Status::Pass, way, class)
            } else {
                let broken = format!("{way}, which has no priority");
                LookupVerdict::of_gap(&paused, &broken, &format!("{way}, whose priority"))
            };
            self.report(kinds::SWITCH_CLASS, &paused, verdict, wanted);
            return None;
        };
        let way = format!("{way} and priority {priority}");
        if priority == wanted {
            let verdict = LookupVerdict::new(Status::Pass, way, class);
            self.report(kinds::SWITCH_CLASS, classified, verdict, wanted);
            return Some(priority);
        }
        let kind = if self.policy.is_lossless(wanted) { "lossless " } else { "" };
        let message = format!("{way}; the policy's {kind}priority is {wanted}");
        // With the right class, it is the second map that is wrong.
        if class.to_string() == wanted.to_string() {
            let verdict =
                LookupVerdict::new(Status::Fail, format!("{message} ({})", paused.basis), class);
            let mut lookup = Lookup::is((), classified.basis.as_str()).fix(paused.fix);
            lookup.line = paused.line;
            self.report(kinds::SWITCH_CLASS, &lookup, verdict, wanted);
        } else {
            let verdict = LookupVerdict::new(Status::Fail, message, class);
            self.report(kinds::SWITCH_CLASS, classified, verdict, wanted);
        }
        Some(priority)
    }

    /// Returns whether RoCE is lossless.
    fn pfc(&mut self, at: &Classified<'_, D::Class>, is_priority_known: bool) -> bool {
        let mut pfc = unwrap_either(self.switch.pfc(at));
        let priority = at.priority;
        let wanted = at.traffic.wanted_priority;
        let whose = if is_priority_known { "RoCE's priority" } else { "priority" };
        let says = |is: &str| format!("{whose} {priority} is {is} ({})", pfc.basis);
        let verdict = match (&pfc.answer, self.policy.is_lossless(wanted)) {
            (LookupOutcome::Is(()), _) => {
                LookupVerdict::new(Status::Pass, says("lossless"), "lossless")
            }
            (LookupOutcome::Broken, false) => {
                LookupVerdict::new(Status::Pass, says("lossy, as the policy wants"), "lossy")
            }
            (LookupOutcome::Broken, _) => LookupVerdict::new(Status::Fail, says("lossy"), "lossy"),
            (LookupOutcome::Unknown, _) => {
                LookupVerdict::of_gap(&pfc, "", &format!("PFC on priority {priority}"))
            }
        };
        if priority != wanted {
            pfc.fix = format!("move RoCE to priority {wanted}").into();
        }
        self.report(kinds::SWITCH_PFC, &pfc, verdict, wanted);
        pfc.value().is_some() && is_priority_known
    }

    fn paused_queue(&mut self, at: &Classified<'_, D::Class>) {
        let Some(paused) = self.switch.paused_queue(at) else { return };
        let priority = at.priority;
        let queue = at.queue;
        let verdict = match paused.value() {
            Some(&stopped) if stopped == queue => return,
            Some(stopped) => {
                let message = format!(
                    "a pause for priority {priority} stops queue {stopped} ({}), but RoCE is in \
                     queue {queue}",
                    paused.basis
                );
                LookupVerdict::new(Status::Fail, message, stopped)
            }
            None => LookupVerdict::of_gap(
                &paused,
                &format!("a pause for priority {priority} stops no queue"),
                &format!("the queue that a pause for priority {priority} stops"),
            ),
        };
        self.report(kinds::SWITCH_PFC, &paused, verdict, queue);
    }

    fn headroom(&mut self, at: &Classified<'_, D::Class>) {
        let headroom = unwrap_either(self.switch.headroom(at));
        let priority = at.priority;
        let verdict = if headroom.value().is_some() {
            let message = format!("RoCE's priority {priority} has headroom ({})", headroom.basis);
            LookupVerdict::new(Status::Pass, message, "headroom")
        } else {
            LookupVerdict::of_gap(
                &headroom,
                &format!("RoCE's priority {priority} drops in spite of PFC"),
                &format!("the headroom of priority {priority}"),
            )
        };
        self.report(kinds::SWITCH_BUFFER, &headroom, verdict, "headroom");
    }

    fn watchdog(&mut self, at: &Classified<'_, D::Class>) {
        let watchdog = unwrap_either(self.switch.watchdog(at));
        let basis = &watchdog.basis;
        let verdict = match watchdog.answer {
            LookupOutcome::Is(()) => {
                LookupVerdict::new(Status::Pass, format!("the PFC watchdog is on ({basis})"), "on")
            }
            LookupOutcome::Broken => {
                let message = format!("no PFC watchdog would end a pause storm: {basis}");
                LookupVerdict::new(Status::Warn, message, "off")
            }
            LookupOutcome::Unknown => LookupVerdict::of_gap(&watchdog, "", "the PFC watchdog"),
        };
        self.report(kinds::SWITCH_WATCHDOG, &watchdog, verdict, "on");
    }

    fn ecn(&mut self, at: &Classified<'_, D::Class>) {
        let ecn = unwrap_either(self.switch.ecn(at));
        let queue = at.queue;
        let verdict = match ecn.value() {
            Some(curve) => {
                let (status, does) = marking(curve);
                LookupVerdict::new(
                    status,
                    format!("RoCE's queue {queue} {does} ({})", ecn.basis),
                    "ecn",
                )
            }
            None => LookupVerdict::of_gap(
                &ecn,
                &format!("RoCE's queue {queue} marks nothing CE"),
                &format!("ECN marking in queue {queue}"),
            ),
        };
        self.report(kinds::SWITCH_ECN, &ecn, verdict, "ecn");
    }

    fn scheduler(&mut self, at: &Classified<'_, D::Class>) {
        let scheduler = unwrap_either(self.switch.scheduler(at));
        let queue = at.queue;
        let verdict = match scheduler.value() {
            Some(&schedule) => {
                let is_starved = schedule == Schedule::Shared(Some(0));
                let status = if is_starved { Status::Fail } else { Status::Pass };
                let how = scheduling(schedule);
                let message =
                    format!("RoCE's queue {queue} is scheduled {how} ({})", scheduler.basis);
                LookupVerdict::new(status, message, how)
            }
            None => LookupVerdict::of_gap(
                &scheduler,
                &format!("RoCE's queue {queue} is not scheduled as written"),
                &format!("the scheduling of queue {queue}"),
            ),
        };
        self.report(kinds::SWITCH_SCHEDULER, &scheduler, verdict, "a weight above 0");
    }

    fn cnp(&mut self, data_queues: &[u8]) {
        let roce = &self.policy.roce;
        let dscp = roce.cnp_dscp;
        let wanted = roce.cnp_priority;
        let traffic = self.traffic(dscp, wanted);
        let unknown = |why: &str| LookupVerdict {
            status: Status::Unknown,
            message: format!("the queue of CNPs (DSCP {dscp}) is unknown: {why}"),
            found: None,
        };
        let classified = unwrap_either(self.switch.class(traffic));
        let Some(class) = classified.value() else {
            return self.report(kinds::SWITCH_CNP, &classified, unknown(&classified.basis), wanted);
        };
        let queued = unwrap_either(self.switch.queue(traffic, class));
        let Some(&queue) = queued.value() else {
            return self.report(kinds::SWITCH_CNP, &queued, unknown(&queued.basis), wanted);
        };
        let at = Classified { traffic, class, priority: wanted, queue };
        let schedule = unwrap_either(self.switch.scheduler(&at)).value().copied();

        // Vendors give CNPs queue 3, 6 or 7. What counts is that they do not wait.
        let (status, note) = if data_queues.contains(&queue) && dscp != roce.dscp {
            (Status::Warn, ", behind the data that they should slow".into())
        } else if queue != wanted && schedule != Some(Schedule::Strict) {
            (Status::Warn, format!("; the policy says {wanted}, or a strict queue"))
        } else {
            (Status::Pass, String::new())
        };
        let scheduled =
            schedule.map_or(String::new(), |how| format!(", scheduled {}", scheduling(how)));
        let message = format!(
            "CNPs (DSCP {dscp}) go to class {class} ({}) and queue {queue}{scheduled}{note}",
            classified.basis
        );
        self.report(
            kinds::SWITCH_CNP,
            &classified,
            LookupVerdict::new(status, message, class),
            wanted,
        );
    }
}

fn scheduling(schedule: Schedule) -> String {
    match schedule {
        Schedule::Strict => "strictly".into(),
        Schedule::Shared(Some(weight)) => format!("in turn with weight {weight}"),
        Schedule::Shared(None) => "in turn".into(),
    }
}
