//! Findings from a NIC's counters.

use std::time::Duration;

use roce_common::packet::Class;
use roce_model::flows::{Signal, Source, Totals};
use roce_model::policy::{Policy, Thresholds};
use roce_model::text::{count, some_of};
use roce_model::{Finding, Status, worst_first};

use crate::sources::nic::{Counters, PortMeter, Sample};

/// A bond is judged once it has sent this much, and is lopsided if one member sent this share.
const BOND_BYTES: u64 = 100 << 20;
const LOPSIDED: f64 = 0.9;

type Visibility = fn(&PortMeter) -> bool;

/// Each symptom, and whether a port's counters can show it.
const VISIBILITY: [(&str, Visibility); 3] = [
    ("congestion", |meter| meter.totals().sum(&["ce_received", "cnp_handled"]).is_some()),
    ("loss", |meter| meter.totals().sum(&["out_of_sequence", "ack_timeouts"]).is_some()),
    // One sample gives no rate.
    ("pause storm", |meter| {
        let pauses = meter.totals().by_priority("rx_pause");
        !meter.watched.is_zero() && pauses.iter().any(Option::is_some)
    }),
];

/// Judges what changed while the ports were watched, or after one sample all that they ever counted.
pub fn check_ports(sample: &Sample, policy: &Policy) -> Vec<Finding> {
    let mut findings = Vec::new();
    for meter in sample.ports.iter().chain(&sample.vanished).filter(|meter| meter.port.is_roce()) {
        let watched = Some(meter.watched).filter(|watched| !watched.is_zero());
        let window = Window {
            meter: Some(meter),
            counters: if watched.is_some() { meter.growth() } else { meter.totals() },
            watched,
            limits: &policy.thresholds,
        };
        findings.extend(window.findings(policy));
    }
    worst_first(findings)
}

/// Judges what changed between the last two samples.
pub fn check_interval(sample: &Sample, policy: &Policy) -> Vec<Finding> {
    let has_interval = |meter: &&PortMeter| meter.port.is_roce() && !meter.step_time.is_zero();
    let window = |meter| Window::of_interval(meter, &policy.thresholds);
    sample
        .ports
        .iter()
        .filter(has_interval)
        .flat_map(|meter| window(meter).findings(policy))
        .collect()
}

/// What the sample cannot tell.
pub fn blind_spots(sample: &Sample) -> Vec<Finding> {
    let vanished = |meter: &PortMeter| {
        Finding::new(
            "port-vanished",
            Status::Warn,
            meter.port.name(),
            "it went away while it was watched",
        )
        .cause("its driver was reset or unloaded, or it was moved into a pod")
        .fix("see dmesg")
    };
    let roce = sample.ports.iter().filter(|meter| meter.port.is_roce());
    let findings = roce.filter_map(missing_counters).chain(sample.vanished.iter().map(vanished));
    worst_first(findings.chain(crate::audit::host::hidden_devices(&sample.settings)).collect())
}

/// What it means that the sample has no findings. It names what the counters could not have shown.
pub fn all_clear(sample: &Sample) -> Option<String> {
    let ports: Vec<&PortMeter> = sample.ports.iter().filter(|meter| meter.port.is_roce()).collect();
    if ports.is_empty() {
        return None;
    }
    let mut absent = Vec::new();
    let mut unseen = Vec::new();
    for (symptom, is_visible) in VISIBILITY {
        let blind: Vec<String> = ports
            .iter()
            .filter(|meter| !is_visible(meter))
            .map(|meter| meter.port.name())
            .collect();
        if blind.is_empty() {
            absent.push(format!("no {symptom}"));
        } else {
            unseen.push(format!("{symptom} on {}", some_of(blind, 3)));
        }
    }
    let mut text = "No findings".to_owned();
    if !absent.is_empty() {
        text += &format!(": these counters show {}", absent.join(", "));
    }
    if !unseen.is_empty() {
        text += &format!(". Not visible: {}", unseen.join("; "));
    }
    Some(text + ".")
}

pub fn no_ports(sample: &Sample) -> Option<Finding> {
    let finding = Finding::new("rdma-ports", Status::Unknown, "host", "no RDMA port is in view");
    sample.ports.is_empty().then(|| finding.fix(crate::audit::host::NO_PORTS_FIX))
}

struct Window<'a> {
    /// It knows the worst intervals. `None` if the window is one interval.
    meter: Option<&'a PortMeter>,
    counters: Counters<'a>,
    watched: Option<Duration>,
    limits: &'a Thresholds,
}

impl<'a> Window<'a> {
    fn of_interval(meter: &'a PortMeter, limits: &'a Thresholds) -> Self {
        Self { meter: None, counters: meter.step(), watched: Some(meter.step_time), limits }
    }

