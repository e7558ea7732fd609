//! Lints OpenShift MachineConfigs and their pools, as one set.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};

use anyhow::{Context, Result, bail, ensure};
use roce_model::allowance::Allowance;
use roce_model::listing::{Findings, Listing};
use roce_model::policy::Policy;
use roce_model::text::{count, printable};
use roce_model::{Finding, Status};
use serde_json::Value;

use super::script;
use crate::audit::config::manifest::{
    BadSource, Document, MAX_EMBEDDED_BYTES, decode_source, salvage_source,
};
use crate::audit::kinds;

pub const ROLE_LABEL: &str = "machineconfiguration.openshift.io/role";
pub const IGNITION_VERSIONS: [&str; 6] = ["3.0.0", "3.1.0", "3.2.0", "3.3.0", "3.4.0", "3.5.0"];
/// Every cluster has these pools.
const BUILT_IN_ROLES: [&str; 3] = ["master", "worker", "arbiter"];
/// MachineConfigs and pools: each of the one is compared with each of the other.
const MAX_OBJECTS: usize = 8192;
/// Of a name, role or path, which every finding about it repeats.
const MAX_NAME_BYTES: usize = 4096;
/// Of the files inside all manifests. Only one is in memory at a time, so this limits time.
const MAX_UNPACKED_BYTES: usize = 256 << 20;
/// Of the paths of those files, which are all kept.
const MAX_PATH_BYTES: usize = 32 << 20;
const FEWER: &str = "check fewer at a time";

/// There is no finding at all only if there is nothing to check.
pub fn check(documents: &[Document], policy: &Policy, listing: Listing) -> Result<Vec<Finding>> {
    let of_kind = |kind: &'static str| {
        documents
            .iter()
            .filter_map(|document| document.content.as_ref().ok())
            .filter(move |value| value["kind"] == kind)
    };
    let pools: Vec<&Value> = of_kind("MachineConfigPool").collect();
    let mut configs: Vec<&Value> = of_kind("MachineConfig").collect();
    ensure!(
        configs.len() + pools.len() <= MAX_OBJECTS,
        "there are more than the limit of {MAX_OBJECTS} MachineConfigs and pools: {FEWER}"
    );
    let mut lint = Lint::new(policy, listing);
    for document in documents {
        if let Err(why) = &document.content {
            lint.findings.push(
                Finding::new(
                    kinds::INVALID_YAML,
                    Status::Fail,
                    &document.place,
                    format!("not valid YAML: {why}"),
                )
                .fix("quote values that hold \": \", or embed scripts as base64"),
            );
        }
    }
    // The operator merges them in this order, and the last one wins.
    configs.sort_by_key(|config| name(config));
    for config in &configs {
        require_short(name(config))?;
        require_short(role_of(config).unwrap_or_default())?;
        lint.findings.extend(role(config, &pools));
        lint.config(config)
            .with_context(|| format!("MachineConfig {}", printable(name(config))))?;
    }
    if let Some(subject) = lint.lossless.filter(|_| !lint.sets_tos) {
        let message = format!(
            "it makes a priority lossless, but nothing sets the ToS: NCCL and RDMA CM send DSCP \
             0, not {}",
            policy.roce.dscp
        );
        lint.findings.push(Finding::new(kinds::TOS_NOT_SET, Status::Fail, subject, message).fix(
            format!(
                "write {0} to default_roce_tos, and give jobs NCCL_IB_TC={0}; see `rocemark \
                 render openshift`",
                policy.roce.tos()
            ),
        ));
    }
    if lint.findings.is_empty() && configs.len() + pools.len() > 0 {
        let message = format!(
            "no fault found in {} and {}",
            count(configs.len(), "MachineConfig"),
            count(pools.len(), "pool")
        );
        let scope = "scripts are searched for known faults, not run: use `rocemark check host` \
                     on a node afterwards";
        lint.findings
            .push(Finding::new(kinds::MANIFEST, Status::Pass, "manifests", message).cause(scope));
    }
    lint.findings.finish()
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

