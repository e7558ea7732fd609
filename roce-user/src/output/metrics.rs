//! Prometheus's text format. The number of series does not grow with traffic.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{Display, Write};

use roce_audit::kinds;
use roce_common::key::Direction;
use roce_common::verbs::maps::{Outcome, Subject};
use roce_diagnose::Episodes;
use roce_enforce::datapath::TenantStatus;
use roce_enforce::datapath::rdma::ProbeState;
use roce_model::flows::{Counts, Flow, SortKey, SourceKind, Totals};
use roce_model::policy::Mode;
use roce_model::probe::Path;
use roce_model::text::printable;
use roce_model::{Meter, Metric, Series, Split, Status, Unit};

use super::metric_families::*;
use super::rdma::{outcome_name, subject_name};
use super::tenants::{self, TenantSums};
use crate::agent::recorder::Health;
use crate::pipeline::Pipeline;
use crate::sources::bpf::Bpf;
use crate::sources::nic::Nic;
use crate::sources::sniffer::Sniffer;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// How many flows, and how many tenants, get series of their own.
#[derive(Clone, Copy)]
pub struct SeriesLimits {
    pub flows: usize,
    pub tenants: usize,
}

#[derive(Default)]
struct Exposition(String);

/// Labels in their written form. An empty value is the same as none, and is left out.
fn labels(pairs: &[(&str, &str)]) -> String {
    let pair = |(name, value): &(&str, &str)| {
        format!("{name}=\"{}\"", printable(value).replace('\\', r"\\").replace('"', "\\\""))
    };
    pairs.iter().filter(|(_, value)| !value.is_empty()).map(pair).collect::<Vec<_>>().join(",")
}

/// Whether the manual, which is made from the families, names each of these written labels.
fn are_declared(labels: &str, family: Family) -> bool {
    let unescaped = labels.replace(r"\\", "").replace("\\\"", "");
    let names = unescaped.split('"').step_by(2).map(|name| name.trim_matches([',', '=']));
    names.filter(|name| !name.is_empty()).all(|name| family.labels.contains(&name))
}

