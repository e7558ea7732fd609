//! Rules by tenant on real TCP, for jobs in real cgroups.

use std::net::TcpListener;

use roce_enforce::datapath::rdma::ClassNotice;
use roce_linux::Root;
use roce_model::policy::{Mode, Policy};
use rustix::process::Signal;

use crate::support::command::{get, metric};
use crate::support::jobs::{Schedulers, slurm_hook};
use crate::support::lab::{RX_ADDRESS, add_interface};
use crate::support::*;

const PINNED: &str = "--pin-dir /sys/fs/bpf/rocemark";
const TRAIN: &str = "[[rule]]\nname = 'train'\npartition = 'train*'\ndscp = 34\n";
const SERVE: &str =
    "[[rule]]\nname = 'serve'\npartition = 'serve'\naccount = 'PHYSICS'\ndscp = 18\n";
const OTHERS: &str = "[[rule]]\nname = 'others'\nprotocol = 'tcp'\ndscp = 8\n";

/// The class in which each cgroup's first connection arrives, from its first packet on.
#[track_caller]
fn classes(lab: &Lab, node: &Schedulers, cgroups: &[&str]) -> Vec<u64> {
    let ports = (7001..).take(cgroups.len());
    let listen = |port| TcpListener::bind((RX_ADDRESS, port)).unwrap();
    let _listeners: Vec<_> = lab.at_receiver(|| ports.clone().map(listen).collect());
    let syns = lab.tcpdump("tcp[tcpflags]&(tcp-syn|tcp-ack)=tcp-syn", cgroups.len(), || {
        cgroups.iter().zip(ports).for_each(|(cgroup, port)| node.connect(cgroup, port));
    });
    frames_of(&syns).iter().map(|frame| u64::from(frame[15] >> 2)).collect()
}

fn agent(lab: &Lab, rules: &str) -> Running {
    let policy = lab.dir.write("policy.toml", format!("mode = 'rewrite'\n{rules}"));
    let run = Running::run(&format!("-i {TX} {PINNED} --policy {policy} --listen 9479"));
    wait_until("its socket", || sh("ls /run/rocemark").contains(&format!("agent-{}", run.pid())));
    run
}

#[test]
fn each_jobs_first_packet_has_its_class() {
    need!(root, "findmnt", "tcpdump");
    let lab = Lab::new();
    let node = Schedulers::in_lab(&lab);
    let by_pattern = format!("[[rule]]\ncgroup = '{}/backup-*/io'\ndscp = 10\n", node.slice);
    let by_namespace = "[[rule]]\nname = 'team'\nnamespace = ['a', 'b']\ndscp = 40\n";
    let _agent = agent(&lab, &[TRAIN, SERVE, by_namespace, &by_pattern, OTHERS].concat());
    let cgroups = [
        (node.start_job(1, "train-h100"), 34),
        (node.start_job(2, "serve"), 18),
        (node.start_job(3, "debug"), 8),
        (node.start_pod(1, "b"), 40),
        (node.start_pod(2, "ab"), 8),
        (node.make("kubepods-pod00000001_0000_4000_8000_123456789abc.slice:cri-containerd:1"), 40),
        (node.make("backup-7/io/deeper"), 10),
        (node.make("backup-7/other"), 8),
        (node.make("slurmstepd.scope/system"), 8),
        // What a job can make below its own cgroup.
        (node.make("slurmstepd.scope/job_3/step_0/slurmstepd.scope/job_1"), 8),
    ];
    let (paths, expected): (Vec<&str>, Vec<u64>) =
        cgroups.iter().map(|(path, dscp)| (path.as_str(), dscp)).unzip();
    assert_eq!(classes(&lab, &node, &paths), expected);

    let records = Records::of("status");
    let tenants = &records.one(json!({"type": "status"}))["tenants"];
    let jobs: Vec<&Value> = (0..4).map(|at| &tenants["rules"][at]["jobs"][0]).collect();
    assert_eq!(json!(jobs), json!(["1", "2", "b/train-1", format!("{}/backup-7/io", node.slice)]));
    assert_eq!(tenants["rules"][2]["jobs"], json!(["b/train-1"]));
    assert_eq!(tenants["unidentified"], json!({"requests": 0, "packets": 0}));
    assert_eq!(records.faults(), [""; 0]);
    assert!(rocemark("status").ok().out.contains("IN FORCE FOR"));
}

