//! Whose a queue pair is, from a made-up /proc, and its class from a model of mlx5's firmware.

use roce_enforce::counter_sets::QpSelection;
use roce_linux::Root;
use roce_model::host::QueuePair;
use roce_model::policy::Policy;
use roce_model::{Finding, Window};
use rocemark::output::JobRecord;
use rocemark::sources::nic::{NicScope, Sampler};

use crate::support::connectx::record;
use crate::support::hosts::Tree;
use crate::support::nldev::{Model, ModelKernel};
use crate::support::*;

const POD: &str =
    "0::/kubepods.slice/kubepods-pod1b2c3d4e_0000_4000_8000_123456789abc.slice/x.scope";
const TASK: &str = "0::/system.slice/n1_slurmstepd.scope/job_812/step_0/user/task_3";

/// The model's queue pairs are made by threads 4120 and 4121. Both are of process 4000.
fn with_process(cgroup: &str, environment: &str, library: &str) -> Tree {
    let tree = Tree::new("ens1");
    tree.plug("0000:1a:00.0", "ens1", Some("mlx5_0"));
    tree.0.write("proc/sys/kernel/hostname", "gpu17\n");
    tree.0.write("proc/4000/comm", "python3\n");
    for thread in [4120, 4121] {
        let write = |name, text: &str| tree.0.write(&format!("proc/{thread}/{name}"), text);
        write("status", "Name:\tNCCL Service 0\nTgid:\t4000\n");
        write("comm", "NCCL Service 0\n");
        write("cgroup", cgroup);
        write("environ", &environment.replace(' ', "\0"));
        write("maps", &format!("1-2 r-xp 0 8:1 5   /opt/lib/{library}\n3-4 rw-p 0 0:0 0\n"));
    }
    tree
}

fn sampler(tree: &Tree, model: Model) -> (ModelKernel, Sampler) {
    let (kernel, rdma) = ModelKernel::new(Model { devices: 1, ..model });
    let qp_counters = Some(QpSelection { most: Some(3), pid: Some(4000) });
    let scope = NicScope { queue_pairs: true, qp_counters, ..NicScope::default() };
    (kernel, Sampler::new(Root::new(tree.root().as_ref()).unwrap(), scope).with_rdma(rdma))
}

fn listed(tree: &Tree, context_dscp: Option<u8>) -> Vec<QueuePair> {
    let (_, mut sampler) =
        sampler(tree, Model { queue_pairs_each: 4, context_dscp, ..Model::default() });
    sampler.sample().queue_pairs.unwrap().to_vec()
}

fn findings(queue_pairs: &[QueuePair], policy: &str) -> Vec<Finding> {
    let window = Window { queue_pairs: queue_pairs.iter().collect(), ..Window::default() };
    roce_diagnose::findings(&window, &Policy::parse(policy, "test").unwrap())
}

#[test]
fn job_rank_and_pod_come_from_the_cgroup_and_named_keys() {
    let cases = [
        (TASK, "SLURM_JOB_ID=5 SLURM_PROCID=3", json!({"job": "812", "rank": 3})),
        (TASK, "SLURM_PROCID=3 RANK=27 LOCAL_RANK=1", json!({"rank": 27})),
        (TASK, "LOCAL_RANK=1 MY_RANK=2", json!({"rank": null})),
        (TASK, "RANK=first SLURM_PROCID=3", json!({"rank": null})),
        ("0::/", "OMPI_COMM_WORLD_RANK=9 RANK=", json!({"job": null, "rank": 9})),
        ("4:memory:/slurm/uid_1000/job_77/step_2/task_0\n0::/", "", json!({"job": "77"})),
        (
            "0::/system.slice/slurmstepd.scope/s5K1KKYAYG5D00/step_0",
            "SLURM_JOB_ID=6",
            json!({"job": "6"}),
        ),
        (
            "0::/system.slice/slurmstepd.scope/job_4/step_batch",
            "SLURM_PROCID=0",
            json!({"rank": null}),
        ),
        ("0::/cron/job_12", "", json!({"job": null, "cgroup": "/cron/job_12"})),
        (POD, "HOSTNAME=trainer-0", json!({"pod_name": "trainer-0", "namespace": null})),
        (POD, "HOSTNAME=gpu17", json!({"pod_name": null})),
        (
            POD,
            "HOSTNAME=gpu17 POD_NAME=a POD_NAMESPACE=ml",
            json!({"pod_name": "a", "namespace": "ml"}),
        ),
        ("0::/user.slice", "HOSTNAME=login1", json!({"pod_name": null})),
        ("0::/../../other", "", json!({"cgroup": null})),
    ];
    for (cgroup, environment, expected) in cases {
        let tree = with_process(cgroup, &format!("TOKEN=secret {environment}"), "libc.so.6");
        let qp = &listed(&tree, None)[0];
        assert_has(&record(qp), json!({"pid": 4000, "comm": "python3"}));
        assert_has(&record(qp), expected);
        assert!(!format!("{qp:?}").contains("secret"));
    }
}

