use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use roce_common::parse::Mirrors;
use roce_model::text::printable_path;

use super::arguments::{Choosing, flow_count};
use super::{Common, judged};
use crate::checks::traffic::check_capture;
use crate::output::html;
use crate::sources::capture::{Analysis, DEFAULT_MAX_FLOWS, End};
use crate::sys::input;

/// Files smaller than this are done before a bar could be read.
const LONG_FILE: u64 = 64 << 20;

/// Show the flows and findings of captures; needs no privilege
#[derive(clap::Args)]
#[command(after_help = "Examples:
  rocemark read mirror.pcap --problems
  rocemark read node1.pcapng.zst node2.pcap.gz --html report.html
  tcpdump -i mlx5_0 -s 128 -c 1000000 -w - | rocemark read -")]
pub struct Read {
    /// pcap or pcapng, plain, gzip or zstd; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Also write a self-contained report
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// The link's speed in Gb/s, which pause times depend on [default: the file's, or 100]
    #[arg(long, value_name = "GBPS", value_parser = link_speed)]
    link_speed: Option<u64>,
    /// Flows beyond this many are counted in the totals only
    #[arg(long, value_name = "N", value_parser = flow_count(), default_value_t = DEFAULT_MAX_FLOWS)]
    max_flows: u32,
    /// It was captured from a switch's SPAN, which may cut frames short. ERSPAN and GRE need no flag
    #[arg(long)]
    mirror: bool,
    /// Exit with 1 if a finding fails
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    choosing: Choosing,
}

fn link_speed(text: &str) -> Result<u64, String> {
    let gigabits = text
        .trim_end_matches(['g', 'G'])
        .parse::<f64>()
        .ok()
        .filter(|speed| (0.01..=100_000.0).contains(speed));
    gigabits.map(|speed| (speed * 1e9) as u64).ok_or("give Gb/s, such as 400".into())
}

impl Read {
    pub fn run(self, common: &Common) -> Result<ExitCode> {
        let policy = common.policy()?;
        self.html.as_deref().map(refuse_to_overwrite).transpose()?;
        let mut analysis = Analysis::new(&policy, self.max_flows, self.link_speed);
        if self.mirror {
            analysis.mirrors = Mirrors::Everything;
        }
        let mut seen = HashSet::new();
        for file in &self.files {
            // Read again, each of its packets would look resent.
            if seen.insert(file) {
                read(&mut analysis, file)?;
            } else {
                log::warn!("{} is given twice, and is read once", printable_path(file));
            }
        }
        let traffic = analysis.finish();
        let (findings, selection) = (check_capture(&traffic, &policy), self.choosing.selection());
        if let Some(page) = &self.html {
            let admitted: Vec<_> =
                traffic.flows.iter().filter(|flow| selection.filter.admits(flow)).collect();
            let flows = selection.sort.top(admitted.iter().copied(), html::MAX_FLOWS);
            let names: Vec<String> = self
                .files
                .iter()
                .map(|file| printable_path(file.file_name().map_or(file, Path::new)))
                .collect();
            let written = File::create(page).and_then(|file| {
                html::write(
                    BufWriter::new(file),
                    &names,
                    &traffic,
                    &findings,
                    (&flows, admitted.len()),
                )
            });
            written.with_context(|| format!("cannot write {}", printable_path(page)))?;
        }
        common.print(|out| {
            out.flows(&traffic.flows, &selection, None)?;
            out.unpaired(&traffic.flows)?;
            out.link_layer(&traffic.pauses, &traffic.dcbx)?;
            Ok(out.conclude(&traffic.totals, Some(0), &findings)?)
        })?;
        Ok(judged(self.strict, &findings))
    }
}

/// `--html *.pcap` would otherwise turn the first capture into a report.
fn refuse_to_overwrite(page: &Path) -> Result<()> {
    let mut first = [b'<'];
    if page.is_file() {
        // What cannot be read, or is empty, is left to the attempt to write it.
        let _ = File::open(page).and_then(|mut file| io::Read::read_exact(&mut file, &mut first));
    }
    ensure!(
        first == *b"<",
        "--html would overwrite {}, which is no web page: give the report another name",
        printable_path(page)
    );
    Ok(())
}

fn read(analysis: &mut Analysis, path: &Path) -> Result<()> {
    let (file, name) = (input::open(path)?, printable_path(path));
    ensure!(
        !io::IsTerminal::is_terminal(&file),
        "standard input is a terminal: pipe a capture in, or name a file"
    );
    let metadata = file.metadata()?;
    let progress = match metadata.len() {
        _ if !metadata.is_file() => {
            super::signals::survive_first_interrupt();
            ProgressBar::no_length()
                .with_style(ProgressStyle::with_template("{spinner} {bytes} read")?)
        }
        ..LONG_FILE => ProgressBar::hidden(),
        len => ProgressBar::new(len).with_style(ProgressStyle::with_template(
            "{wide_bar} {bytes}/{total_bytes}, {eta} left",
        )?),
    };
    let end = analysis.read(&path.to_string_lossy(), progress.wrap_read(file));
    progress.finish_and_clear();
    match end.with_context(|| format!("cannot read {name}"))? {
        End::Clean => {}
        End::CutOff => log::warn!(
            "{name} is truncated in the middle of a packet; all that came before is counted"
        ),
        End::Damaged(why) => log::warn!(
            "{name} is damaged: {why}. All that came before is counted; `pcapfix` may recover \
             the rest"
        ),
    }
    Ok(())
}
