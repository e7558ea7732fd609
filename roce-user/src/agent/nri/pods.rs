//! Keeps a note for each pod that the runtime has.

use std::collections::{BTreeSet, HashMap};
use std::io;

use roce_linux::Root;
use roce_linux::host::jobs;
use roce_model::host::{Pod, Scheduler, Tenant, pod_uid};

use super::api::PodSandbox;

/// The UID of each sandbox's pod. A pod can get a new sandbox before its old one is removed.
#[derive(Default)]
pub struct Pods(HashMap<String, String>);

impl Pods {
    pub fn count(&self) -> usize {
        self.0.values().collect::<BTreeSet<_>>().len()
    }

    pub fn note(&mut self, root: &Root, sandbox: &PodSandbox) -> io::Result<()> {
        if !has_uid(sandbox) {
            return Ok(());
        }
        self.0.insert(sandbox.id.clone(), sandbox.uid.clone());
        jobs::note(root, &sandbox.uid, &tenant_of(sandbox), None)
    }

    /// containerd also lists a pod's stopped sandboxes, with the labels of their time and in no order
    /// (containerd 2.1, internal/cri/nri/nri_api_linux.go, `ListPodSandboxes`).
    pub fn note_listed(&mut self, root: &Root, sandbox: &PodSandbox) -> io::Result<()> {
        if sandbox.pid != 0 || !self.has(&sandbox.uid) {
            return self.note(root, sandbox);
        }
        self.0.insert(sandbox.id.clone(), sandbox.uid.clone());
        Ok(())
    }

    pub fn remove(&mut self, root: &Root, sandbox: &PodSandbox) -> io::Result<()> {
        self.0.remove(&sandbox.id);
        if !has_uid(sandbox) || self.has(&sandbox.uid) {
            return Ok(());
        }
        jobs::forget(root, &sandbox.uid)
    }

    /// For the pods that went while the plugin was not connected.
    pub fn forget_unlisted(&self, root: &Root) -> io::Result<()> {
        let noted = jobs::noted(root, Scheduler::Kubernetes);
        noted.iter().filter(|uid| !self.has(uid)).try_for_each(|uid| jobs::forget(root, uid))
    }

    fn has(&self, uid: &str) -> bool {
        self.0.values().any(|own| own == uid)
    }
}

/// A sandbox that was not made by the kubelet can have any text there, even a Slurm job's name.
fn has_uid(sandbox: &PodSandbox) -> bool {
    pod_uid(&sandbox.uid).as_ref() == Some(&sandbox.uid)
}

pub fn tenant_of(sandbox: &PodSandbox) -> Tenant {
    Tenant::Pod(Pod {
        name: Some(sandbox.name.clone()),
        namespace: Some(sandbox.namespace.clone()),
        labels: Some(sandbox.labels.clone()),
    })
}