fn role(config: &Value, pools: &[&Value]) -> Option<Finding> {
    let role = role_of(config);
    if role.is_some_and(|role| BUILT_IN_ROLES.contains(&role))
        || pools.iter().any(|pool| {
            selects(&pool["spec"]["machineConfigSelector"], &config["metadata"]["labels"])
        })
    {
        return None;
    }
    let (status, message) = match role {
        None => (Status::Fail, format!("it has no label {ROLE_LABEL}, so no pool selects it")),
        Some(role) if pools.is_empty() => (
            Status::Warn,
            format!(
                "no pool among these files selects the role {role}; unless the cluster has one, \
                 it reaches no node"
            ),
        ),
        Some(role) => {
            (Status::Fail, format!("no pool selects the role {role}, so it reaches no node"))
        }
    };
    Some(Finding::new(kinds::ROLE_WITHOUT_POOL, status, name(config), message).fix(
        "add a MachineConfigPool whose machineConfigSelector matches its labels, or use the \
         role worker",
    ))
}

fn selects(selector: &Value, labels: &Value) -> bool {
    let holds = |expression: &Value| {
        let label = &labels[expression["key"].as_str().unwrap_or_default()];
        let is_listed = items(&expression["values"]).any(|value| value == label);
        match expression["operator"].as_str() {
            Some("In") => is_listed,
            Some("NotIn") => !is_listed,
            Some("Exists") => !label.is_null(),
            operator => operator == Some("DoesNotExist") && label.is_null(),
        }
    };
    let mut wanted = selector["matchLabels"].as_object().into_iter().flatten();
    let says_anything =
        !selector["matchLabels"].is_null() || !selector["matchExpressions"].is_null();
    says_anything
        && wanted.all(|(key, value)| labels[key] == *value)
        && items(&selector["matchExpressions"]).all(holds)
}

struct Lint<'a> {
    policy: &'a Policy,
    findings: Findings,
    /// For each path, the latest writer of each role, and a hash of what it writes.
    paths: BTreeMap<(String, Option<&'a str>), (&'a str, u64)>,
    hasher: RandomState,
    path_allowance: Allowance,
    content_allowance: Allowance,
    lossless: Option<String>,
    sets_tos: bool,
}

impl<'a> Lint<'a> {
    fn new(policy: &'a Policy, listing: Listing) -> Self {
        Self {
            policy,
            findings: Findings::new(listing),
            paths: BTreeMap::new(),
            hasher: RandomState::new(),
            path_allowance: Allowance::new(MAX_PATH_BYTES, "the paths so far", FEWER),
            content_allowance: Allowance::new(
                MAX_UNPACKED_BYTES,
                "the unpacked files so far",
                FEWER,
            ),
            lossless: None,
            sets_tos: false,
        }
    }

    fn config(&mut self, config: &'a Value) -> Result<()> {
        let ignition = &config["spec"]["config"];
        let version = &ignition["ignition"]["version"];
        require_short(&version.to_string())?;
        if !ignition.is_null()
            && !version
                .as_str()
                .is_some_and(|version| IGNITION_VERSIONS.contains(&version) || version == "2.2.0")
        {
            let message = if version.is_null() {
                "it has no Ignition version".into()
            } else {
                format!("{version} is no Ignition version that OpenShift knows")
            };
            self.findings.push(
                Finding::new(kinds::IGNITION_VERSION, Status::Fail, name(config), message)
                    .values(version.as_str(), "spec.config.ignition.version", "3.2.0 to 3.5.0")
                    .fix("set spec.config.ignition.version to 3.2.0"),
            );
        }
        for file in items(&ignition["storage"]["files"]) {
            let path = file["path"].as_str().unwrap_or_default();
            require_short(path)?;
            let content = match file["contents"]["source"].as_str() {
                Some(source) => self.decode(source, name(config), path)?,
                None => String::new(),
            };
            self.file(config, path.into(), &content)?;
        }
        for unit in items(&ignition["systemd"]["units"]) {
            let path = format!("/etc/systemd/system/{}", unit["name"].as_str().unwrap_or_default());
            require_short(&path)?;
            let is_oneshot = unit["contents"]
                .as_str()
                .is_some_and(|unit| unit.contains("Type=oneshot") && unit.contains("WantedBy="));
            if is_oneshot && unit["enabled"] != true {
                let finding = Finding::new(
                    kinds::UNIT_DISABLED,
                    Status::Warn,
                    format!("{}: {path}", name(config)),
                    "it is not enabled, so it does not run at boot",
                );
                self.findings.push(finding.fix("add enabled: true"));
            }
            let dropins = items(&unit["dropins"]).map(|dropin| {
                (format!("{path}.d/{}", dropin["name"].as_str().unwrap_or_default()), dropin)
            });
            for (path, holder) in dropins.chain([(path.clone(), unit)]) {
                if let Some(content) = holder["contents"].as_str() {
                    require_short(&path)?;
                    self.file(config, path, content)?;
                }
            }
        }
        Ok(())
    }

