//! What the verbs kprobe does to requests, judged on the wire and in the caller's memory.

use crate::fabric::{Attached, Held, Job, class_of, note, on_the_wire, rdma_status, set_up};
use crate::support::*;

/// The cases of programs/requests.c in which a byte has changed, or should have.
fn changed_requests() -> Vec<(Value, Value)> {
    let cases = Ran::of(&mut tool("requests /dev/infiniband/uverbs0")).ok().records().0;
    assert!(cases.len() > 250);
    let is_touched = |case: &&Value| case["class_at"] != -1 || case["changed"] != json!([]);
    cases.iter().filter(is_touched).map(|case| (case.clone(), case["changed"].clone())).collect()
}

#[test]
fn observing_changes_nothing_and_rewriting_one_byte() {
    let _attached = Attached::with("");
    assert_eq!(class_of("-t 1"), [1]);
    for (case, changed) in changed_requests() {
        assert_eq!(changed, json!([]), "{case}");
    }
    assert_has(&rdma_status(), json!({"rewrites": false, "queue_pairs": 2, "mismarked": 2}));

    rocemark("attach --rdma --mode rewrite").ok();
    let touched = changed_requests();
    assert_eq!(touched.len(), 18);
    for (case, changed) in touched {
        assert_eq!(changed, json!([[case["class_at"], 105]]), "{case}");
    }
    // The kernel refused all of those, so they are not counted.
    assert_has(&rdma_status(), json!({"rewrites": true, "queue_pairs": 2, "rewritten": 0}));
    assert_eq!(class_of("-t 1"), [105]);
    assert_eq!(class_of("-t 2 -w"), [106]);
    // The strict verifier's module is from outside the kernel, and unsigned.
    const BY_OUR_MODULE: u32 = 1 << 12 | 1 << 13;
    let tainted: u32 = sh("cat /proc/sys/kernel/tainted").trim().parse().unwrap();
    assert_eq!(tainted & !BY_OUR_MODULE, 0);
}

#[test]
fn under_pcp_trust_the_service_level_is_set_too() {
    let dir = Dir::new();
    let policy = dir.write("policy.toml", "[host]\ntrust = 'pcp'");
    let _attached = Attached::with(&format!("--mode fill --policy {policy}"));
    for (case, changed) in changed_requests() {
        let class_at = case["class_at"].as_u64().unwrap();
        // An address handle has its peer's LID between the two.
        let fits = |gap| changed == json!([[class_at, 105], [class_at + gap, 3]]);
        assert!(fits(1) || fits(4), "{case}");
    }
    assert_eq!(class_of(""), [104]);
}

#[test]
fn every_request_is_counted_or_shown_as_missed() {
    let _attached = Attached::with("--mode rewrite");
    let all = || {
        let status = rdma_status();
        status["queue_pairs"].as_u64().unwrap() + status["missed"].as_u64().unwrap()
    };
    // More at once than the kernel follows to their end.
    let start = |_| Held::start("connect -k -e -n 5 rxe_a rxe_b");
    let mut jobs: Vec<Held> = (0..32).map(start).collect();
    jobs.iter().for_each(|job| job.program.wait_for_log("made", 1));
    (0..5).for_each(|_| jobs.iter_mut().for_each(Held::go_on));
    jobs.iter().for_each(|job| job.program.wait_for_log("connected", 1));
    wait_until("all requests", || all() >= 320);
    note(&format!("of 320 requests at once: {}", rdma_status()));
    let before = all();

    // Now every end is missed, also that of a thread's last call.
    sh("rm /sys/fs/bpf/rocemark/rocemark_hook_verbs_*_return");
    wait_until("the return probes to go", || crate::verbs_life::kprobes() == 2);
    assert_eq!(class_of("-n 3"), [104]);
    wait_until("the missed ones", || all() == before + 6);
    Records::of("status").assert_finding("unrecorded", "unknown", &["was missed"]);
}

