//! Rules by tenant: what they match, and what Slurm's hook does. The kernel's side is in the system
//! and guest tests.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;

use roce_enforce::datapath::rdma::ClassNotice;
use roce_linux::Root;
use roce_linux::host::jobs::Jobs;
use roce_model::host::{CgroupPlace, Pod, Scheduler, SlurmJob, Tenant};
use roce_model::policy::{Holds, Mode, Policy};

use crate::support::jobs::slurm_hook;
use crate::support::*;

const JOB: &str = "/system.slice/slurmstepd.scope/job_812/step_0/user/task_3";
const UID: &str = "1b2c3d4e-0000-4000-8000-123456789abc";
const RULES: &str =
    "[[rule]]\npartition = 'train'\ndscp = 34\n[[rule]]\npartition = 'serve'\ndscp = 18\n";

#[test]
fn only_places_that_root_makes_hold_jobs() {
    let job = |scheduler, key: &str| CgroupPlace::Job { scheduler, key: key.into() };
    let (slurm, pod) = (|key| job(Scheduler::Slurm, key), job(Scheduler::Kubernetes, UID));
    let escaped = UID.replace('-', "_");
    let kind = "/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-besteffort.slice";
    for (path, place) in [
        (JOB.into(), slurm("job_812")),
        ("/hpc.slice/n1_slurmstepd.scope/s5K1KKYAYG5D00/step_0".into(), slurm("s5K1KKYAYG5D00")),
        ("/system.slice/slurmstepd.scope/system".into(), CgroupPlace::Elsewhere),
        ("/system.slice/slurmstepd.scope/slurmd".into(), CgroupPlace::Elsewhere),
        (format!("/kubepods/pod{UID}"), pod.clone()),
        (format!("/kubepods.slice/kubepods-pod{escaped}.slice/crio-1.scope"), pod.clone()),
        (format!("{kind}/kubelet-kubepods-besteffort-pod{escaped}.slice"), pod.clone()),
        (format!("/system.slice/kubepods-pod{escaped}.slice:cri-containerd:1"), pod.clone()),
        (kind.into(), CgroupPlace::Home(Scheduler::Kubernetes)),
        (format!("/kubepods/burstable/pod{UID}/a{JOB}"), pod),
        (format!("/user.slice/user-1000.slice/user@1000.service{JOB}"), CgroupPlace::Elsewhere),
        (format!("/user.slice/user-1000.slice/kubepods/pod{UID}"), CgroupPlace::Elsewhere),
    ] {
        assert_eq!(CgroupPlace::of(&path), place, "{path}");
    }
}

#[test]
fn a_rule_matches_what_is_known_and_doubts_the_rest() {
    use Holds::*;
    let name = |text: &str| Some(text.to_owned());
    let job = Tenant::Slurm(SlurmJob {
        id: Some(812),
        partition: name("Train-a"),
        qos: None,
        account: name(""),
    });
    let labels = BTreeMap::from([("tier".to_owned(), "gold".to_owned())]);
    let pod = |labels| Tenant::Pod(Pod { name: None, namespace: name("ml"), labels });
    for (keys, tenant, holds) in [
        ("partition = ['x', 'Train-*']", &job, Always),
        ("partition = 'train-a'", &job, Never),
        ("partition = 'Train-a'\nqos = 'high'", &job, Maybe),
        ("partition = 'other'\nqos = 'high'", &job, Never),
        ("account = '*'", &job, Never),
        ("namespace = '*'", &job, Never),
        ("partition = '*'", &Tenant::Nobody, Never),
        ("partition = '*'", &Tenant::Unknown, Maybe),
        ("cgroup = '/system.slice/*/job_81*'", &job, Always),
        ("cgroup = '/system.slice/*/job_81'", &job, Never),
        ("cgroup = '/*/job_812'", &job, Never),
        ("cgroup = '/user.slice'\npartition = 'Train-a'", &job, Never),
        ("namespace = 'ML'", &pod(None), Always),
        ("label = 'tier=gold'", &pod(None), Maybe),
        ("label = ['a=b', 'tier = *']", &pod(Some(labels.clone())), Always),
        ("label = 'tier=gol'", &pod(Some(labels.clone())), Never),
    ] {
        let policy = Policy::parse(&format!("[[rule]]\n{keys}\ndscp = 1"), "p").unwrap();
        assert_eq!(policy.rules[0].admits(Some(JOB), tenant), holds, "{keys}");
    }
}

