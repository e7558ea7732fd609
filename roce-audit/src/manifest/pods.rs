//! The pods that a workload will make, and the variables that their ranks will have.

use std::collections::BTreeMap;

use roce_model::host::Pod;
use serde_json::Value;

use super::{items, nic_setup};
use crate::script::shell::{Shell, ShellCommand, is_known};

const LAUNCHERS: [&str; 2] = ["mpirun", "mpiexec"];
/// Of a workload's own objects, above its pods' templates.
const MAX_DEPTH: usize = 8;

/// One template of a workload.
pub struct PodTemplate<'a> {
    workload: &'a Value,
    /// Such as "Worker", where there are several.
    pub role: Option<&'a str>,
    pub template: &'a Value,
}

/// The variables of a rank, as far as the manifest shows them.
#[derive(Default)]
pub struct Environment {
    /// `None` for a value that is set, and out of sight.
    pub variables: BTreeMap<String, Option<String>>,
    /// What may set more.
    pub unread: Option<&'static str>,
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
            let domains = ["kubeflow.org/", "k8s.io/", "batch.kubernetes.io/", "ray.io/"];
            ["job-name", "controller-uid"].contains(&key)
                || domains.iter().any(|own| key.contains(own))
        };
        let may_be_added = self.workload["kind"] != "Pod"
            && asked.any(|key| is_controllers(key) && !labels.contains_key(key));
        Pod {
            name: None,
            namespace: self.workload["metadata"]["namespace"].as_str().map(String::from),
            labels: (!may_be_added).then_some(labels),
        }
    }

    /// The first that asks for a device, as the others are mostly sidecars.
    pub fn container(&self) -> &'a Value {
        let containers = &self.template["spec"]["containers"];
        items(containers)
            .find(|container| devices(container).next().is_some())
            .unwrap_or(&containers[0])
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

    pub fn environment(&self) -> Environment {
        let launcher = &self.workload["spec"]["mpiReplicaSpecs"]["Launcher"]["template"];
        let launcher = &launcher["spec"]["containers"][0];
        if launcher.is_null() || std::ptr::eq(launcher, self.container()) {
            return Environment::of(self.container()).0;
        }
        let (of_launcher, launch) = Environment::of(launcher);
        let mut ranks = Environment { unread: None, ..Environment::of(self.container()).0 };
        // From v2beta1 on, ranks are started through sshd, which may pass on none of its own.
        if self.workload["apiVersion"].as_str().is_some_and(|version| version.contains("/v2")) {
            ranks.variables.values_mut().for_each(|value| *value = None);
        } else if !self.container()["envFrom"].is_null() {
            ranks.unread = Some("envFrom");
        }
        let Some(launch) = launch else {
            return Environment { unread: Some("the launcher's script"), ..ranks };
        };
        // Open MPI passes on what `-x` names, and the others everything.
        let implementation = &self.workload["spec"]["mpiImplementation"];
        if !implementation.is_null() && implementation != "OpenMPI" {
            ranks.variables.extend(of_launcher.variables.clone());
            ranks.unread = ranks.unread.or(of_launcher.unread);
        }
        for (at, option) in launch.iter().enumerate() {
            let (name, value) = match (option.as_str(), &launch[at + 1..]) {
                ("-x" | "-genv" | "-env", [set, ..]) if set.contains('=') => {
                    ranks.assign(set);
                    continue;
                }
                ("-genv" | "-env", [name, value, ..]) => (name, known(value)),
                ("-x", [name, ..]) => match of_launcher.variables.get(name) {
                    None if of_launcher.unread.is_none() => continue,
                    value => (name, value.cloned().flatten()),
                },
                (word, _) if !is_known(word) || word.ends_with(".sh") => {
                    ranks.unread = Some("the launcher's command");
                    continue;
                }
                _ => continue,
            };
            ranks.variables.insert(name.clone(), value);
        }
        ranks
    }
}

impl Environment {
    /// A container's, and the arguments of the MPI launcher that it runs.
    fn of(container: &Value) -> (Self, Option<Vec<String>>) {
        let mut environment = Self::default();
        let mut launch = None;
        let mut shell = Shell::default();
        shell.read(&nic_setup::script(container), &mut |command: &ShellCommand<'_>| {
            let arguments = LAUNCHERS.iter().find_map(|program| command.arguments_of(program));
            launch = arguments.map(<[String]>::to_vec).or(launch.take());
            let runs_script =
                ["source", "."].iter().any(|word| command.arguments_of(word).is_some())
                    || command
                        .words
                        .iter()
                        .any(|word| word.ends_with(".sh") && !word.contains([' ', '=']));
            if runs_script {
                environment.unread = Some("the script that it runs");
            }
            if command.words.len() == 1
                || command.arguments_of("env").is_some()
                || arguments.is_some()
            {
                command.words.iter().for_each(|word| environment.assign(word));
            }
        });
        if !container["envFrom"].is_null() {
            environment.unread = Some("envFrom");
        } else if container["command"].is_null() && launch.is_none() {
            environment.unread = Some("the image's entry point");
        } else if shell.unparsed.is_some() {
            environment.unread = Some("its command");
        }
        (environment, launch)
    }

    fn assign(&mut self, word: &str) {
        if let Some((name, value)) = word.split_once('=').filter(|(name, _)| !name.contains(' ')) {
            self.variables.insert(name.into(), known(value));
        }
    }
}

fn known(value: &str) -> Option<String> {
    is_known(value).then(|| value.into())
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
