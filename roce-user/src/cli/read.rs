use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use roce_formats::capture::{Analysis, Captures, DEFAULT_MAX_FLOWS};
use roce_formats::inputs::{self, Depth};
use roce_linux::memory;
use roce_model::flows::Traffic;
use roce_model::text::printable_path;
use roce_model::{Finding, Turn};

use super::Common;
use super::arguments::{Choosing, flow_count, link_speed};
use crate::output::Selection;
use crate::output::{Report, ReportFile, html};
use crate::pipeline::Pipeline;

/// Show the flows and findings of captures; needs no privilege
#[derive(clap::Args)]
#[command(after_help = "Examples:
  rocemark read mirror.pcap --problems
  rocemark read node1.pcapng.zst node2.pcap.gz --html report.html
  tcpdump -i mlx5_0 -s 128 -c 1000000 -w - | rocemark read -")]
pub struct Read {
    /// pcap or pcapng, plain, gzip or zstd, or a folder of them; - is standard input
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
    #[command(flatten)]
    choosing: Choosing,
}

impl Read {
    pub fn run(mut self, common: &Common) -> Result<ExitCode> {
        let policy = common.policy()?;
        let page = self.html.as_deref().map(|it| ReportFile::at(it, Report::Page)).transpose()?;
        let are_listed;
        (self.files, are_listed) = captures_among(&self.files);
        memory::confine(None);
        memory::give_back_large_blocks();
        memory::if_exhausted(
            "out of memory: give a lower --max-flows, or raise the limit on memory".into(),
        );
        let mut analysis = Analysis::new(&policy, self.max_flows, self.link_speed);
        analysis.fit_into_memory(memory::room());
        if self.mirror {
            analysis.take_for_mirror();
        }
        let mut pipeline = Pipeline::new(policy);
        let mut captures = Captures::new(self.files.clone(), analysis);
        if captures.has_stream() {
            roce_linux::signals::survive_first_interrupt();
        }
        captures.is_charted = page.is_some();
        pipeline.sources.captures = Some(captures);
        pipeline.poll(Turn::Last)?;
        let verdict = pipeline.verdict();
        let traffic = &pipeline.ledger.captured;
        let selection = self.choosing.selection();
        if let Some(page) = page {
            page.write(|out| self.write_page(out, traffic, &verdict.findings, &selection, common))?;
        }
        common.print(|out| {
            out.flows(&traffic.flows, &selection, None)?;
            out.unpaired(&traffic.flows)?;
            out.pauses(&traffic.pauses, None, true)?;
            out.dcbx(&traffic.dcbx)?;
            out.switch_ports(pipeline.ledger.switch_ports(), None)?;
            Ok(out.conclude(&verdict, Some(0))?)
        })?;
        if !are_listed || pipeline.sources.captures.as_ref().is_some_and(|it| it.lacks_input) {
            return Ok(ExitCode::from(2));
        }
        Ok(common.noted(&verdict.findings))
    }

    fn write_page(
        &self,
        out: &mut dyn Write,
        traffic: &Traffic,
        findings: &[Finding],
        selection: &Selection,
        common: &Common,
    ) -> Result<()> {
        let admitted: Vec<_> =
            traffic.flows.iter().filter(|flow| selection.filter.admits(flow)).collect();
        let flows = selection.sort.top(admitted.iter().copied(), html::capture::MAX_FLOWS);
        let name = |file: &PathBuf| printable_path(file.file_name().map_or(file, Path::new));
        let names: Vec<String> = self.files.iter().map(name).collect();
        html::capture::write(
            out,
            &names,
            traffic,
            findings,
            (&flows, admitted.len()),
            &common.repeated.borrow(),
        )
    }
}

/// A folder stands for its files that are named as captures, such as node.pcap3 or node.cap.gz.
/// Also tells whether each folder could be listed, and had any.
fn captures_among(given: &[PathBuf]) -> (Vec<PathBuf>, bool) {
    let mut files = Vec::new();
    let mut are_listed = true;
    for path in given {
        if !path.is_dir() {
            files.push(path.clone());
            continue;
        }
        let (name, before) = (printable_path(path), files.len());
        for file in inputs::files_under(path, Depth::Deep) {
            match file {
                // One that only has the name is damaged, which its reader says.
                Ok(file) if is_named_as_capture(&file) || inputs::is_capture(&file) => {
                    files.push(file);
                }
                Ok(_) => {}
                Err(error) => {
                    log::error!("cannot list {name}: {error}");
                    are_listed = false;
                }
            }
        }
        if files.len() == before {
            log::error!("{name} is a directory with no .pcap or .cap file: name the captures");
            are_listed = false;
        }
    }
    (files, are_listed)
}

fn is_named_as_capture(file: &Path) -> bool {
    let name = file.to_string_lossy().to_lowercase();
    let unpacked = name.trim_end_matches(".gz").trim_end_matches(".zst");
    // tcpdump and logrotate number the parts.
    let stem = unpacked.trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '.');
    [".pcap", ".pcapng", ".cap"].iter().any(|ending| stem.ends_with(ending))
}
