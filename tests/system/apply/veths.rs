//! The `apply` command where it takes a link down, on veth devices that are given link pause.

use crate::support::*;

/// Two veth devices, n1 and n2, and a journal that has link pause to restore on them.
struct Veths(Lab);

impl Veths {
    fn new() -> Self {
        let lab = Lab::new();
        let source = project("tests/mocks/pause.c");
        sh(&format!(
            "cc -shared -fPIC -o {} {}
            mount -t sysfs none /sys
            for n in 1 2; do
                ip link add n$n up type veth peer name far$n; ip link set far$n up
                ip address add 10.9.$n.1/24 dev n$n
            done",
            lab.dir.path("pause.so"),
            source.display()
        ));
        let saved = ["n2", "n1"].map(
            |netdev| json!({"setting": {"kind": "link_pause", "netdev": netdev}, "value": "rx,tx"}),
        );
        lab.dir.write("journal", json!({"version": 1, "saved": saved}).to_string());
        lab.dir.write("changed", "");
        Self(lab)
    }

    /// Runs `script`, in which `$revert` is the command. `driver` runs at each change.
    fn run(&self, driver: &str, script: &str) -> Ran {
        let revert = "env LD_PRELOAD=./pause.so rocemark apply --revert --journal journal";
        let mut bash = tool("bash -c");
        bash.arg(script).current_dir(self.0.dir.path("")).env("revert", revert);
        Ran::of(bash.env("ON_PAUSE", format!("echo $NETDEV >> changed; {driver}")))
    }

    fn changed(&self) -> String {
        self.0.dir.read("changed")
    }
}

#[test]
fn every_hop_of_a_default_route_counts_and_no_other_route() {
    need!(root, "cc", "ip");
    let veths = Veths::new();
    let in_use = || {
        let changes = veths.run("", "$revert --dry-run --format json").ok().records();
        assert_eq!(changes.all(json!({"interrupts_link": true})).len(), 2);
        changes.0.iter().map(|change| change["in_use"].is_string()).collect::<Vec<_>>()
    };
    sh("ip route add default via 10.9.1.2 table 101; ip route add 10.8.0.0/16 via 10.9.2.2");
    assert_eq!(in_use(), [false, false]);
    sh("echo 0 > /proc/sys/net/ipv6/conf/n2/disable_ipv6; ip -6 route add default dev n2");
    assert_eq!(in_use(), [false, true]);
    sh("ip -6 route del default; ip route add default nexthop via 10.9.1.2 nexthop via 10.9.2.2");
    assert_eq!(in_use(), [true, true]);
    let table = veths.run("", "$revert --dry-run").ok().out;
    let row = "n1 link pause: can take the link down; the port has the default route by n1";
    assert!(table.contains(row), "{table}");
    assert_eq!(veths.changed(), "");
}

#[test]
fn a_terminal_is_asked_and_a_script_is_refused() {
    need!(root, "cc", "ip", "script");
    let on_a_terminal = |answer: &str, options: &str| {
        format!("echo {answer} | script -qec \"$revert {options}\" /dev/null")
    };
    for (script, is_asked, code, changed) in [
        (on_a_terminal("n", ""), true, 2, ""),
        (on_a_terminal("y", ""), true, 0, "n1\nn2\n"),
        (on_a_terminal("n", "--yes"), false, 0, "n1\nn2\n"),
        (on_a_terminal("n", "--dry-run"), false, 0, ""),
        (on_a_terminal("n", "--only-idle"), false, 0, "n2\n"),
        ("echo y | $revert 2>&1".into(), false, 2, ""),
        ("$revert --yes 2>&1".into(), false, 0, "n1\nn2\n"),
        ("$revert --only-idle 2>&1".into(), false, 0, "n2\n"),
    ] {
        let veths = Veths::new();
        sh("ip route add default via 10.9.1.2");
        let ran = veths.run("", &script).exits(code);
        assert!(ran.out.contains("the default route by n1"), "{script}: {ran:?}");
        assert_eq!(ran.out.contains("[y/N]"), is_asked, "{script}: {ran:?}");
        assert_eq!(ran.out.contains("--yes"), code == 2, "{script}: {ran:?}");
        assert_eq!(veths.changed(), changed, "{script}");
    }
}

#[test]
fn a_script_may_change_a_link_that_has_no_carrier() {
    need!(root, "cc", "ip");
    let veths = Veths::new();
    sh("ip route add default via 10.9.1.2; ip link set far1 down");
    veths.run("", "$revert").ok();
    assert_eq!(veths.changed(), "n1\nn2\n");
}

#[test]
fn the_command_stops_at_a_member_that_loses_carrier_for_good() {
    need!(root, "cc", "ip");
    let veths = Veths::new();
    sh("ip link add both up type bridge; ip link set n1 master both; ip link set n2 master both");
    let ran = veths.run("ip link set far1 down", "$revert --carrier-timeout 3s --format json");
    let changes = ran.records();
    ran.refused(&["n1 did not come back within 3s"]);
    assert_has(&changes.0[0], json!({"setting": "n1 link pause", "outcome": "changed"}));
    assert_has(&changes.0[1], json!({"setting": "n2 link pause", "outcome": "refused"}));
    assert_eq!(veths.changed(), "n1\n");

    sh("ip link set far1 up");
    veths.run("", "$revert").ok();
    assert_eq!(veths.changed(), "n1\nn2\n");
}

#[test]
fn a_tree_of_another_namespace_does_not_reach_a_namesake_in_this_one() {
    need!(root, "cc", "ip");
    let veths = Veths::new();
    // In this sysfs n1 is a PCI device, and in the network namespace a veth.
    sh("mount -t tmpfs none /sys/class/net; cd /sys/class/net; mkdir n1 0000:08:00.0
        ln -s ../0000:08:00.0 n1/device; ln -s /sys/bus/pci 0000:08:00.0/subsystem");
    let ran = veths.run("", "$revert").exits(2);
    assert_eq!(ran.out.matches("not in this network namespace").count(), 2, "{ran:?}");
    assert_eq!(veths.changed(), "");
}