    fn findings(&self, policy: &Policy) -> Vec<Finding> {
        let findings = [
            self.congestion(),
            self.silent_receiver(),
            self.loss(policy),
            self.receiver_not_ready(),
            self.lopsided_bond(),
        ];
        findings.into_iter().flatten().chain(self.pause_storms()).collect()
    }

    fn finding(&self, id: &'static str, status: Status, evidence: &str) -> Finding {
        // What was counted before we looked may be long past.
        let (status, when) = match self.watched {
            Some(watched) => (status, format!("in {watched:.0?}")),
            None => (status.max(Status::Warn), "since the counters started".into()),
        };
        Finding::new(id, status, self.counters.port.name(), format!("{evidence} {when}"))
    }

    /// The signal's count if it shows congestion, over all the time or in one interval of it.
    fn much(&self, signal: Signal, noun: &str) -> Option<String> {
        let whole = self.counters.stretch(signal)?;
        let marks = count(whole.marks, noun);
        if whole.is_congested(signal, self.limits) {
            return Some(marks);
        }
        let peak = self.meter?.peaks(signal).congested(signal, self.limits)?;
        Some(format!("{marks} ({:.1}% of the packets in one interval)", peak.percent()))
    }

    fn congestion(&self) -> Option<Finding> {
        let slowed =
            self.much(Signal::Cnp, "CNP").map(|cnps| format!("its senders were slowed by {cnps}"));
        let marked = self.much(Signal::Ce, "CE mark").map(|ce| format!("it received {ce}"));
        let evidence = [slowed, marked]
            .into_iter()
            .flatten()
            .reduce(|first, second| format!("{first}, and {second}"))?;
        Some(
            self.finding("congestion", Status::Warn, &evidence)
                .strength(self.counters.sum(&["ce_received", "cnp_handled"]).unwrap_or(0))
                .cause("a switch queue is over its ECN threshold")
                .fix(
                    "see which queue pairs with `rocemark qps --qp-counters 64`, or from a mirror",
                ),
        )
    }

    fn silent_receiver(&self) -> Option<Finding> {
        let ce = self.counters.get("ce_received").filter(|ce| {
            *ce >= self.limits.min_marks && self.counters.get("cnp_sent") == Some(0)
        })?;
        let finding = self.finding(
            "ce-without-cnp",
            Status::Warn,
            &format!("it received {} and sent no CNP", count(ce, "CE mark")),
        );
        Some(
            finding
                .cause("DCQCN is off for this priority, so senders never slow down")
                .fix("run `rocemark check host`"),
        )
    }

    fn loss(&self, policy: &Policy) -> Option<Finding> {
        const SIGNS: [&str; 4] =
            ["out_of_sequence", "nak_received", "ack_timeouts", "adaptive_retransmits"];
        let discards = self.counters.by_priority("rx_discards")[usize::from(policy.roce.priority)];
        let signs = SIGNS
            .map(|name| (name, self.counters.get(name)))
            .into_iter()
            .chain([("rx_discards", discards)]);
        let signs: Vec<(&str, u64)> = signs
            .filter_map(|(name, value)| Some((name, value.filter(|value| *value > 0)?)))
            .collect();
        let events = signs.iter().fold(0, |sum: u64, (_, value)| sum.saturating_add(*value));
        if events < self.limits.loss_events {
            return None;
        }
        let evidence = signs
            .iter()
            .map(|(name, value)| format!("{name} {value}"))
            .collect::<Vec<_>>()
            .join(", ");
        let (summary, cause) = if self.counters.get("ce_received") == Some(0)
            && self.counters.cnps_from_the_network() == Some(0)
        {
            (
                "loss, no sign of ECN",
                "a switch drops this class without marking it; any CNPs counted are the NIC's \
                 own, after timeouts",
            )
        } else {
            ("loss", "lossless is not end to end, or a link failed")
        };
        Some(
            self.finding("loss", Status::Fail, &format!("{summary}: {evidence}"))
                .strength(events)
                .cause(cause)
                .fix("check PFC and WRED with `rocemark check host` and `rocemark check switch`"),
        )
    }

    fn receiver_not_ready(&self) -> Option<Finding> {
        let naks =
            self.counters.get("rnr_nak_received").filter(|naks| *naks >= self.limits.rnr_naks)?;
        let finding = self.finding(
            "receiver-not-ready",
            Status::Warn,
            &format!("it received {}", count(naks, "RNR NAK")),
        );
        Some(
            finding
                .strength(naks)
                .cause("a peer's application has no buffer posted")
                .fix("look for a stalled process among its peers"),
        )
    }

