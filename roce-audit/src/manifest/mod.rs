//! Judges MachineConfigs, DaemonSets, NIC templates, scripts and workloads, as one set.

mod environment;
mod ignition;
mod machine_config;
mod nic_setup;
mod pod_class;
mod pods;
mod pools;
mod workloads;

use anyhow::{Context, Result, ensure};
use roce_model::listing::{Findings, Listing};
use roce_model::policy::{Lane, Policy};
use roce_model::text::{count, printable};
use roce_model::{Finding, Rocemark, Status, fix};
use serde_json::Value;

use self::machine_config::WrittenFiles;
use super::script::{self, Review};
use crate::config::manifest::{Document, Unread, WORKLOADS};
use crate::kinds;

pub const ROLE_LABEL: &str = "machineconfiguration.openshift.io/role";
pub const IGNITION_VERSIONS: [&str; 6] = ["3.0.0", "3.1.0", "3.2.0", "3.3.0", "3.4.0", "3.5.0"];
/// The operator's own objects have it (machine-config-operator 7ff337a, pkg/controller/common/constants.go).
const GENERATED: &str = "machineconfiguration.openshift.io/generated-by-controller-version";
/// MachineConfigs and pools: each of the one is compared with each of the other.
const MAX_OBJECTS: usize = 8192;
/// Of a name, role or path, which every finding about it repeats.
const MAX_NAME_BYTES: usize = 4096;
const FEWER: &str = "check fewer at a time";

/// There is no finding at all only if there is nothing to check.
pub fn check(documents: &[Document], policy: &Policy, listing: Listing) -> Result<Vec<Finding>> {
    let of_kind = |kind: &'static str| {
        let objects = documents.iter().filter_map(|document| document.content.as_ref().ok());
        objects.filter(move |value| value["kind"] == kind)
    };
    let pools: Vec<&Value> = of_kind("MachineConfigPool").collect();
    let (generated, mut configs): (Vec<&Value>, Vec<&Value>) =
        of_kind("MachineConfig").partition(|config| is_generated(config));
    ensure!(
        configs.len() + pools.len() <= MAX_OBJECTS,
        "there are more than the limit of {MAX_OBJECTS} MachineConfigs and pools: {FEWER}"
    );
    if !generated.is_empty() {
        log::info!("left out: {} of the operator's own", count(generated.len(), "MachineConfig"));
    }
    let mut lint = Lint {
        policy,
        findings: Findings::new(listing),
        lossless: None,
        sets_tos: false,
        trusting: None,
        mapped: 0,
    };
    let mut others = 0;
    let mut unjudged = Vec::new();
    for document in documents {
        match &document.content {
            Err(why) => lint.findings.push(invalid_yaml(&document.place, why)),
            Ok(object)
                if object["kind"] == "MachineConfig" || object["kind"] == "MachineConfigPool" => {}
            Ok(object) if lint.other(&document.place, object)? => others += 1,
            Ok(object) => unjudged.push((&document.place, object)),
        }
    }
    for pool in &pools {
        require_short(name(pool))?;
        lint.findings.extend(pools::without_worker(pool));
    }
    // The operator merges them in this order, and the last one wins.
    configs.sort_by_key(|config| name(config));
    let mut files = WrittenFiles::new(&mut lint);
    for config in &configs {
        require_short(name(config))?;
        require_short(role_of(config).unwrap_or_default())?;
        files.lint.findings.extend(pools::role(config, &pools));
        files
            .config(config)
            .with_context(|| format!("MachineConfig {}", printable(name(config))))?;
    }
    lint.findings.extend(lint.unmapped());
    if let Some(subject) = lint.lossless
        && !lint.sets_tos
    {
        let message = format!(
            "it makes a priority lossless, but nothing sets the ToS: NCCL and RDMA CM send DSCP \
             0, not {}",
            policy.roce.dscp
        );
        lint.findings.push(Finding::new(kinds::TOS_NOT_SET, Status::Fail, subject, message).fix(
            fix![
                format!(
                    "write {0} to default_roce_tos, and give jobs NCCL_IB_TC={0}; see ",
                    policy.roce.tos()
                ),
                Rocemark::Render("openshift")
            ],
        ));
    }
    if lint.findings.is_empty() && configs.len() + generated.len() + pools.len() + others > 0 {
        let configs = count(configs.len(), "MachineConfig");
        let pools = count(pools.len(), "pool");
        let mut message = match others {
            0 => format!("no fault found in {configs} and {pools}"),
            _ => format!(
                "no fault found in {configs}, {pools} and {}",
                count(others, "other document")
            ),
        };
        if !generated.is_empty() {
            message += &format!("; {} more are the operator's own", generated.len());
        }
        let scope = "scripts are read, not run: use `rocemark check host` on a node afterwards";
        lint.findings
            .push(Finding::new(kinds::MANIFEST, Status::Pass, "manifests", message).cause(scope));
    }
    if !lint.findings.is_empty() {
        lint.findings.extend(unjudged.into_iter().map(|(place, object)| not_judged(place, object)));
    }
    Ok(lint.findings.finish())
}

