use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use roce_enforce::configfs;
use roce_enforce::{datapath, privilege};
use roce_linux::host::take_snapshot;
use roce_model::host::Snapshot;

use super::Common;
use super::arguments::Excluding;

/// Write this host's RoCE settings and counters as JSON, for `check host` and `check fleet`
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sudo rocemark snapshot > \"$(hostname).json\"")]
pub struct TakeSnapshot {
    /// The node's name in the file [default: its host name]
    #[arg(long)]
    name: Option<String>,
    /// Where lldpd does not run, wait this long for the switches' LLDP, which comes every 30s
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    listen: Option<Duration>,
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
        let exclude = self.excluding.patterns(&common.policy()?);
        let snapshot = take(common, &exclude, self.listen.unwrap_or_default())?;
        let snapshot = Snapshot { host: self.name.or(snapshot.host), ..snapshot };
        common.print(|out| Ok(writeln!(out.out, "{}", serde_json::to_string(&snapshot)?)?))?;
        Ok(ExitCode::SUCCESS)
    }
}
