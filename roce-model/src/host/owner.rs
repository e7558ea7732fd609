//! Whose a queue pair is.

use serde::{Deserialize, Serialize};

use super::Tenant;

/// `None` is unknown, or does not apply.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
pub struct Owner {
    /// The process, and never one of its threads. `None` for the kernel, whose module is then named
    /// by `comm`.
    pub pid: Option<u32>,
    pub comm: Option<String>,
    /// Its path in the cgroup v2 tree.
    pub cgroup: Option<String>,
    pub container: Option<String>,
    /// The pod's UID.
    pub pod: Option<String>,
    pub pod_name: Option<String>,
    pub namespace: Option<String>,
    /// Slurm's number for the job.
    pub job: Option<String>,
    pub rank: Option<u32>,
    /// Those that it has loaded.
    pub libraries: Option<Vec<Library>>,
    /// What its scheduler says of it. Rules go by this alone, as the names above can come from its
    /// environment.
    #[serde(default)]
    pub tenant: Tenant,
}

/// What makes queue pairs for a program, and has its own setting for their class.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Library {
    Nccl,
    Ucx,
    Nvshmem,
    Perftest,
    RdmaCm,
    /// libibverbs, which all the others use.
    Verbs,
}

impl Owner {
    /// By Slurm's number, or by the name of the pod.
    pub fn is_of_job(&self, job: &str) -> bool {
        [&self.job, &self.pod_name].iter().any(|own| own.as_deref() == Some(job))
    }

    /// The widest unit that it is known to be a part of: "job 4711", "pod ml/trainer-0", or else
    /// the process.
    pub fn job_name(&self) -> Option<String> {
        let pod = self.pod_name.as_ref().or(self.pod.as_ref());
        Some(match (&self.job, pod, &self.namespace) {
            (Some(job), ..) => format!("job {job}"),
            (None, Some(pod), Some(namespace)) => format!("pod {namespace}/{pod}"),
            (None, Some(pod), None) => format!("pod {pod}"),
            (None, None, _) => match (self.pid, &self.comm) {
                (Some(pid), comm) => format!("{}[{pid}]", comm.as_deref().unwrap_or("?")),
                (None, module) => format!("kernel {}", module.as_ref()?),
            },
        })
    }

    pub fn is_kernel(&self) -> bool {
        self.pid.is_none() && self.comm.is_some()
    }

    pub fn uses(&self, library: Library) -> bool {
        self.libraries.as_ref().is_some_and(|libraries| libraries.contains(&library))
    }
}