#[test]
fn a_rule_that_could_never_match_is_refused() {
    for (keys, words) in [
        ("partition = 'a'\nnamespace = 'b'", "write a rule for each"),
        ("partition = 'a,b'", "write a list"),
        ("qos = ''", "an empty name"),
        ("qos = 'a'\ndscp = 2\n[host]\nforce_class = true\n[[rule]]", "all jobs in one class"),
        ("partition = '!debug'", "cannot be negated"),
        ("namespace = 'a b'", "only letters"),
        ("label = 'tier'", "key=value"),
        ("label = 'tier!=gold'", "key=value"),
        ("label = 'a=b,c=d'", "any one"),
        ("label = { tier = 'gold' }", "key=value"),
        ("account = 'a'\ndirection = 'ingress'", "on its way out"),
        ("namespace = 'a'\nprotocol = 'cnp'", "sends CNPs by itself"),
        ("cgroup = '/a/**/b'", "one `*` for each level"),
        ("partitions = 'a'", "did you mean `partition`"),
    ] {
        let error = Policy::parse(&format!("[[rule]]\n{keys}\ndscp = 1"), "p").unwrap_err();
        assert!(error.to_string().contains(words), "{keys}: {error}");
    }
}

/// A node on which `squeue` prints `listed`, and fails without that.
struct Node(Dir);

impl Node {
    fn new(mode: Mode, rules: &str, listed: Option<&str>) -> Self {
        let node = Self(Dir::new());
        let policy = Policy::parse(rules, "p").unwrap();
        ClassNotice::new(&policy, mode, &node.root()).write(1, &node.root()).unwrap();
        node.0.write("proc/self/cgroup", format!("0::{JOB}\n"));
        node.0.write("etc/rocemark/policy.toml", format!("[host]\npfc = [2, 3, 4]\n{rules}"));
        let answer = listed.map_or("exit 1".into(), |listed| format!("echo '{listed}'"));
        let squeue = node.0.write("bin/squeue", format!("#!/bin/sh\n: > \"$0.ran\"\n{answer}\n"));
        std::fs::set_permissions(squeue, std::fs::Permissions::from_mode(0o755)).unwrap();
        node
    }

    fn root(&self) -> Root {
        Root::new(self.0.path("").as_ref()).unwrap()
    }

    /// Each word of `changes` sets a variable, or without a value removes it.
    fn run(&self, context: &str, changes: &str) -> Ran {
        let mut hook = slurm_hook(context, 812, "train");
        hook.args(["--root", &self.0.path("")]);
        hook.env("PATH", format!("{}:{}", self.0.path("bin"), command::search_path()));
        for change in changes.split_whitespace() {
            match change.split_once('=') {
                Some((name, value)) => hook.env(name, value),
                None => hook.env_remove(change),
            };
        }
        Ran::of(&mut hook).ok()
    }

    fn noted(&self, cgroup: &str) -> Value {
        json!(Jobs::new(&self.root()).tenant_of(cgroup))
    }

    fn has_asked(&self) -> bool {
        self.root().exists("bin/squeue.ran")
    }

    fn exports(&self, variables: &str) -> BTreeMap<String, u8> {
        let line = |line: &str| {
            let (name, value) = line.strip_prefix("export ").unwrap().split_once('=').unwrap();
            (name.into(), value.parse().unwrap())
        };
        self.run("prolog_task", variables).out.lines().map(line).collect()
    }

    /// Runs `rocemark` in the job.
    fn inside(&self, variables: &str, arguments: &str) -> Ran {
        Ran::of(&mut tool(&format!(
            "env {variables} rocemark --root {} {arguments}",
            self.0.path("")
        )))
    }
}

#[test]
fn the_prolog_asks_the_controller_only_for_what_is_not_signed() {
    const LISTED: &str = "813|normal|other|debug\n812|High|(null)|serve,train";
    let by_qos = "[[rule]]\nprotocol = 'tcp'\nqos = 'high'\ndscp = 8";
    let of_controller = json!({"partition": "serve", "qos": "high", "account": ""});
    for (rules, changes, asks, expected) in [
        (
            RULES,
            "",
            false,
            json!({"id": 812, "partition": "train", "qos": null, "account": "physics"}),
        ),
        (by_qos, "SLURM_JOB_QOS=low", false, json!({"partition": "train", "qos": "low"})),
        (by_qos, "", true, of_controller.clone()),
        (RULES, "SLURM_JOB_START_TIME", true, of_controller),
    ] {
        let node = Node::new(Mode::Rewrite, rules, Some(LISTED));
        node.run("prolog_slurmd", changes);
        assert_has(&node.noted(JOB), expected);
        assert_eq!(node.has_asked(), asks, "{rules} {changes}");
    }

    // A job that is requeued must not keep what was noted of its last run.
    let node = Node::new(Mode::Rewrite, RULES, None);
    node.run("prolog_slurmd", "");
    assert!(node.run("prolog_slurmd", "SLURM_JOB_START_TIME").err.contains("squeue"));
    assert_has(&node.noted(JOB), json!({"id": 812, "partition": null}));
    assert!(node.exports("").is_empty());
}

