//! The verbs kprobe through swaps, kills, reloads and lockdown.

use rustix::process::Signal;

use crate::fabric::{Attached, Held, class_of, count_on_the_wire, rdma_status, set_up};
use crate::support::command::{get, metric};
use crate::support::*;
use crate::{nccl, slurm};

const PINNED: &str = "--rdma --pin-dir /sys/fs/bpf/rocemark";

pub fn kprobes() -> usize {
    let links = aya::programs::loaded_links().flatten();
    links
        .filter(|link| link.link_type().ok() == Some(aya::programs::links::LinkType::PerfEvent))
        .count()
}

#[test]
fn connections_are_marked_through_swaps_and_kills() {
    let dir = Dir::new();
    let write =
        |dscp: u8| dir.write("policy.toml", format!("mode = \"rewrite\"\n[roce]\ndscp = {dscp}\n"));
    let policy = write(26);
    let _attached = Attached::with(&format!("--policy {policy}"));
    let connections = size(1000, 4000);
    let ends = 2 * connections;
    let mut rounds = 0;
    let wire = count_on_the_wire(|| {
        let job = Running::start(&mut tool(&format!("connect -n {connections} -p 45 rxe_a rxe_b")));
        while !job.so_far().err.contains('\n') {
            rounds += 1;
            write(40);
            // One is killed somewhere on its way up, and the other after a reload.
            let starting =
                Running::start(&mut tool(&format!("rocemark attach --rdma --policy {policy}")));
            std::thread::sleep(std::time::Duration::from_millis(700 * (rounds % 7)));
            drop(starting);
            let daemon = Running::run(&format!("{PINNED} --policy {policy} --quiet --no-kprobe"));
            for (swap, dscp) in [26, 40, 26].into_iter().enumerate() {
                write(dscp);
                daemon.signal(Signal::HUP);
                daemon.wait_for_log("policy reloaded", swap + 1);
            }
            daemon.signal(Signal::HUP);
        }
        job.wait().ok();
    });
    assert!(rounds >= 2);
    assert_eq!(wire.keys().collect::<Vec<_>>(), [&104, &160], "{wire:?} {}", rdma_status());
    assert!(wire.values().sum::<usize>() >= ends as usize, "{wire:?}");
    assert_has(&rdma_status(), json!({"queue_pairs": ends, "rewritten": ends, "mismarked": 0}));
}

