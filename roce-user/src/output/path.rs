//! The `path` record. A table sums the paths of each direction, class and size.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use roce_model::probe::Path;
use roce_model::text::some_of;
use serde::Serialize;

use super::table::ColumnKind::{Alarm, Number, Rare, Text};
use super::table::{Column, Row, column};
use super::units::{applicable, known, microseconds, number};
use super::{Format, Printer};

/// `path` is here the number of paths, and the times are the worst path's.
#[derive(Default, Serialize)]
pub struct PathSummary(pub Path);

impl PathSummary {
    pub fn of(paths: &[Path]) -> Vec<Self> {
        let mut sums: BTreeMap<_, Path> = BTreeMap::new();
        for path in paths {
            let Path { src, dst, dscp, size, .. } = *path;
            let key = (src.min(dst), src.max(dst), src, dscp, size);
            let sum = sums.entry(key).or_insert(Path { src, dst, dscp, size, ..Path::default() });
            sum.path += u16::from(path.sent > 0);
            sum.sent += path.sent;
            sum.lost += path.lost;
            sum.ce += path.ce;
            sum.ecn_cleared = sum.ecn_cleared.zip(path.ecn_cleared).map(|(sum, more)| sum + more);
            if !sum.is_remarked() {
                sum.dscp_arrived = path.dscp_arrived.or(sum.dscp_arrived);
            }
            sum.rtt_p50_us = sum.rtt_p50_us.into_iter().chain(path.rtt_p50_us).reduce(f64::max);
            let delays = sum.host_delay_p50_us.into_iter().chain(path.host_delay_p50_us);
            sum.host_delay_p50_us = delays.reduce(f64::max);
        }
        sums.into_values().map(Self).collect()
    }
}

impl Row for PathSummary {
    const COLUMNS: &[Column<Self>] = &[
        column("FROM", Text, 0, |Self(sum)| sum.src.to_string()),
        column("TO", Text, 0, |Self(sum)| sum.dst.to_string()),
        column("DSCP", Number, 0, |Self(sum)| sum.dscp.to_string()),
        column("ARRIVED", Number, 0, |Self(sum)| known(sum.dscp_arrived, |dscp| dscp.to_string())),
        column("SIZE", Number, 0, |Self(sum)| sum.size.to_string()),
        column("PATHS", Number, 2, |Self(sum)| sum.path.to_string()),
        column("SENT", Number, 1, |Self(sum)| number(sum.sent.into())),
        column("LOST", Alarm, 0, |Self(sum)| number(sum.lost.into())),
        column("NOT-ECT", Rare, 1, |Self(sum)| known(sum.ecn_cleared.map(u64::from), number)),
        column("CE", Rare, 2, |Self(sum)| number(sum.ce.into())),
        column("RTT", Number, 1, |Self(sum)| applicable(sum.rtt_p50_us, microseconds)),
        column("HOST DELAY", Number, 3, |Self(sum)| {
            applicable(sum.host_delay_p50_us, microseconds)
        }),
    ];
}

impl<W: Write> Printer<W> {
    pub fn paths(&mut self, paths: &[Path]) -> io::Result<()> {
        match self.format {
            Format::Table => self.rows(PathSummary::of(paths)),
            Format::Json => paths.iter().try_for_each(|path| self.json(path)),
            Format::Csv => self.csv(paths.iter().cloned()),
        }
    }

    /// What the senders' drivers have kept the probes from showing.
    pub fn untested_paths(&mut self, paths: &[Path]) -> io::Result<()> {
        let mut say_of = |is_so: fn(&Path) -> bool, what: &str| {
            let senders: BTreeSet<_> =
                paths.iter().filter(|path| is_so(path)).map(|path| path.src).collect();
            if senders.is_empty() {
                Ok(())
            } else {
                self.say(&format!("From {}, {what}.", some_of(senders, 4)))
            }
        };
        say_of(
            |path| path.is_only_path,
            "only one path was tested: the NIC gives all probes one source port",
        )?;
        say_of(
            |path| path.ecn_cleared.is_none(),
            "ECN was not tested: the driver sends probes without it",
        )
    }
}
