use std::fs::{File, Permissions};
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use jiff::ZonedDateTime;
use roce_formats::bundle::Manifest;
use roce_formats::{bundle, history};
use roce_linux::clock::now;
use roce_linux::host::kernel_log::kernel_messages;
use roce_model::text::printable_path;

use super::Common;
use super::saving;
use super::times::{self, Typed};
use super::watch::Watch;
use crate::output::QpRecord;

/// Pack this node's snapshot, recent history, queue pairs and RDMA kernel messages, for `why`
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo rocemark bundle node17.tar.gz
  clush -w 'gpu[01-64]' sudo rocemark bundle /tmp/rocemark.tar.gz
  clush -w 'gpu[01-64]' --rcopy /tmp/rocemark.tar.gz --dest bundles/ && rocemark why bundles/")]
pub struct Bundle {
    /// Where to write it; - is standard output
    file: PathBuf,
    /// Take the history and the kernel's messages from this time on
    #[arg(long, value_name = "TIME", value_parser = times::parse, allow_hyphen_values = true, default_value = "1h")]
    since: Typed,
    /// What `run --history` has written [default: /var/lib/rocemark/history.db]
    #[arg(long, value_name = "FILE")]
    history: Option<PathBuf>,
    #[command(flatten)]
    watch: Watch,
}

impl Bundle {
    pub fn run(self, common: &Common) -> Result<ExitCode> {
        let is_stdout = self.file == Path::new("-");
        let name = printable_path(&self.file);
        ensure!(
            !is_stdout || !io::stdout().is_terminal(),
            "standard output is a terminal: name a file"
        );
        let is_bundle = || bundle::is_bundle(&self.file);
        ensure!(
            is_stdout || !self.file.exists() || self.file.is_file() && is_bundle(),
            "{name} exists, and is no bundle: name another file"
        );
        let members = self.members(common)?;
        if is_stdout {
            let mut out = File::from(io::stdout().as_fd().try_clone_to_owned()?);
            if out.metadata()?.is_file() {
                out.set_permissions(Permissions::from_mode(bundle::PRIVATE))
                    .context("cannot make standard output's file private: name a file instead")?;
            }
            bundle::write(&mut out, &members)?;
        } else {
            saving::replace(&self.file, bundle::PRIVATE, |draft| {
                Ok(bundle::write(draft, &members)?)
            })
            .with_context(|| format!("cannot write {name}"))?;
        }
        Ok(ExitCode::SUCCESS)
    }

    fn members(&self, common: &Common) -> Result<Vec<(&'static str, Vec<u8>)>> {
        let since = times::span(Some(self.since), None, &ZonedDateTime::now(), 0.0)?.start;
        let watched = self.watch.run(common, &common.policy()?)?;
        let host = watched.after.host.clone();
        let mut members = vec![
            (bundle::SNAPSHOT, serde_json::to_vec(&watched.after)?),
            (bundle::SNAPSHOT_BEFORE, serde_json::to_vec(&watched.before)?),
        ];
        let path = self.history.clone().unwrap_or_else(|| common.root.join(history::DEFAULT_PATH));
        let messages =
            kernel_messages(&common.root()?, host.as_deref().unwrap_or("localhost"), since);
        let mut lacks = Vec::new();
        for (member, content) in [
            (bundle::HISTORY, history::recent_copy(&path, since)),
            ("kernel.log", messages.map(String::into_bytes)),
        ] {
            match content {
                Ok(content) if content.is_empty() => {}
                Ok(content) => members.push((member, content)),
                Err(error) if member == bundle::HISTORY && self.history.is_some() => {
                    return Err(error);
                }
                Err(error) => lacks.push(format!("{member}: {error:#}")),
            }
        }
        lacks.extend(watched.queue_pairs.is_none().then(|| bundle::NO_QUEUE_PAIRS.into()));
        lacks.iter().for_each(|lack| log::warn!("the bundle lacks {lack}"));
        let records = watched.queue_pairs.iter().flatten().map(|qp| QpRecord::new(qp, now()));
        let manifest = Manifest::new(host, lacks, records.collect());
        members.insert(0, (bundle::MANIFEST, serde_json::to_vec(&manifest)?));
        Ok(members)
    }
}