#[test]
fn what_is_not_pinned_goes_with_its_process() {
    set_up();
    let daemon = Running::run("--rdma --mode rewrite --listen 9480");
    assert_eq!(class_of(""), [104]);
    let _job = Held::connected("-t 106");
    let page = wait_for("the queue pairs", || {
        let (_, page) = get("127.0.0.1:9480", "/metrics")?;
        (metric(&page, "rocemark_queue_pairs", r#"dscp="26""#) == 2.0).then_some(page)
    });
    let connections = |outcome: &str| {
        let labels = format!(r#"kind="queue_pair",outcome="{outcome}""#);
        metric(&page, "rocemark_rdma_connections_total", &labels)
    };
    assert_eq!([connections("rewritten"), connections("conforming")], [2.0, 2.0]);
    assert_eq!(metric(&page, "rocemark_rdma_rewriting", ""), 1.0);
    drop(daemon);
    wait_until("the kprobes to go", || kprobes() == 0);
    assert_eq!(class_of(""), [0]);
}

#[test]
fn detach_and_a_trial_take_it_off() {
    let _attached = Attached::with("-i c1 --mode rewrite");
    rocemark("detach --rdma").ok();
    assert_eq!((class_of(""), rdma_status()), (vec![0], Value::Null));
    wait_until("the kprobes to go", || kprobes() == 0);

    rocemark("attach --rdma --revert-after 1h").ok();
    assert_eq!(class_of(""), [104]);
    rocemark("attach --revert").ok();
    assert_eq!((class_of(""), rdma_status()), (vec![0], Value::Null));

    rocemark("attach --rdma").ok();
    sh("rm /sys/fs/bpf/rocemark/rocemark_hook_verbs_ioctl");
    Records::of("status").assert_finding("hook-detached", "fail", &["attach --rdma"]);
    rocemark("attach --rdma").ok();
    assert_eq!(class_of(""), [104]);
    rocemark("detach").ok();
    assert_eq!(
        (class_of(""), sh("ls /sys/fs/bpf | grep -c rocemark || true")),
        (vec![0], "0\n".into())
    );
}

#[test]
fn a_device_is_left_alone_until_that_is_plainly_changed() {
    let _attached = Attached::with("--mode rewrite --exclude rxe_a");
    rocemark("attach --rdma --exclude a0").refused(&["a0 is an interface", "rxe_a"]);
    let trial = rocemark("attach --rdma --exclude rxe_b --revert-after 1h").ok();
    assert!(trial.err.contains("rxe_a/1 are rewritten from now on"), "{}", trial.err);
    rocemark("attach --revert").ok();
    assert_eq!(rdma_status()["ports"], json!(["rxe_b/1", "rxe_c/1"]));
}

#[test]
fn the_pinned_policy_judges_jobs_and_stale_names_are_told() {
    let dir = Dir::new();
    let rule = "[[rule]]\nname = \"x\"\ninterface = \"a0.7\"\ndscp = 18";
    let policy = dir.write("policy.toml", format!("mode = \"rewrite\"\n[roce]\ndscp = 40\n{rule}"));
    let _attached = Attached::with(&format!("--policy {policy}"));
    let _job = Held::connected("");
    let records = Records::of("qps --once");
    let pid = &records.all(json!({"dscp": 40}))[0]["pid"];
    let checked = rocemark(&format!("check job --pid {pid} --format json")).records();
    checked.assert_finding("qp-class", "pass", &["DSCP 40"]);
    sh("ip link add link a0 name a0.7 type vlan id 7");
    let status = Records::of("status");
    sh("ip link del a0.7");
    status.assert_finding("rdma-uncovered", "warn", &["rxe_a/1", "interfaces have changed"]);
}

#[test]
fn the_daemon_follows_the_module_and_its_devices() {
    const UNLOAD: &str = "for host in a b c; do rdma link del rxe_$host; done
        modprobe -r rdma_rxe rdma_ucm; modprobe -r ib_uverbs; test ! -e /sys/module/ib_uverbs";
    const LOAD: &str = "modprobe -a rdma_rxe rdma_ucm
        for host in a b c; do rdma link add rxe_$host type rxe netdev ${host}0; done";
    set_up();
    sh(UNLOAD);
    rocemark("attach --rdma").refused(&["ib_uverbs is not loaded", "modprobe"]);
    let daemon = Running::run(&format!("{PINNED} --mode rewrite --quiet --no-kprobe"));
    daemon.wait_for_log("ib_uverbs is not loaded", 1);
    let covers_all = || rdma_status()["ports"] == json!(["rxe_a/1", "rxe_b/1", "rxe_c/1"]);
    for reload in ["true", UNLOAD] {
        sh(&format!("{reload}\n{LOAD}"));
        wait_until("the probe", covers_all);
        assert_eq!(class_of(""), [104]);
    }
    daemon.stop();

    // A device that has the name and the number of another is not taken for it.
    sh("rdma link del rxe_b; rdma link add rxe_b type rxe netdev b0");
    assert_eq!(class_of(""), [0, 104]);
    Records::of("status").assert_finding("rdma-uncovered", "warn", &["rxe_b", "attach --rdma"]);
    sh(&format!("{UNLOAD}\n{LOAD}"));
    Records::of("status").assert_finding("hook-detached", "fail", &["reloaded"]);
    let _attached = Attached::with("");
    assert_eq!(class_of(""), [104]);
}

#[test]
fn steering_outlasts_a_reload_under_the_daemon() {
    use crate::steering::rack::{Family, PEER, Program, Rack, SENDER, spines};
    let rack = Rack::new("fill");
    Family::V4.steer(SENDER, PEER);
    let daemon = Running::run(&format!("{PINNED} --quiet --no-kprobe --steer-interval 1s"));
    crate::fabric::reload_modules("");
    sh("for host in x2 y2; do rdma link add rxe_$host type rxe netdev $host; done");
    daemon.wait_for_log("learnt again", 1);
    wait_until("the probe", || rdma_status()["ports"].as_array().unwrap().len() == 5);
    // NCCL destroys no queue pair here, so this needs the kprobe on `close`.
    let crossings = rack.crossings(|| Program::Nccl.send(Family::V4, [SENDER, PEER], 4, 4096));
    assert_eq!(spines(&crossings).len(), 4);
    assert_has(&crate::steering::status(), json!({"in_force": true, "steered": 8, "live": 0}));
    daemon.stop();
}

#[test]
fn the_agent_holds_no_module_and_loads_none() {
    const MODULES: &str = "ls /sys/module | grep -E '^(ib|rdma|iw)_' || true";
    set_up();
    let probes =
        "--probe-listen 10.0.0.2 --probe 10.0.0.2 --probe-from 10.0.0.1 --probe-interval 2s";
    let daemon =
        Running::run(&format!("{PINNED} -i a0 --mode fill --quiet --listen 9480 {probes}"));
    let page = || get("127.0.0.1:9480", "/metrics").unwrap_or_default().1;
    wait_until("a round of probes", || page().contains("rocemark_probe_bad_paths"));
    sh("for host in a b c; do timeout 60 rdma link del rxe_$host; done");
    // A pass that is under way has its socket for a moment.
    wait_until("the modules to go", || {
        sh(&format!("for module in $({MODULES}); do rmmod $module || true; done; {MODULES}"))
            .is_empty()
    });
    wait_until("the agent to notice", || !page().contains("rocemark_port_info"));
    assert_eq!(sh(MODULES), "");

    sh("modprobe -a rdma_rxe rdma_ucm
        for host in a b c; do rdma link add rxe_$host type rxe netdev ${host}0; done");
    wait_until("the probe", || rdma_status()["ports"].as_array().unwrap().len() == 3);
    // The agent's probes may be on the wire too.
    let classes = class_of("");
    assert!(classes.contains(&104) && !classes.contains(&0), "{classes:?}");
    wait_until("the ports", || page().contains("rocemark_port_info"));
    wait_until("the responder", || {
        rocemark("probe 10.0.0.2 --from 10.0.0.1 --paths 1 --rounds 1").code == Some(0)
    });
    daemon.stop();
    rocemark("detach").ok();
}

#[test]
fn the_manuals_rollout_works() {
    set_up();
    let page = std::fs::read_to_string(project("docs/how-to/enforce.md")).unwrap();
    let rollout = page.split("\n## ").find(|section| section.starts_with("Hardware RoCE")).unwrap();
    let mut classes = Vec::new();
    for command in rollout.lines().filter_map(|line| line.strip_prefix("sudo rocemark ")) {
        // No Soft-RoCE port is set up as `check host` wants it.
        let code = i32::from(command.starts_with("check"));
        rocemark(&command.replace("mlx5_0", "b0").replace("10s", "1s")).exits(code);
        if command.starts_with("attach") || command.starts_with("detach") {
            classes.push(nccl::classes("NCCL_IB_TC=0 NCCL_IB_FIFO_TC=160"));
        }
    }
    rocemark("detach").ok();
    assert_eq!(classes, [vec![0, 160], vec![104, 160], vec![104], vec![0, 160]]);
}

fn assert_only_observes(attach: &str, cause: &str) {
    let ran = Ran::of(&mut tool(&format!("{attach} --rdma --mode rewrite --format json"))).ok();
    let attached = Attached(ran);
    let words = ["cannot rewrite", cause, "rocemark apply", "rocemark exec"];
    attached.0.records().assert_finding("cannot-rewrite", "fail", &words);
    assert_eq!(class_of(""), [0]);
    let job = Held::connected("");
    let qps = Records::of("qps --once");
    assert_eq!(qps.all(json!({"pid": job.program.pid(), "dscp": 0, "rewritten": false})).len(), 2);
    assert_has(&rdma_status(), json!({"rewrites": false, "mismarked": 4}));
}

#[test]
fn without_the_capability_it_observes() {
    set_up();
    sh("sysctl -qw kernel.perf_event_paranoid=2");
    assert_only_observes("setpriv --bounding-set -sys_admin rocemark attach", "CAP_SYS_ADMIN");
    sh("sysctl -qw kernel.perf_event_paranoid=3");
}

/// Lockdown cannot be left again, so its tests have the last names of all.
fn enter_lockdown() {
    set_up();
    sh("cd /sys/kernel/security; [ -e lockdown ] || mount -t securityfs none .
        grep -qF '[integrity]' $PWD/lockdown || echo integrity > $PWD/lockdown");
}

#[test]
fn zz_under_lockdown_it_observes() {
    enter_lockdown();
    assert_only_observes("rocemark attach", "lockdown");
    let _attached = Attached::with("--mode fill");
    rocemark("steer 10.0.0.2").refused(&["lockdown"]);
}

#[test]
fn zz_under_lockdown_probe_self_tests_the_rest() {
    enter_lockdown();
    crate::probe_self::assert_lockdown_is_told();
}

#[test]
fn zz_under_lockdown_slurm_jobs_get_variables() {
    enter_lockdown();
    slurm::assert_partitions_get_their_classes_by_variables();
}
