use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Error, Result, ensure};
use roce_audit::config::manifest;
use roce_audit::fleet::Fleet;
use roce_audit::job::{Correction, JobContext};
use roce_enforce::configfs;
use roce_enforce::datapath::DatapathView;
use roce_enforce::tenants::policy_here;
use roce_formats::inputs::{self, Depth, Input, TextKind};
use roce_formats::snapshots;
use roce_linux::host::{job, owner_of, read_settings};
use roce_linux::{Root, memory};
use roce_model::host::QueuePair;
use roce_model::listing::Listing;
use roce_model::policy::{Dscp, Policy, Rule};
use roce_model::text::{count, printable_path, some_of};
use roce_model::{Finding, Status};

use super::arguments::{Excluding, Pinned};
use super::{Common, check_text, snapshot};
use crate::output::Format;
use crate::sources::nic::{NicScope, RecordSource, Sampler};

/// With the program itself, this fits in the 512 MiB that the packaged unit and the chart allow.
const MAX_MEMORY: u64 = 480 << 20;

/// Check a host, job, switch, manifest or fleet against the policy; changes nothing
#[derive(clap::Subcommand)]
pub enum Check {
    /// Trust, PFC, ETS, buffers, DCQCN, default class, GIDs, MTU, PCIe, GPUDirect and TCP's ECN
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
    /// The class, GID and MTU that NCCL, UCX, NVSHMEM and libfabric will use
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
    /// The way of RoCE and CNPs through a switch: SONiC, Enterprise SONiC, OS10, NVUE, EOS, NX-OS or Junos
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
    /// MachineConfigs, pools, DaemonSets, NIC templates and scripts as one set; and a job's class
    #[command(after_help = "Examples:
  rocemark check manifest 99-roce.yaml pool.yaml
  rocemark check manifest mpijob.yaml --policy policy.toml")]
    Manifest {
        /// YAML, JSON or shell scripts, or directories of them
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
    },
    /// The nodes that differ from the policy, from the majority, or from an earlier snapshot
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
    pub fn run(self, common: &Common) -> Result<ExitCode> {
        let mut policy = match &self {
            Self::Job { pid: Some(_), pinned, .. } => pinned.policy_of_queue_pairs(common)?,
            _ => common.policy()?,
        };
        let is_host = matches!(self, Self::Host { .. });
        let is_job = matches!(self, Self::Job { .. });
        // What a table would leave out need not fit in memory.
        let listing =
            if common.format == Format::Table { Listing::Abridged } else { Listing::Whole };
        let mut unusable = Unusable::default();
        let mut findings = match self {
            Self::Host { snapshot, excluding } => {
                policy.host.exclude = excluding.patterns(&policy);
                excluding.repeat_in_fixes(common);
                host(common, snapshot.as_deref(), &policy)?
            }
            Self::Job { file: Some(file), .. } => check_text::job(&file, &policy)?,
            Self::Job { pid, pinned, .. } => job(common, pid, &pinned, &policy)?,
            Self::Switch { file, ports, dscp } => {
                limit_memory(&printable_path(&file), "choose ports with --port", listing);
                if let Some(dscp) = dscp {
                    policy.narrow_to(dscp);
                }
                check_text::switch(&file, &ports, &policy, listing)?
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
        // In a terminal the last lines are the ones that are seen.
        findings.sort_by_key(|finding| std::cmp::Reverse(finding.status));
        common.print(|out| {
            match out.format {
                Format::Csv => out.findings_as_csv(&findings),
                Format::Table if is_host => out.checklist(&findings),
                _ => out.findings(&findings),
            }?;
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

/// The inputs that were named and cannot be used. The rest are still judged.
#[derive(Default)]
struct Unusable {
    number: usize,
    /// Only the first few are kept, as a fleet may have thousands.
    reasons: Vec<String>,
}

impl Unusable {
    const MOST_REASONS: usize = 3;

    fn add(&mut self, why: &Error) {
        self.number += 1;
        if self.reasons.len() < Self::MOST_REASONS {
            self.reasons.push(format!("{why:#}"));
        }
    }

    /// As [`expand`], but a directory that gives nothing does not end it.
    fn expand(&mut self, paths: Vec<PathBuf>) -> Vec<PathBuf> {
        let each = paths.into_iter().map(|path| expand(vec![path]));
        each.filter_map(|files| files.inspect_err(|why| self.add(why)).ok()).flatten().collect()
    }

    fn refuse(&self) -> Result<()> {
        ensure!(
            self.number == 0,
            "{} could not be used: {}",
            count(self.number, "input"),
            self.reasons.join("; ")
        );
        Ok(())
    }
}

fn host(common: &Common, file: Option<&Path>, policy: &Policy) -> Result<Vec<Finding>> {
    let Some(file) = file else {
        let host = snapshot::take(common, &policy.host.exclude, Duration::ZERO)?;
        return Ok(roce_audit::host::check_node(&host, policy));
    };
    match inputs::open(file, snapshots::MAX_SNAPSHOT_BYTES)? {
        // A snapshot that was cut has a better message of its own.
        Input::Text(kind, text) if kind != TextKind::Snapshots && !is_json_object(&text) => {
            check_text::hosts(file, &text, policy)
        }
        other => Ok(roce_audit::host::check_node(&snapshots::of_input(file, other)?, policy)),
    }
}

fn is_json_object(text: &str) -> bool {
    text.trim_start().starts_with('{')
}

fn job(
    common: &Common,
    pid: Option<u32>,
    pinned: &Pinned,
    policy: &Policy,
) -> Result<Vec<Finding>> {
    let root = &common.root()?;
    let job = pid.map_or_else(|| job::here(root), |pid| job::of_process(root, pid))?;
    let host = read_settings(root, &policy.host.exclude, configfs::OPEN);
    let owner = pid.map(|pid| owner_of(root, pid));
    let loaded = owner.as_ref().and_then(|owner| owner.libraries.as_deref()).unwrap_or_default();
    let own = |policy: Policy| match &owner {
        Some(owner) if policy.has_tenants() => {
            policy.for_roce_of(owner.cgroup.as_deref(), &owner.tenant)
        }
        Some(_) => policy,
        None => policy_here(policy, common.policy.is_some(), root),
    };
    let mut findings = roce_audit::job::check(
        &job,
        &host,
        &JobContext {
            loaded,
            corrected: corrected(root, pinned, own),
            stack: job::verbs_stack(root, &job, &host.ports),
        },
        &own(policy.clone()),
    );
    let Some(owner) = owner else { return Ok(findings) };

    let sampler = Sampler::new(root.clone(), NicScope::with_queue_pairs(policy));
    let sample = sampler.with_record(RecordSource::Pinned(pinned.pins())).sample();
    let all = sample.queue_pairs.as_deref().unwrap_or_default();
    let is_its = |qp: &&QueuePair| qp.owner.pid == owner.pid && qp.is_flow();
    let its: Vec<&QueuePair> = all.iter().filter(is_its).collect();
    let seen = roce_audit::job::queue_pairs::check(&its, policy);
    roce_audit::job::overrule(&mut findings, &seen);
    findings.extend(seen);
    Ok(findings)
}

/// The RDMA devices on which the verbs probe corrects classes now, and how. `own` leaves what
/// is for the job of a policy.
fn corrected(
    root: &Root,
    pinned: &Pinned,
    own: impl Fn(Policy) -> Policy,
) -> Option<(Vec<String>, Correction)> {
    let view = DatapathView::open(pinned.pins()).ok()?;
    let status = view.inspect(&root.path("/")).ok()?.rdma?;
    let policy = own(view.settings().policy().ok()?);
    // A rule may ask for another class, by an address that is not known yet.
    let has_rules = policy.rules.iter().any(Rule::can_match_roce);
    if !status.rewrites() || has_rules {
        return None;
    }
    let ports = view.settings().rdma.as_ref()?.covered(&policy.host);
    let devices = ports.map(|(port, _)| port.device.clone()).collect();
    Some((devices, Correction::new(&policy, status.mode)))
}

fn fleet(
    paths: Vec<PathBuf>,
    policy: &Policy,
    listing: Listing,
    unusable: &mut Unusable,
) -> Result<Vec<Finding>> {
    let files = unusable.expand(paths);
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
    let files = unusable.expand(paths);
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

/// Replaces each directory with the files in it.
pub(super) fn expand(paths: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        if path.is_dir() {
            files.extend(files_in(&path)?);
        } else {
            files.push(path);
        }
    }
    Ok(files)
}

fn files_in(directory: &Path) -> Result<Vec<PathBuf>> {
    let name = printable_path(directory);
    let files = inputs::files_under(directory, Depth::Shallow).collect::<Result<Vec<_>, _>>();
    let files = files.with_context(|| format!("cannot list {name}"))?;
    ensure!(!files.is_empty(), "there is no file in {name}");
    Ok(files)
}
