//! The packaged unit under a real systemd, sandbox and all.

use crate::fabric::{class_of, set_up};
use crate::support::command::{binary, get, metric};
use crate::support::*;

/// It is killed when this is dropped, and its hooks stay.
pub struct Service {
    _systemd: Running,
    metrics: String,
}

fn log() -> String {
    std::fs::read_to_string("/run/rocemark.log").unwrap_or_default()
}

impl Service {
    /// Returns once it shows its ports.
    pub fn start() -> Self {
        let package = project("deploy/package").display().to_string();
        sh(&format!(
            "cp {} /usr/bin/rocemark
            rm -f /run/rocemark.log /var/lib/rocemark/history.db*
            mkdir -p /etc/rocemark /etc/systemd/system/rocemark.service.d
            cp {package}/policy.toml /etc/rocemark; cp {package}/rocemark.service /etc/systemd/system
            sed 's/en\\*/a0/' {package}/rocemark.env > /etc/rocemark/rocemark.env
            printf '[Unit]\\nDefaultDependencies=no\\n[Service]\\nStandardError=file:/run/rocemark.log\\nStandardOutput=null\\n' > /etc/systemd/system/rocemark.service.d/alone.conf
            systemd-sysusers {package}/sysusers.conf; systemd-tmpfiles --create {package}/tmpfiles.conf
            ln -sf /dev/null /etc/systemd/system/systemd-tmpfiles-setup.service",
            binary()
    ));
        let systemd = "unshare --pid --fork --kill-child --mount-proc env container=test \
                       SYSTEMD_GENERATOR_PATH=/nowhere /lib/systemd/systemd --unit=rocemark.service";
        let systemd = Running::start(&mut tool(systemd));
        let (_, metrics) = wait_for("the service", || {
            assert!(!log().contains("error"), "{}", log());
            get("127.0.0.1:9479", "/metrics")
                .filter(|(_, page)| page.contains("rocemark_port_info"))
        });
        Self { _systemd: systemd, metrics }
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        sh("rm /etc/rocemark/policy.toml");
    }
}

#[test]
fn the_sandbox_lets_the_programs_and_the_probe_load() {
    set_up();
    let service = Service::start();
    let metrics = &service.metrics;
    assert_eq!(
        (
            metric(metrics, "rocemark_attached", "a0"),
            metric(metrics, "rocemark_port_info", "rxe_a")
        ),
        (2.0, 1.0)
    );
    assert!(!log().contains("warning"), "{}", log());
    // No directory of configfs is there, and none may be left.
    assert!(metrics.contains(r#"rocemark_host_checks{id="default-tos",status="fail"}"#));
    assert_eq!(sh("ls /sys/kernel/config/rdma_cm"), "");
    wait_until("the history", || rocemark("nic --since 1h").out.contains("rxe_a/1"));
    assert_eq!(sh("stat -c '%a %G' /var/lib/rocemark/history.db*"), "640 rocemark\n".repeat(3));
    assert!(sh("grep Seccomp: /proc/$(pgrep -x rocemark)/status").contains('2'));
    assert_has(&Records::of("status").0[0], json!({"attached": true, "mode": "observe"}));
    assert_eq!(class_of(""), [0]);

    sh(
        "sed -i 's/^mode = .*/mode = \"rewrite\"/' /etc/rocemark/policy.toml; pkill -HUP -x rocemark",
    );
    wait_until("the reload", || log().contains("the mode is rewrite"));
    drop(service);
    assert_has(&Records::of("status").0[0], json!({"attached": true, "mode": "rewrite"}));
    assert_eq!(class_of(""), [104]);
    rocemark("detach").ok();
}
