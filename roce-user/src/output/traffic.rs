//! The report on traffic: flows, what lies beside them, findings and the summary.

use std::io::{self, Write};
use std::net::IpAddr;

use roce_common::key::Direction;
use roce_model::flows::{
    Application, Dcbx, Ets, Filter, Flow, Pause, Pfc, QueuePairIndex, SortKey, SourceKind, Summary,
    unpaired,
};
use roce_model::host::QueuePair;
use roce_model::policy::{ClassJudge, Dscp, Policy, Wanted};
use roce_model::text::count;
use serde::Serialize;
use serde_json::Value;

use super::table::ColumnKind::{Alarm, Context, Number, Text};
use super::table::{Column, Row, column};
use super::units::{bit_rate, known, microseconds, number};
use super::{FlowRecord, Format, Printer, QpRecord};
use crate::pipeline::Verdict;

const TABLE_ROWS: usize = 20;

/// Which flows to show, and in what order.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub filter: Filter,
    pub sort: SortKey,
    /// 0 is all. Without one, a table is short and the other formats are whole.
    pub limit: Option<usize>,
}

impl Selection {
    /// The flows that are printed in `format`, in order, and how many more the filter admits.
    pub fn choose<'a>(
        &self,
        flows: impl IntoIterator<Item = &'a Flow>,
        format: Format,
    ) -> (Vec<&'a Flow>, usize) {
        let admitted: Vec<&Flow> =
            flows.into_iter().filter(|flow| self.filter.admits(flow)).collect();
        let limit = self.limit_in(format);
        let left_out = admitted.len().saturating_sub(limit);
        (self.sort.top(admitted, limit), left_out)
    }

    /// The same for queue pairs, each as one flow.
    pub fn choose_queue_pairs<'a>(
        &self,
        queue_pairs: impl IntoIterator<Item = &'a QueuePair>,
        policy: &Policy,
        format: Format,
    ) -> (Vec<&'a QueuePair>, usize) {
        let judge = ClassJudge::new(policy);
        let judged = |qp| (qp, matches!(judge.wanted(qp), Wanted::Another(_)));
        let mut admitted: Vec<_> = queue_pairs.into_iter().map(judged).collect();
        admitted.retain(|&(qp, is_mismarked)| self.filter.admits_queue_pair(qp, is_mismarked));
        self.sort.sort_queue_pairs(&mut admitted);
        let limit = self.limit_in(format);
        let left_out = admitted.len().saturating_sub(limit);
        (admitted.into_iter().take(limit).map(|(qp, _)| qp).collect(), left_out)
    }

    fn limit_in(&self, format: Format) -> usize {
        match self.limit {
            None if format == Format::Table => TABLE_ROWS,
            None | Some(0) => usize::MAX,
            Some(limit) => limit,
        }
    }
}