    fn decode(&mut self, source: &str, config: &str, path: &str) -> Result<String> {
        let subject = format!("{config}: {path}");
        let (kind, status, message) = match decode_source(source) {
            Ok(content) => return Ok(content),
            Err(BadSource::TooLarge) => bail!(
                "{} is larger than the limit of {} MiB for a file inside a manifest: check the \
                 manifests without it",
                printable(path),
                MAX_EMBEDDED_BYTES >> 20
            ),
            Err(BadSource::Damaged(unpacked)) => {
                self.content_allowance.spend(unpacked)?;
                let message = "its compressed content cannot be unpacked, so it was not searched";
                let finding = Finding::new(kinds::DATA_URL, Status::Unknown, subject, message);
                self.findings.push(finding.fix("compress it again with gzip"));
                return Ok(String::new());
            }
            Err(BadSource::Remote) => (
                kinds::DATA_URL,
                Status::Fail,
                "its source is not a data URL, the only kind that the operator updates".into(),
            ),
            Err(BadSource::NoComma) => {
                (kinds::DATA_URL, Status::Fail, "its data URL has no comma".into())
            }
            Err(BadSource::Illegal(c)) => (
                kinds::DATA_URL,
                Status::Fail,
                format!("its data URL holds a raw {c:?}, which Ignition refuses"),
            ),
            Err(BadSource::Base64) => {
                (kinds::INVALID_BASE64, Status::Fail, "its data URL is not valid base64".into())
            }
        };
        self.findings.push(
            Finding::new(kind, status, subject, message)
                .fix("write it as data:text/plain;charset=utf-8;base64,$(base64 -w0 FILE)"),
        );
        Ok(salvage_source(source))
    }

    fn file(&mut self, config: &'a Value, path: String, content: &str) -> Result<()> {
        self.path_allowance.spend(path.len())?;
        self.content_allowance.spend(content.len())?;
        let name = name(config);
        let role = role_of(config);
        let hash = self.hasher.hash_one(content);
        let subject = format!("{name}: {path}");
        let review = script::review(content, &subject, self.policy, &mut self.findings);
        self.sets_tos |= review.sets_tos;
        self.lossless = self.lossless.take().or(review.sets_pfc.then(|| name.into()));

        // A custom pool also gets what is meant for workers.
        let shares_nodes = |other: Option<&str>| {
            other == role
                || (![other, role].contains(&Some("master"))
                    && [other, role].contains(&Some("worker")))
        };
        let writers =
            self.paths.range((path.clone(), None)..).take_while(|((other, _), _)| *other == path);
        let rival = writers
            .filter(|((_, other), (writer, written))| {
                shares_nodes(*other) && (*writer == name || *written != hash)
            })
            .last();
        if let Some((_, (writer, _))) = rival {
            let message = if *writer == name {
                format!("{name} writes it twice")
            } else {
                format!("{writer} and {name} write different contents, and only one takes effect")
            };
            let finding = Finding::new(kinds::PATH_CONFLICT, Status::Fail, &path, message).cause(
                "names are merged in lexicographic order (100- before 99-), and custom pools \
                 after worker",
            );
            self.findings.push(finding.fix("keep the file in one MachineConfig"));
        }
        self.paths.insert((path, role), (name, hash));
        Ok(())
    }
}
