//! Nothing replaces or undoes the policy in force by accident.

use std::io::Write;
use std::net::TcpListener;

use rustix::process::Signal;

use crate::support::lab::{RX_ADDRESS, add_interface, send_on, status};
use crate::support::*;

const PINNED: &str = "--pin-dir /sys/fs/bpf/rocemark";
const DROP_AT_24: &str = "mode = \"drop\"\n[roce]\ndscp = 24\n";
const REFUSED: &str = "old policy stays";

fn attached_interfaces() -> Vec<String> {
    let hooks = status()["hooks"].as_array().unwrap().clone();
    let attached = hooks.iter().filter(|hook| hook["attached"] == true);
    let mut names: Vec<String> =
        attached.map(|hook| hook["interface"].as_str().unwrap().into()).collect();
    names.dedup();
    names.sort();
    names
}

fn reload(run: &Running) {
    let answers = || run.so_far().err.matches("policy reloaded").count();
    let before = answers();
    run.signal(Signal::HUP);
    wait_until("the reload", || answers() > before);
}

#[test]
fn a_blank_cut_or_missing_file_never_replaces_the_policy() {
    need!(root);
    for how in ["--watch-policy", "", PINNED] {
        let lab = Lab::new();
        let path = lab.dir.write("policy.toml", DROP_AT_24);
        let run = Running::run(&format!("-i {TX} --policy {path} {how}"));
        let damaged =
            [Some(""), Some("# Generated\n\n"), Some(DROP_AT_24.trim_end_matches("4\n")), None];
        for (earlier, text) in damaged.into_iter().enumerate() {
            match text {
                Some(text) => std::fs::write(&path, text).unwrap(),
                None => std::fs::remove_file(&path).unwrap(),
            }
            if how != "--watch-policy" {
                run.signal(Signal::HUP);
            }
            run.wait_for_log(REFUSED, earlier + 1);
            assert!(lab.passes(TX, 24) && !lab.passes(TX, 26), "{text:?}");
        }
        assert!(!run.so_far().err.contains("reloaded"));
    }
}

#[test]
fn a_file_is_taken_up_only_when_its_writer_has_finished() {
    need!(root);
    let lab = Lab::new();
    let path = lab.dir.write("policy.toml", DROP_AT_24);
    let run = Running::run(&format!("-i {TX} --policy {path} --watch-policy"));
    let mut writer = std::fs::File::create(&path).unwrap();
    writer.write_all(b"mode = 'drop'\n").unwrap();
    run.wait_for_log("open for writing", 1);
    run.signal(Signal::HUP);
    run.wait_for_log("open for writing", 2);
    assert!(lab.passes(TX, 24));
    writer.write_all(b"[roce]\ndscp = 40\n").unwrap();
    drop(writer);
    run.wait_for_log("reloaded", 1);
    assert!(lab.passes(TX, 40) && !lab.passes(TX, 24));

    // A writer that fails between two lines leaves a valid file.
    std::fs::write(&path, "mode = 'drop'\n").unwrap();
    run.wait_for_log("without its last settings", 1);
    assert!(lab.passes(TX, 40));
    reload(&run);
    assert!(lab.passes(TX, 26));
}

#[test]
fn a_policy_from_a_pipe_survives_sighup() {
    need!(root);
    let lab = Lab::new();
    let path = lab.dir.write("policy.toml", DROP_AT_24);
    let run = Running::start(
        tool("bash -c").arg(format!("exec rocemark run -i {TX} --policy <(cat {path})")),
    );
    run.wait_for_log("attached", 1);
    run.signal(Signal::HUP);
    run.wait_for_log(REFUSED, 1);
    assert!(lab.passes(TX, 24) && !lab.passes(TX, 26));
}

#[test]
fn a_blank_file_replaces_no_pinned_policy() {
    need!(root);
    let lab = Lab::new();
    let path = lab.dir.write("policy.toml", DROP_AT_24);
    let arguments = format!("-i {TX} --policy {path} {PINNED}");
    Running::run(&arguments).stop();
    lab.dir.write("policy.toml", "");
    rocemark(&format!("attach {arguments}")).refused(&["blank", "[roce]"]);
    let run = Running::run(&arguments);
    run.wait_for_log(REFUSED, 1);
    assert_has(&status(), json!({"mode": "drop", "dscp": 24}));
    lab.dir.write("policy.toml", "[roce]");
    reload(&run);
    assert_has(&status(), json!({"mode": "observe", "dscp": 26}));
}