impl<W: Write> Printer<W> {
    pub fn flows<'a>(
        &mut self,
        flows: impl IntoIterator<Item = &'a Flow>,
        selection: &Selection,
        time: Option<f64>,
    ) -> io::Result<()> {
        self.flows_of(&QueuePairIndex::new(&[]), flows, selection, time)
    }

    /// The same, with the job of each that `owners` know.
    pub fn flows_of<'a>(
        &mut self,
        owners: &QueuePairIndex<'_>,
        flows: impl IntoIterator<Item = &'a Flow>,
        selection: &Selection,
        time: Option<f64>,
    ) -> io::Result<()> {
        let (chosen, left_out) = selection.choose(flows, self.format);
        let record = |flow| FlowRecord::new(flow, time).owned_by(owners.of(flow));
        self.chosen(chosen.into_iter().map(record), left_out)
    }

    /// Queue pairs, each as one flow.
    pub fn queue_pair_flows(
        &mut self,
        queue_pairs: &[&QueuePair],
        policy: &Policy,
        selection: &Selection,
        time: Option<f64>,
    ) -> io::Result<()> {
        let (chosen, left_out) =
            selection.choose_queue_pairs(queue_pairs.iter().copied(), policy, self.format);
        self.chosen(chosen.into_iter().map(|qp| QpRecord::new(qp, time)), left_out)
    }

    /// `--problems` has chosen among flows already, so it does not hide their table.
    fn chosen<R: Row>(&mut self, rows: impl Iterator<Item = R>, left_out: usize) -> io::Result<()> {
        if self.format != Format::Table {
            return self.rows(rows);
        }
        self.table(rows)?;
        if left_out > 0 {
            self.say(&format!("{} not shown; --limit 0 shows all.", count(left_out, "more flow")))?;
            self.say("")?;
        }
        Ok(())
    }

    /// Feedback that could not be traced to a flow.
    pub fn unpaired<'a>(&mut self, flows: impl IntoIterator<Item = &'a Flow>) -> io::Result<()> {
        let most = if self.format == Format::Table { TABLE_ROWS } else { usize::MAX };
        self.asides(unpaired(flows).into_iter().take(most).map(|pair| UnpairedRecord {
            src: Some(pair.src),
            dst: Some(pair.dst),
            cnp_received: pair.feedback.cnp,
            nak_received: pair.feedback.naks().map(|(nak, _)| nak),
            rnr_nak_received: pair.feedback.naks().map(|(_, rnr_nak)| rnr_nak),
        }))
    }

    pub fn pauses<'a>(
        &mut self,
        pauses: impl IntoIterator<Item = &'a Pause>,
        time: Option<f64>,
        is_final: bool,
    ) -> io::Result<()> {
        const MOST_ROWS: usize = 64;
        let mut pauses: Vec<&Pause> = pauses.into_iter().collect();
        if self.format == Format::Table && pauses.len() > MOST_ROWS {
            self.say(&format!("Of {} pauses, the longest; --format json has all:", pauses.len()))?;
            pauses.sort_by_key(|pause| std::cmp::Reverse(pause.paused));
            pauses.truncate(MOST_ROWS);
        }
        self.asides(pauses.into_iter().map(|pause| PauseRecord {
            file: pause.origin.file.clone(),
            interface: pause.origin.interface.clone(),
            sender: pause.sender.to_string(),
            priority: pause.priority,
            frames: pause.frames,
            resumes: pause.resumes,
            paused_us: pause.paused.as_nanos() as f64 / 1000.0,
            paused_ratio: pause.paused_ratio,
            link_bits_per_second: pause.link_bits_per_second,
            link_speed_assumed: pause.is_link_speed_assumed,
            time,
            is_final,
        }))
    }

    pub fn dcbx<'a>(&mut self, dcbx: impl IntoIterator<Item = &'a Dcbx>) -> io::Result<()> {
        self.asides(dcbx.into_iter().map(|dcbx| DcbxRecord {
            file: dcbx.origin.file.clone(),
            interface: dcbx.origin.interface.clone(),
            sender: dcbx.sender.to_string(),
            pfc: dcbx.pfc,
            ets: dcbx.ets,
            applications: dcbx.applications.clone(),
        }))
    }

    /// The findings, or what it means that there are none.
    pub fn verdict(&mut self, verdict: &Verdict) -> io::Result<()> {
        self.findings(&verdict.findings)?;
        match &verdict.all_clear {
            Some(text) if self.format == Format::Table => self.say(text),
            _ => Ok(()),
        }
    }

    /// The totals, the findings, and last the summary.
    pub fn conclude(&mut self, verdict: &Verdict, expired_packets: Option<u64>) -> io::Result<()> {
        let totals = &verdict.totals;
        for total in &totals.cells {
            let counts = &total.counts;
            let [not_ect, ect1, ect0, ce] = total.counts.by_ecn();
            self.json(&TotalRecord {
                source: total.origin.source,
                file: total.origin.file.as_deref(),
                interface: total.origin.interface.as_deref(),
                direction: total.direction.map(Direction::name),
                protocol: total.protocol(),
                dscp: total.dscp,
                packets: counts.packets(),
                bytes: counts.bytes(),
                not_ect,
                ect1,
                ect0,
                ce,
                mismarked: counts.mismarked(),
                rewritten: counts.rewritten(),
                dropped: counts.dropped(),
            })?;
        }
        self.verdict(verdict)?;
        let summary = totals.summary_of_traffic();
        let record =
            SummaryRecord { summary, expired_packets, rewrite_failures: totals.rewrite_failures };
        if verdict.has_packets {
            self.json(&record)?;
            return self.say(&in_words(&summary));
        }
        let mut unknown = serde_json::to_value(record)?;
        let fields = unknown.as_object_mut().into_iter().flat_map(|fields| fields.values_mut());
        fields.filter(|value| value.is_number()).for_each(|count| *count = Value::Null);
        self.json(&unknown)?;
        self.say("No interface is watched, so no packet is counted or judged.")
    }
}

