//! The image, built by podman, and the chart's pod run in it.
//!
//! No registry is asked. A minimal Debian 12 from mmdebstrap stands in for both base images, and in
//! the first, `cargo` only copies the release binary that is already built.

use std::process::Command;

use crate::kubernetes::{chart_pod, pins_on_the_node, publish, wait_until_ready};
use crate::support::*;

const CGROUP: &str = "rocemark-image-test";

/// With storage of its own.
struct Podman(Dir);

impl Podman {
    fn line(&self) -> String {
        let home = self.0.path("");
        format!(
            "podman --root {home}root --runroot {home}run --tmpdir {home}tmp --runtime runc \
             --storage-driver vfs --cgroup-manager cgroupfs --events-backend none"
        )
    }

    fn build(&self) {
        let podman = self.line();
        let base = self.0.path("base.tar");
        let cargo = "#!/bin/sh\ninstall -D /usr/local/lib/rocemark target/release/rocemark\n";
        self.0.write("builder/cargo", cargo);
        self.0.write(
            "builder/Containerfile",
            "FROM debian:bookworm-slim\nCOPY cargo /usr/bin/\nCOPY rocemark /usr/local/lib/\n",
        );
        let builder = self.0.path("builder");
        let build = "build --quiet --pull-never --isolation chroot --network host --layers=false \
                     --ulimit nofile=1024:1024 --ulimit nproc=1024:1024";
        sh(&format!(
            "mmdebstrap --quiet --variant=apt bookworm {base}
            {podman} import --quiet --change 'ENV PATH=/usr/sbin:/usr/bin' {base} docker.io/library/debian:bookworm-slim
            chmod +x {builder}/cargo; cp {binary} {builder}/rocemark
            {podman} {build} -t docker.io/library/rust:1.95-bookworm {builder}
            cd {checkout}; {podman} {build} -f deploy/Containerfile -t rocemark .",
            binary = command::binary(),
            checkout = project("").display(),
        ));
    }

    /// What the kubelet would ask of its runtime. The "host" is the lab.
    fn run(&self, lab: &Lab, spec: &Value, command: &Value) -> Command {
        let container = &spec["containers"][0];
        let mut run = tool(&format!(
            "{} run --rm --pull=never --network host --pid host --cgroup-parent /{CGROUP} \
             --read-only --read-only-tmpfs=false --cap-drop all --security-opt no-new-privileges \
             --security-opt seccomp=unconfined --ulimit nofile=1024:1024 --ulimit nproc=1024:1024",
            self.line()
        ));
        for capability in container["securityContext"]["capabilities"]["add"].as_array().unwrap() {
            run.args(["--cap-add", capability.as_str().unwrap()]);
        }
        for mount in container["volumeMounts"].as_array().unwrap() {
            let mut volumes = spec["volumes"].as_array().unwrap().iter();
            let volume = volumes.find(|volume| volume["name"] == mount["name"]).unwrap();
            let source = match volume["hostPath"]["type"].as_str() {
                None => lab.dir.path("config"),
                Some("DirectoryOrCreate") => lab.dir.path("state"),
                Some(_) => volume["hostPath"]["path"].as_str().unwrap().into(),
            };
            let access = if mount["readOnly"] == true { "ro" } else { "rw" };
            let place = mount["mountPath"].as_str().unwrap();
            run.args(["--volume", &format!("{source}:{place}:{access}")]);
        }
        run.args(["--entrypoint", &command.to_string(), "rocemark"]);
        run
    }
}

impl Drop for Podman {
    fn drop(&mut self) {
        let podman = self.line();
        let tidy = format!(
            "{podman} rm --all --force; find /sys/fs/cgroup -depth -type d -path '*/{CGROUP}*' -delete"
        );
        Ran::of(tool("sh -c").arg(tidy));
    }
}

#[test]
fn the_pods_command_marks_traffic_from_inside_the_image() {
    need!(root, "helm", "mmdebstrap", "podman", "runc");
    let podman = Podman(Dir::new());
    podman.build();
    let lab = Lab::new();
    publish(&lab, "..1", "mode = \"rewrite\"");
    lab.dir.write("state/.keep", "");
    let start = |spec: &Value| {
        Running::start(&mut podman.run(&lab, spec, &spec["containers"][0]["command"]))
    };
    let spec = chart_pod("");
    let pod = wait_until_ready(start(&spec));

    let witness = lab.witness();
    lab.send(&writes(100, 2));
    assert_has(witness.stop().flow(json!({})), json!({"packets": 100, "dscp": 26}));
    let inside = |command: Value| Ran::of(&mut podman.run(&lab, &spec, &command));
    let status = inside(json!(["rocemark", "status", "--format", "json"])).ok().records();
    assert_has(status.summary(), json!({"rewritten": 100}));
    // It gets past loading libibverbs.
    inside(json!(["rocemark", "probe", "10.0.0.200"])).refused(&["no RoCE v2 address"]);
    pod.signal(rustix::process::Signal::TERM);
    pod.wait().ok();

    let remover = start(&chart_pod("--set detach=true"));
    remover.wait_for_log("detached", 1);
    assert_eq!(pins_on_the_node(), "");
}
