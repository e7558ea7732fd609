//! `check FILE...`: gives each file to the check that fits its content.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Error, Result, anyhow, bail};
use roce_audit::config::manifest;
use roce_audit::fleet::Fleet;
use roce_audit::switch::{self, Switch};
use roce_formats::inputs::{self, Depth, Input, TextKind};
use roce_formats::{pastes, snapshots};
use roce_model::host::Snapshot;
use roce_model::listing::Listing;
use roce_model::policy::Policy;
use roce_model::text::{closest, printable_path};
use roce_model::{Entity, Finding};

use super::text;
use super::unusable::Unusable;

const SUBCOMMANDS: [&str; 5] = ["host", "job", "switch", "manifest", "fleet"];

enum Content {
    Snapshot(Box<Snapshot>),
    /// These are judged together.
    Manifests(Vec<manifest::Document>),
    /// A switch's, or a paste's.
    Judged(Vec<Finding>),
    /// With the reason why no check takes it.
    Foreign(Error),
}

/// A snapshot gets the verdict that its node would, and several are also compared.
pub fn check(
    paths: Vec<PathBuf>,
    policy: &Policy,
    listing: Listing,
    unusable: &mut Unusable,
) -> Result<Vec<Finding>> {
    refuse_a_slip(&paths[0])?;
    let named: HashSet<PathBuf> = paths.iter().cloned().collect();
    let files = unusable.expand(paths, Depth::Deep);
    let (mut findings, mut documents) = (Vec::new(), Vec::new());
    let (mut fleet, mut nodes, mut only_node) = (Fleet::new(policy, listing).for_jobs(), 0, None);
    for file in &files {
        let name = printable_path(file);
        match open(file, policy, listing) {
            Ok(Content::Snapshot(snapshot)) => {
                fleet.add(&name, &snapshot);
                nodes += 1;
                only_node = (nodes == 1).then_some(snapshot);
            }
            Ok(Content::Manifests(more)) => documents.extend(more),
            Ok(Content::Judged(own)) if files.len() == 1 => findings.extend(own),
            Ok(Content::Judged(own)) => {
                findings.extend(own.into_iter().map(|it| in_file(&name, it)));
            }
            Ok(Content::Foreign(why)) if !named.contains(file) && is_beside_the_point(file) => {
                log::warn!("left out: {why:#}");
            }
            Ok(Content::Foreign(why)) | Err(why) => unusable.add(&why),
        }
    }
    match only_node {
        Some(host) => findings.extend(roce_audit::host::node::check_saved(&host, policy)),
        None => findings.extend(fleet.findings()),
    }
    if !documents.is_empty() {
        findings.extend(roce_audit::manifest::check(&documents, policy, listing)?);
    }
    if findings.is_empty() {
        unusable.refuse()?;
        bail!("there is nothing to check in those files: {WANTED}");
    }
    Ok(findings)
}

const WANTED: &str = "give snapshots or bundles, a switch's configuration, manifests or scripts \
                      for RoCE, or a paste of a host's settings or a job's environment";

/// Any other file in a folder may be what a node that did not answer has left in place of a snapshot.
fn is_beside_the_point(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    name.starts_with("readme") || [".md", ".toml"].iter().any(|end| name.ends_with(end))
}

fn refuse_a_slip(first: &Path) -> Result<()> {
    match first.to_str().and_then(|word| closest(&word.to_lowercase(), SUBCOMMANDS)) {
        Some(meant) if !first.exists() => {
            bail!(
                "there is no file {}: did you mean `rocemark check {meant}`?",
                printable_path(first)
            )
        }
        _ => Ok(()),
    }
}

/// Two switches have the same names for their ports.
fn in_file(name: &str, mut finding: Finding) -> Finding {
    finding.subject = format!("{name}: {}", finding.subject);
    finding.subjects.push(Entity::named(name));
    finding
}

/// Each is opened once, as it may be a pipe.
fn open(file: &Path, policy: &Policy, listing: Listing) -> Result<Content> {
    let name = printable_path(file);
    let (kind, text) = match inputs::open(file, switch::MAX_BYTES.max(pastes::MAX_BYTES))? {
        Input::Text(kind, text) if kind != TextKind::Snapshots => (kind, text),
        input @ (Input::Text(..) | Input::Archive(_)) => {
            return Ok(Content::Snapshot(Box::new(snapshots::of_input(file, input)?)));
        }
        other => return Ok(Content::Foreign(other.refusal(file, "settings"))),
    };
    if manifest::is_manifest(&text) {
        // A script's line ends and its BOM are faults that only its bytes show.
        let documents =
            if file.is_file() { manifest::read(file)? } else { manifest::parse(&text, &name)? };
        return Ok(Content::Manifests(documents));
    }
    let no_switch = match Switch::parse(&text) {
        Ok(switch) => {
            log::info!("{name} is read as {}", switch.dialect());
            return Ok(Content::Judged(switch.check(&[], policy, listing)?));
        }
        Err(why) => why,
    };
    let findings = text::pasted(file, &text, policy)?;
    Ok(match kind {
        _ if !findings.is_empty() => Content::Judged(findings),
        TextKind::SonicDatabase => bail!("{name}: {no_switch:#}"),
        // It may be a snapshot or a configuration that was cut.
        TextKind::Other if text.trim_start().starts_with('{') => bail!("{name}: {no_switch:#}"),
        TextKind::Other if !text.trim().is_empty() && Policy::parse(&text, &name).is_ok() => {
            Content::Foreign(anyhow!("{name} is a policy: name it with --policy"))
        }
        TextKind::Other => Content::Foreign(anyhow!("{name} has nothing to check: {WANTED}")),
        _ => Content::Foreign(anyhow!("{name} shows no setting: give it to `rocemark why`")),
    })
}