#[test]
fn real_programs_complete_in_the_policys_class() {
    let dir = Dir::new();
    let policy = dir.write("policy.toml", "[roce]\nect = true\n");
    let _attached = Attached::with(&format!("--mode rewrite --policy {policy}"));
    let jobs = [
        Job::perftest("ib_write_bw", "-x 1"),
        Job::perftest("ib_send_bw", "-x 1 -c UD --tclass=26"),
        Job::rping("10.0.0.1", "10.0.0.2"),
        Job::rping("fd00::1", "fd00::2"),
    ];
    for job in jobs {
        assert_eq!(on_the_wire(|| drop(job.run())), [106], "{}", job.0);
    }

    let gloo = |rank, device| tool(&format!("gloo {rank} {device} {}", dir.path("")));
    let wire = on_the_wire(|| {
        let ranks = [gloo(0, "rxe_a"), gloo(1, "rxe_b")].map(|mut rank| Running::start(&mut rank));
        assert_eq!(ranks.map(|rank| rank.wait().ok().out), ["sum 3\n"; 2]);
    });
    assert_eq!(wire, [106]);

    // UCX asks for 106 unless it is told otherwise.
    let mpirun =
        "mkdir -p /dev/shm /dev/pts; mount -t tmpfs none /dev/shm; mount -t devpts none /dev/pts
        export UCX_TLS=rc_verbs,ud_verbs,self UCX_IB_GID_INDEX=1 UCX_IB_TRAFFIC_CLASS=32
        mpirun --allow-run-as-root --oversubscribe --bind-to none --mca pml ucx --mca btl self \
            --mca pml_ucx_tls any --mca pml_ucx_devices any \
            -n 1 env UCX_NET_DEVICES=rxe_a:1 mpi : -n 1 env UCX_NET_DEVICES=rxe_b:1 mpi";
    let wire = on_the_wire(|| assert_eq!(sh(mpirun).matches("sum 3 of 2 ranks").count(), 2));
    assert_eq!(wire, [106]);
    let ranks = Records::of("qps --once");
    for device in ["rxe_a", "rxe_b"] {
        let pattern = json!({"device": device, "comm": "mpi", "requested_tos": 32, "tos": 106});
        assert!(!ranks.all(pattern).is_empty());
    }
}

#[test]
fn rules_choose_by_destination_interface_and_cgroup() {
    let dir = Dir::new();
    sh("mkdir -p /sys/fs/cgroup/team/one");
    let attach = |more: &str, rules: &str| {
        let policy = dir.write("policy.toml", format!("[roce]\nallow = [10]\n{rules}"));
        Attached::with(&format!("--mode drop --policy {policy} {more}"))
    };
    let rule = |name: &str, body: &str| format!("[[rule]]\nname = \"{name}\"\n{body}\n");
    let in_team = || {
        let line = "echo $$ > /sys/fs/cgroup/team/one/cgroup.procs; connect rxe_a rxe_b";
        on_the_wire(|| drop(sh(line)))
    };

    let attached = attach(
        "",
        &[
            rule("ssh", "port = 22\ndscp = 1"),
            rule("inward", "protocol = \"roce\"\ndirection = \"ingress\"\ndscp = 2"),
            rule("elsewhere", "protocol = \"roce\"\ninterface = \"c*\"\ndscp = 3"),
            rule("team", "cgroup = \"team\"\ndscp = 40"),
            rule("v6", "protocol = \"roce\"\ndst = \"fd00::/64\"\ndscp = 18"),
        ]
        .concat(),
    );
    assert!(attached.0.err.contains("drop mode acts as rewrite"), "{:?}", attached.0);
    assert_eq!(class_of(""), [26 << 2]);
    assert_eq!(class_of("-t 41"), [41]);
    assert_eq!(in_team(), [40 << 2]);
    assert_eq!(class_of("-t 160"), [26 << 2]);
    assert_eq!(on_the_wire(|| drop(Job::rping("fd00::1", "fd00::2").run())), [18 << 2]);
    assert_eq!(Records::of("qps --once").faults(), [""; 0]);
    drop(attached);

    let attached = attach(
        "",
        &[
            rule("to b", "protocol = \"roce\"\ndst = \"10.0.0.2\"\ndscp = 12"),
            rule("from b", "protocol = \"roce\"\ninterface = \"b0\"\ndscp = 14"),
        ]
        .concat(),
    );
    assert_eq!(class_of(""), [12 << 2, 14 << 2]);
    drop(attached);

    // The datapath sees no cgroup in a RoCE packet, and must not drop the team's class.
    let attached = attach("-i a0", &rule("team", "cgroup = \"team\"\ndscp = 40"));
    assert_eq!(in_team(), [40 << 2]);
    drop(attached);

    // No request tells its VLAN, so what this rule may match is left alone.
    let attached = attach(
        "",
        &rule("tagged", "protocol = \"roce\"\nvlan = 100\ndst = \"10.0.0.2\"\ndscp = 12"),
    );
    assert!(attached.0.err.contains("rule \"tagged\" asks for"), "{:?}", attached.0);
    assert_eq!(class_of(""), [0, 26 << 2]);
    Records::of("status").assert_finding("left-alone", "unknown", &["1 request may match"]);
}