#[test]
fn a_pods_tcp_gets_its_class_through_a_macvlan() {
    need!(root, "findmnt", "nsenter", "tcpdump");
    let lab = Lab::new();
    let node = Schedulers::in_lab(&lab);
    let _agent = agent(&lab, "[[rule]]\nnamespace = 'a'\ndscp = 40\n");
    let _listener = lab.at_receiver(|| TcpListener::bind((RX_ADDRESS, 7001)).unwrap());
    sh(&format!(
        "ip netns add pod; ip link add net1 link {TX} netns pod type macvlan
         ip -n pod address add 10.0.0.77/24 dev net1; ip -n pod link set net1 up"
    ));
    let script = format!(
        "SLURM_SCRIPT_CONTEXT=prolog_task rocemark slurm-hook
         nsenter --net=/run/netns/pod bash -c 'echo > /dev/tcp/{RX_ADDRESS}/7001'"
    );
    let syn = lab.tcpdump("tcp and src 10.0.0.77", 1, || {
        Ran::of(&mut node.shell(&node.start_pod(1, "a"), &script)).ok();
    });
    assert_eq!(frames_of(&syn)[0][15] >> 2, 40);
}

#[test]
fn an_unknown_job_is_left_alone_and_shown_until_it_is_known() {
    need!(root, "findmnt", "tcpdump");
    let lab = Lab::new();
    let node = Schedulers::in_lab(&lab);
    let _agent = agent(&lab, &[TRAIN, OTHERS].concat());
    let cgroup = node.make("slurmstepd.scope/job_9/step_0");
    let _listener = lab.at_receiver(|| TcpListener::bind((RX_ADDRESS, 7001)).unwrap());
    let go_on = lab.dir.path("go_on");
    let script = format!(
        "export SLURM_JOB_PARTITION=train; exec 3> /dev/tcp/{RX_ADDRESS}/7001; echo >&3; \
         echo sent >&2; until [ -e {go_on} ]; do sleep 0.02; done; \
         SLURM_SCRIPT_CONTEXT=prolog_task rocemark slurm-hook; echo >&3"
    );
    let data = lab.tcpdump("tcp[tcpflags]&tcp-push!=0", 2, || {
        let task = Running::start(&mut node.shell(&cgroup, &script));
        task.wait_for_log("sent", 1);
        Records::of("status").assert_finding("tenant-unknown", "warn", &["job_9", "Prolog"]);
        let (_, metrics) = wait_for("metrics", || {
            get("127.0.0.1:9479", "/metrics").filter(|(_, text)| {
                text.contains("unidentified_total")
                    && metric(text, "rocemark_unidentified_total", "packet") >= 3.0
            })
        });
        assert!(!metrics.contains("rocemark_tenant_"), "{metrics}");
        Ran::of(&mut slurm_hook("prolog_slurmd", 9, "train")).ok();
        lab.dir.write("go_on", "");
        task.wait().ok();
    });
    assert_eq!(frames_of(&data).iter().map(|frame| frame[15] >> 2).collect::<Vec<_>>(), [0, 34]);
    assert_eq!(Records::of("status").faults(), [""; 0]);
    assert!(rocemark("status").ok().out.contains("as their tenant was not known"));
}

#[test]
fn known_jobs_keep_their_class_with_no_agent() {
    need!(root, "findmnt", "tcpdump");
    let lab = Lab::new();
    let node = Schedulers::in_lab(&lab);
    let killed = agent(&lab, &[TRAIN, SERVE, OTHERS].concat());
    let (train, serve) = (node.start_job(1, "train"), node.start_job(2, "serve"));
    assert_eq!(classes(&lab, &node, &[&train, &serve]), [34, 18]);
    killed.signal(Signal::KILL);
    killed.wait();
    Records::of("status").assert_finding("no-agent", "warn", &["train", "from now on"]);

    // A new service is no job, so it needs no agent.
    let (late, service) = (node.start_job(3, "train"), node.make("new.service"));
    assert_eq!(classes(&lab, &node, &[&train, &serve, &late, &service]), [34, 18, 0, 8]);
    let running = Running::start(&mut node.shell(&late, "echo up >&2; exec sleep 60"));
    running.wait_for_log("up", 1);
    Records::of("status").assert_finding("no-agent", "fail", &["1 job started", "(3)"]);

    // The rules change places, and then only the interfaces change.
    let swapped = lab.dir.write("swapped.toml", [SERVE, TRAIN].concat());
    add_interface("more");
    Records::of(&format!("attach -i {TX} -i more --mode rewrite --policy {swapped}"))
        .assert_finding("no-agent", "warn", &["rocemark.service"]);
    rocemark("detach -i more").ok();
    assert_eq!(classes(&lab, &node, &[&train, &serve, &late]), [34, 18, 34]);

    rocemark("detach").ok();
    assert_eq!(
        sh("ls /run/rocemark /sys/fs/bpf | grep -e agent -e classes -e rocemark_ || true"),
        ""
    );
}

