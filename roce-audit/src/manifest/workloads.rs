//! Judges a workload's variables, and what its pods lack for RoCE.

use roce_model::host::{Tenant, cgroup_names};
use roce_model::job::Job;
use roce_model::policy::{Mode, Policy, Rule, matches};
use roce_model::{Finding, Kind, Status};
use serde_json::Value;

use super::environment::Environment;
use super::pod_class::PodClass;
use super::pods::{self, PodTemplate};
use super::{items, name};
use crate::job::{Correction, predict};
use crate::kinds;

const NETWORKS: &str = "k8s.v1.cni.cncf.io/networks";

/// It is empty for a workload that shows no sign of RDMA, unless a rule may be for it.
pub fn check(workload: &Value, of_site: &Policy) -> Vec<Finding> {
    // A rule by the cgroup of a service or of Slurm is for no pod.
    let mut policy = of_site.clone();
    policy.rules.retain(|rule| rule.cgroup.as_deref().is_none_or(may_hold_pods));
    let asks_whose = of_site.has_tenants() || policy.rules.iter().any(|rule| rule.cgroup.is_some());
    let mut findings = Vec::new();
    for pod in pods::templates(workload) {
        let kind = workload["kind"].as_str().unwrap_or_default();
        let role = pod.role.map(|role| format!(", {role}")).unwrap_or_default();
        let subject = format!("{kind} {}{role}", name(workload));
        let labels = policy.rules.iter().flat_map(|rule| &rule.tenant.label);
        let identity = pod.identity(labels.map(|label| label.key.as_str()));
        let tenant = Tenant::Pod(identity.clone());
        if asks_whose {
            let is_routed =
                !has_second_network(&pod) && pod.template["spec"]["hostNetwork"] != true;
            let class = PodClass { policy: &policy, subject: &subject, pod: &identity, is_routed };
            findings.extend(class.findings(&policy.rules_reached(None, &tenant)));
        }
        let (containers, policy) = (pod.containers(), &policy.for_roce_of(None, &tenant));
        for &container in &containers {
            let subject = match container["name"].as_str() {
                Some(name) if containers.len() > 1 => format!("{subject}, container {name}"),
                _ => subject.clone(),
            };
            let environment = Environment::of(&pod, container);
            findings
                .extend(Check { pod: &pod, container, environment, subject, policy }.findings());
        }
    }
    findings
}

fn may_hold_pods(cgroup: &str) -> bool {
    let is_kubelets = |top| ["kubepods", "kubepods.slice"].iter().any(|name| matches(top, name));
    cgroup.contains("kubepods") || cgroup_names(cgroup).next().is_none_or(is_kubelets)
}

struct Check<'a> {
    pod: &'a PodTemplate<'a>,
    container: &'a Value,
    environment: Environment,
    subject: String,
    /// What is left of it for this pod.
    policy: &'a Policy,
}