#[test]
fn the_epilog_removes_the_note_under_both_its_names() {
    let node = Node::new(Mode::Rewrite, RULES, None);
    let sluid = "SLURM_JOB_SLUID=s5K1KKYAYG5D00";
    node.run("prolog_slurmd", sluid);
    let by_sluid = node.noted("/system.slice/slurmstepd.scope/s5K1KKYAYG5D00/step_0");
    assert_has(&by_sluid, json!({"id": 812, "partition": "train"}));
    let mode = std::fs::metadata(node.0.path("run/rocemark/jobs/job_812")).unwrap().permissions();
    assert_eq!(mode.mode() & 0o777, 0o640);
    node.run("epilog_slurmd", sluid);
    assert!(node.root().list("run/rocemark/jobs").is_empty());
}

#[test]
fn notes_that_no_epilog_removes_are_bounded() {
    let node = Node::new(Mode::Rewrite, RULES, None);
    (1000..1000 + 8192)
        .for_each(|id| drop(node.0.write(&format!("run/rocemark/jobs/job_{id}"), "")));
    node.0.write(&format!("run/rocemark/jobs/{UID}"), "");
    node.run("prolog_slurmd", "");
    let left = node.root().list("run/rocemark/jobs");
    assert!(left.len() == 4096 + 2 && left.contains(&UID.into()), "{}", left.len());
}

#[test]
fn a_task_gets_the_variables_that_the_probe_would_make_good() {
    let set = |mode, rules: &str, variables| {
        let node = Node::new(mode, rules, None);
        node.run("prolog_slurmd", "");
        node.exports(variables)
    };
    let all = set(Mode::Rewrite, RULES, "SLURM_JOB_PARTITION=serve UCX_RC_TRAFFIC_CLASS=74");
    let names = "MC_IB_TC NCCL_IB_FIFO_TC NCCL_IB_TC NVSHMEM_IB_TRAFFIC_CLASS ROCEMARK_TENANT_TOS \
                 UCX_IB_TRAFFIC_CLASS UCX_RC_TRAFFIC_CLASS";
    assert_eq!(all, names.split(' ').map(|name| (name.into(), 138)).collect());

    let narrow = |dscp| format!("[[rule]]\ndst = '10.8.0.0/16'\ndscp = {dscp}\n{RULES}");
    for (mode, rules, variables, expected) in [
        (Mode::Observe, RULES.into(), "", None),
        (Mode::Rewrite, RULES.into(), "NCCL_IB_TC=74", Some(138)),
        (Mode::Fill, RULES.into(), "NCCL_IB_TC=74", None),
        (Mode::Fill, RULES.into(), "NCCL_IB_TC=0", Some(138)),
        // Submitted from within a job of the other partition.
        (Mode::Fill, RULES.into(), "NCCL_IB_TC=74 ROCEMARK_TENANT_TOS=74", Some(138)),
        (Mode::Rewrite, RULES.replace("train", "other"), "NCCL_IB_TC=138", Some(106)),
        (Mode::Rewrite, RULES.replace("34", "'keep'"), "", None),
        (Mode::Rewrite, format!("[[rule]]\nqos = 'high'\ndscp = 8\n{RULES}"), "", None),
        (Mode::Rewrite, narrow("10"), "", Some(138)),
        (Mode::Fill, narrow("10"), "", None),
        (Mode::Rewrite, narrow("'keep'"), "", None),
        (Mode::Rewrite, narrow("10\npartition = 'train'"), "", None),
        (Mode::Rewrite, narrow("10\npartition = 'serve'"), "", Some(138)),
    ] {
        let given = set(mode, &rules, variables).get("NCCL_IB_TC").copied();
        assert_eq!(given, expected, "{mode:?} {variables}\n{rules}");
    }
}

