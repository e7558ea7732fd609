//! RDMA devices in other network namespaces, in exclusive mode.
//!
//! Only the newest kernel can move a Soft-RoCE device, so the tests in `moved` run only there. All of
//! these make the devices anew, so their name puts them after the tests that count on the fabric as it was.

use crate::fabric::{Held, class_of, reload_modules};
use crate::support::command::{get, metric};
use crate::support::*;

/// Exclusive mode, until this is dropped. With other namespaces about, only loading `ib_core` sets it.
struct Exclusive;

impl Exclusive {
    fn mode() -> Self {
        reload_modules("netns_mode=0");
        Self
    }
}

impl Drop for Exclusive {
    fn drop(&mut self) {
        rocemark("detach");
        sh("for pod in pod0 pod1; do ! test -e /run/netns/$pod || ip netns del $pod; done");
        reload_modules("");
    }
}

fn records_of(line: &str) -> Records {
    Ran::of(&mut tool(&format!("{line} --format json"))).ok().records()
}

/// To a process in another namespace, the host is as a pod is to the host.
#[test]
fn devices_are_reached_from_another_namespace() {
    const OUTSIDE: &str = "ip netns exec switch";
    let _mode = Exclusive::mode();
    let line = format!("{OUTSIDE} rocemark run --rdma --mode rewrite --no-kprobe --format json");
    let mut daemon = Running::start(&mut tool(&line));
    daemon.wait_for_record(json!({"type": "ready"}));
    assert_eq!(class_of(""), [104]);
    let job = Held::connected("");
    let qps = records_of(&format!("{OUTSIDE} rocemark qps --once --no-kprobe"));
    qps.one(json!({"type": "qp", "device": "rxe_a", "pid": job.program.pid()}));
    daemon.stop().assert_nothing_about_moves();

    records_of(&format!("{OUTSIDE} setpriv --bounding-set -sys_admin rocemark nic --once"))
        .assert_finding("rdma-namespaces", "unknown", &["rxe_a", "CAP_SYS_ADMIN"]);
}

impl Records {
    #[track_caller]
    fn assert_nothing_about_moves(&self) {
        for id in
            ["rdma-uncovered", "rdma-namespaces", "port-vanished", "link-down", "source-failed"]
        {
            assert_eq!(self.all(json!({"id": id})), Vec::<&Value>::new());
        }
    }
}

mod moved {
    use std::time::{Duration, Instant};

    use roce_enforce::datapath::{AttachRequest, Attachment, DEFAULT_PIN_DIR, PinDir};
    use roce_model::policy::{Mode, Policy};

    use super::*;
    use crate::fabric::{count_on, note, rdma_status};
    use crate::service::Service;

