//! The `port` record.

use std::time::Duration;

use roce_formats::history::windows::Stored;
use roce_model::flows::SourceKind;
use roce_model::host::{Neighbour, Raw};
use roce_model::text::some_of;
use roce_model::{Meter, Metric, Split, Values};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::table::ColumnKind::{Alarm, Context, Extra, Number, Rare, Text};
use super::table::{Column, Row, column};
use super::units::{UNKNOWN, bit_rate, known, number, scaled};

/// One port's counters and rates.
#[derive(Serialize)]
#[serde(tag = "type", rename = "port")]
pub struct PortRecord {
    time: Option<f64>,
    source: SourceKind,
    pub(super) device: String,
    pub(super) port: u32,
    link_layer: Option<String>,
    pub(super) state: Option<String>,
    driver: Option<String>,
    function: Option<String>,
    pf: Option<String>,
    pub(super) netdev: Option<String>,
    members: Vec<String>,
    mtu: Option<u32>,
    roce_mtu: Option<u32>,
    /// Each counter of the vocabulary, and its rate.
    #[serde(flatten)]
    counters: Map<String, Value>,
    raw: Option<Raw>,
    node: Option<String>,
    /// From the history: the time that the counts are of, and the most of each in one second.
    start: Option<f64>,
    end: Option<f64>,
    peaks: Option<Values>,
    /// The counters that were added after `raw` had its CSV column.
    #[serde(flatten)]
    later_counters: Map<String, Value>,
    /// The switch and its port, from LLDP. A bond has one for each member that has heard any.
    neighbours: Vec<Neighbour>,
    #[serde(skip)]
    is_iwarp: bool,
    /// What the table shows: the last interval once there is one, and until then the totals.
    #[serde(skip)]
    shown: Values,
    /// The length of that interval.
    #[serde(skip)]
    pub(super) seconds: Option<f64>,
}

/// The total and the rate of each of `metrics`.
fn fields(meter: &Meter, metrics: &[Metric]) -> Map<String, Value> {
    let mut fields = Map::new();
    for &metric in metrics {
        let (total, rate) = if metric.split() == Split::Priority {
            let steps = meter.step.by_priority(metric);
            let rates = steps.map(|steps| steps.map(|step| meter.rate(step)));
            let rates = rates.filter(|rates| rates.iter().any(Option::is_some));
            (json!(meter.totals.by_priority(metric)), json!(rates))
        } else {
            (json!(meter.totals.get(metric)), json!(meter.rate(meter.step.get(metric))))
        };
        fields.insert(metric.name().into(), total);
        fields.insert(format!("{}_per_second", metric.name()), rate);
    }
    fields
}

impl PortRecord {
    pub fn new(meter: &Meter, time: Option<f64>, with_raw: bool) -> Self {
        let port = &meter.port;
        let (first, later): (Vec<Metric>, Vec<Metric>) =
            Metric::of_ports().partition(|metric| *metric <= Metric::RxDiscards);
        let has_rates = !meter.step_time.is_zero();
        let members =
            if port.is_bond { port.link_names().map(String::from).collect() } else { Vec::new() };
        Self {
            time,
            source: meter.source,
            device: port.device.clone(),
            port: port.port,
            link_layer: port.link_layer.clone(),
            state: port.state.clone(),
            driver: port.driver.clone(),
            function: port.function.clone(),
            pf: port.pf.clone(),
            netdev: port.netdev.clone(),
            members,
            mtu: port.mtu,
            roce_mtu: port.roce_mtu(),
            counters: fields(meter, &first),
            raw: with_raw.then(|| meter.raw.clone()),
            node: meter.node.clone(),
            start: None,
            end: None,
            peaks: None,
            later_counters: fields(meter, &later),
            neighbours: port.links.iter().filter_map(|link| link.neighbour.clone()).collect(),
            is_iwarp: port.is_iwarp,
            shown: if has_rates { meter.step.clone() } else { meter.totals.clone() },
            seconds: has_rates.then_some(meter.step_time.as_secs_f64()),
        }
    }

    /// What `meter`'s port counted in some time, with its mean rates. The table shows the counts.
    pub fn of_past(meter: &Meter, sum: &Stored) -> Self {
        let mut meter = meter.clone();
        meter.totals = sum.counts.clone();
        meter.step = sum.counts.clone();
        meter.step_time = Duration::try_from_secs_f64(sum.seconds).unwrap_or_default();
        Self {
            start: Some(sum.span.start),
            end: Some(sum.span.end),
            peaks: Some(sum.peaks()),
            seconds: None,
            ..Self::new(&meter, Some(sum.span.end), false)
        }
    }

