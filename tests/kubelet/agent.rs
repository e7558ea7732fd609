//! The DaemonSet's pod.

use rustix::process::{Pid, Signal, kill_process};

use crate::node::{Node, eventually};
use crate::support::*;

const RUNC: &str = "runc --root /run/containerd/runc/k8s.io";

pub struct Agent {
    _config: Dir,
}

impl Agent {
    /// Starts the pod that the chart renders with this policy and these options of Helm's.
    /// It gets no interface, as Soft-RoCE's packets would be rewritten there even if the probe failed.
    pub fn start(node: &Node, policy: &str, values: &str) -> Self {
        let dir = Dir::new();
        let rendered: Vec<Value> = serde_saphyr::from_multiple(&sh(&format!(
            "helm template rocemark {} --kube-version 1.34.0 --set-file policy={} \
             --set-json interfaces=[] --set image.repository=localhost/rocemark,image.tag=test {values}",
            project("deploy/helm/rocemark").display(),
            dir.write("given.toml", policy),
        )))
        .unwrap();
        let of_kind = |kind: &str| rendered.iter().find(|object| object["kind"] == kind).unwrap();
        let mut pod = of_kind("DaemonSet")["spec"]["template"].clone();
        (pod["apiVersion"], pod["kind"]) = (json!("v1"), json!("Pod"));
        pod["metadata"]["name"] = json!("rocemark");

        // A static pod can refer to no other object.
        pod["spec"].as_object_mut().unwrap().remove("serviceAccountName");
        let published = of_kind("ConfigMap")["data"]["policy.toml"].as_str().unwrap();
        dir.write("config/policy.toml", published);
        let mut volumes = pod["spec"]["volumes"].as_array_mut().unwrap().iter_mut();
        *volumes.find(|volume| volume["name"] == "policy").unwrap() =
            json!({"name": "policy", "hostPath": {"path": dir.path("config")}});

        node.create("rocemark", &pod);
        eventually("the agent", || {
            command::get("127.0.0.1:9479", "/healthz").is_some_and(|(status, _)| status == 200)
        });
        Self { _config: dir }
    }

    /// That of all its containers so far.
    pub fn log(&self) -> String {
        let pods = files_in("/var/log/pods".as_ref());
        let own = pods.iter().find(|folder| folder.contains("/default_rocemark-node_")).unwrap();
        let files = files_in(format!("{own}/rocemark").as_ref());
        files.iter().filter_map(|file| std::fs::read_to_string(file).ok()).collect()
    }

    pub fn wait_for_log(&self, words: &str, times: usize) {
        eventually(words, || self.log().matches(words).count() >= times);
    }

    /// Runs `rocemark` in its container, as `kubectl exec` would.
    pub fn records(&self, arguments: &str) -> Records {
        let cgroup = std::fs::read_to_string(format!("/proc/{}/cgroup", self.pid())).unwrap();
        let container = cgroup.trim().rsplit('/').next().unwrap();
        let options = "--root /host --pin-dir /bpf/rocemark --format json";
        let line = format!("{RUNC} exec {container} rocemark {arguments} {options}");
        Ran::of(&mut tool(&line)).ok().records()
    }

    pub fn pid(&self) -> i32 {
        sh("pgrep --full '^rocemark run'").trim().parse().unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.pid()).unwrap(), signal).unwrap();
    }
}
