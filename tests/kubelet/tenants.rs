//! Pods of several namespaces at once, judged on the wire.

use rustix::process::Signal;

use crate::agent::Agent;
use crate::job::{Job, Spec};
use crate::node::{Node, containerd_log, eventually};
use crate::support::*;
use crate::{fabric, timing};

const GOLD: u8 = 40;
const TRAIN: u8 = 34;
const SERVE: u8 = 18;
const BY_LABEL: &str = "[[rule]]\nname = 'gold'\nlabel = 'tier=gold'\ndscp = 40\n";
const BY_NAMESPACE: &str = "[[rule]]\nname = 'train'\nnamespace = 'train'\ndscp = 34\n\
    [[rule]]\nname = 'serve'\nnamespace = 'serve'\ndscp = 18\n";
const CLAIMS: &[(&str, &str)] = &[("NCCL_IB_TC", "138"), ("POD_NAMESPACE", "train")];

fn policy(rules: &[&str]) -> String {
    format!("mode = 'rewrite'\n{}", rules.concat())
}

fn train(name: &'static str) -> Spec {
    Spec { namespace: "train", name, ..Spec::default() }
}

/// Its manifest asks for the other tenant's class.
fn serve(name: &'static str) -> Spec {
    Spec { namespace: "serve", name, variables: CLAIMS, ..Spec::default() }
}

fn gold(name: &'static str) -> Spec {
    Spec { labels: json!({"tier": "gold"}), ..train(name) }
}

/// Each rank has a queue pair for each direction.
#[track_caller]
fn assert_lists(listed: &Records, namespace: &str, pod: &str, rank: u32, dscp: u8) {
    // The kubelet adds the node's name to a static pod's.
    let name = format!("{pod}-node");
    let pattern = json!({"namespace": namespace, "pod_name": name, "rank": rank, "dscp": dscp});
    assert_eq!(listed.all(pattern.clone()).len(), 2, "{pattern} in {}", json!(listed.0));
}

#[track_caller]
fn assert_all_were_known(agent: &Agent) {
    let records = agent.records("status");
    let tenants = &records.one(json!({"type": "status"}))["tenants"];
    assert_eq!(tenants["unidentified"]["requests"], 0, "{tenants}");
    assert_eq!(records.faults(), [""; 0], "{}", json!(records.0));
}

fn notes() -> Vec<String> {
    files_in("/run/rocemark/jobs".as_ref())
}

#[test]
fn shared_devices_give_each_tenant_its_class() {
    fabric::set_up();
    let node = Node::start();
    let agent = Agent::start(&node, &policy(&[BY_LABEL, BY_NAMESPACE]), "--set rdma=true,nri=true");
    agent.wait_for_log("connected to the runtime", 1);
    let own_note = notes();
    assert_eq!(own_note.len(), 1);

    let insistent = Spec { exported: "NCCL_IB_TC=138", ..serve("chat") };
    let mut jobs =
        [train("llm"), insistent, gold("urgent")].map(|spec| timing::create(&node, spec));
    assert_eq!(jobs.each_mut().map(Job::classes), [[TRAIN], [SERVE], [GOLD]]);
    let given = jobs.each_ref().map(|job| job.variable("NCCL_IB_TC").unwrap());
    assert_eq!(given, ["138", "74", "162"]);
    for listed in [agent.records("qps --once"), Records::of("qps --once")] {
        assert_lists(&listed, "train", "llm", 0, TRAIN);
        assert_lists(&listed, "serve", "chat", 1, SERVE);
        assert_lists(&listed, "train", "urgent", 0, GOLD);
        assert_eq!(listed.all(json!({"id": "mismarked", "status": "fail"})), [&Value::Null; 0]);
    }
    assert_all_were_known(&agent);

    jobs.into_iter().for_each(|job| job.delete(&node));
    eventually("the notes to go", || notes() == own_note);
    assert!(!agent.log().contains("warning: NRI"), "{}", agent.log());
}

#[test]
fn devices_in_pods_give_each_tenant_its_class_without_nri() {
    sh("test -e /exchange/script; modprobe -a veth bridge rdma_rxe rdma_ucm
        rdma system set netns exclusive; ip link add fabric up type bridge");
    let node = Node::start();
    let agent = Agent::start(&node, &policy(&[BY_NAMESPACE]), "--set rdma=true");
    let mut jobs = [train("llm"), serve("chat")]
        .map(|spec| timing::create(&node, Spec { is_exclusive: true, ..spec }));
    assert_eq!(jobs.each_mut().map(Job::classes), [[TRAIN], [SERVE]]);
    assert_eq!(sh("ls /sys/class/infiniband"), "");
    assert_eq!(jobs[0].variable("NCCL_IB_TC"), None);
    let listed = agent.records("qps --once");
    assert_lists(&listed, "train", "llm-0", 0, TRAIN);
    assert_lists(&listed, "serve", "chat-1", 1, SERVE);
    assert_all_were_known(&agent);

    // The agent must keep neither a pod's namespace nor its device alive.
    jobs.into_iter().for_each(|job| job.delete(&node));
    eventually("the pods' interfaces to go", || sh("ip link show master fabric").is_empty());
}

#[test]
fn under_lockdown_the_variables_give_each_tenant_its_class() {
    fabric::set_up();
    let node = Node::start();
    sh("echo integrity > /sys/kernel/security/lockdown");
    let agent = Agent::start(&node, &policy(&[BY_NAMESPACE]), "--set rdma=true,nri=true");
    agent.wait_for_log("connected to the runtime", 1);
    let insistent = Spec { exported: "NCCL_IB_TC=138 NCCL_IB_FIFO_TC=138", ..serve("rogue") };
    let mut jobs = [train("llm"), serve("chat"), insistent].map(|spec| Job::create(&node, spec));
    // Nothing can stop the last, and it is reported.
    assert_eq!(jobs.each_mut().map(Job::classes), [[TRAIN], [SERVE], [TRAIN]]);
    let listed = agent.records("qps --once");
    assert_lists(&listed, "serve", "chat", 0, SERVE);
    assert_lists(&listed, "serve", "rogue", 0, TRAIN);
    listed.assert_finding("mismarked", "fail", &["DSCP 34"]);
}

#[test]
fn pods_start_whatever_becomes_of_the_agent() {
    fabric::set_up();
    let mut node = Node::start();
    let agent = Agent::start(&node, &policy(&[BY_LABEL, BY_NAMESPACE]), "--set rdma=true,nri=true");
    agent.wait_for_log("connected to the runtime", 1);
    let mut known = Job::create(&node, gold("known"));
    assert_eq!(known.classes(), [GOLD]);

    // Its liveness probe gives it 40 s at least, and a restart would connect as well.
    agent.signal(Signal::STOP);
    let mut unknown = Job::create(&node, train("unknown"));
    assert_eq!(unknown.classes(), [0]);
    assert!(containerd_log().contains("closing plugin 99-rocemark"));
    agent.signal(Signal::CONT);
    agent.wait_for_log("connected to the runtime", 2);

    node.restart_containerd();
    agent.wait_for_log("connected to the runtime", 3);

    agent.signal(Signal::KILL);
    Job::create(&node, serve("meanwhile")).wait_until_connected();
    agent.wait_for_log("connected to the runtime", 4);
    assert_eq!(known.classes(), [GOLD]);
    assert_eq!(Job::create(&node, gold("later")).classes(), [GOLD]);
}
