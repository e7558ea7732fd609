//! `apply` beside real queue pairs, and the rendered unit under a real systemd and udev.

use crate::fabric::{Job, set_up};
use crate::support::*;

#[test]
fn only_the_ports_of_a_running_job_are_in_use() {
    set_up();
    let in_use = || {
        let changes = Records::of("apply --dry-run --only-idle");
        ["rxe_a", "rxe_b", "rxe_c"].map(|device| {
            let file = format!("/sys/kernel/config/rdma_cm/{device}/ports/1/default_roce_tos");
            changes.one(json!({"setting": file}))["outcome"] == "skipped"
        })
    };
    assert_eq!(in_use(), [false; 3]);
    let _endless =
        Job("rping -s -a 10.0.0.2".into(), "rping -c -a 10.0.0.2 -I 10.0.0.1".into()).start();
    wait_until("the job's ports to be in use", || in_use() == [true, true, false]);
}

/// A drop-in, so that a unit starts without the rest of a boot.
fn start_alone(unit: &str, more: &str) {
    let directory = format!("/etc/systemd/system/{unit}.d");
    std::fs::create_dir_all(&directory).unwrap();
    let text = format!("[Unit]\nDefaultDependencies=no\n{more}");
    std::fs::write(format!("{directory}/alone.conf"), text).unwrap();
}

#[test]
fn the_rendered_unit_runs_again_for_each_device_that_appears() {
    set_up();
    let dir = Dir::new();
    let policy = dir.write("policy.toml", "[host]\nexclude = \"rxe_*\"");
    sh(&format!(
        "rocemark render systemd --policy {policy} > /etc/systemd/system/one.service
        for unit in systemd-sysusers systemd-hwdb-update; do
            ln -sf /dev/null /etc/systemd/system/$unit.service
        done
        for n in 0 1 2 3 4 5 6 7; do ip link add late$n up type veth peer name far$n; done"
    ));
    start_alone(
        "one.service",
        "Wants=systemd-udevd.service\nAfter=systemd-udevd.service\n\
         [Service]\nStandardOutput=append:/run/one.log\n",
    );
    let systemd = "unshare --pid --fork --kill-child --mount-proc env container=test \
                   SYSTEMD_GENERATOR_PATH=/nowhere /lib/systemd/systemd --unit=one.service";
    let systemd = Running::start(&mut tool(systemd));
    let systemctl = |arguments: &str| {
        let line = format!("nsenter -a -t $(pgrep -P {}) systemctl {arguments}", systemd.pid());
        Ran::of(tool("sh -c").arg(line))
    };
    let wait_for_the_unit = || {
        wait_until("the unit", || {
            let state = systemctl("is-active one").out;
            assert_ne!(state, "failed\n", "{}", sh("cat /run/one.log"));
            state == "active\n"
        });
    };
    wait_for_the_unit();

    // A burst, as when VFs are made; then one of them again, as after a driver reload.
    for devices in [0..8, 0..1] {
        for n in devices.clone() {
            sh(&format!("rdma link add late{n} type rxe netdev late{n}"));
        }
        for n in devices {
            let cm = format!("/sys/kernel/config/rdma_cm/late{n}");
            let read = format!("mkdir -p {cm}; cat {cm}/ports/1/default_roce_tos");
            wait_until(&cm, || Ran::of(tool("sh -c").arg(&read)).out == "106\n");
        }
        wait_for_the_unit();
        sh("cd /sys/kernel/config/rdma_cm
            for device in $(ls); do rmdir $device; done
            for device in /sys/class/infiniband/late*; do rdma link delete ${device##*/}; done");
    }
    let rules = std::path::Path::new("/run/udev/rules.d/99-one.rules");
    assert!(rules.exists());
    systemctl("stop one").ok();
    assert!(!rules.exists());
}