#[test]
fn a_finding_names_job_and_rank_and_the_librarys_own_setting() {
    let cases = [
        ("libnccl.so.2.27.3", "NCCL_IB_TC=106", "UCX"),
        ("ucx/libuct_ib.so.0.0.0", "UCX_IB_TRAFFIC_CLASS=106", "NCCL"),
        ("libnvshmem_host.so.3", "NVSHMEM_IB_TRAFFIC_CLASS=106", "NCCL"),
        ("libgloo.so.0", "rocemark exec --dscp 26", "NCCL"),
    ];
    for (library, wanted, unwanted) in cases {
        let queue_pairs = listed(&with_process(TASK, "RANK=27", library), Some(0));
        let [finding] = &findings(&queue_pairs, "")[..] else { panic!("{library}") };
        assert_eq!(finding.subject, "job 812, rank 27, pid 4000 (python3)");
        let fix = finding.fix.as_ref().unwrap().to_string();
        assert!(fix.contains(wanted) && !fix.contains(unwanted), "{fix}");
    }
}

#[test]
fn queue_pairs_are_judged_by_the_rules_too() {
    let queue_pairs = listed(&with_process(TASK, "", "libnccl.so.2"), Some(40));
    let fix = |condition: &str, dscp: u8| {
        let policy = format!("[[rule]]\nprotocol = \"roce\"\n{condition}\ndscp = {dscp}");
        findings(&queue_pairs, &policy).pop().and_then(|finding| Some(finding.fix?.to_string()))
    };
    for matching in [
        "cgroup = \"system.slice/n1_slurmstepd.scope/job_812\"",
        "cgroup = \"/sys/fs/cgroup/system.slice/\"",
        "dst = \"10.0.0.0/24\"",
        "interface = \"ens*\"",
    ] {
        assert_eq!(fix(matching, 40), None, "{matching}");
        assert!(fix(matching, 18).unwrap().contains("NCCL_IB_TC=74"), "{matching}");
    }
    for other in ["cgroup = \"system.slice/n1_slurmstepd.scope/job_81\"", "dst = \"10.0.1.0/24\""] {
        assert!(fix(other, 40).unwrap().contains("NCCL_IB_TC=106"), "{other}");
    }
    assert_eq!(fix("vlan = 7", 18), None);
}

#[test]
fn a_packet_may_be_in_a_class_that_some_job_is_given() {
    let mismarked = |protocol: &str| {
        let policy = format!("[[rule]]\n{protocol}\ncgroup = 'a'\ndscp = 40");
        let frames = [40, 41].map(|dscp| data(dscp.into(), 0).tos(dscp << 2).build());
        read_file(&pcap(frames), &policy).summary()["mismarked"].clone()
    };
    assert_eq!([mismarked("protocol = 'roce'"), mismarked("")], [1, 2]);
}