/// Adds the files that could not be used. What the set seems to lack may be in them.
pub fn allow_for(findings: &mut Vec<Finding>, unusable: &[Unread]) {
    if unusable.is_empty() {
        return;
    }
    for finding in findings.iter_mut() {
        if [kinds::TOS_NOT_SET, kinds::ROLE_WITHOUT_POOL].contains(&finding.kind) {
            finding.status = Status::Unknown;
        }
    }
    findings.extend(unusable.iter().map(|(file, why)| {
        Finding::new(kinds::NOT_JUDGED, Status::Unknown, file, format!("{why:#}"))
    }));
}

/// A file that users mean to replace, or the merger of all the others.
fn is_generated(config: &Value) -> bool {
    let name = name(config);
    let is_base = ["00-master", "00-worker", "01-master-", "01-worker-"]
        .iter()
        .any(|start| name.starts_with(start));
    let is_stock = is_base
        && (name.len() == 9 || name.ends_with("-kubelet") || name.ends_with("-container-runtime"));
    is_stock
        || name.starts_with("rendered-")
        || name.contains("-generated-")
        || !config["metadata"]["annotations"][GENERATED].is_null()
}

fn invalid_yaml(place: &str, why: &str) -> Finding {
    let fix = if why.contains("tab") {
        "indent with spaces, not tabs"
    } else if why.contains("mapping value") {
        "quote values that hold \": \", or embed scripts as base64"
    } else {
        "correct that line; if the indentation was lost in pasting, save the file again"
    };
    Finding::new(kinds::INVALID_YAML, Status::Fail, place, format!("not valid YAML: {why}"))
        .fix(fix)
}

fn not_judged(place: &str, object: &Value) -> Finding {
    let message = match object["kind"].as_str() {
        Some(kind) => format!(
            "the {kind} {} was not judged: no setting of RoCE's is seen in it",
            name(object)
        ),
        None if object.is_string() => "no setting of RoCE's is seen in this script".into(),
        None => "this document has no kind, and was not judged".into(),
    };
    Finding::new(kinds::NOT_JUDGED, Status::Unknown, place, message)
}

fn require_short(name: &str) -> Result<()> {
    ensure!(
        name.len() <= MAX_NAME_BYTES,
        "a name or path is longer than the limit of {MAX_NAME_BYTES} bytes: shorten {:?}...",
        &name[..name.floor_char_boundary(40)]
    );
    Ok(())
}

fn name(config: &Value) -> &str {
    config["metadata"]["name"].as_str().unwrap_or("(no name)")
}

fn role_of(config: &Value) -> Option<&str> {
    config["metadata"]["labels"][ROLE_LABEL].as_str()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// What the set has shown so far.
struct Lint<'a> {
    policy: &'a Policy,
    findings: Findings,
    /// The first object that makes a priority lossless.
    lossless: Option<String>,
    sets_tos: bool,
    /// The first object that makes a NIC trust DSCP.
    trusting: Option<String>,
    /// See [`Review::mapped`].
    mapped: u64,
}

impl Lint<'_> {
    fn note(&mut self, owner: &str, review: Review) {
        self.sets_tos |= review.sets_tos;
        self.lossless = self.lossless.take().or(review.sets_pfc.then(|| owner.into()));
        self.trusting = self.trusting.take().or(review.trusts_dscp.then(|| owner.into()));
        self.mapped |= review.mapped;
    }

    /// The classes that are left on the NIC's own priority for them, where the policy has another.
    fn unmapped(&self) -> Vec<Finding> {
        let Some(owner) = &self.trusting else { return Vec::new() };
        let finding = |Lane { dscp, priority }| {
            let left = dscp.default_priority();
            (left != priority && self.mapped >> dscp.value() & 1 == 0).then(|| {
                let message = format!(
                    "nothing maps DSCP {dscp}, so it stays on priority {left}, and the policy says \
                     {priority}"
                );
                Finding::new(kinds::DSCP_PRIORITY, Status::Fail, owner, message)
                    .fix(format!("add mlnx_qos -i IFACE --dscp2prio set,{dscp},{priority}"))
            })
        };
        self.policy.lanes().into_iter().filter_map(finding).collect()
    }

    fn script(&mut self, owner: &str, subject: &str, text: &str) {
        let review = script::review(text, subject, self.policy, &mut self.findings);
        self.note(owner, review);
    }

    /// Judges what is no MachineConfig, and returns whether it had anything to judge.
    fn other(&mut self, place: &str, object: &Value) -> Result<bool> {
        if let Some(text) = object.as_str() {
            self.script(place, place, text);
            return Ok(script::is_relevant(text));
        }
        let owner = name(object);
        require_short(owner)?;
        if object["kind"] == "NicConfigurationTemplate" {
            let review = nic_setup::template(object, owner, self.policy, &mut self.findings);
            return Ok(review.map(|review| self.note(owner, review)).is_some());
        }
        if WORKLOADS.iter().any(|kind| object["kind"] == *kind) {
            let findings = workloads::check(object, self.policy);
            let is_judged = !findings.is_empty();
            self.sets_tos |= findings
                .iter()
                .any(|finding| finding.kind == kinds::NCCL_CLASS && finding.status == Status::Pass);
            self.findings.extend(findings);
            return Ok(is_judged);
        }
        let mut scripts = nic_setup::scripts(object);
        scripts.retain(|(part, text)| {
            script::is_relevant(text) || script::saved::flaw(text, part).is_some()
        });
        for (part, text) in &scripts {
            require_short(part)?;
            self.script(owner, &format!("{owner}: {part}"), text);
        }
        Ok(!scripts.is_empty())
    }
}
