//! What a scheduler says that a job is, and where in the cgroup tree it keeps its jobs.
//!
//! A process can set any variable, and name the cgroups below its own as it likes. So only the
//! places count that root alone can make.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Scheduler {
    Slurm,
    Kubernetes,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Tenant {
    /// Not even whether it is a job.
    #[default]
    Unknown,
    /// It is no scheduler's job.
    Nobody,
    Slurm(SlurmJob),
    Pod(Pod),
}

/// `None` is unknown. A job without a QOS or an account has an empty one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SlurmJob {
    pub id: Option<u32>,
    pub partition: Option<String>,
    pub qos: Option<String>,
    pub account: Option<String>,
}

/// `None` is unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pod {
    pub name: Option<String>,
    pub namespace: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub labels: Option<BTreeMap<String, String>>,
}

impl Pod {
    /// The characters of a label in DNS (RFC 1123), to which Kubernetes holds a namespace.
    pub fn is_namespace(name: &str) -> bool {
        !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    }
}

impl Tenant {
    /// A job of which nothing more is known.
    pub fn unknown_of(scheduler: Scheduler) -> Self {
        match scheduler {
            Scheduler::Slurm => Self::Slurm(SlurmJob::default()),
            Scheduler::Kubernetes => Self::Pod(Pod::default()),
        }
    }

    /// As much as a cgroup's path tells.
    pub fn of_cgroup(path: &str) -> Self {
        match CgroupPlace::of(path) {
            CgroupPlace::Job { scheduler, .. } => Self::unknown_of(scheduler),
            _ => Self::Nobody,
        }
    }

    /// For records and the history, which are made to be handed on.
    pub fn without_labels(&self) -> Self {
        match self {
            Self::Pod(Pod { name, namespace, .. }) => {
                Self::Pod(Pod { name: name.clone(), namespace: namespace.clone(), labels: None })
            }
            other => other.clone(),
        }
    }

    pub fn slurm(&self) -> Option<&SlurmJob> {
        if let Self::Slurm(job) = self { Some(job) } else { None }
    }

    pub fn pod(&self) -> Option<&Pod> {
        if let Self::Pod(pod) = self { Some(pod) } else { None }
    }
}

/// What a cgroup of the v2 tree is to the schedulers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CgroupPlace {
    /// A scheduler's own cgroup may lie below it.
    Above,
    /// Jobs are made right in it.
    Home(Scheduler),
    /// A job's, or one below that.
    Job {
        scheduler: Scheduler,
        /// The name of a Slurm job's cgroup, or a pod's UID.
        key: String,
    },
    Elsewhere,
}

impl CgroupPlace {
    pub fn of(path: &str) -> Self {
        let names: Vec<&str> = cgroup_names(path).collect();
        // The kubelet's `cgroupRoot` adds one level, and under systemd a prefix to each name.
        let is_kubelets = |name: &str| name == "kubepods" || name.ends_with("kubepods.slice");
        match names[..] {
            [home, ref below @ ..] if is_kubelets(home) => Self::below_kubelet(below),
            [_, home, ref below @ ..] if is_kubelets(home) => Self::below_kubelet(below),
            // A runtime that lacks `SystemdCgroup` takes the kubelet's SLICE:PREFIX:ID for one name,
            // beside its own cgroup (runc 1.1, libcontainer/cgroups/fs2/defaultpath.go).
            [_, stray, ..] if stray.starts_with("kubepods-") && stray.contains(".slice:") => {
                Self::below_kubelet(&[stray])
            }
            [_, home, ref below @ ..] if home.ends_with("slurmstepd.scope") => match below {
                [] => Self::Home(Scheduler::Slurm),
                [job, ..] if is_slurm_job(job) => {
                    Self::Job { scheduler: Scheduler::Slurm, key: (*job).into() }
                }
                _ => Self::Elsewhere,
            },
            [] | [_] => Self::Above,
            _ => Self::Elsewhere,
        }
    }

    /// Pods of the class Guaranteed lie right in it, and the others in one cgroup for each class
    /// (Kubernetes 1.34, pkg/kubelet/cm/pod_container_manager_linux.go, `GetPodContainerName`).
    fn below_kubelet(names: &[&str]) -> Self {
        let is_class = |name: &str| {
            ["besteffort", "burstable"]
                .iter()
                .any(|end| name.trim_end_matches(".slice").ends_with(end))
        };
        let below = match names {
            [class, below @ ..] if is_class(class) => below,
            _ => names,
        };
        let Some(name) = below.first() else { return Self::Home(Scheduler::Kubernetes) };
        name.rsplit_once("pod")
            .and_then(|(_, uid)| pod_uid(uid))
            .map_or(Self::Elsewhere, |key| Self::Job { scheduler: Scheduler::Kubernetes, key })
    }
}

/// `job_N`, or since Slurm 26.05 a SLUID (cgroup_v2.c, `cgroup_p_step_create`; sluid.c). Slurm's own
/// agents have cgroups beside these.
fn is_slurm_job(name: &str) -> bool {
    let is_digit = |byte: u8| byte.is_ascii_digit() || byte.is_ascii_uppercase();
    let is_sluid = |digits: &str| digits.len() == 13 && digits.bytes().all(is_digit);
    name.starts_with("job_") || name.strip_prefix('s').is_some_and(is_sluid)
}

/// The names in a cgroup's path. A rule may start it with the place where the tree is mounted.
pub fn cgroup_names(path: &str) -> impl Iterator<Item = &str> {
    let mounts = ["/sys/fs/cgroup/unified", "/sys/fs/cgroup"];
    let below =
        |mount| path.strip_prefix(mount).filter(|rest| rest.is_empty() || rest.starts_with('/'));
    let names = mounts.into_iter().find_map(below).unwrap_or(path).split('/');
    names.filter(|name| !["", "."].contains(name))
}

/// The UID that `text` starts with. A static pod's is a hash, and has no dashes.
pub fn pod_uid(text: &str) -> Option<String> {
    let uid = text.split(['/', '.', ':', '\n']).next()?.replace('_', "-");
    let lengths: Vec<usize> = uid.split('-').map(str::len).collect();
    let has_shape = matches!(lengths[..], [8, 4, 4, 4, 12] | [32]);
    (has_shape && uid.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit())).then_some(uid)
}