    fn pause_storms(&self) -> Vec<Finding> {
        let Some(seconds) = self.watched.map(|watched| watched.as_secs_f64()) else {
            return Vec::new();
        };
        let sides = [
            (
                "rx",
                "the switch paused",
                "a queue further on does not drain, and ECN does not slow the senders in time",
                "follow the pauses from switch to switch; set the ECN threshold below PFC's",
            ),
            (
                "tx",
                "it paused the switch on",
                "this host does not take packets as fast as they come",
                "look at the NIC's PCIe link, and at the IOMMU and ACS settings",
            ),
        ];
        let mut findings = Vec::new();
        for (side, what, cause, fix) in sides {
            let (frames, times) = (
                self.counters.by_priority(&format!("{side}_pause")),
                self.counters.by_priority(&format!("{side}_pause_us")),
            );
            for (priority, known) in frames.into_iter().zip(times).enumerate() {
                let ratio = known.1.map(|time| {
                    time as f64 / 1e6 / seconds / self.counters.port.links.len().max(1) as f64
                });
                let evidence = match (known.0, ratio) {
                    (_, Some(ratio)) if ratio > 0.0 && ratio >= self.limits.pause_ratio => {
                        format!("for {:.1}% of the time", 100.0 * ratio)
                    }
                    (Some(frames), None)
                        if frames as f64 / seconds >= self.limits.pause_rate as f64 =>
                    {
                        format!("with {}", count(frames, "frame"))
                    }
                    _ => continue,
                };
                findings.push(
                    self.finding(
                        "pause-storm",
                        Status::Fail,
                        &format!("{what} priority {priority} {evidence}"),
                    )
                    .strength(known.1.or(known.0).unwrap_or(0))
                    .cause(cause)
                    .fix(fix),
                );
            }
        }
        findings
    }

    fn lopsided_bond(&self) -> Option<Finding> {
        let links = &self.counters.port.links;
        let sent: Vec<(u64, &str)> = links
            .iter()
            .map(|link| Some((self.counters.sent_by(&link.name)?, link.name.as_str())))
            .collect::<Option<_>>()?;
        let (total, (most, name)) =
            (sent.iter().map(|(bytes, _)| *bytes as f64).sum::<f64>(), sent.iter().max()?);
        (sent.len() > 1 && total >= BOND_BYTES as f64 && *most as f64 >= LOPSIDED * total).then(
            || {
                self.finding(
                    "bond-imbalance",
                    Status::Warn,
                    &format!(
                        "{name} sent {:.0}% of the bond's bytes",
                        100.0 * *most as f64 / total
                    ),
                )
                .cause(
                    "a queue pair stays on one member, whatever Linux's hash policy says; or \
                     the bond is active-backup",
                )
                .fix("use more queue pairs: NCCL_IB_QPS_PER_CONNECTION=2 or more")
            },
        )
    }
}

fn missing_counters(meter: &PortMeter) -> Option<Finding> {
    let counters = meter.totals();
    let message = match (
        counters.sum(&["ce_received", "cnp_sent", "cnp_handled"]),
        counters.sum(&["out_of_sequence", "ack_timeouts"]),
    ) {
        (None, None) => {
            "it shows no ECN, CNP or sequence counters, so congestion and loss are unknown"
        }
        (None, _) if !meter.port.is_software() => {
            "it shows no ECN or CNP counters, so congestion is unknown"
        }
        _ => return None,
    };
    let finding = Finding::new("counters-missing", Status::Unknown, meter.port.name(), message)
        .cause("containers and VFs are not shown them, and some firmware has none");
    Some(finding.fix("run on the host, or mount its /sys and give --root"))
}

/// RDMA traffic that a NIC moved past the BPF programs.
pub fn offloaded(ports: &[PortMeter], totals: &Totals, policy: &Policy) -> Vec<Finding> {
    let finding = |meter: &PortMeter| {
        if meter.port.is_software() {
            return None;
        }
        let moved = meter.growth().sum(&["rx_packets", "tx_packets"])?;
        let is_here = |name: &str| meter.port.interfaces().any(|own| own == name);
        let seen = totals
            .sum(|total| {
                total.origin.source == Source::Bpf
                    && matches!(total.class, Class::Roce | Class::Cnp)
                    && total.origin.interface.as_deref().is_some_and(is_here)
            })
            .packets();
        (moved.saturating_sub(seen) >= policy.thresholds.offloaded_packets).then(|| {
            let message = format!(
                "offloaded, not observed: the NIC moved {}, and BPF saw {seen}. Rewrite and \
                 drop do not reach them",
                count(moved, "RDMA packet")
            );
            Finding::new("offloaded-traffic", Status::Warn, meter.port.name(), message)
                .cause("an RDMA NIC builds and consumes its packets itself")
                .fix(
                    "set their class with `rocemark apply` and `rocemark exec`; see them with \
                     `rocemark qps`, `rocemark nic` or a mirror",
                )
        })
    };
    worst_first(ports.iter().filter_map(finding).collect())
}
