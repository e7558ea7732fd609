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
    /// A name that ends in `_total` is a counter. What is unknown has no series.
    fn family<L: Display, V: Display>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (L, V)>,
    ) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        for (at, (labels, value)) in series.into_iter().enumerate() {
            if at == 0 {
                let _ = writeln!(
                    self.0,
                    "# HELP rocemark_{name} {help}\n# TYPE rocemark_{name} {kind}"
                );
            }
            let labels = Some(labels.to_string())
                .filter(|labels| !labels.is_empty())
                .map(|labels| format!("{{{labels}}}"));
            let _ = writeln!(self.0, "rocemark_{name}{} {value}", labels.unwrap_or_default());
        }
    }

    fn single(&mut self, name: &str, help: &str, value: Option<impl Display>) {
        self.family(name, help, value.map(|value| ("", value)));
    }

    /// Of the last round, for each direction.
    fn probes(&mut self, paths: &[Path]) {
        let mut directions: BTreeMap<String, Vec<&Path>> = BTreeMap::new();
        for path in paths {
            let ends = labels(&[("src", &path.src.to_string()), ("dst", &path.dst.to_string())]);
            directions.entry(ends).or_default().push(path);
        }
        let mut family = |name, help, value: fn(&[&Path]) -> Option<f64>| {
            self.family(
                name,
                help,
                directions.iter().filter_map(|(ends, paths)| Some((ends, value(paths)?))),
            );
        };
        family("probe_bad_paths", "Paths on which a probe was lost or changed.", |paths| {
            let bad: BTreeSet<u16> =
                paths.iter().filter(|path| !path.is_sound()).map(|path| path.path).collect();
            Some(bad.len() as f64)
        });
        family("probe_loss_ratio", "The share of probes that were lost.", |paths| {
            let (lost, sent) = paths
                .iter()
                .fold((0, 0), |(lost, sent), path| (lost + path.lost, sent + path.sent));
            (sent > 0).then(|| f64::from(lost) / f64::from(sent))
        });
        family("probe_rtt_seconds", "The median round trip of the slowest path.", |paths| {
            Some(paths.iter().filter_map(|path| path.rtt_p50_us).reduce(f64::max)? / 1e6)
        });
    }

    fn own(&mut self, pipeline: &Pipeline, totals: &Totals) {
        let bpf = pipeline.sources.bpf.as_ref();
        self.family(
            "build_info",
            "The release.",
            [(labels(&[("version", env!("CARGO_PKG_VERSION"))]), 1)],
        );
        let modes = Mode::ALL.map(|mode| {
            (
                labels(&[("mode", mode.name())]),
                u8::from(mode == bpf.map(Bpf::mode).unwrap_or_default()),
            )
        });
        self.family("mode", "1 for the mode in force.", modes);
        let hooks = bpf.iter().flat_map(|bpf| &bpf.inspection.hooks).filter_map(|hook| {
            Some((
                labels(&[("interface", &hook.interface), ("direction", hook.direction)]),
                u8::from(hook.attached?),
            ))
        });
        self.family("attached", "Whether the program is on its hook.", hooks);
        self.single(
            "flow_table_used",
            "Slots of the flow table in use.",
            bpf.map(Bpf::slots_in_use),
        );
        self.single("flow_table_capacity", "Slots of the flow table.", bpf.map(Bpf::capacity));
        self.single(
            "untracked_packets_total",
            "RoCE and TCP packets that found no room in the flow table.",
            Some(totals.untracked),
        );
        self.single(
            "rewrite_failures_total",
            "Packets that passed unchanged because the kernel could not make them writable.",
            Some(totals.rewrite_failures),
        );
        self.single(
            "sflow_datagrams_total",
            "sFlow datagrams received.",
            totals.received_datagrams,
        );
        self.single(
            "sflow_bad_datagrams_total",
            "Datagrams that were not sound sFlow 5.",
            totals.received_datagrams.and(Some(totals.bad_datagrams)),
        );
        self.single(
            "capture_dropped_packets_total",
            "Packets that --capture missed, where tcpdump or the stream counts them.",
            pipeline.sources.sniffer.as_ref().and_then(Sniffer::dropped),
        );
        self.single(
            "nic_sample_age_seconds",
            "Time since the NIC was last read to the end.",
            pipeline.sources.nic.as_ref().and_then(Nic::age).map(|age| age.as_secs_f64()),
        );
    }

    fn rdma(&mut self, bpf: &Bpf) {
        let Some((status, counts)) = bpf.inspection.rdma.as_ref().zip(bpf.view.rdma_counts())
        else {
            return;
        };
        self.single(
            "rdma_attached",
            "Whether the verbs probe is on ib_uverbs.",
            Some(u8::from(status.state == ProbeState::Attached)),
        );
        self.single(
            "rdma_rewriting",
            "Whether it corrects the class of queue pairs.",
            Some(u8::from(status.rewrites())),
        );
        let mut series = Vec::new();
        for subject in Subject::ALL {
            series.extend(Outcome::ALL.map(|outcome| {
                let pairs = [("kind", subject_name(subject)), ("outcome", outcome_name(outcome))];
                (labels(&pairs), counts.get(subject, outcome))
            }));
        }
        self.family(
            "rdma_connections_total",
            "Queue pairs and address handles that were given a path, by what became of their class.",
            series,
        );
        let missed = [
            ("unreadable", counts.unreadable),
            ("unfinished", counts.unfinished),
            ("skipped", status.skipped_calls),
        ];
        self.family(
            "rdma_missed_requests_total",
            "Requests that could not be read, whose end was not seen, or for which the kernel skipped the probe.",
            missed.map(|(reason, count)| (labels(&[("reason", reason)]), count)),
        );
    }

    fn tenant_rules(&mut self, status: &TenantStatus) {
        let mut jobs: BTreeMap<String, usize> = BTreeMap::new();
        for rule in &status.rules {
            *jobs.entry(labels(&[("rule", &rule.rule)])).or_default() += rule.jobs.len();
        }
        self.family("rule_jobs", "The jobs that a rule by tenant is in force for.", jobs);
        let counts =
            [("connection", status.unidentified.requests), ("packet", status.unidentified.packets)];
        self.family(
            "unidentified_total",
            "What was left as it was, because its tenant was not known.",
            counts.map(|(kind, count)| (labels(&[("kind", kind)]), count)),
        );
    }

    fn tenants(&mut self, pipeline: &Pipeline, most: usize) {
        let sums = tenants::sums(pipeline.ledger.queue_pairs(), &pipeline.policy, most);
        let classes = sums.iter().flat_map(|(group, sums)| {
            let with_class = |dscp| labels(&[group.label(), ("dscp", &text(dscp))]);
            sums.classes.iter().map(move |(dscp, count)| (with_class(*dscp), count))
        });
        self.family("tenant_queue_pairs", "A tenant's queue pairs, by their DSCP.", classes);
        let mut family = |name, help, value: fn(&TenantSums) -> Option<f64>| {
            let series = sums
                .iter()
                .filter_map(|(group, sums)| Some((labels(&[group.label()]), value(sums)?)));
            self.family(name, help, series);
        };
        family("tenant_mismarked_queue_pairs", "Those that should have another.", |sums| {
            Some(sums.mismarked as f64)
        });
        family("tenant_packets_per_second", "Their data packets, both ways.", |sums| {
            // A sum of nothing is -0.
            sums.packets_per_second.map(f64::abs)
        });
        family(
            "tenant_ce_ratio",
            "The highest share of CE in one of their counter sets.",
            |sums| sums.ce_share,
        );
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
        let mut family = |name, help, value: fn(&Counts) -> u64| {
            self.family(name, help, series.iter().map(|(labels, counts)| (labels, value(counts))));
        };
        family(
            "packets_total",
            "Wire packets, by their DSCP before any rewrite. For sFlow, samples.",
            Counts::packets,
        );
        family("bytes_total", "Their bytes.", Counts::bytes);
        family("ce_packets_total", "Packets marked CE.", Counts::ce);
        family("not_ect_packets_total", "Packets that are not ECN-capable.", Counts::not_ect);
        family(
            "mismarked_packets_total",
            "Packets that differed from the policy.",
            Counts::mismarked,
        );
        family("rewritten_packets_total", "Packets whose ToS byte was changed.", Counts::rewritten);
        family("dropped_packets_total", "Packets that drop mode discarded.", Counts::dropped);
    }

    /// Gauges, because a counter would start again when its flow expires and returns.
    fn flows(&mut self, pipeline: &Pipeline, most: usize) {
        let active = pipeline
            .ledger
            .flows()
            .filter(|flow| flow.rates.is_some_and(|rates| rates.packets > 0.0));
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
        let mut family = |name, help, value: fn(&Flow) -> Option<f64>| {
            self.family(
                name,
                help,
                top.iter().filter_map(|(labels, flow)| Some((labels, value(flow)?))),
            );
        };
        family(
            "flow_bytes_per_second",
            "Throughput of the most troubled, then largest, active flows.",
            |flow| (!flow.uncounted.bytes).then_some(flow.rates?.bits / 8.0),
        );
        family("flow_ce_per_second", "Their CE marks.", |flow| {
            (!flow.uncounted.ce).then_some(flow.rates?.ce)
        });
        family("flow_cnp_received_per_second", "CNPs that came back against them.", |flow| {
            flow.rates?.cnp_received
        });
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
        self.family("port_info", "An RDMA port.", ports.iter().map(info));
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
        self.family(
            "link_info",
            "A RoCE port's host, address and LLDP neighbour.",
            of_roce.clone().map(link),
        );
        let speed = |meter: &&Meter| Some((name(meter, &[]), meter.port.megabits()? * 125_000));
        self.family(
            "port_speed_bytes_per_second",
            "Its link's speed, or 0 while that is down.",
            of_roce.filter_map(speed),
        );
        for metric in Metric::of_ports() {
            let mut series = Vec::new();
            for meter in ports {
                let counts = meter.totals.iter().filter(|(series, _)| series.metric == metric);
                series.extend(counts.map(|(Series { part, .. }, count)| {
                    let priority = text((metric.split() == Split::Priority).then_some(part));
                    (name(meter, &[("priority", &priority)]), in_base_unit(metric, count))
                }));
            }
            let family = match metric.unit() {
                Unit::Microseconds => metric.name().replace("_us", "_seconds"),
                _ => metric.name().into(),
            };
            self.family(&format!("port_{family}_total"), metric.help(), series);
        }
    }

    fn history(&mut self, history: &Health) {
        self.single(
            "history_writing",
            "Whether the history is being written.",
            Some(u8::from(history.is_writing())),
        );
        self.single(
            "history_lost_intervals_total",
            "Intervals that could not be written to it.",
            Some(history.lost()),
        );
    }

    fn episodes(&mut self, episodes: &Episodes) {
        let mut open: BTreeMap<String, u64> = BTreeMap::new();
        for peak in episodes.open().map(|episode| &episode.peak) {
            *open
                .entry(labels(&[("id", peak.kind.id), ("status", peak.status.name())]))
                .or_default() += 1;
        }
        self.family("open_episodes", "Trouble that has started and not ended.", open);
        let started =
            episodes.started().iter().map(|(kind, count)| (labels(&[("id", kind.id)]), count));
        self.family("episodes_total", "Episodes that have started.", started);
        self.single(
            "untracked_episodes_total",
            "Findings of an interval that found no room among the open episodes.",
            Some(episodes.untracked),
        );
    }

    fn node(&mut self, pipeline: &Pipeline, totals: &Totals) {
        let mut queue_pairs: BTreeMap<String, u64> = BTreeMap::new();
        for qp in pipeline.ledger.queue_pairs().iter().filter(|qp| !qp.is_closed()) {
            *queue_pairs
                .entry(labels(&[("device", &qp.device), ("dscp", &text(qp.dscp()))]))
                .or_default() += 1;
        }
        self.family("queue_pairs", "Queue pairs, by their DSCP where it is known.", queue_pairs);
        let of_host = pipeline
            .ledger
            .host
            .as_ref()
            .map(|host| roce_audit::host::check(host, &pipeline.policy))
            .unwrap_or_default();
        for (name, help, findings) in [
            ("host_checks", "Results of `rocemark check host` that are not a pass.", of_host),
            (
                "findings",
                "Findings about hooks, queue pairs and offloaded traffic.",
                pipeline.node_findings(totals.clone()),
            ),
        ] {
            let mut counts: BTreeMap<String, u64> = BTreeMap::new();
            for finding in findings
                .iter()
                .filter(|finding| finding.status != Status::Pass && finding.kind != kinds::DATAPATH)
            {
                *counts
                    .entry(labels(&[("id", finding.kind.id), ("status", finding.status.name())]))
                    .or_default() += 1;
            }
            self.family(name, help, counts);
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
