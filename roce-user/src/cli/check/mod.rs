//! `check` and its subcommands.

mod files;
mod job;
mod node;
mod text;
mod unusable;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use roce_audit::config::manifest;
use roce_audit::fleet::Fleet;
use roce_formats::inputs::{self, Depth, Input, TextKind};
use roce_formats::snapshots;
use roce_linux::memory;
use roce_model::listing::Listing;
use roce_model::policy::{Dscp, Policy};
use roce_model::text::{printable_path, some_of};
use roce_model::{Finding, Status};

use self::unusable::Unusable;
pub(super) use self::unusable::expand;
use super::arguments::{Excluding, Pinned};
use super::{Common, Out, snapshot};
use crate::output::{CheckVerdict, Format};

/// With the program itself, this fits in the 512 MiB that the packaged unit and the chart allow.
const MAX_MEMORY: u64 = 480 << 20;

/// Say whether this node is fit for a job, or check files; changes nothing
#[derive(clap::Args)]
#[command(subcommand_precedence_over_arg = true, disable_help_subcommand = true)]
#[command(override_usage = "rocemark check [OPTIONS] [FILE]...\n       rocemark check <COMMAND>")]
#[command(after_help = "Examples:
  sudo rocemark check          this node's rails, and one verdict
  rocemark check snapshots/    a rack, or any file, by its content")]
pub struct Check {
    #[command(subcommand)]
    subject: Option<Subject>,
    /// Snapshots, a switch's configuration, manifests or pastes
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Print only the verdict
    #[arg(short, long)]
    quiet: bool,
    #[command(flatten)]
    excluding: Excluding,
    #[command(flatten)]
    pinned: Pinned,
}

#[derive(clap::Subcommand)]
enum Subject {
    /// Every setting of a host and its ports, each with its fix
    #[command(
        after_help = "Examples:\n  sudo rocemark check host\n  rocemark check host node17.json"
    )]
    Host {
        /// Judge this snapshot, or pasted output of show_gids, ibv_devinfo, lspci, mlnx_qos and the like, instead of this host
        #[arg(value_name = "FILE")]
        snapshot: Option<PathBuf>,
        #[command(flatten)]
        excluding: Excluding,
    },
    /// The class, GID and MTU that NCCL, UCX and others will use
    #[command(after_help = "Examples:
  NCCL_IB_TC=106 rocemark check job
  sudo rocemark check job --pid 4121")]
    Job {
        /// Judge this pasted environment or job script, and any host that is shown with it
        #[arg(conflicts_with = "pid")]
        file: Option<PathBuf>,
        /// A running process, with the libraries and queue pairs that it has
        #[arg(long)]
        pid: Option<u32>,
        #[command(flatten)]
        pinned: Pinned,
    },
    /// The way of RoCE and CNPs through a switch
    ///
    /// It reads SONiC, Enterprise SONiC, OS10, NVUE, EOS, NX-OS and Junos.
    #[command(after_help = "Examples:
  rocemark check switch config_db.json --port Ethernet8
  rocemark check switch running-config.txt --dscp 24")]
    Switch {
        /// The running configuration, saved or pasted; for SONiC, config_db.json or qos.json; or `show` tables of PFC
        file: PathBuf,
        /// Only this port; may be repeated
        #[arg(long = "port", value_name = "PORT", value_delimiter = ',')]
        ports: Vec<String>,
        /// Follow only this DSCP, instead of all the policy's classes
        #[arg(long)]
        dscp: Option<Dscp>,
    },
    /// Kubernetes manifests and boot scripts, as one set
    ///
    /// It reads MachineConfigs, pools, DaemonSets, NIC templates and scripts, and tells a job's class.
    #[command(after_help = "Examples:
  rocemark check manifest 99-roce.yaml pool.yaml
  rocemark check manifest mpijob.yaml --policy policy.toml")]
    Manifest {
        /// YAML, JSON or shell scripts, or directories of them
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
    },
    /// The nodes that differ from the policy, the rest or their past
    #[command(after_help = "Examples:
  rocemark check fleet snapshots/
  rocemark check fleet before.json after.json")]
    Fleet {
        /// Files from `rocemark snapshot`, or directories of them
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
    },
}

