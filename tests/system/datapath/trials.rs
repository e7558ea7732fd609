//! Changes that could lock their author out.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use crate::support::lab::{RX_ADDRESS, add_interface, status};
use crate::support::*;

fn locking_policy(lab: &Lab) -> String {
    lab.dir.write("locks.toml", format!("[[rule]]\ninterface = '{TX}'\ndscp = 24\n"))
}

fn reaches_ssh() -> bool {
    let address = SocketAddr::new(RX_ADDRESS.parse().unwrap(), 22);
    TcpStream::connect_timeout(&address, Duration::from_millis(300)).is_ok()
}

/// The process that waits to undo a trial in this test's network namespace.
fn timer() -> Option<String> {
    let pids =
        Ran::of(tool("bash -c").arg("pgrep --ns $$ --nslist net -f 'revert-when-du[e]'")).out;
    pids.lines().next().map(String::from)
}

#[test]
fn a_change_that_would_drop_ssh_takes_a_yes() {
    need!(root, "script");
    let lab = Lab::new();
    let attach = format!("attach -i {TX} --policy {}", locking_policy(&lab));
    let on_terminal = |answer: &str, options: &str| {
        let script = format!("echo {answer} | script -qec 'rocemark {attach} {options}' /dev/null");
        Ran::of(tool("bash -c").arg(script))
    };
    assert!(on_terminal("n", "--mode drop").exits(2).out.contains("[y/N]"));
    assert_eq!(status()["attached"], false);
    rocemark(&format!("{attach} --mode drop")).refused(&["SSH", "--yes"]);
    assert_eq!(status()["attached"], false);
    assert!(!on_terminal("n", "--mode drop --yes").ok().out.contains("[y/N]"));
    assert!(!rocemark(&format!("{attach} --mode rewrite")).ok().err.contains("SSH"));
    rocemark(&format!("attach -i {TX} --mode drop")).refused(&["SSH", "--yes"]);
    on_terminal("y", "--mode drop").ok();

    // What is in force already is no change, so a service can restart.
    rocemark(&format!("{attach} --mode drop")).ok();
    rocemark("attach -i lo").refused(&["SSH"]);
    rocemark("detach").ok();

    // To take away the rule that lets some SSH pass is a change too.
    let all = "[[rule]]\ndscp = 24\n";
    let with_office = format!("[[rule]]\nsrc = '10.0.0.0/24'\ndscp = 'keep'\n{all}");
    let change = |text: &str, options| {
        rocemark(&format!(
            "attach -i {TX} --mode drop --policy {} {options}",
            lab.dir.write("p", text)
        ))
    };
    change(all, "--yes").ok();
    change(&with_office, "").ok();
    change(all, "").refused(&["SSH"]);
    rocemark("detach").ok();

    let spared = "protocol = 'tcp'\nport = 22\ndscp = 'keep'\n[[rule]]";
    for (rule, drops_ssh) in [
        ("", true),
        ("protocol = 'tcp'", true),
        ("protocol = 'tcp'\nsrc_port = 22", true),
        ("protocol = 'tcp'\nport = '1024-65535'", true),
        ("dst = '10.0.0.0/8'", true),
        ("protocol = 'tcp'\nport = '49152-65535'", true),
        ("src_port = '32768-60999'\ndst_port = 4420", false),
        ("interface = 'storage0'", false),
        ("protocol = 'roce'", false),
        ("port = 4420", false),
        ("protocol = 'tcp'\nport = 50051", false),
        (spared, false),
    ] {
        let policy = lab.dir.write("rule.toml", format!("[[rule]]\n{rule}\ndscp = 24\n"));
        let ran = rocemark(&format!("run -i {TX} --mode drop --duration 10ms --policy {policy}"));
        assert_eq!(ran.err.contains("SSH"), drops_ssh, "{rule}: {ran:?}");
        ran.exits(if drops_ssh { 2 } else { 0 });
    }
}

#[test]
fn a_reload_that_would_drop_ssh_takes_a_yes_at_the_start() {
    need!(root);
    let lab = Lab::new();
    let _server = lab.at_receiver(|| TcpListener::bind((RX_ADDRESS, 22)).unwrap());
    for (option, outcome) in [("", "the old policy stays"), ("--yes", "reloaded")] {
        let policy = lab.dir.write("policy.toml", "mode = 'drop'\n");
        let run = Running::run(&format!("-i {TX} --policy {policy} {option}"));
        lab.dir.write("policy.toml", "mode = 'drop'\n[[rule]]\ndscp = 24\n");
        run.signal(rustix::process::Signal::HUP);
        run.wait_for_log(outcome, 1);
        assert_eq!(reaches_ssh(), option.is_empty());
    }
}

