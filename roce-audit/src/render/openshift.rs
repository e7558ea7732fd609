//! MachineConfigs, and a pool for them.

use base64::Engine;
use roce_model::policy::Policy;

use super::host::{UNIT_HEAD, sysctl, udev_rules};
use super::script::script;

const SCRIPT: &str = "/usr/local/bin/roce-lossless.sh";
const RULES: &str = "/etc/udev/rules.d/99-roce-lossless.rules";
const UNIT: &str = "roce-lossless.service";

/// `role` must be a DNS label.
pub fn openshift(policy: &Policy, role: &str, ignition: &str) -> String {
    let mut manifests =
        "# Applying these drains and reboots each node of the pool in turn.\n".to_owned();
    if !["worker", "master"].contains(&role) {
        manifests += &pool(role);
    }
    manifests += &config_head("tcp-ecn", role, ignition);
    manifests += &file("/etc/sysctl.d/99-rocemark.conf", 0o644, &sysctl(policy));
    manifests += &config_head("roce-lossless", role, ignition);
    manifests += &file(SCRIPT, 0o755, &script(policy, ""));
    manifests += &file(RULES, 0o644, &udev_rules(UNIT));
    manifests + &unit()
}

/// A MachineConfig, up to its list of files.
fn config_head(name: &str, role: &str, ignition: &str) -> String {
    format!(
        "---
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 99-{role}-{name}
  labels:
    machineconfiguration.openshift.io/role: \"{role}\"
spec:
  config:
    ignition:
      version: {ignition}
    storage:
      files:
"
    )
}

fn file(path: &str, mode: u32, content: &str) -> String {
    let content = base64::engine::general_purpose::STANDARD.encode(content);
    format!(
        "        - path: {path}
          mode: {mode}
          overwrite: true
          contents:
            source: data:text/plain;charset=utf-8;base64,{content}
"
    )
}

fn unit() -> String {
    let contents: String = format!("{UNIT_HEAD}ExecStart=/bin/sh {SCRIPT}\n")
        .lines()
        .map(|line| format!("            {line}").trim_end().to_owned() + "\n")
        .collect();
    format!(
        "    systemd:
      units:
        - name: {UNIT}
          enabled: true
          contents: |
{contents}"
    )
}

fn pool(role: &str) -> String {
    format!(
        "# Label the nodes with node-role.kubernetes.io/{role}. A node can be in one custom pool only.
---
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfigPool
metadata:
  name: \"{role}\"
spec:
  machineConfigSelector:
    matchExpressions:
      - key: machineconfiguration.openshift.io/role
        operator: In
        values: [worker, \"{role}\"]
  nodeSelector:
    matchLabels:
      node-role.kubernetes.io/{role}: \"\"
"
    )
}