impl Check {
    pub fn run(mut self, common: &Common) -> Result<ExitCode> {
        match self.subject.take() {
            Some(subject) => {
                ensure!(
                    self.files.is_empty()
                        && !self.quiet
                        && !self.excluding.is_given()
                        && !self.pinned.is_given(),
                    "give the files and options of `check`'s subcommand after its name"
                );
                subject.run(common)
            }
            None if self.files.is_empty() => node::run(&self, common),
            None => self.of_files(common),
        }
    }

    fn of_files(&self, common: &Common) -> Result<ExitCode> {
        let mut policy = common.policy()?;
        policy.host.exclude = self.excluding.patterns(&policy);
        self.excluding.repeat_in_fixes(common);
        let (listing, mut unusable) = (listing(common), Unusable::default());
        limit_memory("the files", "check fewer at a time", listing);
        let mut findings = files::check(self.files.clone(), &policy, listing, &mut unusable)?;
        findings.extend(roce_audit::rules::check(&policy));
        let verdict =
            CheckVerdict::of(&findings, "no fault was found").unless_unread(unusable.number());
        self.conclude(common, &verdict, |out| list(out, &mut findings, true))?;
        unusable.refuse()?;
        Ok(common.judged(&findings))
    }

    /// Prints the `details`, unless they are not wanted, and then the verdict.
    fn conclude(
        &self,
        common: &Common,
        verdict: &CheckVerdict,
        details: impl FnOnce(&mut Out) -> Result<()>,
    ) -> Result<()> {
        common.print(|out| {
            if !self.quiet {
                details(out)?;
            }
            Ok(out.check_verdict(verdict)?)
        })
    }
}

/// What a table would leave out need not fit in memory.
fn listing(common: &Common) -> Listing {
    if common.format == Format::Table { Listing::Abridged } else { Listing::Whole }
}

/// A table that `joins` them has one paragraph for all that passes.
fn list(out: &mut Out, findings: &mut [Finding], joins: bool) -> Result<()> {
    // In a terminal the last lines are the ones that are seen.
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.status));
    match out.format {
        Format::Csv => out.findings_as_csv(findings),
        Format::Table if joins => out.checklist(findings),
        _ => out.findings(findings),
    }?;
    Ok(())
}

impl Subject {
    fn run(self, common: &Common) -> Result<ExitCode> {
        let mut policy = match &self {
            Self::Job { pid: Some(_), pinned, .. } => pinned.policy_of_queue_pairs(common)?,
            _ => common.policy()?,
        };
        let is_host = matches!(self, Self::Host { .. });
        let is_job = matches!(self, Self::Job { .. });
        let (listing, mut unusable) = (listing(common), Unusable::default());
        let mut findings = match self {
            Self::Host { snapshot, excluding } => {
                policy.host.exclude = excluding.patterns(&policy);
                excluding.repeat_in_fixes(common);
                host(common, snapshot.as_deref(), &policy)?
            }
            Self::Job { file: Some(file), .. } => text::job(&file, &policy)?,
            Self::Job { pid, pinned, .. } => job::check(common, pid, &pinned, &policy)?,
            Self::Switch { file, ports, dscp } => {
                limit_memory(&printable_path(&file), "choose ports with --port", listing);
                if let Some(dscp) = dscp {
                    policy.narrow_to(dscp);
                }
                text::switch(&file, &ports, &policy, listing)?
            }
            Self::Manifest { files } => {
                limit_memory("the manifests", "check fewer at a time", listing);
                manifests(files, &policy, listing, &mut unusable)?
            }
            Self::Fleet { files } => {
                limit_memory("the snapshots", "compare fewer at a time", listing);
                fleet(files, &policy, listing, &mut unusable)?
            }
        };
        if !is_job {
            findings.extend(roce_audit::rules::check(&policy));
        }
        common.print(|out| {
            list(out, &mut findings, is_host)?;
            let tally = Status::ALL.map(|status| {
                let alike = findings.iter().filter(|finding| finding.status == status);
                let number: usize = alike.map(|finding| 1 + finding.unlisted).sum();
                format!("{number} {}", status.name())
            });
            Ok(out.say(&format!(
                "{}. This judges settings, not traffic: for that see `rocemark nic`.",
                tally.join(", ")
            ))?)
        })?;
        unusable.refuse()?;
        Ok(common.judged(&findings))
    }
}