fn text(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// Prometheus has times in seconds.
fn in_base_unit(metric: Metric, count: u64) -> String {
    match metric.unit() {
        Unit::Microseconds => (count as f64 / 1e6).to_string(),
        _ => count.to_string(),
    }
}

impl Exposition {
    /// What is unknown has no series.
    fn family<L: Display, V: Display>(
        &mut self,
        family: Family,
        series: impl IntoIterator<Item = (L, V)>,
    ) {
        let Family { name, help, .. } = family;
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        for (at, (labels, value)) in series.into_iter().enumerate() {
            if at == 0 {
                let _ = writeln!(
                    self.0,
                    "# HELP rocemark_{name} {help}\n# TYPE rocemark_{name} {kind}"
                );
            }
            let labels = labels.to_string();
            debug_assert!(are_declared(&labels, family), "{name} has other labels: {labels}");
            let labels = Some(labels)
                .filter(|labels| !labels.is_empty())
                .map(|labels| format!("{{{labels}}}"));
            let _ = writeln!(self.0, "rocemark_{name}{} {value}", labels.unwrap_or_default());
        }
    }

    fn single(&mut self, family: Family, value: Option<impl Display>) {
        self.family(family, value.map(|value| ("", value)));
    }

    /// Of the last round, for each direction.
    fn probes(&mut self, paths: &[Path]) {
        let mut directions: BTreeMap<String, Vec<&Path>> = BTreeMap::new();
        for path in paths {
            let ends = labels(&[("src", &path.src.to_string()), ("dst", &path.dst.to_string())]);
            directions.entry(ends).or_default().push(path);
        }
        let mut family = |family, value: fn(&[&Path]) -> Option<f64>| {
            self.family(
                family,
                directions.iter().filter_map(|(ends, paths)| Some((ends, value(paths)?))),
            );
        };
        family(PROBE_BAD_PATHS, |paths| {
            let bad: BTreeSet<u16> =
                paths.iter().filter(|path| !path.is_sound()).map(|path| path.path).collect();
            Some(bad.len() as f64)
        });
        family(PROBE_LOSS_RATIO, |paths| {
            let (lost, sent) = paths
                .iter()
                .fold((0, 0), |(lost, sent), path| (lost + path.lost, sent + path.sent));
            (sent > 0).then(|| f64::from(lost) / f64::from(sent))
        });
        family(PROBE_RTT_SECONDS, |paths| {
            Some(paths.iter().filter_map(|path| path.rtt_p50_us).reduce(f64::max)? / 1e6)
        });
    }

    fn own(&mut self, pipeline: &Pipeline, totals: &Totals) {
        let bpf = pipeline.sources.bpf.as_ref();
        self.family(BUILD_INFO, [(labels(&[("version", env!("CARGO_PKG_VERSION"))]), 1)]);
        let modes = Mode::ALL.map(|mode| {
            (
                labels(&[("mode", mode.name())]),
                u8::from(mode == bpf.map(Bpf::mode).unwrap_or_default()),
            )
        });
        self.family(MODE, modes);
        let hooks = bpf.iter().flat_map(|bpf| &bpf.inspection.hooks).filter_map(|hook| {
            Some((
                labels(&[("interface", &hook.interface), ("direction", hook.direction)]),
                u8::from(hook.attached?),
            ))
        });
        self.family(ATTACHED, hooks);
        self.single(FLOW_TABLE_USED, bpf.map(Bpf::slots_in_use));
        self.single(FLOW_TABLE_CAPACITY, bpf.map(Bpf::capacity));
        self.single(UNTRACKED_PACKETS_TOTAL, Some(totals.untracked));
        self.single(REWRITE_FAILURES_TOTAL, Some(totals.rewrite_failures));
        self.single(SFLOW_DATAGRAMS_TOTAL, totals.received_datagrams);
        self.single(
            SFLOW_BAD_DATAGRAMS_TOTAL,
            totals.received_datagrams.and(Some(totals.bad_datagrams)),
        );
        self.single(
            CAPTURE_DROPPED_PACKETS_TOTAL,
            pipeline.sources.sniffer.as_ref().and_then(Sniffer::dropped),
        );
        self.single(
            NIC_SAMPLE_AGE_SECONDS,
            pipeline.sources.nic.as_ref().and_then(Nic::age).map(|age| age.as_secs_f64()),
        );
    }

    fn rdma(&mut self, bpf: &Bpf) {
        let Some((status, counts)) = bpf.inspection.rdma.as_ref().zip(bpf.view.rdma_counts())
        else {
            return;
        };
        self.single(RDMA_ATTACHED, Some(u8::from(status.state == ProbeState::Attached)));
        self.single(RDMA_REWRITING, Some(u8::from(status.rewrites())));
        let mut series = Vec::new();
        for subject in Subject::ALL {
            series.extend(Outcome::ALL.map(|outcome| {
                let pairs = [("kind", subject_name(subject)), ("outcome", outcome_name(outcome))];
                (labels(&pairs), counts.get(subject, outcome))
            }));
        }
        self.family(RDMA_CONNECTIONS_TOTAL, series);
        let missed = [
            ("unreadable", counts.unreadable),
            ("unfinished", counts.unfinished),
            ("skipped", status.skipped_calls),
        ];
        self.family(
            RDMA_MISSED_REQUESTS_TOTAL,
            missed.map(|(reason, count)| (labels(&[("reason", reason)]), count)),
        );
    }

    fn tenant_rules(&mut self, status: &TenantStatus) {
        let mut jobs: BTreeMap<String, usize> = BTreeMap::new();
        for rule in &status.rules {
            *jobs.entry(labels(&[("rule", &rule.rule)])).or_default() += rule.jobs.len();
        }
        self.family(RULE_JOBS, jobs);
        let counts =
            [("connection", status.unidentified.requests), ("packet", status.unidentified.packets)];
        self.family(
            UNIDENTIFIED_TOTAL,
            counts.map(|(kind, count)| (labels(&[("kind", kind)]), count)),
        );
    }

    fn tenants(&mut self, pipeline: &Pipeline, most: usize) {
        let sums = tenants::sums(pipeline.ledger.queue_pairs(), &pipeline.policy, most);
        let classes = sums.iter().flat_map(|(group, sums)| {
            let with_class = |dscp| labels(&[group.label(), ("dscp", &text(dscp))]);
            sums.classes.iter().map(move |(dscp, count)| (with_class(*dscp), count))
        });
        self.family(TENANT_QUEUE_PAIRS, classes);
        let mut family = |family, value: fn(&TenantSums) -> Option<f64>| {
            let series = sums
                .iter()
                .filter_map(|(group, sums)| Some((labels(&[group.label()]), value(sums)?)));
            self.family(family, series);
        };
        family(TENANT_MISMARKED_QUEUE_PAIRS, |sums| Some(sums.mismarked as f64));
        family(TENANT_PACKETS_PER_SECOND, |sums| {
            // A sum of nothing is -0.
            sums.packets_per_second.map(f64::abs)
        });
        family(TENANT_CE_RATIO, |sums| sums.ce_share);
    }

    fn totals(&mut self, totals: &Totals) {
        let mut series: BTreeMap<String, Counts> = BTreeMap::new();
        for total in &totals.cells {
            // sFlow gets no interface label, as a series for each switch port would be too many.
            let (source, interface) = match total.origin.source {
                SourceKind::Sflow => ("sflow", None),
                SourceKind::Capture => ("capture", total.origin.interface.as_deref()),
                _ => ("bpf", total.origin.interface.as_deref()),
            };
            let direction = total.direction.map_or("", Direction::name);
            let pairs = [
                ("source", source),
                ("interface", interface.unwrap_or("")),
                ("direction", direction),
                ("protocol", total.protocol()),
                ("dscp", &text(total.dscp)),
            ];
            *series.entry(labels(&pairs)).or_default() += total.counts;
        }
        let mut family = |family, value: fn(&Counts) -> u64| {
            self.family(family, series.iter().map(|(labels, counts)| (labels, value(counts))));
        };
        family(PACKETS_TOTAL, Counts::packets);
        family(BYTES_TOTAL, Counts::bytes);
        family(CE_PACKETS_TOTAL, Counts::ce);
        family(NOT_ECT_PACKETS_TOTAL, Counts::not_ect);
        family(MISMARKED_PACKETS_TOTAL, Counts::mismarked);
        family(REWRITTEN_PACKETS_TOTAL, Counts::rewritten);
        family(DROPPED_PACKETS_TOTAL, Counts::dropped);
    }

    /// Gauges, because a counter would start again when its flow expires and returns.
    fn flows(&mut self, pipeline: &Pipeline, most: usize) {
        let active = pipeline
            .ledger
            .flows()
            .filter(|flow| flow.rates().is_some_and(|rates| rates.packets > 0.0));
        let name = |flow: &Flow| {
            let (src, dst) = flow.ends();
            let scope = flow.key.scope;
            let interface = text(flow.origin.interface.as_ref());
            let direction = scope.direction().map_or("", Direction::name);
            labels(&[
                ("interface", &interface),
                ("direction", direction),
                ("protocol", flow.protocol()),
                ("src", &src),
                ("dst", &dst),
                ("vlan", &text(scope.vlan())),
                ("vni", &text(scope.vni())),
            ])
        };
        let top: BTreeMap<String, &Flow> = SortKey::Trouble
            .top(active, most)
            .into_iter()
            .rev()
            .map(|flow| (name(flow), flow))
            .collect();
        let mut family = |family, value: fn(&Flow) -> Option<f64>| {
            self.family(
                family,
                top.iter().filter_map(|(labels, flow)| Some((labels, value(flow)?))),
            );
        };
        family(FLOW_BYTES_PER_SECOND, |flow| {
            (!flow.uncounted().bytes).then_some(flow.rates()?.bits / 8.0)
        });
        family(FLOW_CE_PER_SECOND, |flow| (!flow.uncounted().ce).then_some(flow.rates()?.ce));
        family(FLOW_CNP_RECEIVED_PER_SECOND, |flow| flow.rates()?.cnp_received);
    }

    fn ports(&mut self, ports: &[&Meter]) {
        let name = |meter: &Meter, more: &[(&str, &str)]| {
            labels(
                &[
                    &[
                        ("device", meter.port.device.as_str()),
                        ("port", &meter.port.port.to_string()),
                    ],
                    more,
                ]
                .concat(),
            )
        };
        let info = |meter: &&Meter| {
            let port = &meter.port;
            let facts = [
                ("netdev", &port.netdev),
                ("link_layer", &port.link_layer),
                ("state", &port.state),
                ("function", &port.function),
                ("firmware", &port.firmware),
            ];
            (name(meter, &facts.map(|(label, value)| (label, value.as_deref().unwrap_or("")))), 1)
        };
        self.family(PORT_INFO, ports.iter().map(info));
        let link = |meter: &&Meter| {
            let port = &meter.port;
            let neighbour = meter.port.neighbour();
            let facts = [
                ("hostname", text(meter.node.as_ref())),
                ("netdev", text(port.netdev.as_ref())),
                ("address", text(port.best_gid().map(|gid| gid.address))),
                ("switch", text(neighbour.map(|neighbour| &neighbour.switch))),
                ("switch_port", text(neighbour.map(|neighbour| &neighbour.port))),
            ];
            (name(meter, &facts.each_ref().map(|(label, value)| (*label, value.as_str()))), 1)
        };
        let of_roce = ports.iter().filter(|meter| meter.port.is_roce());
        self.family(LINK_INFO, of_roce.clone().map(link));
        let speed = |meter: &&Meter| Some((name(meter, &[]), meter.port.megabits()? * 125_000));
        self.family(PORT_SPEED_BYTES_PER_SECOND, of_roce.filter_map(speed));
        for metric in Metric::of_ports() {
            let mut series = Vec::new();
            for meter in ports {
                let counts = meter.totals.iter().filter(|(series, _)| series.metric == metric);
                series.extend(counts.map(|(Series { part, .. }, count)| {
                    let priority = text((metric.split() == Split::Priority).then_some(part));
                    (name(meter, &[("priority", &priority)]), in_base_unit(metric, count))
                }));
            }
            let name = format!("port_{}_total", metric.name_in_seconds());
            let labels = &["device", "port", "priority"];
            self.family(Family { name: &name, labels, help: metric.help() }, series);
        }
    }

    fn history(&mut self, history: &Health) {
        self.single(HISTORY_WRITING, Some(u8::from(history.is_writing())));
        self.single(HISTORY_LOST_INTERVALS_TOTAL, Some(history.lost()));
    }

    fn episodes(&mut self, episodes: &Episodes) {
        let mut open: BTreeMap<String, u64> = BTreeMap::new();
        for peak in episodes.open().map(|episode| &episode.peak) {
            *open
                .entry(labels(&[("id", peak.kind.id), ("status", peak.status.name())]))
                .or_default() += 1;
        }
        self.family(OPEN_EPISODES, open);
        let started =
            episodes.started().iter().map(|(kind, count)| (labels(&[("id", kind.id)]), count));
        self.family(EPISODES_TOTAL, started);
        self.single(UNTRACKED_EPISODES_TOTAL, Some(episodes.untracked));
    }

    fn node(&mut self, pipeline: &Pipeline, totals: &Totals) {
        let mut queue_pairs: BTreeMap<String, u64> = BTreeMap::new();
        for qp in pipeline.ledger.queue_pairs().iter().filter(|qp| !qp.is_closed()) {
            *queue_pairs
                .entry(labels(&[("device", &qp.device), ("dscp", &text(qp.dscp()))]))
                .or_default() += 1;
        }
        self.family(QUEUE_PAIRS, queue_pairs);
        let of_host = pipeline
            .ledger
            .host
            .as_ref()
            .map(|host| roce_audit::host::check(host, &pipeline.policy))
            .unwrap_or_default();
        for (family, findings) in
            [(HOST_CHECKS, of_host), (FINDINGS, pipeline.node_findings(totals.clone()))]
        {
            let mut counts: BTreeMap<String, u64> = BTreeMap::new();
            for finding in findings
                .iter()
                .filter(|finding| finding.status != Status::Pass && finding.kind != kinds::DATAPATH)
            {
                *counts
                    .entry(labels(&[("id", finding.kind.id), ("status", finding.status.name())]))
                    .or_default() += 1;
            }
            self.family(family, counts);
        }
    }
}

pub fn of_ports(ports: &[&Meter]) -> String {
    let mut exposition = Exposition::default();
    exposition.ports(ports);
    exposition.0
}

pub fn render(pipeline: &Pipeline, history: Option<&Health>, limits: SeriesLimits) -> String {
    let mut exposition = Exposition::default();
    let totals = pipeline.totals();
    exposition.own(pipeline, &totals);
    if let Some(history) = history {
        exposition.history(history);
    }
    if let Some(bpf) = &pipeline.sources.bpf {
        exposition.rdma(bpf);
        bpf.inspection.tenants.iter().for_each(|status| exposition.tenant_rules(status));
    }
    exposition.probes(&pipeline.ledger.probed);
    exposition.totals(&totals);
    exposition.flows(pipeline, limits.flows);
    if limits.tenants > 0 {
        exposition.tenants(pipeline, limits.tenants);
    }
    exposition.node(pipeline, &totals);
    if let Some(episodes) = pipeline.episodes() {
        exposition.episodes(episodes);
    }
    exposition.0 + &of_ports(&pipeline.ledger.nic_ports().collect::<Vec<_>>())
}