#[test]
fn the_firmware_is_asked_once_and_believed_only_with_the_right_peer() {
    let tree = with_process(TASK, "", "libnccl.so.2");
    let model = Model { queue_pairs_each: 300, context_dscp: Some(26), ..Model::default() };
    let (kernel, mut sampler) = sampler(&tree, model);
    let mut sample = || {
        let queue_pairs = sampler.sample().queue_pairs.unwrap();
        (queue_pairs, kernel.model().contexts_asked)
    };
    assert_eq!([sample().1, sample().1], [256, 300]);
    let (queue_pairs, asked) = sample();
    assert_eq!(asked, 300);
    let expected = json!({"tos": 106, "peer": "10.0.0.2", "seen_by": "context", "rewritten": null});
    assert_has(&record(&queue_pairs[0]), expected);
    // The model answers for queue pair 103 with another's context.
    assert_has(&record(&queue_pairs[3]), json!({"qp": 103, "tos": null, "seen_by": null}));
}

#[test]
fn a_job_is_summed() {
    let tree = with_process(TASK, "RANK=2", "libnccl.so.2");
    let model = Model { queue_pairs_each: 4, context_dscp: Some(26), ..Model::default() };
    let (kernel, mut sampler) = sampler(&tree, model);
    sampler.sample();
    (100..104).for_each(|qp| kernel.model().receive(qp, 5000, 1010));
    let queue_pairs = sampler.sample().queue_pairs.unwrap();
    let [job] = &JobRecord::of(queue_pairs.iter(), &Default::default())[..] else { panic!() };
    let expected = json!({
        "job": "812", "pids": [4000], "ranks": [2], "queue_pairs": 4, "classes": {"26": 3},
        "unknown_class": 1, "counted": 3, "ce_received": 3030, "cnp_sent": 3030,
    });
    assert_has(&serde_json::to_value(job).unwrap(), expected);
}

#[test]
fn a_job_is_judged_by_what_its_scheduler_says() {
    let rules = "[[rule]]\nname = 'gold'\nnamespace = 'gold'\ndscp = 40\n\
                 [[rule]]\nname = 'train'\npartition = 'train'\ndscp = 40";
    let policy = Policy::parse(rules, "test").unwrap();
    let look = |tree: &Tree| {
        let queue_pairs = listed(tree, Some(40));
        let job = json!(JobRecord::of(queue_pairs.iter(), &policy)[0]);
        (job, Vec::from_iter(findings(&queue_pairs, rules).iter().map(|found| found.kind.id)))
    };
    let claims = "POD_NAMESPACE=gold POD_NAME=made-up SLURM_JOB_PARTITION=train";
    let log_folder = |namespace| {
        format!("var/log/pods/{namespace}_w-0_1b2c3d4e-0000-4000-8000-123456789abc/c/0.log")
    };
    for (namespace, rules, faults) in
        [("gold", json!(["gold"]), &[][..]), ("tin", json!([]), &["mismarked"])]
    {
        let tree = with_process(POD, claims, "libnccl.so.2");
        let (unknown, blamed) = look(&tree);
        assert_eq!((&unknown["rules"], blamed), (&json!([]), vec!["rule-unknown"]));
        tree.0.write(&log_folder(namespace), "");
        let (job, blamed) = look(&tree);
        assert_has(&job, json!({"pod_name": "w-0", "namespace": namespace, "rules": rules}));
        assert_eq!(blamed, faults);
    }

    let tree =
        with_process(&TASK.replace("job_812", "s5K1KKYAYG5D00"), "SLURM_JOB_ID=1", "libnccl.so.2");
    let mut prolog = jobs::slurm_hook("prolog_slurmd", 812, "train");
    Ran::of(prolog.args(["--root", &tree.root()]).env("SLURM_JOB_SLUID", "s5K1KKYAYG5D00")).ok();
    let expected =
        json!({"job": "812", "partition": "train", "account": "physics", "rules": ["train"]});
    assert_has(&look(&tree).0, expected);
}