impl Check<'_> {
    fn findings(&self) -> Vec<Finding> {
        let spans_nodes = self.pod.has_peers()
            || self.torchrun_nodes().is_some_and(|nodes| nodes > 1)
            || self.is_privileged() && self.pod.template["spec"]["hostNetwork"] == true;
        if !(self.sets("NCCL_IB_") || self.has_rdma_resource() || self.has_gpu() && spans_nodes) {
            return Vec::new();
        }
        let classes = self.classes();
        let is_over_tcp = |finding: &Finding| {
            finding.kind == kinds::NCCL_TRANSPORT && finding.status == Status::Warn
        };
        if classes.iter().any(is_over_tcp) {
            return classes;
        }
        [self.device(), self.locked_memory()].into_iter().chain(classes).collect()
    }

    fn finding(&self, kind: &'static Kind, status: Status, message: impl Into<String>) -> Finding {
        Finding::new(kind, status, &self.subject, message.into())
    }

    fn classes(&self) -> Vec<Finding> {
        let Self { policy, environment, .. } = self;
        let is_settled = policy.rules.iter().all(Rule::is_narrow);
        let correction = (policy.mode != Mode::Observe).then(|| {
            Correction::new(&Policy { rules: Vec::new(), ..Policy::clone(policy) }, policy.mode)
        });
        let shown = environment
            .variables
            .iter()
            .filter_map(|(name, value)| Some((name.clone(), value.clone()?)));
        let job = Job::of_environment(shown);
        let mut findings = Vec::new();
        for (variable, mut finding) in predict(&job, correction.as_ref(), policy) {
            match variable {
                Some(_) if !is_settled => continue,
                Some(variable) => finding = self.hedged(&variable, finding),
                None => {}
            }
            finding.subject = format!("{}: {}", self.subject, finding.subject);
            findings.push(finding);
        }
        findings
    }

    /// Weakens the finding of a class by what the manifest does not show.
    fn hedged(&self, variable: &str, mut finding: Finding) -> Finding {
        let Environment { variables, unread, needs_passing_on, .. } = &self.environment;
        let lacks_nccl = finding.kind == kinds::NCCL_CLASS && !self.may_have_nccl();
        let may_be_given = self.policy.roce.is_of_rule
            && finding.status == Status::Fail
            && match self.policy.mode {
                Mode::Observe => false,
                Mode::Fill => !variables.contains_key(variable),
                Mode::Rewrite | Mode::Drop => true,
            };
        let lead = match variables.get(variable) {
            _ if may_be_given => Some(format!("unless the NRI plugin sets {variable}, it ")),
            Some(Some(_)) => None,
            Some(None) => Some(format!("unless {variable} has a value that is not shown, it ")),
            None if lacks_nccl => Some("if the job uses it: ".into()),
            None => unread.map(|place| format!("unless {place} sets {variable}, it ")),
        };
        // `rewrite` corrects whatever that may be, but not through DEVX.
        let is_moot = finding.status == Status::Pass
            && finding.kind == kinds::NCCL_CLASS
            && self.policy.mode != Mode::Fill;
        if !is_moot && let Some(lead) = lead {
            finding.status = Status::Unknown;
            finding.message.insert_str(0, &lead);
        }
        if *needs_passing_on && variable.starts_with("NCCL_") {
            return finding.fix(format!("give mpirun `-x {variable}={}`", self.policy.roce.tos()));
        }
        finding
    }

    fn torchrun_nodes(&self) -> Option<u32> {
        let text = self.container.to_string();
        let mut words = text.split_once("--nnodes")?.1.split(['=', ' ', '"', ',', ':', '\\']);
        words.find(|word| !word.is_empty())?.parse().ok()
    }

    fn sets(&self, prefix: &str) -> bool {
        self.environment.variables.keys().any(|name| name.starts_with(prefix))
    }

    fn has_gpu(&self) -> bool {
        pods::devices(self.container).any(is_gpu)
    }

    fn may_have_nccl(&self) -> bool {
        self.has_gpu() || self.sets("NCCL_")
    }

    /// By the names that sites give theirs, such as `rdma/hca_shared` and `nvidia.com/mlnxnics`. A
    /// plain virtual function is mostly for DPDK.
    fn has_rdma_resource(&self) -> bool {
        let is_rdmas = |word: &str| {
            word.contains("rdma")
                || ["roce", "hca", "mlnx", "mlx"].iter().any(|start| word.starts_with(start))
                || word.starts_with("sriov") && self.may_have_nccl()
        };
        pods::devices(self.container).flat_map(|name| name.split(['/', '_', '-'])).any(is_rdmas)
    }

    fn is_privileged(&self) -> bool {
        self.container["securityContext"]["privileged"] == true
    }

    fn device(&self) -> Finding {
        let spec = &self.pod.template["spec"];
        // A device plugin's resource can have any name, and a claim or a network can bring one.
        let has_network = has_second_network(self.pod);
        let mounts_devices = items(&spec["volumes"]).any(|volume| {
            volume["hostPath"]["path"]
                .as_str()
                .is_some_and(|path| path.starts_with("/dev/infiniband"))
        });
        let is_plain = self.has_rdma_resource() || self.is_privileged() || mounts_devices;
        let is_possible = has_network || pods::devices(self.container).any(|name| !is_gpu(name));
        let (status, message) = if !is_plain && !is_possible {
            (Status::Warn, "it asks for no RDMA device, so NCCL falls back to TCP")
        } else if !has_network && spec["hostNetwork"] != true {
            (Status::Warn, "it is on no network but the pods' own, where RoCE has no address")
        } else if !is_plain {
            (
                Status::Unknown,
                "it is not shown whether its network or resources bring an RDMA device",
            )
        } else {
            (Status::Pass, "it has an RDMA device, and a network for it")
        };
        self.finding(kinds::POD_RDMA, status, message).fix(format!(
            "put your device plugin's RDMA resource under resources.limits, and set the annotation \
             {NETWORKS} or hostNetwork"
        ))
    }

    fn locked_memory(&self) -> Finding {
        let added = items(&self.container["securityContext"]["capabilities"]["add"]);
        let mut added = added.filter_map(Value::as_str);
        let (status, message) = match self.is_privileged()
            || added.any(|name| name.ends_with("IPC_LOCK") || name == "ALL")
        {
            true => (Status::Pass, "it has the capability IPC_LOCK"),
            false => (
                Status::Warn,
                "without IPC_LOCK it may lock only what its runtime allows, which is often 8 MiB",
            ),
        };
        self.finding(kinds::LOCKED_MEMORY, status, message)
            .fix("add IPC_LOCK to securityContext.capabilities.add")
    }
}

fn has_second_network(pod: &PodTemplate<'_>) -> bool {
    pod.template["metadata"]["annotations"][NETWORKS].is_string()
        || pod.template["spec"]["resourceClaims"].is_array()
}

fn is_gpu(resource: &str) -> bool {
    resource.contains("/gpu") || resource.contains("/mig-")
}