    /// Two namespaces with no process, each with an interface net1. Their devices are on the host.
    fn make_pods() {
        sh("ip netns add pod0; ip netns add pod1
            ip -n pod0 link add net1 type veth peer name net1 netns pod1
            for rank in 0 1; do
                ip -n pod$rank link set lo up; ip -n pod$rank link set net1 up
                ip -n pod$rank addr add 10.9.0.1$rank/24 dev net1
                ip netns exec pod$rank rdma link add rxe_$rank type rxe netdev net1
            done");
    }

    fn move_in() {
        sh("rdma dev set rxe_0 netns pod0; rdma dev set rxe_1 netns pod1");
    }

    fn ranks(dir: &Dir, options: &str) -> [String; 2] {
        dir.write("end/ready", "");
        [0, 1].map(|rank| {
            format!(
                "ip netns exec pod{rank} env NCCL_SOCKET_IFNAME=net1 NCCL_IB_GID_INDEX=1 \
                 SLURM_JOB_ID=4711 SLURM_PROCID={rank} nccl {options} {rank} {}",
                dir.path("")
            )
        })
    }

    /// The ToS bytes of an exchange between the pods.
    fn nccl_classes() -> Vec<u8> {
        let dir = Dir::new();
        let wire = count_on("ip netns exec pod1", "net1", || {
            let ranks = ranks(&dir, "").map(|line| Running::start(&mut tool(&line)));
            ranks.into_iter().for_each(|rank| drop(rank.wait().ok()));
        });
        wire.into_keys().collect()
    }

    fn covers(port: &str) -> bool {
        rdma_status()["ports"].as_array().unwrap().contains(&json!(port))
    }

    #[test]
    fn attach_covers_them_or_status_says_why_not() {
        let _mode = Exclusive::mode();
        make_pods();
        rocemark("attach --rdma --mode rewrite").ok();
        move_in();
        Records::of("status").assert_finding("rdma-uncovered", "warn", &["rxe_0", "moved into"]);
        assert_eq!(nccl_classes(), [0]);

        sh("sysctl -qw kernel.perf_event_paranoid=2");
        let unable = Ran::of(&mut tool("setpriv --bounding-set -sys_admin rocemark attach --rdma"));
        sh("sysctl -qw kernel.perf_event_paranoid=3");
        unable.ok();
        Records::of("status").assert_finding("rdma-uncovered", "warn", &["rxe_0", "CAP_SYS_ADMIN"]);

        Records::of("attach --rdma").assert_nothing_about_moves();
        assert_eq!(nccl_classes(), [104]);
        rocemark("attach --rdma --exclude rxe_1").ok();
        assert_eq!(nccl_classes(), [0, 104]);
    }

    #[test]
    fn follow_takes_up_a_move_and_a_pods_own_interface_names() {
        let _mode = Exclusive::mode();
        make_pods();
        let rule = "[[rule]]\nname = 'x'\nprotocol = 'roce'\ninterface = 'rail*'\ndscp = 18";
        let policy = Policy::parse(rule, "the test").unwrap();
        let mut attachment = Attachment::start(AttachRequest {
            rdma: Some(Vec::new()),
            ..AttachRequest::new(&[], policy.clone(), Mode::Rewrite)
        })
        .unwrap();
        let mut follow = || attachment.follow(&attachment.settings().unwrap(), &policy).unwrap();
        move_in();
        follow();
        assert_eq!(nccl_classes(), [104]);
        sh("ip -n pod0 link set net1 name rail0");
        follow();
        let settings = attachment.settings().unwrap();
        let mut ports = settings.rdma.iter().flat_map(|rdma| rdma.covered(&policy.host));
        assert!(ports.any(|(_, names)| names.own == ["rxe_0", "rail0"]));
    }

    #[test]
    fn the_agent_enforces_counts_and_names_them() {
        let (_mode, dir) = (Exclusive::mode(), Dir::new());
        make_pods();
        // As on a node whose devices are all in pods.
        sh("for host in a b c; do rdma link del rxe_$host; done");
        // As the chart runs it.
        sh("mkdir -p /tmp/host/{sys,proc,run/netns}");
        let mounts =
            "for tree in sys proc run/netns; do mount --rbind /$tree /tmp/host/$tree; done";
        let agent = format!(
            "{mounts}; umount -l /run/netns; exec setpriv --bounding-set \
             -all,+sys_admin,+sys_ptrace,+dac_read_search,+bpf,+net_admin,+net_raw,+perfmon \
             rocemark run --root /tmp/host --rdma --mode rewrite --pin-dir {DEFAULT_PIN_DIR} \
             --listen 9480 --history {} --format json",
            dir.path("history.db")
        );
        let mut agent = Running::start(tool("unshare --mount bash -ec").arg(agent));
        agent.wait_for_record(json!({"type": "ready"}));
        move_in();
        wait_until("the ports", || covers("rxe_0/1") && covers("rxe_1/1"));
        assert_eq!(nccl_classes(), [104]);

        let mut ranks = ranks(&dir, "-k").map(|line| Held::start(&line));
        ranks.iter_mut().for_each(Held::go_on);
        ranks.iter().for_each(|rank| rank.program.wait_for_log("exchanged", 1));
        let qps = Records::of("qps --once");
        for (rank, held) in ranks.iter().enumerate() {
            let (device, pid) = (format!("rxe_{rank}"), held.program.pid());
            let own = json!({"device": device, "pid": pid, "rank": rank, "dscp": 26});
            assert!(!qps.all(own).is_empty(), "{qps:?}");
        }
        let nic = Records::of("nic --once");
        let port = nic.one(json!({"type": "port", "device": "rxe_0", "netdev": "net1"}));
        assert!(port["tx_packets"].as_u64() > Some(0), "{port}");
        wait_until("the metrics", || {
            let (_, page) = get("127.0.0.1:9480", "/metrics").unwrap_or_default();
            metric(&page, "rocemark_port_info", r#"netdev="net1""#) == 2.0
                && metric(&page, "rocemark_queue_pairs", r#"dscp="26""#) >= 4.0
        });
        let past = format!("nic --since 1h --history {}", dir.path("history.db"));
        wait_until("the history", || rocemark(&past).out.contains("net1"));
        assert!(!agent.so_far().err.contains("not covered"), "{}", agent.so_far().err);
        [qps, nic, Records::of("status"), agent.stop()]
            .iter()
            .for_each(Records::assert_nothing_about_moves);
    }

    #[test]
    fn the_agent_follows_at_once_and_keeps_no_namespace_alive() {
        let _mode = Exclusive::mode();
        let run = |interval: &str| {
            let options = format!("--pin-dir {DEFAULT_PIN_DIR} --interval {interval} --no-kprobe");
            Running::run(&format!("--rdma --mode rewrite {options}"))
        };
        let port = || {
            let rdma = PinDir::new(DEFAULT_PIN_DIR.as_ref()).settings().ok()??.rdma?;
            let host = Policy::default().host;
            let mut ports = rdma.covered(&host).map(|(port, _)| port.clone());
            ports.find(|port| port.device == "rxe_a")
        };
        let time_of = |script: &str| {
            let before = port();
            sh(script);
            let moved = Instant::now();
            wait_until("the port", || port().is_some_and(|port| Some(port) != before));
            moved.elapsed()
        };
        // The kernel gives the device back only once nothing holds the namespace.
        let visit = |seconds| {
            let time = time_of("ip netns add pod0; rdma dev set rxe_a netns pod0");
            std::thread::sleep(Duration::from_secs(seconds));
            time_of("ip netns del pod0");
            time
        };
        // Its sampler would take most of the emulator's one CPU.
        let quiet = run("1h");
        visit(5);
        let mut times = [0; 7].map(visit);
        quiet.stop();
        times.sort();
        note(&format!("From a move into a pod to its port in the probe's map: {times:.0?}"));

        let agent = run("200ms");
        [3, 0, 3].into_iter().for_each(|seconds| _ = visit(seconds));
        assert_eq!(class_of(""), [104]);
        assert!(!agent.so_far().err.contains("not covered"), "{}", agent.so_far().err);
        agent.stop().assert_nothing_about_moves();
    }

    #[test]
    fn devices_of_one_name_are_not_mixed_up() {
        let _mode = Exclusive::mode();
        make_pods();
        move_in();
        sh("ip netns exec pod0 rdma dev set rxe_0 name rxe_a");
        let dir = Dir::new();
        let rule = "[[rule]]\nname = 'x'\nprotocol = 'roce'\ninterface = 'net1'\ndscp = 18";
        let policy = dir.write("policy.toml", rule);
        rocemark(&format!("attach --rdma --mode rewrite --policy {policy}")).ok();
        assert_eq!((nccl_classes(), class_of("")), (vec![72], vec![104]));
        let nic = Records::of("nic --once");
        assert_eq!(nic.one(json!({"type": "port", "device": "rxe_a"}))["netdev"], "a0");
        nic.assert_finding("rdma-namespaces", "unknown", &["rxe_a", "the same name"]);
    }

    #[test]
    fn the_units_sandbox_lets_them_be_read() {
        let _mode = Exclusive::mode();
        make_pods();
        let service = Service::start();
        move_in();
        wait_until("the ports", || {
            let (_, page) = get("127.0.0.1:9479", "/metrics").unwrap_or_default();
            metric(&page, "rocemark_port_info", r#"netdev="net1""#) == 2.0
        });
        wait_until("the probe", || covers("rxe_0/1") && covers("rxe_1/1"));
        drop(service);
    }
}
