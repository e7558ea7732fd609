//! The flows of packets, and the details of one.

use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::Line;
use roce_model::flows::{Flow, PairedBy, QueuePairIndex};
use roce_model::text::printable;

use super::paint::{self, Table, pane};
use super::{Focus, Screen};
use crate::output::FlowRecord;
use crate::output::units::{bit_rate, known, number, scaled};

/// The rows of a flow's details, with their title.
pub const DETAILS: u16 = 6;

impl Screen {
    pub(super) fn draw_flows(&self, buffer: &mut Buffer, area: Rect) {
        let area = pane(buffer, area, "Flows", &self.packets.mix_in_words());
        if self.rows.is_empty() {
            let why = if self.flows.is_empty() { "No packet yet." } else { "No flow matches." };
            return paint::lines(buffer, area, [why.into()]);
        }
        let cursor = (self.focus == Focus::Flows).then_some(self.cursor);
        let detailed =
            if self.shows_detail { cursor.and_then(|at| self.rows.get(at)) } else { None };
        let [list, below] =
            Layout::vertical([Fill(1), Length(detailed.map_or(0, |_| DETAILS))]).areas(area);
        let room = usize::from(list.height).saturating_sub(1).max(1);
        let first = cursor.unwrap_or(0) / room * room;
        let owners = QueuePairIndex::new(&*self.listed);
        let record = |flow| FlowRecord::new(flow, None).owned_by(owners.of(flow));
        let records = Vec::from_iter(self.rows.iter().skip(first).take(room).map(record));
        let table = Table::new(&records, list.width);
        let row = |at| {
            let row = table.row(at, true);
            if cursor == Some(first + at) { row.reversed() } else { row }
        };
        paint::lines(buffer, list, [table.header()].into_iter().chain((0..records.len()).map(row)));
        if let Some(flow) = detailed {
            let below = pane(buffer, below, &flow.name(), "");
            paint::lines(buffer, below, details(flow).lines().map(|it| Line::from(it.to_owned())));
        }
    }
}

fn details(flow: &Flow) -> String {
    let counts = flow.counts();
    let scope = flow.key.scope;
    let place = format!(
        "{} {}",
        printable(flow.origin.interface.as_deref().unwrap_or("?")),
        scope.direction().map_or("", |direction| direction.name())
    );
    let vlan = scope
        .vlan()
        .zip(flow.marking())
        .map_or(String::new(), |(vlan, (_, pcp))| format!(", VLAN {vlan} PCP {pcp}"));
    let wanted =
        flow.reading().wanted_dscp.map_or(String::new(), |wanted| format!(", wanted {wanted}"));
    let transport = match (flow.received(), flow.peer) {
        (Some(back), Some(peer)) => format!(
            "Back: {} CNP, {} NAK, {} RNR; resent {}. Paired by {}",
            back.cnp,
            known(back.naks(), |(nak, _)| number(nak)),
            known(back.naks(), |(_, rnr_nak)| number(rnr_nak)),
            known(flow.retransmits(), number),
            match peer.evidence {
                PairedBy::QpTable => "the host's QP table",
                PairedBy::Cm => "the CM handshake",
                PairedBy::AckPsn => "the ACKs' PSNs",
                PairedBy::SourcePort => "the source port",
            }
        ),
        _ if flow.is_roce() => {
            "The way back is not identified, so its CNPs and NAKs are unknown".into()
        }
        _ => format!(
            "ECN: {}; {}",
            known(flow.tcp_ecn, |ecn| format!("{ecn:?}")),
            known(flow.ece_and_cwr(), |(ece, cwr)| format!("{ece} ECE, {cwr} CWR"))
        ),
    };
    format!(
        "{place}{vlan}, source port {}, DSCP {}{wanted}\n\
         {} packets, {}B, {}\n\
         {} CE ({}/s), {} Not-ECT\n\
         {} mismarked, {} rewritten, {} dropped\n\
         {transport}",
        known(flow.src_port(), |port| port.to_string()),
        known(flow.marking(), |(dscp, _)| dscp.to_string()),
        counts.packets(),
        scaled(counts.bytes() as f64),
        known(flow.rates(), |rates| bit_rate(rates.bits)),
        counts.ce(),
        known(flow.rates(), |rates| scaled(rates.ce)),
        counts.not_ect(),
        counts.mismarked(),
        counts.rewritten(),
        counts.dropped(),
    )
}