#[test]
fn a_job_that_gets_no_class_loses_that_of_the_job_which_submitted_it() {
    let node = Node::new(Mode::Rewrite, &RULES.replace("34", "'keep'"), None);
    node.run("prolog_slurmd", "");
    let inherited = "NCCL_IB_TC=74 MC_IB_TC=42 ROCEMARK_TENANT_TOS=74";
    let lines = node.run("prolog_task", inherited).out;
    assert_eq!(lines, "unset NCCL_IB_TC\nunset ROCEMARK_TENANT_TOS\n");
    node.0.write("proc/self/cgroup", "0::/\n");
    assert_eq!(node.run("prolog_task", inherited).out, "");
}

#[test]
fn exec_and_check_job_go_by_the_jobs_own_rule() {
    let node = Node::new(Mode::Observe, RULES, None);
    node.run("prolog_slurmd", "");
    let started = |variables| node.inside(variables, "exec -- printenv NCCL_IB_TC").ok().out;
    let verdict = |variables| {
        let records = node.inside(variables, "check job --format json").records();
        records.one(json!({"id": "nccl-class", "subject": "NCCL"}))["status"].clone()
    };
    assert_eq!([started(""), started("NCCL_IB_TC=74 ROCEMARK_TENANT_TOS=74")], ["138\n"; 2]);
    assert_eq!(["NCCL_IB_TC=138", "NCCL_IB_TC=106"].map(verdict), ["pass", "fail"]);

    // In a container, or on a login node.
    node.0.write("proc/self/cgroup", "0::/\n");
    assert_eq!([started(""), started("ROCEMARK_TENANT_TOS=74")], ["106\n", "74\n"]);
    assert_eq!(["NCCL_IB_TC=138", "NCCL_IB_TC=106"].map(verdict), ["unknown"; 2]);
    assert_eq!(verdict("NCCL_IB_TC=74 ROCEMARK_TENANT_TOS=74"), "pass");
}

#[test]
fn exec_follows_each_kind_of_rule() {
    let by_cgroup = "[[rule]]\ncgroup = '/system.slice/save@*'\ndscp = 34";
    let both = "NCCL_IB_TC=106 NCCL_IB_FIFO_TC=106";
    for (rules, cgroup, variables, expected) in [
        (RULES, JOB, both, "138\n138\n"),
        (&RULES.replace("34", "'keep'"), JOB, "NCCL_IB_TC=162", "162\n162\n"),
        (by_cgroup, "/system.slice/save@1.service", "", "138\n138\n"),
    ] {
        let node = Node::new(Mode::Rewrite, rules, None);
        node.run("prolog_slurmd", "");
        node.0.write("proc/self/cgroup", format!("0::{cgroup}\n"));
        let started = node.inside(variables, "exec -- printenv NCCL_IB_TC NCCL_IB_FIFO_TC");
        assert_eq!(started.ok().out, expected, "{rules}");
    }
}

#[test]
fn the_rendered_variables_leave_a_job_its_class() {
    let node = Node::new(Mode::Rewrite, RULES, None);
    let file = node.0.write("env", node.inside("", "render env").ok().out);
    let after = |before| sh(&format!("{before}; . {file}; echo $NCCL_IB_TC"));
    assert_eq!([after(":"), after("ROCEMARK_TENANT_TOS=138")], ["106\n", "138\n"]);
}

#[test]
fn a_device_wide_class_beats_every_tenants() {
    let tree = hosts::Tree::new("ens1");
    tree.0.write("sys/class/infiniband/mlx5_0/tc/1/traffic_class", "Global tclass=106\n");
    tree.run("check host").assert_finding("forced-class", "pass", &[]);
    tree.0.write("etc/rocemark/policy.toml", RULES);
    tree.run("check host").assert_finding("forced-class", "fail", &["rule 1", "echo -1"]);
    tree.0.write("proc/self/cgroup", format!("0::{JOB}\n"));
    Ran::of(slurm_hook("prolog_slurmd", 812, "train").args(["--root", &tree.root()])).ok();
    tree.run("check job").assert_finding("nccl-class", "fail", &["write -1"]);
}

#[test]
fn the_shipped_hook_never_fails() {
    let dir = Dir::new();
    for context in ["prolog_slurmd", "epilog_slurmd", "something_else"] {
        let mut hook = tool(&project("deploy/slurm/slurm-hook").display().to_string());
        hook.current_dir(dir.path(""))
            .env("SLURM_SCRIPT_CONTEXT", context)
            .env("SLURM_JOB_ID", "none");
        let ran = Ran::of(&mut hook).ok();
        assert!(ran.out.is_empty() && ran.err.contains("error"), "{}", ran.err);
    }
}
