//! Gives a new container the variables of its class.

use roce_enforce::tenants::variables;
use roce_linux::Root;
use roce_model::host::Owner;
use roce_model::job::Job;

use super::api::{Container, ContainerAdjustment, KeyValue, PodSandbox};
use super::pods::tenant_of;

pub fn adjustment(
    root: &Root,
    pod: &PodSandbox,
    container: &Container,
) -> Option<ContainerAdjustment> {
    let cgroup = cgroup_of(&container.linux.cgroups_path);
    let owner = Owner { cgroup, tenant: tenant_of(pod), ..Owner::default() };
    let environment = container.env.iter().filter_map(|pair| {
        let (name, value) = str::from_utf8(pair).ok()?.split_once('=')?;
        Some((name.into(), value.into()))
    });
    let mut env = Vec::new();
    for (key, tos) in variables(root, &owner, &Job::of_environment(environment)) {
        // The runtime fails the container if two plugins set one variable, unless the second
        // removes it first (pkg/adaptation/result.go, `adjustEnv`).
        env.push(KeyValue { key: format!("-{key}"), value: String::new() });
        env.push(KeyValue { key, value: tos.0.to_string() });
    }
    (!env.is_empty()).then_some(ContainerAdjustment { env })
}

/// With the systemd driver it is given as `SLICE:PREFIX:NAME`, and each dash in a slice's name is a
/// level (runc 1.1, docs/systemd.md).
fn cgroup_of(given: &str) -> Option<String> {
    if given.starts_with('/') {
        return Some(given.into());
    }
    let [slice, prefix, name] = given.split(':').collect::<Vec<_>>()[..] else { return None };
    let stem = slice.strip_suffix(".slice")?;
    let above: String =
        stem.match_indices('-').map(|(end, _)| format!("/{}.slice", &stem[..end])).collect();
    Some(format!("{above}/{slice}/{prefix}-{name}.scope"))
}
