//! A class for each partition, under the real Slurm and with NCCL's own transport.

use crate::fabric::{Held, on_the_wire, set_up};
use crate::support::command::{binary, get, metric};
use crate::support::*;

/// Its jobs are numbered from 1. It is shut down when this is dropped.
pub struct Slurm;

impl Slurm {
    /// With these `lines` in slurm.conf.
    pub fn with(lines: &[String]) -> Self {
        set_up();
        let script = project("tests/guest/programs/slurm.sh");
        sh(&format!(
            "bash {} {} > /tmp/slurm.log 2>&1 || cat /tmp/slurm.log >&2",
            script.display(),
            lines.join(" ")
        ));
        wait_until("Slurm", || Ran::of(&mut tool("sinfo -h -p all -o %t")).out == "idle\n");
        Self
    }
}

impl Drop for Slurm {
    fn drop(&mut self) {
        Ran::of(&mut tool("scontrol shutdown"));
        if !std::thread::panicking() {
            wait_until("Slurm's end", || {
                Ran::of(&mut tool("pgrep -x slurmd|slurmctld")).out.is_empty()
            });
        }
    }
}

/// Slurm and the agent, set up with the lines of the how-to.
struct Cluster {
    agent: Option<Running>,
    _slurm: Slurm,
    dir: Dir,
}

impl Cluster {
    fn start() -> Self {
        let page = std::fs::read_to_string(project("docs/how-to/tenants.md")).unwrap();
        let policy = page.split("```toml\n").nth(1).unwrap().split("```").next().unwrap();
        let dir = Dir::new();
        dir.write("policy.toml", policy);
        sh(&format!("ln -sf {} /usr/local/bin/rocemark", binary()));
        let hook = project("deploy/slurm/slurm-hook");
        let _slurm = Slurm::with(
            &["Prolog", "TaskProlog", "Epilog"].map(|key| format!("{key}={}", hook.display())),
        );
        let mut cluster = Self { agent: None, _slurm, dir };
        cluster.start_agent();
        cluster
    }

    fn start_agent(&mut self) {
        let policy = self.dir.path("policy.toml");
        self.agent = Some(Running::run(&format!(
            "--rdma --quiet --pin-dir /sys/fs/bpf/rocemark --policy {policy} --listen 9479 \
             --metrics-tenants 1"
        )));
    }

    /// Two ranks that wait for a line before each exchange. `before` runs after the TaskProlog.
    fn job(&self, name: &str, launcher: &str, before: &str) -> Held {
        self.dir.write(&format!("{name}/end/ready"), "");
        let script = format!(
            "export NCCL_SOCKET_IFNAME=lo NCCL_IB_GID_INDEX=1 NCCL_IB_HCA=rxe_a
             [ $SLURM_PROCID = 0 ] || NCCL_IB_HCA=rxe_b
             {before}
             exec nccl -k $SLURM_PROCID {}",
            self.dir.path(name)
        );
        let script = self.dir.write(&format!("{name}.sh"), script);
        let job = Held::start(&format!("{launcher} -n 2 sh {script}"));
        job.program.wait_for_log("connected", 2);
        job
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.agent = None;
        rocemark("detach");
        sh("rm /usr/local/bin/rocemark");
    }
}

/// The ToS bytes of a job's first exchange.
fn exchange(job: &mut Held) -> Vec<u8> {
    on_the_wire(|| {
        job.go_on();
        job.program.wait_for_log("exchanged", 2);
    })
}

/// All that a job can say of itself is the other tenant's.
const CLAIMS_TRAIN: &str = "env SLURM_JOB_PARTITION=train NCCL_IB_TC=138 NCCL_IB_FIFO_TC=138";

