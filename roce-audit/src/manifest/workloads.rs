//! The class that a workload's pods will get, and what they lack for RoCE.

use roce_model::host::Tenant;
use roce_model::job::Job;
use roce_model::policy::{Holds, Mode, Policy, Rule};
use roce_model::{Finding, Kind, Status};
use serde_json::Value;

use super::pods::{self, Environment, PodTemplate};
use super::{items, name};
use crate::job::{Correction, predict};
use crate::kinds;

const NETWORKS: &str = "k8s.v1.cni.cncf.io/networks";

/// It is empty for a workload that shows no sign of RDMA, unless a rule may be for it.
pub fn check(workload: &Value, policy: &Policy) -> Vec<Finding> {
    let mut findings = Vec::new();
    for pod in pods::templates(workload) {
        let kind = workload["kind"].as_str().unwrap_or_default();
        let role = pod.role.map(|role| format!(", {role}")).unwrap_or_default();
        let subject = format!("{kind} {}{role}", name(workload));
        findings.extend(Check { pod, subject, policy }.findings());
    }
    findings
}

struct Check<'a> {
    pod: PodTemplate<'a>,
    subject: String,
    policy: &'a Policy,
}

impl Check<'_> {
    fn findings(&self) -> Vec<Finding> {
        let labels = self.policy.rules.iter().flat_map(|rule| &rule.tenant.label);
        let tenant = Tenant::Pod(self.pod.identity(labels.map(|label| label.key.as_str())));
        let reached = self.policy.rules_reached(None, &tenant);
        // One by the cgroup of a service or of Slurm is for no pod.
        let may_be_pods = |rule: &Rule| {
            rule.cgroup
                .as_ref()
                .is_none_or(|path| path.contains("kubepods") || path.starts_with("/*"))
        };
        let mut rules: Vec<(&Rule, Holds)> =
            reached.into_iter().map(|(at, holds)| (&self.policy.rules[at], holds)).collect();
        rules.retain(|(rule, _)| may_be_pods(rule));

        let mut findings = Vec::new();
        if self.policy.has_tenants() {
            findings.extend(self.rules(&rules, &tenant));
        }
        let environment = self.pod.environment();
        let has_variables = environment.variables.keys().any(|name| name.starts_with("NCCL_IB_"));
        let has_gpu = pods::devices(self.pod.container()).any(is_gpu);
        if has_variables || self.has_rdma_resource() || has_gpu && self.pod.has_peers() {
            rules.retain(|(rule, _)| rule.can_match_roce());
            let classes = self.classes(&environment, &rules);
            let is_over_tcp = |finding: &Finding| {
                finding.kind == kinds::NCCL_TRANSPORT && finding.status == Status::Warn
            };
            if !classes.iter().any(is_over_tcp) {
                findings.extend([self.device(), self.locked_memory()]);
            }
            findings.extend(classes);
        }
        findings
    }

    fn finding(&self, kind: &'static Kind, status: Status, message: impl Into<String>) -> Finding {
        Finding::new(kind, status, &self.subject, message.into())
    }

    fn rules(&self, rules: &[(&Rule, Holds)], tenant: &Tenant) -> Vec<Finding> {
        let gives = match self.policy.mode {
            Mode::Observe => "would give it, were the mode not observe,",
            Mode::Fill => "gives its RoCE, where that asks for no class,",
            Mode::Rewrite | Mode::Drop => "gives it",
        };
        let describe = |rule: &Rule| {
            let effect = rule
                .dscp
                .map_or("leaves its class alone".into(), |dscp| format!("{gives} DSCP {dscp}"));
            let part = match (rule.is_narrow(), rule.can_match_roce()) {
                (true, _) => " for some of its traffic",
                (false, false) => " for TCP",
                (false, true) => "",
            };
            format!("the rule {:?} {effect}{part}", rule.name)
        };
        let of_rule = |&(rule, holds): &(&Rule, Holds)| {
            if holds == Holds::Always {
                return self.finding(kinds::POD_CLASS, Status::Pass, describe(rule));
            }
            let message = format!("if it matches, {}", describe(rule));
            let finding = self.finding(kinds::POD_CLASS, Status::Unknown, message);
            if !rule.tenant.namespace.is_empty()
                && tenant.pod().is_some_and(|pod| pod.namespace.is_none())
            {
                finding.cause("the manifest has no namespace").fix("set metadata.namespace")
            } else {
                finding
                    .cause("the rule asks for a cgroup, or for a label that a controller may add")
            }
        };
        let by_tenant = rules.iter().filter(|(rule, _)| rule.is_by_tenant());
        let mut findings: Vec<Finding> = by_tenant.map(of_rule).collect();
        if findings.is_empty() {
            let message =
                match rules.iter().find(|(rule, _)| rule.can_match_roce() && !rule.is_narrow()) {
                    Some((rule, _)) => describe(rule),
                    None => format!("[roce] {gives} DSCP {}", self.policy.roce.dscp),
                };
            findings.push(self.finding(
                kinds::POD_CLASS,
                Status::Pass,
                format!("no rule by tenant is for it: {message}"),
            ));
        }
        findings
    }

    /// Judges its variables under the policy that is left for this pod.
    fn classes(&self, environment: &Environment, rules: &[(&Rule, Holds)]) -> Vec<Finding> {
        let mut policy = self.policy.clone();
        policy.rules.clear();
        let mut is_settled = true;
        for &(rule, holds) in rules {
            match rule.dscp {
                _ if rule.is_narrow() => policy.rules.push(rule.clone()),
                Some(dscp) if holds == Holds::Always => {
                    (policy.roce.dscp, policy.roce.cnp_dscp) = (dscp, dscp);
                    policy.roce.allow.clear();
                }
                _ => is_settled = false,
            }
        }
        let correction = (policy.mode != Mode::Observe)
            .then(|| Correction::new(&Policy { rules: Vec::new(), ..policy.clone() }, policy.mode));
        let shown = environment
            .variables
            .iter()
            .filter_map(|(name, value)| Some((name.clone(), value.clone()?)));
        let job = Job::of_environment(shown);
        let mut findings = Vec::new();
        for (variable, mut finding) in predict(&job, correction.as_ref(), &policy) {
            if variable.is_some() && !is_settled {
                continue;
            }
            let unseen = variable.and_then(|variable| match environment.variables.get(&variable) {
                Some(Some(_)) => None,
                Some(None) => {
                    Some(format!("{variable} reaches the ranks with a value that is not shown"))
                }
                None => environment.unread.map(|place| format!("{place} sets {variable}")),
            });
            // `rewrite` corrects whatever that may be.
            let is_moot = finding.status == Status::Pass && policy.mode != Mode::Fill;
            if let Some(unseen) = unseen.filter(|_| !is_moot) {
                finding.status = Status::Unknown;
                finding.message.insert_str(0, &format!("unless {unseen}, it "));
            }
            finding.subject = format!("{}: {}", self.subject, finding.subject);
            findings.push(finding);
        }
        findings
    }

    fn has_rdma_resource(&self) -> bool {
        let words = ["rdma", "roce", "hca", "mlnx", "sriov"];
        pods::devices(self.pod.container()).any(|name| words.iter().any(|word| name.contains(word)))
    }

    fn is_privileged(&self) -> bool {
        self.pod.container()["securityContext"]["privileged"] == true
    }

    fn device(&self) -> Finding {
        let spec = &self.pod.template["spec"];
        // A device plugin's resource can have any name, and a claim or a network can bring one.
        let has_network = self.pod.template["metadata"]["annotations"][NETWORKS].is_string()
            || spec["resourceClaims"].is_array();
        let mounts_devices = items(&spec["volumes"]).any(|volume| {
            volume["hostPath"]["path"]
                .as_str()
                .is_some_and(|path| path.starts_with("/dev/infiniband"))
        });
        let is_plain = self.has_rdma_resource() || self.is_privileged() || mounts_devices;
        let is_possible =
            has_network || pods::devices(self.pod.container()).any(|name| !is_gpu(name));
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
        let added = items(&self.pod.container()["securityContext"]["capabilities"]["add"]);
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

fn is_gpu(resource: &str) -> bool {
    resource.contains("/gpu") || resource.contains("/mig-")
}