#[test]
fn reloads_and_restarts_undo_no_attach_or_detach() {
    need!(root, "ip");
    let lab = Lab::new();
    for name in ["en0", "en1", "w0"] {
        add_interface(name);
    }
    let path = lab.dir.write("policy.toml", DROP_AT_24);
    let arguments = format!("-i en* {TX} --policy {path} {PINNED}");
    let run = Running::run(&arguments);
    rocemark("attach -i w0").ok();
    rocemark(&format!("detach -i en1 {TX}")).ok();
    reload(&run);
    assert_eq!(attached_interfaces(), ["en0", "w0"]);
    run.stop();
    let run = Running::run(&arguments);
    run.wait_for_log("en1 stays as `rocemark detach` left it", 1);
    reload(&run);
    assert_eq!(attached_interfaces(), ["en0", "w0"]);
    assert!(!lab.passes("w0", 0) && lab.passes("en1", 0) && lab.passes(TX, 0));

    add_interface("en2");
    wait_until("the pattern to go on matching", || !lab.passes("en2", 0));
    rocemark("attach -i en1").ok();
    assert!(!lab.passes("en1", 0));
}

#[test]
fn a_daemon_changes_only_what_has_changed_in_its_own_request() {
    need!(root);
    let lab = Lab::new();
    let own = lab.dir.write("own.toml", DROP_AT_24);
    let other = lab.dir.write("other.toml", "[roce]\ndscp = 40\n");
    let arguments = format!("-i {TX} --policy {own} {PINNED} --watch-policy");
    let run = Running::run(&arguments);
    rocemark(&format!("attach -i {TX} --policy {other} --mode rewrite")).ok();
    reload(&run);
    run.stop();
    let run = Running::run(&arguments);
    run.wait_for_log("the pinned policy stays", 1);
    assert_has(&status(), json!({"mode": "rewrite", "dscp": 40, "policy": other}));

    lab.dir.write("own.toml", DROP_AT_24.replace("24", "32"));
    run.wait_for_log("reloaded", 1);
    assert_has(&status(), json!({"mode": "rewrite", "dscp": 32, "policy": own}));
    run.stop();
    Running::run(&format!("{arguments} --mode observe")).stop();
    assert_has(&status(), json!({"mode": "observe", "dscp": 32}));
}

#[test]
fn a_daemon_judges_by_what_is_pinned_now() {
    need!(root);
    let lab = Lab::new();
    let run = Running::run(&format!("-i {TX} {PINNED} --interval 1h"));
    rocemark(&format!("attach -i {TX} --policy {}", lab.dir.write("p.toml", "[roce]\ndscp = 40")))
        .ok();
    lab.send(&[tcp(26, 0x10).tos(26 << 2), tcp(40, 0x10).tos(40 << 2)]);
    let finding = run.stop().finding("tcp-in-lossless-class");
    assert!(finding.contains("10.0.0.2:40") && !finding.contains("other flow"), "{finding}");
}

#[test]
fn a_cgroup_rule_is_followed_or_said_to_match_nothing() {
    need!(root, "findmnt");
    let lab = Lab::new();
    let name = format!("rocemark-restart-{}", std::process::id());
    let group = format!("{}/{name}", sh("findmnt -nt cgroup2 -o TARGET | head -1").trim());
    let policy =
        lab.dir.write("p.toml", format!("[[rule]]\nname = 'saver'\ncgroup = '/{name}'\ndscp = 18"));
    sh(&format!("mkdir {group}"));
    let attached = Records::of(&format!("attach -i {TX} --mode rewrite --policy {policy}"));
    sh(&format!("rmdir {group}"));
    assert_eq!(attached.faults(), [""; 0]);
    Records::of("status").assert_finding("rule-idle", "warn", &["saver", "matches nothing"]);
    assert_has(
        &Records::of(&format!("attach -i {TX} --mode observe")).0[0],
        json!({"mode": "observe"}),
    );

    sh(&format!("mkdir {group}"));
    rocemark(&format!("attach -i {TX} --mode rewrite")).ok();
    sh(&format!("rmdir {group}; mkdir {group}"));
    let stale = Records::of("flows");
    let _run = Running::run(&format!("-i {TX} {PINNED}"));
    sh(&format!("rmdir {group}; mkdir {group}"));
    wait_until("the daemon to follow", || status()["idle_rules"] == json!([]));
    let _listener = lab.at_receiver(|| TcpListener::bind((RX_ADDRESS, 7001)).unwrap());
    let witness = lab.witness();
    sh(&format!("echo $$ > {group}/cgroup.procs; echo hello > /dev/tcp/{RX_ADDRESS}/7001"));
    sh(&format!("rmdir {group}"));
    stale.assert_finding("rule-idle", "fail", &["made anew", "matches nothing"]);
    assert_has(witness.stop().flow(json!({"dst_port": 7001})), json!({"dscp": 18}));
}