#[test]
fn a_task_starts_though_the_agent_hangs() {
    need!(root, "findmnt", "tcpdump");
    let lab = Lab::new();
    let node = Schedulers::in_lab(&lab);
    let stopped = agent(&lab, TRAIN);
    stopped.signal(Signal::STOP);
    let script = format!(
        "SLURM_SCRIPT_CONTEXT=prolog_task {}",
        project("deploy/slurm/slurm-hook").display()
    );
    let task = Ran::of(&mut node.shell(&node.start_job(1, "train"), &script)).ok();
    stopped.signal(Signal::CONT);
    assert!(task.err.contains("the agent does not answer"), "{}", task.err);
}

/// As enroot runs its hooks (enroot 8ea147d, src/runtime.sh, `runtime::_do_hooks`).
#[test]
fn enroots_hook_mounts_the_task_prolog_and_does_its_work() {
    need!(root, "findmnt");
    let lab = Lab::new();
    let node = Schedulers::in_lab(&lab);
    let hook = "/usr/lib/rocemark/slurm-hook";
    sh(&format!(
        "install -D {} /run/lib/rocemark/slurm-hook
         mount -t overlay -o lowerdir=/run/lib:/usr/lib none /usr/lib",
        project("deploy/slurm/slurm-hook").display()
    ));
    let root = Root::new("/".as_ref()).unwrap();
    ClassNotice::new(&Policy::parse(TRAIN, "p").unwrap(), Mode::Fill, &root)
        .write(1, &root)
        .unwrap();
    let start = |cgroup: &str, job: &str| {
        let mut enroot =
            node.shell(cgroup, project("deploy/slurm/50-rocemark.sh").to_str().unwrap());
        enroot.env("SLURM_JOB_ID", job).env("ENROOT_MOUNTS", lab.dir.write("fstab", ""));
        enroot.env("ENROOT_ENVIRON", lab.dir.write("environment", "MC_IB_TC=74\n"));
        assert_eq!(Ran::of(&mut enroot).ok().err, "");
        (lab.dir.read("fstab").starts_with(&format!("{hook} {hook} ")), lab.dir.read("environment"))
    };
    let (is_mounted, environment) = start(&node.start_job(1, "train"), "1");
    assert!(is_mounted && environment.contains("\nNCCL_IB_TC=138\n"), "{environment}");
    assert!(!environment.contains("MC_IB_TC=138"), "{environment}");
    let without_prolog = node.make("slurmstepd.scope/job_2/step_0");
    assert_eq!(start(&without_prolog, "2"), (true, "MC_IB_TC=74\n".into()));
    assert_eq!(start(&without_prolog, ""), (false, "MC_IB_TC=74\n".into()));

    sh("mount -t tmpfs none /run");
    let in_container = Ran::of(tool(hook).env("PATH", "/nowhere")).ok();
    assert_eq!((&*in_container.out, &*in_container.err), ("", ""));
}

#[test]
fn jobs_in_no_cgroup_of_their_own_are_reported() {
    need!(root, "findmnt");
    let lab = Lab::new();
    let node = Schedulers::in_lab(&lab);
    sh(&format!(
        "cd {}; rmdir slurmstepd.scope/system slurmstepd.scope",
        node.directory("").display()
    ));
    let _agent = agent(&lab, TRAIN);
    // One policy may serve nodes that have no Slurm.
    assert_eq!(Records::of("status").faults(), [""; 0]);
    Ran::of(&mut slurm_hook("prolog_slurmd", 1, "train")).ok();
    Records::of("status").assert_finding("rule-idle", "fail", &["cgroup/v2"]);
}
