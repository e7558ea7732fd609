//! The pods that a workload will make.

use std::collections::BTreeMap;

use roce_model::host::Pod;
use serde_json::Value;

use super::items;

/// Of a workload's own objects, above its pods' templates.
const MAX_DEPTH: usize = 8;
/// Controllers, queues and admission add labels that have these in their keys.
const ADDED_LABELS: [&str; 8] = [
    "kubeflow.org/",
    "k8s.io/",
    "batch.kubernetes.io/",
    "apps.kubernetes.io/",
    "statefulset.kubernetes.io/",
    "ray.io/",
    "volcano.sh/",
    "-hash",
];

/// One template of a workload.
pub struct PodTemplate<'a> {
    pub workload: &'a Value,
    /// Such as "Worker", where there are several.
    pub role: Option<&'a str>,
    pub template: &'a Value,
}

/// The templates whose pods run ranks.
pub fn templates(workload: &Value) -> Vec<PodTemplate<'_>> {
    let mut found = Vec::new();
    let mut unvisited = vec![(workload, None, 0)];
    while let Some((value, role, depth)) = unvisited.pop() {
        if value["spec"]["containers"].is_array() {
            found.push(PodTemplate { workload, role, template: value });
        } else if depth < MAX_DEPTH {
            // Kubeflow's roles are keys with a capital, and the others' are named items of a list.
            let fields = value.as_object().into_iter().flatten().rev().map(|(key, field)| {
                (field, Some(key.as_str()).filter(|key| key.starts_with(char::is_uppercase)))
            });
            let listed = items(value).map(|item| (item, item["name"].as_str()));
            unvisited
                .extend(fields.chain(listed).map(|(part, own)| (part, own.or(role), depth + 1)));
        }
    }
    if workload["kind"] == "MPIJob" && found.len() > 1 {
        found.retain(|pod| pod.role != Some("Launcher"));
    }
    found
}

impl<'a> PodTemplate<'a> {
    /// `asked` are the keys of the labels that rules go by.
    pub fn identity<'k>(&self, mut asked: impl Iterator<Item = &'k str>) -> Pod {
        let own = self.template["metadata"]["labels"].as_object().into_iter().flatten();
        let labels: BTreeMap<String, String> =
            own.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.into()))).collect();
        let is_controllers = |key: &str| {
            let is_usual = ["job-name", "controller-uid"].contains(&key)
                || ADDED_LABELS.iter().any(|part| key.contains(part));
            is_usual && self.workload["kind"] != "Pod"
        };
        let is_open = |key: &str| match labels.get(key) {
            Some(value) => value.contains(['$', '{', '<']),
            None => is_controllers(key),
        };
        // A placeholder, such as ${NAMESPACE} or Helm's, names none yet.
        let namespace = self.workload["metadata"]["namespace"].as_str();
        Pod {
            name: None,
            namespace: namespace.filter(|name| Pod::is_namespace(name)).map(String::from),
            labels: (!asked.any(is_open)).then_some(labels),
        }
    }

    /// Those that ask for a device or name a variable of NCCL's, as the others are sidecars. Without
    /// any, it is the first.
    pub fn containers(&self) -> Vec<&'a Value> {
        let all = &self.template["spec"]["containers"];
        let is_ranks = |container: &&Value| {
            devices(container).next().is_some() || container.to_string().contains("NCCL_")
        };
        let of_ranks: Vec<&Value> = items(all).filter(is_ranks).collect();
        if of_ranks.is_empty() { vec![&all[0]] } else { of_ranks }
    }

    /// The container of an MPIJob's launcher, unless this is that.
    pub fn launcher(&self) -> Option<&'a Value> {
        let template = &self.workload["spec"]["mpiReplicaSpecs"]["Launcher"]["template"];
        template["spec"]["containers"].get(0).filter(|_| !std::ptr::eq(template, self.template))
    }

    /// Whether it is one of several pods that work together.
    pub fn has_peers(&self) -> bool {
        let spec = self.workload["spec"].as_object().into_iter().flatten();
        let roles = spec.filter(|(key, _)| key.ends_with("ReplicaSpecs"));
        let roles = roles.filter_map(|(_, roles)| roles.as_object()).flatten();
        let of_ranks = roles.filter(|(role, _)| *role != "Launcher");
        let replicas = of_ranks.map(|(_, role)| role["replicas"].as_u64().unwrap_or(1));
        replicas.fold(0, u64::saturating_add) > 1
    }
}

/// The extended resources that a container asks for, such as `nvidia.com/gpu` and `rdma/rail0`.
pub fn devices(container: &Value) -> impl Iterator<Item = &str> {
    let limits = ["limits", "requests"].map(|part| container["resources"][part].as_object());
    let asked = limits.into_iter().flatten().flatten();
    let is_none = |amount: &Value| amount == 0 || amount == "0";
    asked
        .filter(move |(name, amount)| name.contains('/') && !is_none(amount))
        .map(|(name, _)| name.as_str())
}
