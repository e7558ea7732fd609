use std::fs::File;
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use roce_common::parse::Mirrors;
use roce_model::Finding;
use roce_model::flows::Traffic;
use roce_model::text::printable_path;
use walkdir::WalkDir;

use super::Common;
use super::arguments::{Choosing, flow_count, link_speed};
use crate::output::{Selection, html};
use crate::pipeline::Pipeline;
use crate::sources::Turn;
use crate::sources::capture::{Analysis, Captures, DEFAULT_MAX_FLOWS};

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
    /// Exit with 1 if a finding fails
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    choosing: Choosing,
}

impl Read {
    pub fn run(mut self, common: &Common) -> Result<ExitCode> {
        self.files = captures_among(&self.files)?;
        let policy = common.policy()?;
        self.html.as_deref().map(refuse_to_overwrite).transpose()?;
        let mut analysis = Analysis::new(&policy, self.max_flows, self.link_speed);
        if self.mirror {
            analysis.mirrors = Mirrors::Everything;
        }
        let mut pipeline = Pipeline::new(policy);
        pipeline.add(Captures::new(self.files.clone(), analysis));
        pipeline.poll(Turn::Last)?;
        let verdict = pipeline.verdict();
        let traffic = &pipeline.ledger.captured;
        let selection = self.choosing.selection();
        if let Some(page) = &self.html {
            self.write_page(page, traffic, &verdict.findings, &selection)
                .with_context(|| format!("cannot write {}", printable_path(page)))?;
        }
        common.print(|out| {
            out.flows(&traffic.flows, &selection, None)?;
            out.unpaired(&traffic.flows)?;
            out.pauses(&traffic.pauses, None, true)?;
            out.dcbx(&traffic.dcbx)?;
            out.switch_ports(pipeline.ledger.switch_ports(), None)?;
            Ok(out.conclude(&verdict, Some(0))?)
        })?;
        Ok(common.judged(self.strict, &verdict.findings))
    }

    fn write_page(
        &self,
        page: &Path,
        traffic: &Traffic,
        findings: &[Finding],
        selection: &Selection,
    ) -> io::Result<()> {
        let admitted: Vec<_> =
            traffic.flows.iter().filter(|flow| selection.filter.admits(flow)).collect();
        let flows = selection.sort.top(admitted.iter().copied(), html::MAX_FLOWS);
        let name = |file: &PathBuf| printable_path(file.file_name().map_or(file, Path::new));
        let names: Vec<String> = self.files.iter().map(name).collect();
        let out = BufWriter::new(File::create(page)?);
        html::write(out, &names, traffic, findings, (&flows, admitted.len()))
    }
}

/// A folder stands for its files that are named as captures, such as node.pcap3 or node.cap.gz.
fn captures_among(given: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in given {
        if !path.is_dir() {
            files.push(path.clone());
            continue;
        }
        let before = files.len();
        for entry in WalkDir::new(path).sort_by_file_name() {
            let entry = entry.with_context(|| format!("cannot list {}", printable_path(path)))?;
            if is_named_as_capture(&entry.file_name().to_string_lossy()) && !entry.path().is_dir() {
                files.push(entry.into_path());
            }
        }
        ensure!(
            files.len() > before,
            "{} is a directory with no .pcap or .cap file: name the captures",
            printable_path(path)
        );
    }
    Ok(files)
}

fn is_named_as_capture(name: &str) -> bool {
    let name = name.to_lowercase();
    let unpacked = name.trim_end_matches(".gz").trim_end_matches(".zst");
    // tcpdump and logrotate number the parts.
    let stem = unpacked.trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '.');
    [".pcap", ".pcapng", ".cap"].iter().any(|ending| stem.ends_with(ending))
}

/// `--html *.pcap` would otherwise turn the first capture into a report.
pub(super) fn refuse_to_overwrite(page: &Path) -> Result<()> {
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
