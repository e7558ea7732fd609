//! Which MachineConfigs a pool selects.

use roce_model::{Finding, Status};
use serde_json::{Value, json};

use super::{ROLE_LABEL, items, name, role_of};
use crate::kinds;

/// Every cluster has these pools.
const BUILT_IN_ROLES: [&str; 3] = ["master", "worker", "arbiter"];

/// machine-config-operator 7ff337a, docs/custom-pools.md.
pub fn without_worker(pool: &Value) -> Option<Finding> {
    let selector = &pool["spec"]["machineConfigSelector"];
    if selector.is_null()
        || BUILT_IN_ROLES.iter().any(|role| selects(selector, &json!({ ROLE_LABEL: role })))
    {
        return None;
    }
    let message = "it does not select the role worker, so its nodes would lose the kubelet's files";
    let finding = Finding::new(kinds::POOL_WITHOUT_WORKER, Status::Fail, name(pool), message);
    Some(finding.fix("select with matchExpressions: the role In [worker, its own]"))
}

pub fn role(config: &Value, pools: &[&Value]) -> Option<Finding> {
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
