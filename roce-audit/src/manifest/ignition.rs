//! What Ignition refuses (Ignition 2.14, config/v3_2/types), and what the machine-config operator
//! cannot change on a running node (7ff337a, pkg/controller/common/reconcile.go).

use roce_model::{Finding, Status};
use serde_json::Value;

use super::items;
use crate::kinds;

const UNIT_TYPES: [&str; 12] = [
    "service",
    "socket",
    "device",
    "mount",
    "automount",
    "swap",
    "target",
    "path",
    "timer",
    "snapshot",
    "slice",
    "scope",
];
const FILE_KEYS: [&str; 8] =
    ["path", "mode", "overwrite", "user", "group", "contents", "append", "filesystem"];
const UNIT_KEYS: [&str; 6] = ["name", "enabled", "enable", "mask", "contents", "dropins"];
const FIXED_STORAGE: [&str; 5] = ["disks", "filesystems", "raid", "directories", "links"];

fn refused(subject: &str, why: String, fix: &str) -> Finding {
    Finding::new(kinds::IGNITION, Status::Fail, subject, format!("Ignition refuses it: {why}"))
        .fix(fix)
}

fn unused_key(subject: &str, object: &Value, known: &[&str]) -> Option<Finding> {
    let key = object.as_object()?.keys().find(|key| !known.contains(&key.as_str()))?;
    let message = format!(
        "Ignition has no key {:?} there, and ignores it",
        &key[..key.floor_char_boundary(80)]
    );
    Some(
        Finding::new(kinds::IGNITION, Status::Warn, subject, message)
            .fix(format!("use {}", known.join(", "))),
    )
}

fn irreconcilable(subject: &str, what: &str, fix: &str) -> Finding {
    let message =
        format!("the operator cannot apply {what} to a running node, and marks the pool degraded");
    Finding::new(kinds::IRRECONCILABLE, Status::Fail, subject, message).fix(fix)
}

pub fn of_file(subject: &str, file: &Value) -> Vec<Finding> {
    let mut findings = Vec::from_iter(unused_key(subject, file, &FILE_KEYS));
    let mode = &file["mode"];
    let contents = &file["contents"];
    if !file["path"].as_str().is_some_and(|path| path.starts_with('/')) {
        findings.push(refused(subject, "its path is not absolute".into(), "start it with /"));
    }
    if !mode.is_null() && mode.as_u64().is_none_or(|mode| mode > 0o7777) {
        findings.push(refused(
            subject,
            "its mode is no number up to 4095".into(),
            "write 0644 as 420, and 0755 as 493",
        ));
    }
    if !contents["compression"].is_null()
        && !["", "gzip"].iter().any(|known| contents["compression"] == *known)
    {
        findings.push(refused(subject, "it knows no such compression".into(), "use gzip"));
    }
    if file["overwrite"] == true && contents["source"].is_null() {
        findings.push(refused(
            subject,
            "it overwrites, and has no source".into(),
            "add contents.source",
        ));
    }
    if items(&file["append"]).next().is_some() {
        findings.push(irreconcilable(
            subject,
            "an append",
            "write the whole file, or one in a .d directory",
        ));
    }
    findings
}

pub fn of_unit(subject: &str, unit: &Value) -> Vec<Finding> {
    let mut findings = Vec::from_iter(unused_key(subject, unit, &UNIT_KEYS));
    let suffix = |holder: &Value| Some(holder["name"].as_str()?.rsplit_once('.')?.1.to_owned());
    if !suffix(unit).is_some_and(|suffix| UNIT_TYPES.contains(&suffix.as_str())) {
        findings.push(refused(subject, "its name has no unit type".into(), "end it in .service"));
    }
    if items(&unit["dropins"]).any(|dropin| suffix(dropin).as_deref() != Some("conf")) {
        findings.push(refused(
            subject,
            "a drop-in's name does not end in .conf".into(),
            "end it so",
        ));
    }
    findings
}

/// `isConfigReconcilable`.
pub fn of_config(subject: &str, config: &Value) -> Vec<Finding> {
    let has = |list: &Value| items(list).next().is_some();
    let mut findings = Vec::new();
    for part in FIXED_STORAGE.into_iter().filter(|part| has(&config["storage"][part])) {
        findings.push(irreconcilable(
            subject,
            &format!("storage.{part}"),
            "make it from a unit or a tmpfiles.d file",
        ));
    }
    if ["shouldExist", "shouldNotExist"].iter().any(|list| has(&config["kernelArguments"][list])) {
        findings.push(irreconcilable(
            subject,
            "Ignition's kernelArguments",
            "use spec.kernelArguments",
        ));
    }
    let passwd = &config["passwd"];
    if has(&passwd["groups"]) || items(&passwd["users"]).any(|user| user["name"] != "core") {
        findings.push(irreconcilable(
            subject,
            "groups, or users other than core,",
            "leave them out",
        ));
    }
    findings
}