#[test]
fn two_partitions_at_once_get_two_classes() {
    let mut cluster = Cluster::start();
    // Without the variables, only the probe can have given the class.
    let mut train = cluster.job("train", "srun -p train", "unset NCCL_IB_TC NCCL_IB_FIFO_TC");
    let launcher = format!("salloc -p serve -n 2 {CLAIMS_TRAIN} srun");
    let mut serve = cluster.job("serve", &launcher, &CLAIMS_TRAIN.replace("env", "export"));
    assert_eq!((exchange(&mut train), exchange(&mut serve)), (vec![34 << 2], vec![18 << 2 | 2]));

    let jobs = Records::of("qps --once --by job");
    for (job, name, dscp) in [("1", "train", "34"), ("2", "serve", "18")] {
        let record = jobs.one(json!({"type": "job", "job": job}));
        assert_has(record, json!({"partition": name, "rules": [name], "unknown_class": 0}));
        assert_eq!(record["classes"].as_object().unwrap().keys().collect::<Vec<_>>(), [dscp]);
    }
    assert_eq!(jobs.faults(), [""; 0]);
    let metrics = wait_for("both tenants' series", || {
        get("127.0.0.1:9479", "/metrics").filter(|(_, text)| text.contains("rest=\"true\""))
    });
    assert!(metric(&metrics.1, "rocemark_tenant_queue_pairs", "partition=") > 0.0);
    assert_eq!(metric(&metrics.1, "rocemark_rule_jobs", ""), 2.0);
    assert_eq!(Records::of("status").faults(), [""; 0]);

    // A job that is known keeps its class with no agent. A new one is not guessed at.
    cluster.agent = None;
    let in_job = |job: u32| {
        let task =
            format!("find /sys/fs/cgroup -path '*/job_{job}/step_0/user/task_*/cgroup.procs'");
        let enter = format!("echo $$ > $({task} | head -1)");
        on_the_wire(|| drop(sh(&format!("{enter}; connect rxe_a rxe_b"))))
    };
    assert_eq!(in_job(1), [34 << 2]);
    train.end().ok();
    let late =
        Held::start(&format!("srun -p train sh {}", cluster.dir.write("late", "echo up >&2; cat")));
    late.program.wait_for_log("up", 1);
    Records::of("status").assert_finding("no-agent", "fail", &["(3)"]);
    assert_eq!(in_job(3), [0]);
    let status = Records::of("status");
    assert_eq!(status.one(json!({"type": "status"}))["tenants"]["unidentified"]["requests"], 2);
    cluster.start_agent();
    assert_eq!(in_job(3), [34 << 2]);

    late.end().ok();
    serve.end().ok();
    wait_until("the Epilogs", || sh("ls -A /run/rocemark/jobs").is_empty());
}

#[test]
fn no_variable_is_set_where_all_ports_are_excluded() {
    set_up();
    let with = |options: &str| {
        rocemark(&format!("attach --rdma --mode rewrite {options}")).ok();
        let lines = sh("SLURM_SCRIPT_CONTEXT=prolog_task rocemark slurm-hook");
        rocemark("detach").ok();
        lines
    };
    assert!(with("--exclude rxe_a").contains("export NCCL_IB_TC=106"));
    assert_eq!(with("--exclude rxe_*"), "");
}

/// Called by the last test, as lockdown cannot be left again.
pub fn assert_partitions_get_their_classes_by_variables() {
    let cluster = Cluster::start();
    let mut train = cluster.job("train", "srun -p train", "");
    let mut serve = cluster.job("serve", &format!("{CLAIMS_TRAIN} srun -p serve"), "");
    let classes = (exchange(&mut train), exchange(&mut serve));
    assert_eq!(classes, (vec![34 << 2 | 2], vec![18 << 2 | 2]));
    let jobs = Records::of("qps --once --by job");
    jobs.one(json!({"job": "1", "rules": ["train"], "rewritten": 0}));
    assert_eq!(jobs.faults(), [""; 0]);
    train.end().ok();

    // Nothing can stop a job that sets its own afterwards, and the probe shows it.
    let defiant = cluster.job("defiant", "srun -p serve", "export NCCL_IB_TC=138");
    Records::of("qps --once").assert_finding("mismarked", "fail", &["job 3", "DSCP 34", "says 18"]);
    defiant.end().ok();
    serve.end().ok();
}
