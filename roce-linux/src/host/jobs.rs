//! What Slurm, the kubelet and the container runtime have said of the jobs on this node.
//!
//! Slurm's prolog and the runtime's plugin leave a note for each job, where only root can write. The
//! notes outlast the agent, and a reboot clears them.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;

use roce_model::host::{CgroupPlace, Owner, Pod, Scheduler, Tenant, pod_uid};

use super::owner_in_cgroup;
use crate::Root;

/// What rocemark keeps until the next boot. Every user can list it.
pub const RUN_DIRECTORY: &str = "/run/rocemark";
/// A note is named as its job's [`CgroupPlace::Job`] is.
pub const NOTES: &str = "/run/rocemark/jobs";
/// The kubelet makes a folder `NAMESPACE_NAME_UID` there before it starts a pod's sandbox
/// (Kubernetes 1.34, pkg/kubelet/kuberuntime/helpers.go, `BuildPodLogsDirectory`).
pub const POD_LOGS: &str = "/var/log/pods";

/// Looks up jobs, as they were when it was first asked.
pub struct Jobs<'a> {
    root: &'a Root,
    logged: OnceCell<HashMap<String, Pod>>,
}

impl<'a> Jobs<'a> {
    pub fn new(root: &'a Root) -> Self {
        Self { root, logged: OnceCell::new() }
    }

    /// Whose the processes in this cgroup are.
    pub fn tenant_of(&self, cgroup: &str) -> Tenant {
        match CgroupPlace::of(cgroup) {
            CgroupPlace::Job { scheduler, key } => self.tenant(scheduler, &key),
            _ => Tenant::Nobody,
        }
    }

    /// Adds what its scheduler says, which goes before what its environment does.
    pub fn name(&self, mut owner: Owner) -> Owner {
        if let Some(cgroup) = &owner.cgroup {
            owner.tenant = self.tenant_of(cgroup);
        }
        if let Some(id) = owner.tenant.slurm().and_then(|job| job.id) {
            owner.job = Some(id.to_string());
        }
        // Under cgroup v1 a pod is no tenant, and still has its name.
        let pod = owner.pod.as_ref().map(|uid| self.tenant(Scheduler::Kubernetes, uid));
        if let Some(Tenant::Pod(pod)) = pod {
            owner.pod_name = pod.name.or(owner.pod_name);
            owner.namespace = pod.namespace.or(owner.namespace);
        }
        owner
    }

    /// Whether the scheduler has told of any job.
    pub fn has_any(&self, scheduler: Scheduler) -> bool {
        match scheduler {
            Scheduler::Slurm => !noted(self.root, scheduler).is_empty(),
            Scheduler::Kubernetes => !self.logged().is_empty(),
        }
    }

    fn tenant(&self, scheduler: Scheduler, key: &str) -> Tenant {
        let noted = || serde_json::from_slice(&self.root.bytes(&note_path(key).ok()?).ok()?).ok();
        let logged = || self.logged().get(key).cloned().map(Tenant::Pod);
        noted().or_else(logged).unwrap_or_else(|| Tenant::unknown_of(scheduler))
    }

    fn logged(&self) -> &HashMap<String, Pod> {
        // No name in Kubernetes has an underscore.
        let pod = |folder: &String| {
            let [namespace, name, uid] = folder.split('_').collect::<Vec<_>>()[..] else {
                return None;
            };
            let (name, namespace) = (Some(name.into()), Some(namespace.into()));
            Some((uid.into(), Pod { name, namespace, labels: None }))
        };
        self.logged.get_or_init(|| self.root.list(POD_LOGS).iter().filter_map(pod).collect())
    }
}

/// This process's cgroup and tenant.
pub fn own(root: &Root) -> Owner {
    let mut owner = owner_in_cgroup(&root.text("/proc/self/cgroup").unwrap_or_default());
    // In a container's cgroup namespace, its own is shown as the root.
    owner.cgroup.take_if(|cgroup| cgroup == "/");
    Jobs::new(root).name(owner)
}

/// Makes a directory of ours that every user can list, whatever the umask.
pub fn make_public(root: &Root, directory: &str) -> io::Result<()> {
    fs::create_dir_all(root.path(directory))?;
    let open = |path| fs::set_permissions(root.path(path), Permissions::from_mode(0o755));
    open(RUN_DIRECTORY).and_then(|()| open(directory))
}

/// Replaces any earlier note in one step. Besides root, only `group` can read it.
pub fn note(root: &Root, key: &str, tenant: &Tenant, group: Option<u32>) -> io::Result<()> {
    let path = root.path(&note_path(key)?);
    make_public(root, NOTES)?;
    let mut draft = tempfile::NamedTempFile::new_in(root.path(NOTES))?;
    draft.write_all(&serde_json::to_vec(tenant)?)?;
    if group.is_some() {
        std::os::unix::fs::fchown(draft.as_file(), None, group)?;
        draft.as_file().set_permissions(Permissions::from_mode(0o640))?;
    }
    Ok(draft.persist(path).map(drop)?)
}

pub fn forget(root: &Root, key: &str) -> io::Result<()> {
    match fs::remove_file(root.path(&note_path(key)?)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

/// The keys of one scheduler's notes.
pub fn noted(root: &Root, scheduler: Scheduler) -> Vec<String> {
    let mut keys = root.list(NOTES);
    let is_pods = scheduler == Scheduler::Kubernetes;
    keys.retain(|key| note_path(key).is_ok() && pod_uid(key).is_some() == is_pods);
    keys
}

fn note_path(key: &str) -> io::Result<String> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    if key.is_empty() || !key.bytes().all(is_plain) {
        return Err(io::Error::new(ErrorKind::InvalidInput, "that is no name of a job"));
    }
    Ok(format!("{NOTES}/{key}"))
}
