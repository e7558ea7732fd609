use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use roce_enforce::configfs;
use roce_enforce::{datapath, privilege};
use roce_formats::snapshots;
use roce_linux::host::take_snapshot;
use roce_model::host::Snapshot;
use roce_model::text::printable_path;

use super::arguments::{self, Excluding};
use super::{Common, saving};
use crate::output::Format;

/// As a shell would make the file: the umask takes its part.
const READABLE: u32 = 0o666;

/// Write this host's RoCE settings and counters as JSON, for `check` and `why`
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sudo rocemark snapshot \"$(hostname).json\"")]
pub struct TakeSnapshot {
    /// Where to write it; - is standard output [default: -]
    file: Option<PathBuf>,
    /// The node's name in the file [default: its host name]
    #[arg(long)]
    name: Option<String>,
    /// Where lldpd does not run, wait this long for the switches' LLDP, which comes every 30s
    #[arg(long, value_name = "TIME", value_parser = arguments::duration)]
    lldp_wait: Option<Duration>,
    #[command(flatten)]
    excluding: Excluding,
}

pub fn take(common: &Common, exclude: &[String], listen: Duration) -> Result<Snapshot> {
    let root = common.root()?;
    let mut snapshot = take_snapshot(&root, exclude, configfs::OPEN, listen);
    if root.is_live() {
        (snapshot.kernel.runs_datapath, snapshot.kernel.refusal) =
            match privilege::require_to_attach().map(|()| datapath::verify()) {
                Ok(Ok(())) => (Some(true), None),
                Ok(Err(refusal)) => {
                    (Some(false), Some(format!("{refusal:#}").chars().take(300).collect()))
                }
                Err(_) => (None, Some("that takes CAP_BPF, CAP_NET_ADMIN and CAP_PERFMON".into())),
            };
    }
    Ok(snapshot)
}

impl TakeSnapshot {
    pub fn run(self, common: &Common) -> Result<ExitCode> {
        common.refuse_other_formats(Format::Json, "a snapshot is always JSON")?;
        let file = self.file.filter(|file| file != Path::new("-"));
        if let Some(file) = &file {
            ensure!(
                !file.exists() || file.is_file() && snapshots::is_snapshot(file),
                "{} exists, and is no snapshot: name another file",
                printable_path(file)
            );
        }
        let exclude = self.excluding.patterns(&common.policy()?);
        let snapshot = take(common, &exclude, self.lldp_wait.unwrap_or_default())?;
        let snapshot = Snapshot { host: self.name.or(snapshot.host), ..snapshot };
        let line = serde_json::to_string(&snapshot)? + "\n";
        match file {
            None => common.print(|out| Ok(out.out.write_all(line.as_bytes())?))?,
            Some(file) => {
                saving::replace(&file, READABLE, |draft| Ok(draft.write_all(line.as_bytes())?))
                    .with_context(|| format!("cannot write {}", printable_path(&file)))?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}