    pub(super) fn is_past(&self) -> bool {
        self.start.is_some()
    }

    /// The same record, whose table shows its peaks.
    pub fn at_its_peaks(self) -> Self {
        Self { shown: self.peaks.clone().unwrap_or_default(), seconds: Some(1.0), ..self }
    }

    fn amount(&self, count: u64) -> String {
        match self.seconds {
            Some(seconds) => scaled(count as f64 / seconds),
            None => number(count),
        }
    }

    pub(super) fn cell(&self, metric: Metric) -> String {
        known(self.shown.get(metric), |count| self.amount(count))
    }

    pub(super) fn throughput(&self, metric: Metric) -> String {
        known(self.shown.get(metric), |bytes| match self.seconds {
            Some(seconds) => bit_rate(8.0 * bytes as f64 / seconds),
            None => scaled(bytes as f64) + "B",
        })
    }

    /// "3:120" for 120 on priority 3.
    fn by_priority(&self, metric: Metric) -> String {
        let Some(counts) = self.shown.by_priority(metric) else { return UNKNOWN.into() };
        let mut busy = Vec::new();
        for (priority, count) in counts.into_iter().enumerate() {
            if let Some(count @ 1..) = count {
                busy.push(format!("{priority}:{}", self.amount(count)));
            }
        }
        if busy.is_empty() { "0".into() } else { busy.join(" ") }
    }

    /// The interface, or for a port that has none, its link layer in brackets.
    fn link(&self) -> String {
        match (&self.link_layer, &self.netdev) {
            _ if self.is_iwarp => "(iWARP)".into(),
            (Some(layer), _) if !layer.eq_ignore_ascii_case("ethernet") => format!("({layer})"),
            (_, Some(bond)) if !self.members.is_empty() => {
                format!("{bond}({})", self.members.join("+"))
            }
            (Some(layer), None) => format!("({layer})"),
            (_, netdev) => known(netdev.as_ref(), String::clone),
        }
    }
}

impl Default for PortRecord {
    fn default() -> Self {
        Self::new(&Meter::default(), None, false)
    }
}

impl Row for PortRecord {
    const COLUMNS: &[Column<Self>] = &[
        column("PORT", Text, 0, |port| format!("{}/{}", port.device, port.port)),
        column("INTERFACE", Text, 1, Self::link),
        column("STATE", Context, 5, |port| known(port.state.as_ref(), String::clone)),
        column("FN", Extra, 6, |port| {
            port.pf.as_ref().map_or_else(
                || known(port.function.as_ref(), String::clone),
                |pf| format!("vf of {pf}"),
            )
        }),
        column("SWITCH", Extra, 5, |port| match &port.neighbours[..] {
            [] => UNKNOWN.into(),
            all => some_of(all, 2),
        }),
        column("MTU", Extra, 7, |port| known(port.mtu, |mtu| mtu.to_string())),
        column("RX", Number, 2, |port| port.throughput(Metric::RxBytes)),
        column("TX", Number, 2, |port| port.throughput(Metric::TxBytes)),
        // A working port has marks and pauses all day, so only its findings stand out.
        column("CE", Number, 0, |port| port.cell(Metric::CeReceived)),
        column("CNP-TX", Number, 3, |port| port.cell(Metric::CnpSent)),
        column("CNP-RX", Number, 0, |port| port.cell(Metric::CnpHandled)),
        column("IGNORED", Rare, 4, |port| port.cell(Metric::CnpIgnored)),
        column("SEQ", Alarm, 0, |port| port.cell(Metric::OutOfSequence)),
        column("NAK", Rare, 3, |port| port.cell(Metric::NakReceived)),
        column("TMO", Alarm, 1, |port| port.cell(Metric::AckTimeouts)),
        column("RESENT", Rare, 2, |port| port.cell(Metric::AdaptiveRetransmits)),
        column("DIED", Rare, 1, |port| port.cell(Metric::RetriesExceeded)),
        column("CRC", Rare, 1, |port| port.cell(Metric::CrcErrors)),
        column("SYMBOL", Rare, 2, |port| port.cell(Metric::SymbolErrors)),
        column("FLAPS", Rare, 1, |port| port.cell(Metric::LinkDowns)),
        column("PFC-RX", Number, 1, |port| port.by_priority(Metric::RxPause)),
        column("PFC-TX", Number, 2, |port| port.by_priority(Metric::TxPause)),
        column("DISCARD", Alarm, 2, |port| port.by_priority(Metric::RxDiscards)),
    ];
}