#[test]
fn a_change_is_undone_after_its_authors_session_has_died() {
    need!(root, "ip", "setsid", "pgrep");
    let lab = Lab::new();
    let _sshd = lab.at_receiver(|| TcpListener::bind((RX_ADDRESS, 22)).unwrap());
    add_interface("w0");
    let earlier = lab.dir.write("earlier.toml", "[roce]\ndscp = 40");
    rocemark(&format!("attach -i {TX} --mode rewrite --policy {earlier}")).ok();
    let attach = format!("attach -i {TX} w0 --mode drop --policy {}", locking_policy(&lab));
    Ran::of(
        tool("setsid -w bash -c").arg(format!("rocemark {attach} --revert-after 5s; kill -KILL 0")),
    );
    assert!(!reaches_ssh());
    wait_until("the change to be undone", || status()["mode"] == "rewrite");
    assert_has(&status(), json!({"dscp": 40, "rules": 0, "patterns": [TX], "reverts_in": null}));
    assert!(reaches_ssh());
    rocemark("attach --confirm").refused(&["undone already"]);
    wait_until("the timer to end", || timer().is_none());
}

#[test]
fn a_confirmed_change_stays_and_a_first_one_is_detached() {
    need!(root, "pgrep");
    let lab = Lab::new();
    rocemark(&format!("attach -i {TX} --mode drop --revert-after 100ms")).ok();
    wait_until("the detach", || !std::path::Path::new("/sys/fs/bpf/rocemark").exists());
    assert!(lab.passes(TX, 0));

    let trial = Records::of(&format!("attach -i {TX} --mode drop --revert-after 1h"));
    trial.assert_finding("unconfirmed", "warn", &["attach --confirm"]);
    assert_has(&Records::of("attach --confirm").0[0], json!({"mode": "drop", "reverts_in": null}));
    wait_until("the timer to end", || timer().is_none());
    assert!(!lab.passes(TX, 0));
}

#[test]
fn undoing_spares_what_other_commands_did_meanwhile() {
    need!(root, "ip", "pgrep");
    let lab = Lab::new();
    add_interface("w0");
    rocemark(&format!("attach -i {TX} --mode rewrite")).ok();
    for _ in 0..2 {
        let policy = locking_policy(&lab);
        rocemark(&format!("attach -i {TX} --mode drop --policy {policy} --revert-after 1h")).ok();
    }
    rocemark("attach -i w0 --mode observe").ok();
    // As logind does to what a login leaves behind.
    sh(&format!("kill -TERM {}", timer().unwrap()));
    wait_until("the change to be undone", || status()["rules"] == 0);
    assert_has(&status(), json!({"mode": "observe", "patterns": [TX, "w0"]}));
}

#[test]
fn with_every_process_killed_the_kernel_stops_dropping() {
    need!(root, "pgrep");
    let lab = Lab::new();
    rocemark(&format!("attach -i {TX}")).ok();
    rocemark(&format!("attach -i {TX} --mode drop --revert-after 4s")).ok();
    sh(&format!("kill -KILL {}", timer().unwrap()));
    assert!(!lab.passes(TX, 0));
    wait_until("the lease to end", || lab.passes(TX, 0));
    Records::of("status").assert_finding("unconfirmed", "fail", &["attach --revert"]);
    assert_has(&Records::of("attach --revert").0[0], json!({"mode": "observe"}));
    rocemark(&format!("attach -i {TX} --mode drop")).ok();
    assert!(!lab.passes(TX, 0));
}

const PINNED: &str = "--pin-dir /sys/fs/bpf/rocemark";

#[test]
fn no_daemon_makes_a_trial_of_its_own_file_final() {
    need!(root);
    let lab = Lab::new();
    let path = lab.dir.write("policy.toml", "mode = 'rewrite'\n[roce]\ndscp = 24\n");
    let arguments = format!("-i {TX} --policy {path} {PINNED}");
    let run = Running::run(&arguments);
    lab.dir.write("policy.toml", "mode = 'drop'\n[roce]\ndscp = 40\n");
    rocemark(&format!("attach {arguments} --revert-after 1h")).ok();
    run.signal(rustix::process::Signal::HUP);
    run.wait_for_log("policy reloaded", 1);
    rocemark("attach --revert").ok();
    assert_has(&status(), json!({"mode": "rewrite", "dscp": 24}));
    run.stop();

    lab.dir.write("policy.toml", "mode = 'drop'\n[roce]\ndscp = 32\n");
    rocemark(&format!("attach {arguments} --revert-after 1h")).ok();
    rocemark("attach --revert").ok();
    Running::run(&arguments).stop();
    assert_has(&status(), json!({"mode": "rewrite", "dscp": 24}));

    rocemark(&format!("attach {arguments}")).ok();
    assert_has(&status(), json!({"mode": "drop", "dscp": 32}));
    let again = rocemark(&format!("attach {arguments} --revert-after 1h")).ok();
    assert!(again.err.contains("nothing to go back to"));
    rocemark(&format!("attach --confirm --policy {path}")).refused(&["leave out --policy"]);
    rocemark("attach --confirm").ok();
}

#[test]
fn what_is_attached_for_good_outlasts_a_trial_that_covered_it() {
    need!(root, "ip");
    let lab = Lab::new();
    add_interface("w0");
    add_interface("w1");
    let policy = lab.dir.write("policy.toml", "[roce]\ndscp = 24\n");
    rocemark(&format!("attach -i {TX} w* --policy {policy} --revert-after 1h")).ok();
    rocemark(&format!("attach -i {TX} w1 --mode drop")).ok();
    rocemark("attach --revert").ok();
    // Dropping was meant for the policy on trial, and would hit its traffic under the default.
    assert_has(&status(), json!({"patterns": [TX, "w1"], "mode": "observe", "dscp": 26}));
}
