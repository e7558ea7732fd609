//! Two ranks of NCCL in pods.

use std::fs::File;
use std::io::Write;

use crate::fabric::count_on;
use crate::node::{Node, eventually};
use crate::support::*;

/// What a tenant asks for.
#[derive(Default)]
pub struct Spec {
    pub namespace: &'static str,
    pub name: &'static str,
    pub labels: Value,
    /// In the pod's manifest, where NRI sees them.
    pub variables: &'static [(&'static str, &'static str)],
    /// Set by the container's own command, after NRI has had its say.
    pub exported: &'static str,
    /// Each rank has a pod, with a namespace and a device of its own. Otherwise both are in one pod
    /// on the host's network, with rxe_a and rxe_b.
    pub is_exclusive: bool,
}

pub struct Job {
    spec: Spec,
    /// The ranks meet here.
    dir: Dir,
    inputs: [File; 2],
    /// That of the pod whose first rank this is.
    uids: [String; 2],
    exchanges: usize,
}

impl Job {
    pub fn create(node: &Node, spec: Spec) -> Self {
        let dir = Dir::new();
        dir.write("end/ready", "");
        let inputs = [0, 1].map(|rank| {
            dir.write(&format!("log{rank}"), "");
            let pipe = dir.path(&format!("input{rank}"));
            sh(&format!("mkfifo {pipe}"));
            File::options().read(true).write(true).open(pipe).unwrap()
        });
        let uid =
            |_| std::fs::read_to_string("/proc/sys/kernel/random/uuid").unwrap().trim().into();
        let job = Self { spec, dir, inputs, uids: [0, 1].map(uid), exchanges: 0 };
        for (name, ranks) in job.pods() {
            node.create(&name, &job.manifest(&name, ranks));
        }
        job
    }

    fn pods(&self) -> Vec<(String, &'static [usize])> {
        let name = self.spec.name;
        if self.spec.is_exclusive {
            vec![(format!("{name}-0"), &[0]), (format!("{name}-1"), &[1])]
        } else {
            vec![(name.into(), &[0, 1])]
        }
    }

    fn manifest(&self, name: &str, ranks: &[usize]) -> Value {
        let Spec { namespace, labels, variables, exported, is_exclusive, .. } = &self.spec;
        let meeting = self.dir.path("");
        let nccl = project("target/vm/bin/nccl").display().to_string();
        let start = |rank: &usize| {
            let network = match is_exclusive {
                true => "NCCL_SOCKET_IFNAME=eth0".into(),
                false => format!("NCCL_SOCKET_IFNAME=lo NCCL_IB_HCA={}", ["rxe_a", "rxe_b"][*rank]),
            };
            format!(
                "{exported} {network} NCCL_IB_GID_INDEX=1 RANK={rank} \
                 {nccl} -k {rank} . < input{rank} >> log{rank} 2>&1 &\n"
            )
        };
        let starts: String = ranks.iter().map(start).collect();
        let script = format!("cd {meeting}; export -p > environment{}\n{starts}wait", ranks[0]);

        // The image has only a shell, and takes the rest from the node.
        let built =
            ["target/tools", "target/vm/bin"].map(|path| project(path).display().to_string());
        let borrowed = ["/usr", "/lib", "/lib64", "/etc/libibverbs.d"].map(String::from);
        let places = borrowed.iter().chain(&built).chain([&meeting]).enumerate();
        let (volumes, mounts): (Vec<_>, Vec<_>) = places
            .map(|(number, path)| {
                let name = format!("v{number}");
                let volume = json!({"name": name, "hostPath": {"path": path}});
                (volume, json!({"name": name, "mountPath": path}))
            })
            .unzip();
        let variables: Vec<Value> =
            variables.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
        let uid = &self.uids[ranks[0]];
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"namespace": namespace, "name": name, "uid": uid, "labels": labels},
            "spec": {
                "hostNetwork": !is_exclusive,
                "restartPolicy": "Never",
                "terminationGracePeriodSeconds": 1,
                "volumes": volumes,
                "containers": [{
                    "name": "nccl",
                    "image": "localhost/busybox:test",
                    "command": ["/bin/sh", "-c", script],
                    "env": variables,
                    "volumeMounts": mounts,
                    // There is no device plugin to grant it /dev/infiniband.
                    "securityContext": {"privileged": true},
                }],
            },
        })
    }

    /// Its `NAMESPACE/NAME` and its UID.
    pub fn first_pod(&self) -> (String, &str) {
        (format!("{}/{}", self.spec.namespace, self.pods()[0].0), &self.uids[0])
    }

    /// Whether the first pod's command has.
    pub fn has_begun(&self) -> bool {
        std::fs::exists(self.dir.path("environment0")).unwrap()
    }

    fn wait_for_both(&self, word: &str, times: usize) {
        eventually(&format!("{} to have {word}", self.spec.name), || {
            ["log0", "log1"].map(|name| self.dir.read(name)).iter().all(|log| {
                assert!(!log.contains("line "), "{log}");
                log.matches(word).count() >= times
            })
        });
    }

    pub fn wait_until_connected(&self) {
        self.wait_for_both("connected", 1);
    }

    /// The DSCPs on the wire, in both directions, of one more exchange.
    pub fn classes(&mut self) -> Vec<u8> {
        self.wait_until_connected();
        self.exchanges += 1;
        let wire = count_on("", if self.spec.is_exclusive { "fabric" } else { "b0" }, || {
            self.inputs.iter().for_each(|mut input| input.write_all(b"\n").unwrap());
            self.wait_for_both("exchanged", self.exchanges);
        });
        let mut classes: Vec<u8> = wire.keys().map(|tos| tos >> 2).collect();
        classes.dedup();
        classes
    }

    /// The value with which its container was started.
    pub fn variable(&self, name: &str) -> Option<String> {
        self.wait_until_connected();
        let start = format!("export {name}=");
        let environment = self.dir.read("environment0");
        environment.lines().find_map(|line| Some(line.strip_prefix(&start)?.replace('\'', "")))
    }

    pub fn delete(self, node: &Node) {
        self.pods().iter().for_each(|(name, _)| node.delete(name));
    }
}
