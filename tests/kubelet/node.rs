//! A node with no API server: the kubelet runs the pods that it finds in a directory.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::support::*;

const PODS: &str = "/etc/kubernetes/pods";

pub struct Node {
    containerd: Running,
    _kubelet: Running,
    drafts: Dir,
}

impl Node {
    pub fn start() -> Self {
        let home = project("target/vm/kubelet").display().to_string();
        sh(&format!("{} {home}/runtime", project("tests/kubelet/node.sh").display()));
        let containerd = start_containerd();
        for image in ["busybox", "rocemark"] {
            sh(&format!("ctr --namespace k8s.io images import {home}/{image}.tar"));
        }
        let kubelet = logged(
            "kubelet",
            "--config /etc/kubernetes/kubelet.yaml --node-ip 10.9.0.1 \
             --node-labels nvidia.com/gpu.present=true --housekeeping-interval 10m",
        );
        Self { containerd, _kubelet: kubelet, drafts: Dir::new() }
    }

    /// The containers live on.
    pub fn restart_containerd(&mut self) {
        self.containerd.signal(Signal::KILL);
        self.containerd = start_containerd();
    }

    pub fn create(&self, name: &str, pod: &Value) {
        let draft = self.drafts.write(name, pod.to_string());
        std::fs::rename(draft, format!("{PODS}/{name}.json")).unwrap();
    }

    pub fn delete(&self, name: &str) {
        std::fs::remove_file(format!("{PODS}/{name}.json")).unwrap();
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        Ran::of(tool("sh -c").arg("cp -r /var/log/pods /exchange; dmesg > /exchange/kernel.log"));
    }
}

/// Its log outlasts the guest.
fn logged(program: &str, options: &str) -> Running {
    let line = format!("exec {program} {options} 2>> /exchange/{program}.log");
    Running::start(tool("sh -c").arg(line))
}

pub fn containerd_log() -> String {
    std::fs::read_to_string("/exchange/containerd.log").unwrap_or_default()
}

fn start_containerd() -> Running {
    let boots = || containerd_log().matches("successfully booted").count();
    let before = boots();
    let containerd = logged("containerd", "");
    eventually("containerd", || boots() > before);
    containerd
}

/// Like [`wait_until`], for what takes an emulated kubelet minutes.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(400), "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(500));
    }
    if start.elapsed().as_secs() > 0 {
        println!("waited {} s for {what}", start.elapsed().as_secs());
    }
}
