//! The agent goes on, whatever its surroundings do.

use std::io::Write;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::command::{get, metric};
use crate::support::lab::add_interface;
use crate::support::*;

const ADDRESS: &str = "127.0.0.1:9479";

fn attached_hooks() -> f64 {
    get(ADDRESS, "/metrics").map_or(0.0, |(_, page)| metric(&page, "rocemark_attached", ""))
}

/// Runs `work` while strace follows every thread of `run`, and returns what it printed.
fn traced(run: &Running, options: &str, work: impl FnOnce()) -> String {
    let strace = Running::start(&mut tool(&format!("strace -f {options} -p {}", run.pid())));
    strace.wait_for_log("attached with", 1);
    work();
    strace.signal(Signal::INT);
    strace.wait().err
}

#[test]
fn a_full_standard_error_holds_nothing_up() {
    need!(root, "ip");
    let lab = Lab::new();
    let (_reader, mut writer) = std::io::pipe().unwrap();
    // SAFETY: the command takes no argument, and the descriptor is open.
    let capacity =
        unsafe { libc::fcntl(std::os::fd::AsRawFd::as_raw_fd(&writer), libc::F_GETPIPE_SZ) };
    writer.write_all(&vec![0; capacity as usize]).unwrap();
    let mut command = tool("rocemark run -i en* --mode drop --listen 9479 --format csv");
    let mut run = command.stdout(Stdio::null()).stderr(writer).spawn().unwrap();
    wait_until("health", || get(ADDRESS, "/healthz").is_some());
    add_interface("en0");
    wait_until("the new interface", || attached_hooks() == 2.0 && !lab.passes("en0", 0));
    kill_process(Pid::from_child(&run), Signal::TERM).unwrap();
    assert!(wait_for("its end", || run.try_wait().unwrap()).success());
}

#[test]
fn failing_netlink_makes_hooks_unknown_and_is_tried_again() {
    need!(root, "ip", "strace");
    let lab = Lab::new();
    add_interface("en0");
    let run = Running::run("-i en* --mode drop --listen 9479 --tc-attach clsact");
    traced(&run, "-e trace=sendto -e inject=sendto:error=EIO", || {
        add_interface("en1");
        run.wait_for_log("trying again", 1);
        run.wait_for_log("cannot be inspected", 1);
        assert!(!lab.passes("en0", 0));
    });
    wait_until("both interfaces", || attached_hooks() == 4.0 && !lab.passes("en1", 0));
    assert!(!run.so_far().err.contains("is detached"));
    assert_eq!(get(ADDRESS, "/healthz"), Some((200, "ok\n".into())));
}

#[test]
fn a_locked_pin_directory_holds_up_neither_health_nor_the_end() {
    need!(root, "ip");
    let _lab = Lab::new();
    add_interface("en0");
    let run = Running::run("-i en* --listen 9479 --pin-dir /sys/fs/bpf/rocemark");
    let directory = std::fs::File::open("/sys/fs/bpf/rocemark").unwrap();
    directory.lock().unwrap();
    add_interface("en1");
    let is_unknown = |(status, text): (u16, String)| status == 200 && text.starts_with("unknown");
    wait_until("unknown health", || get(ADDRESS, "/healthz").is_some_and(is_unknown));
    assert_eq!(run.stop().faults(), ["hook-unknown"]);
}

#[test]
fn with_no_descriptor_left_it_waits_for_one() {
    need!(root, "ip", "prlimit");
    let lab = Lab::new();
    add_interface("en0");
    let run = Running::run("-i en* --mode drop --listen 9479 --pin-dir /sys/fs/bpf/rocemark");
    sh(&format!("prlimit --pid {} --nofile=3:", run.pid()));
    add_interface("en1");
    run.wait_for_log("cannot be inspected", 1);
    run.wait_for_log("trying again", 1);
    sh(&format!("prlimit --pid {} --nofile=1024:", run.pid()));
    wait_until("both interfaces", || attached_hooks() == 4.0 && !lab.passes("en1", 0));
    assert!(!run.so_far().err.contains("is detached"));
    run.stop();
}

#[test]
fn events_of_other_interfaces_cause_no_request() {
    need!(root, "ip", "strace");
    let lab = Lab::new();
    lab.add_many("other", 20);
    let run = Running::run(&format!("-i {TX} en* --tc-attach tcx --interval 1h"));
    let churn = || {
        sh(&format!(
            "for n in $(seq 0 19); do ip link set other$n down mtu 1400; done; ip link set {TX} mtu 1400"
        ));
        lab.add_many("more", 5);
        std::thread::sleep(std::time::Duration::from_millis(1500));
    };
    let requests = |trace: String| trace.matches("sendto(").count();
    assert_eq!(requests(traced(&run, "-e trace=sendto", churn)), 0);
    let ours = || {
        add_interface("en0");
        run.wait_for_log("attached to en0", 1);
    };
    assert!(requests(traced(&run, "-e trace=sendto", ours)) > 0);
}

#[test]
fn a_user_who_cannot_inspect_hooks_is_not_told_that_they_are_detached() {
    need!(root, "setpriv");
    let _lab = Lab::new();
    rocemark(&format!("attach -i {TX} --tc-attach tcx")).ok();
    sh("cd /sys/fs/bpf/rocemark; chown nobody rocemark_hook_*");
    let status = Ran::of(&mut tool(
        "setpriv --bounding-set=-dac_override,-dac_read_search rocemark status --format json",
    ));
    let records = status.ok().records();
    assert_has(&records.0[0]["hooks"][0], json!({"attached": null}));
    assert_eq!(records.faults(), ["hook-unknown"]);
}

#[test]
fn dropping_goes_by_the_kernels_clock() {
    need!(root, "unshare");
    for offset in ["-60", "86400"] {
        let lab = Lab::new();
        let line = format!(
            "unshare --time --monotonic={offset} rocemark run -i {TX} --mode drop --tc-attach clsact"
        );
        let run = Running::start(&mut tool(&line));
        run.wait_for_log("attached", 1);
        assert!(!lab.passes(TX, 0));
        drop(run);
        wait_until("the dead process to stop dropping", || lab.passes(TX, 0));
    }
}

#[test]
fn a_failing_verdict_survives_a_closed_pipe() {
    let status_without_reader = |arguments: &str| {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = tool(&format!("rocemark {arguments}"));
        command.stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap().code()
    };
    let tree = hosts::Tree::new("ens1f0");
    tree.0.write("sys/kernel/config/rdma_cm/mlx5_0/ports/1/default_roce_tos", "26\n");
    let failing = [
        format!("read --fail-on fail {}", capture("write_tclass26")),
        "check job".into(),
        "check host".into(),
    ];
    for format in ["table", "json", "csv"] {
        for command in &failing {
            let line = format!("{command} --format {format} --root {}", tree.root());
            assert_eq!(status_without_reader(&line), Some(1), "{line}");
        }
    }
    assert_eq!(status_without_reader(&format!("read {}", capture("write_tclass26"))), Some(0));

    need!(root);
    let lab = Lab::new();
    rocemark(&format!("attach -i {TX}")).ok();
    lab.send(&writes(3, 0));
    assert_eq!(status_without_reader("flows --strict"), Some(1));
    let run = format!("run -i {TX} --fail-on fail --format json --pin-dir /sys/fs/bpf/rocemark");
    assert_eq!(status_without_reader(&run), Some(1));
}