pub(super) fn in_words(summary: &Summary) -> String {
    let rare = [
        (summary.rewritten, "rewritten"),
        (summary.dropped, "dropped"),
        (summary.untracked_packets, "untracked"),
        (summary.trimmed_packets.unwrap_or(0), "trimmed"),
        (summary.rocev1_packets, "RoCEv1"),
        (summary.sampled_packets, "sFlow samples"),
    ];
    let rare: String = rare
        .iter()
        .filter(|(packets, _)| *packets > 0)
        .map(|(packets, what)| format!(", {packets} {what}"))
        .collect();
    let Summary { roce_packets, tcp_packets, other_packets, malformed, ce, mismarked, .. } =
        summary;
    let packets = count(summary.packets, "packet");
    let cnps = count(summary.cnp, "CNP");
    let repeated = match summary.repeated_packets {
        0 => String::new(),
        more => format!(" Left out: {} of them at other places.", count(more, "more sighting")),
    };
    format!(
        "{packets}: {roce_packets} RoCE, {tcp_packets} TCP, {other_packets} other, {malformed} \
         malformed. {ce} CE, {cnps}, {mismarked} mismarked{rare}.{repeated}"
    )
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "summary")]
struct SummaryRecord {
    #[serde(flatten)]
    summary: Summary,
    expired_packets: Option<u64>,
    rewrite_failures: u64,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "total")]
struct TotalRecord<'a> {
    source: SourceKind,
    file: Option<&'a str>,
    interface: Option<&'a str>,
    direction: Option<&'static str>,
    protocol: &'static str,
    dscp: Option<Dscp>,
    packets: u64,
    bytes: u64,
    not_ect: u64,
    ect1: u64,
    ect0: u64,
    ce: u64,
    mismarked: u64,
    rewritten: u64,
    dropped: u64,
}

#[derive(Default, Serialize)]
#[serde(tag = "type", rename = "unpaired")]
struct UnpairedRecord {
    src: Option<IpAddr>,
    dst: Option<IpAddr>,
    cnp_received: u64,
    nak_received: Option<u64>,
    rnr_nak_received: Option<u64>,
}

impl Row for UnpairedRecord {
    const COLUMNS: &[Column<Self>] = &[
        column("UNKNOWN QP OF", Text, 0, |pair| known(pair.src, |src| src.to_string())),
        column("TO", Text, 0, |pair| known(pair.dst, |dst| dst.to_string())),
        column("CNP", Alarm, 0, |pair| number(pair.cnp_received)),
        column("NAK", Alarm, 0, |pair| known(pair.nak_received, number)),
        column("RNR", Alarm, 0, |pair| known(pair.rnr_nak_received, number)),
    ];
}

#[derive(Default, Serialize)]
#[serde(tag = "type", rename = "pause")]
struct PauseRecord {
    file: Option<String>,
    interface: Option<String>,
    sender: String,
    priority: Option<u8>,
    frames: u64,
    resumes: u64,
    paused_us: f64,
    paused_ratio: Option<f64>,
    link_bits_per_second: u64,
    link_speed_assumed: bool,
    time: Option<f64>,
    #[serde(rename = "final")]
    is_final: bool,
}

impl Row for PauseRecord {
    const COLUMNS: &[Column<Self>] = &[
        column("FILE", Context, 2, |pause| pause.file.clone().unwrap_or_default()),
        column("INTERFACE", Context, 2, |pause| pause.interface.clone().unwrap_or_default()),
        column("PAUSES FROM", Text, 0, |pause| pause.sender.clone()),
        column("PRIORITY", Number, 0, |pause| {
            pause.priority.map_or("all".into(), |priority| priority.to_string())
        }),
        column("FRAMES", Number, 0, |pause| number(pause.frames)),
        column("PAUSED", Number, 0, |pause| microseconds(pause.paused_us)),
        column("SHARE", Number, 0, |pause| {
            known(pause.paused_ratio, |ratio| format!("{:.1}%", 100.0 * ratio))
        }),
        column("AT SPEED", Number, 1, |pause| {
            bit_rate(pause.link_bits_per_second as f64)
                + if pause.link_speed_assumed { " (assumed)" } else { "" }
        }),
    ];
}

#[derive(Default, Serialize)]
#[serde(tag = "type", rename = "dcbx")]
struct DcbxRecord {
    file: Option<String>,
    interface: Option<String>,
    sender: String,
    pfc: Option<Pfc>,
    ets: Option<Ets>,
    applications: Vec<Application>,
}

impl Row for DcbxRecord {
    const COLUMNS: &[Column<Self>] = &[
        column("DCBX FROM", Text, 0, |dcbx| dcbx.sender.clone()),
        column("PFC", Text, 0, |dcbx| {
            known(dcbx.pfc, |pfc| roce_model::policy::priority_list(pfc.enabled))
        }),
        column("ETS %", Text, 1, |dcbx| {
            known(dcbx.ets, |ets| ets.bandwidth.map(|share| share.to_string()).join(","))
        }),
        column("APP ENTRIES", Number, 2, |dcbx| dcbx.applications.len().to_string()),
    ];
}