#[test]
fn an_excluded_device_is_left_alone() {
    let _attached = Attached::with("--mode rewrite --exclude rxe_b");
    assert_eq!(class_of(""), [0, 104]);
    assert_has(&rdma_status(), json!({"ports": ["rxe_a/1", "rxe_c/1"], "queue_pairs": 1}));
}

#[test]
fn a_late_reader_has_every_class_with_its_number() {
    set_up();
    let before = Held::connected("-t 40");
    let mut between = Held::start("connect -k -e -t 48 rxe_a rxe_b");
    between.program.wait_for_log("made", 1);
    let _attached = Attached::with("--mode rewrite");
    between.go_on();
    between.program.wait_for_log("connected", 1);
    let by_ioctl = Held::connected("-n 3 -f -t 2");
    let by_write = Held::connected("-n 2 -w -t 106");
    // More than the log holds, so that only the record itself is left of those.
    sh("connect -n 4096 rxe_a rxe_a; connect -n 10 rxe_a rxe_a");

    // As on OFED, whose modules have no BTF.
    let hidden =
        "mount --bind /dev/null /sys/kernel/btf/ib_core; rocemark qps --once --format json";
    let listed = Ran::of(tool("unshare -m sh -c").arg(hidden)).ok().records();
    let expectations = [
        (&before, json!({"tos": null, "rewritten": null, "seen_by": null})),
        (&between, json!({"requested_tos": 48, "tos": 104, "rewritten": true})),
        (&by_ioctl, json!({"requested_tos": 2, "tos": 106, "flow_label": 0x12345})),
        (&by_write, json!({"requested_tos": 106, "rewritten": false, "peer": "10.0.0.2"})),
    ];
    for (held, expected) in expectations {
        for pair in held.program.so_far().records().0 {
            let qp = listed.one(json!({"device": "rxe_a", "qp": pair["qp"]}));
            assert_has(qp, json!({"peer_qp": pair["peer_qp"], "state": "RTS"}));
            assert_has(qp, expected.clone());
        }
    }
    // The thread that made them had another name, and has ended.
    let own = json!({"pid": by_ioctl.program.pid(), "comm": "connect", "cgroup": "/"});
    assert_eq!(listed.all(own).len(), 6);
    assert_eq!(listed.all(json!({"pid": before.program.pid(), "comm": "connect"})).len(), 2);
}

#[test]
fn without_module_btf_qps_watches_by_itself() {
    set_up();
    let hidden = "mount --bind /dev/null /sys/kernel/btf/ib_core; exec rocemark qps --format json";
    let mut qps = Running::start(tool("unshare -m sh -c").arg(hidden));
    qps.wait_for_record(json!({"type": "qp"}));
    let _job = Held::connected("-t 26");
    qps.wait_for_record(json!({"device": "rxe_b", "tos": 26, "seen_by": "verbs"}));
    qps.stop().assert_finding("tos-dscp-confusion", "fail", &["(connect)", "write 106"]);
}

/// An emulated CPU exaggerates traps, so these are upper bounds. Nothing is asserted of them.
#[test]
fn the_time_that_it_adds_is_measured() {
    set_up();
    let measure = || Ran::of(&mut tool("connect -m -n 300 rxe_a rxe_b")).ok().records().0.remove(0);
    let round = || {
        let without = measure();
        let attached = Attached::with("--mode rewrite");
        let with = measure();
        assert_has(&rdma_status(), json!({"rewritten": 600}));
        ([without, with], attached)
    };
    let mut rounds: Vec<[Value; 2]> = (0..3).map(|_| round().0).collect();
    let (last, _attached) = round();
    rounds.push(last);
    for call in ["connect", "other"] {
        // Whatever else the host runs only adds to a time.
        let [without, with] = [0, 1].map(|side| {
            let times = rounds.iter().map(|round| round[side][call].as_f64().unwrap() / 1e3);
            times.fold(f64::INFINITY, f64::min)
        });
        note(&format!(
            "{call}: {without:.1} us, with --rdma {with:.1} us ({:.2}x)",
            with / without
        ));
    }
    for program in aya::programs::loaded_programs().flatten() {
        let name = program.name_as_str().unwrap_or_default();
        if ["rocemark_mark", "rocemark_parsei"].contains(&name) {
            // Linux tells it from 5.16 on.
            let Some(verified) = program.verified_instruction_count() else { continue };
            note(&format!("{name}: {verified} instructions verified"));
            assert!(verified < 250_000, "too close to the verifier's limit of a million");
        }
    }
}