#[test]
fn flows_frees_only_what_it_has_printed_and_only_if_told_to() {
    need!(root);
    let _lab = Lab::new();
    rocemark(&format!("attach -i {TX} --max-flows 64")).ok();
    send_on(TX, (2..62).map(|qp| data(qp, 0).tos(if qp < 5 { CE } else { 106 }).build()));
    sh("rocemark flows --format csv | head -3; rocemark flows; rocemark flows --format json");
    assert_eq!(Records::of("flows --drain --qp 1000").flows().len(), 0);
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert!(tool("rocemark flows --drain --format csv").stdout(writer).status().unwrap().success());
    assert_eq!(status()["flows"], 60);
    assert_eq!(Records::of("flows --drain --problems").flows().len(), 3);
    assert_eq!(status()["flows"], 57);
    assert!(rocemark("flows --drain").ok().out.contains("37 more flows"));
    assert_eq!(rocemark("flows --drain --format csv").ok().out.lines().count(), 1 + 37);
    assert_eq!(status()["flows"], 0);

    send_on(TX, [data(2, 1).build()]);
    let _daemon = Running::run(&format!("-i {TX} {PINNED} --interval 10ms"));
    wait_until("the daemon's turn", || {
        rocemark("flows --drain").err.contains("nothing is drained")
    });
}

#[test]
fn a_cut_file_is_refused_at_a_restart_and_after_another_commands_policy() {
    need!(root);
    let lab = Lab::new();
    let path = lab.dir.write("policy.toml", DROP_AT_24);
    let arguments = format!("-i {TX} --policy {path} {PINNED} --watch-policy");
    Running::run(&arguments).stop();
    for cut in ["mode = \"drop\"\n[roce]\n", "mode = 'rewrite'\n[roce]\ndscp = 2"] {
        lab.dir.write("policy.toml", cut);
        Running::run(&arguments).wait_for_log(REFUSED, 1);
        assert_has(&status(), json!({"mode": "drop", "dscp": 24}));
    }

    lab.dir.write("policy.toml", DROP_AT_24);
    let run = Running::run(&arguments);
    let other = lab.dir.write("other.toml", "[roce]\ndscp = 40\n");
    rocemark(&format!("attach -i {TX} --policy {other}")).ok();
    std::fs::write(&path, DROP_AT_24.trim_end_matches("4\n")).unwrap();
    run.wait_for_log(REFUSED, 1);
    assert_eq!(status()["dscp"], 40);
    rocemark(&format!("attach -i {TX} --policy /dev/null")).ok();
    assert_eq!(status()["dscp"], 26);
}

#[test]
fn a_daemon_inherits_no_dropping_and_brings_back_no_interface() {
    need!(root, "ip");
    let lab = Lab::new();
    add_interface("en0");
    add_interface("en1");
    let own = lab.dir.write("own.toml", "[roce]\ndscp = 32\n");
    let run = Running::run(&format!("-i en* --policy {own} {PINNED}"));
    rocemark(&format!("attach -i en0 --policy {}", lab.dir.write("other.toml", DROP_AT_24))).ok();
    rocemark("detach -i en1").ok();
    lab.dir.write("own.toml", "[roce]\ndscp = 32\n# A note\n");
    reload(&run);
    assert_has(&status(), json!({"mode": "observe", "dscp": 32}));
    run.stop();
    Running::run(&format!("-i en? --policy {own} {PINNED}")).stop();
    assert_eq!(attached_interfaces(), ["en0"]);
}
