//! Which class `exec` gives a job. The real verbs kprobe is in the guest's tests.

use roce_enforce::datapath::rdma::ClassNotice;
use roce_linux::Root;
use roce_model::policy::{Mode, Policy};

use crate::support::*;

const SHOWN: &str = "NCCL_IB_TC NCCL_IB_FIFO_TC UCX_IB_TRAFFIC_CLASS ROCEMARK_TOS";

fn exec(root: &Dir, environment: &str, options: &str) -> Ran {
    let line = format!(
        "env {environment} rocemark exec --root {} {options} -- printenv {SHOWN}",
        root.path("")
    );
    let ran = Ran::of(&mut tool(&line));
    Ran { out: ran.out.trim().replace('\n', " "), ..ran }
}

#[test]
fn a_class_that_the_user_set_stays_if_the_policy_allows_it() {
    let root = Dir::new();
    let policy = format!("--policy {}", root.write("policy.toml", "[roce]\nallow = [40]"));
    for (environment, classes, is_told) in [
        ("", "106 106 106 106", false),
        ("NCCL_IB_TC=162", "162 162 162 162", false),
        ("NCCL_IB_TC=0xa2", "162 162 162 162", false),
        ("UCX_IB_TRAFFIC_CLASS=160", "160 160 160 160", false),
        ("NCCL_IB_TC=104 UCX_IB_TRAFFIC_CLASS=162", "106 106 162 106", false),
        ("NCCL_IB_TC=42", "106 106 106 106", true),
        ("NCCL_IB_TC=-1", "106 106 106 106", false),
    ] {
        let ran = exec(&root, environment, &policy).ok();
        assert_eq!(
            (&*ran.out, ran.err.contains("does not allow")),
            (classes, is_told),
            "{environment}"
        );
    }
    assert_eq!(exec(&root, "NCCL_IB_TC=162", &format!("{policy} --dscp 10")).out, "42 42 42 42");
    let by_rule =
        root.write("rule.toml", "[[rule]]\nprotocol = 'roce'\ndst = '10.0.0.0/8'\ndscp = 40");
    assert_eq!(
        exec(&root, "NCCL_IB_TC=162", &format!("--policy {by_rule}")).out,
        "162 162 162 162"
    );
    root.write("etc/nccl.conf", "NCCL_IB_TC=162\n");
    assert_eq!(exec(&root, "", &policy).out, "162 162 162 162");
}

#[test]
fn no_job_starts_in_a_class_that_the_verbs_probe_would_undo() {
    let rule = |keys: &str| format!("[[rule]]\nname = 'tenant'\nprotocol = 'roce'\n{keys}\n");
    for (mode, policy, environment, options, starts) in [
        (Mode::Rewrite, String::new(), "", "--dscp 10", false),
        (Mode::Drop, String::new(), "NCCL_IB_FIFO_TC=184", "", false),
        (Mode::Rewrite, String::new(), "NCCL_IB_FIFO_TC=192", "--dscp 26", true),
        (Mode::Rewrite, "[roce]\nallow = [10]".into(), "", "--dscp 10", true),
        (Mode::Rewrite, "[roce]\ndscp = 24".into(), "", "", true),
        (Mode::Rewrite, "[roce]\ndscp = 24".into(), "", "--policy /dev/null", false),
        (Mode::Fill, String::new(), "", "--dscp 10", true),
        (Mode::Fill, String::new(), "", "--dscp 0", false),
        (Mode::Rewrite, rule("cgroup = '/jobs'\ndscp = 10"), "", "--dscp 10", true),
        (Mode::Rewrite, rule("cgroup = '/jobs'\ndscp = 10"), "", "--dscp 26", false),
        (Mode::Rewrite, rule("cgroup = '/jobs'\ndscp = 10"), "NCCL_IB_TC=106", "", true),
        (Mode::Rewrite, rule("cgroup = '/others'\ndscp = 10"), "", "--dscp 10", false),
        (Mode::Rewrite, rule("dst = '10.8.0.0/16'\ndscp = 10"), "", "--dscp 10", true),
        (Mode::Rewrite, rule("dst = '10.8.0.0/16'\ndscp = 10"), "", "--dscp 26", true),
        (Mode::Rewrite, rule("dst = '10.8.0.0/16'\ndscp = 10"), "", "--dscp 18", false),
    ] {
        let dir = Dir::new();
        dir.write("proc/self/cgroup", "0::/jobs/7\n");
        let root = Root::new(dir.path("").as_ref()).unwrap();
        ClassNotice::new(&Policy::parse(&policy, "policy").unwrap(), mode, &root)
            .write(1, &root)
            .unwrap();
        let ran = exec(&dir, environment, options);
        if starts {
            assert_eq!(ran.ok().err, "");
        } else {
            assert_eq!(ran.out, "", "{policy} {options}");
            ran.refused(&["verbs kprobe would turn", "allow"]);
            // A container cannot tell whether a rule is for its cgroup.
            dir.write("proc/self/cgroup", "0::/\n");
            exec(&dir, environment, options).exits(if policy.contains("cgroup") { 0 } else { 2 });
        }
        let notice = dir.read("run/rocemark/classes-1");
        assert!(!notice.contains("tenant") && !notice.contains("10.8"), "{notice}");
    }
}