/// Small files can multiply into many findings, and many files add up.
fn limit_memory(input: &str, remedy: &str, listing: Listing) {
    let limit = if memory::confine(Some(MAX_MEMORY)) {
        format!("the limit of {} MiB", MAX_MEMORY >> 20)
    } else {
        "this process may".into()
    };
    let or_table = match listing {
        Listing::Whole => ", or see the first few findings with --format table",
        Listing::Abridged => "",
    };
    memory::if_exhausted(format!(
        "out of memory: checking {input} takes more than {limit}: {remedy}{or_table}"
    ));
}

fn host(common: &Common, file: Option<&Path>, policy: &Policy) -> Result<Vec<Finding>> {
    let Some(file) = file else {
        let host = snapshot::take(common, &policy.host.exclude, Duration::ZERO)?;
        return Ok(roce_audit::host::check_node(&host, policy));
    };
    match inputs::open(file, snapshots::MAX_SNAPSHOT_BYTES)? {
        // A snapshot that was cut has a better message of its own.
        Input::Text(kind, text) if kind != TextKind::Snapshots && !is_json_object(&text) => {
            text::hosts(file, &text, policy)
        }
        other => Ok(roce_audit::host::check_node(&snapshots::of_input(file, other)?, policy)),
    }
}

fn is_json_object(text: &str) -> bool {
    text.trim_start().starts_with('{')
}

fn fleet(
    paths: Vec<PathBuf>,
    policy: &Policy,
    listing: Listing,
    unusable: &mut Unusable,
) -> Result<Vec<Finding>> {
    let files = unusable.expand(paths, Depth::Shallow);
    if files.is_empty() {
        unusable.refuse()?;
    }
    let mut fleet = Fleet::new(policy, listing);
    for file in &files {
        let name = printable_path(file);
        match snapshots::load(file) {
            Ok(snapshot) => fleet.add(&name, &snapshot),
            Err(error) if files.len() == 1 && !file.exists() => return Err(error),
            Err(error) => {
                unusable.add(&error);
                fleet.add_damaged(&name, format!("{error:#}"));
            }
        }
    }
    Ok(fleet.findings())
}

fn manifests(
    paths: Vec<PathBuf>,
    policy: &Policy,
    listing: Listing,
    unusable: &mut Unusable,
) -> Result<Vec<Finding>> {
    let named = paths.iter().cloned().collect();
    let files = unusable.expand(paths, Depth::Shallow);
    let (documents, unread) = manifest::load(&files, &named);
    unread.iter().for_each(|(_, why)| unusable.add(why));
    let mut findings = roce_audit::manifest::check(&documents, policy, listing)?;
    if findings.is_empty() {
        unusable.refuse()?;
    }
    roce_audit::manifest::allow_for(&mut findings, &unread);
    ensure!(
        !findings.is_empty(),
        "there is no MachineConfig, pool, DaemonSet, NicConfigurationTemplate, job or script for \
         RoCE in {}: give one of those",
        some_of(files.iter().map(|file| printable_path(file)), 4)
    );
    Ok(findings)
}
