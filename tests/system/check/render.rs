//! What we render passes the tools of the systems that it is for.

use crate::fixtures::check_render::*;
use crate::support::hosts::Tree;
use crate::support::*;

const POLICIES: [&str; 2] = [
    "",
    "[roce]\ndscp = 40\n[host]\ntrust = \"pcp\"\npfc = [4, 5]\nforce_class = true\nexclude = [\"mlx5_1*\", \"'$(reboot)%n\\n\\\\\"]",
];

#[test]
fn openshift_manifests_are_valid() {
    need!("ignition-validate", "shellcheck", "systemd-analyze");
    let dir = Dir::new();
    for policy in POLICIES {
        let policy = dir.write("policy.toml", policy);
        let yaml = rocemark(&format!("render openshift --policy {policy}")).ok().out;
        assert_eq!(
            Records::of(&format!(
                "check manifest {} --policy {policy}",
                dir.write("all.yaml", &yaml)
            ))
            .faults(),
            [""; 0]
        );
        let [pool, sysctls, lossless] = &objects(&yaml)[..] else { panic!("{yaml}") };
        assert_eq!(pool["metadata"]["name"], "gpu-worker");
        for config in [sysctls, lossless].map(|object| &object["spec"]["config"]) {
            sh(&format!("ignition-validate {}", dir.write("config.ign", config.to_string())));
        }
        let config = &lossless["spec"]["config"];
        let script = roce_audit::config::manifest::decode_source(
            config["storage"]["files"][0]["contents"]["source"].as_str().unwrap(),
            false,
        )
        .unwrap();
        sh(&format!("shellcheck -e SC2016,SC1003 {}", dir.write("script.sh", script)));
        assert_eq!(
            sh(&format!(
                "systemd-analyze verify {} 2>&1",
                dir.write("a.service", config["systemd"]["units"][0]["contents"].as_str().unwrap())
            )),
            ""
        );
    }
    assert_eq!(objects(&rocemark("render openshift --role worker").ok().out).len(), 2);
    rocemark("render openshift --role a:b").refused(&["lower-case"]);
}

#[test]
#[ignore = "needs the public samples"]
fn openshift_manifests_fit_the_published_schemas() {
    need!("jsonschema");
    let base = public("openshift");
    let dir = Dir::new();
    let validate = |instance: &Value, schema: &str| {
        sh(&format!(
            "jsonschema -V Draft7Validator -i {} {schema}",
            dir.write("instance.json", instance.to_string())
        ))
    };
    for minor in [2, 4, 5] {
        for object in
            objects(&rocemark(&format!("render openshift --ignition-version 3.{minor}")).ok().out)
        {
            let crd = std::fs::read_to_string(
                base.join(format!("{}s.crd.yaml", object["kind"].as_str().unwrap().to_lowercase())),
            )
            .unwrap();
            validate(
                &object,
                &dir.write(
                    "schema.json",
                    objects(&crd)[0]["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
                        .to_string(),
                ),
            );
            if object["kind"] == "MachineConfig" {
                validate(
                    &object["spec"]["config"],
                    &format!("{}/ignition-v3_{minor}.schema.json", base.display()),
                );
            }
        }
    }
}

#[test]
fn host_files_are_valid() {
    need!("shellcheck", "systemd-analyze");
    let dir = Dir::new();
    for (policy, excused) in POLICIES.into_iter().zip(["", "-e SC2016,SC1003"]) {
        let render = |target: &str, name: &str| {
            dir.write(
                name,
                rocemark(&format!("render {target} --policy {}", dir.write("policy.toml", policy)))
                    .ok()
                    .out,
            )
        };
        assert_eq!(
            sh(&format!("systemd-analyze verify {} 2>&1", render("systemd", "roce.service"))),
            ""
        );
        sh(&format!(
            "shellcheck {excused} {} {}",
            render("networkmanager", "dispatcher"),
            render("env", "env")
        ));
        let node = Tree::new("ens1");
        sh(&format!(
            ". {}; rocemark check job --root {} --policy {}",
            dir.path("env"),
            node.root(),
            dir.path("policy.toml")
        ));
        assert_eq!(
            Records::of(&format!(
                "check switch {} --policy {}",
                render("sonic --port Ethernet0 --watchdog", "qos.json"),
                dir.path("policy.toml")
            ))
            .faults(),
            ["switch-buffer"],
            "it leaves the buffers to the switch"
        );
    }
    let tree = Tree::new("ens1");
    tree.0.write("etc/sysctl.d/50-ecn.conf", rocemark("render sysctl").ok().out);
    tree.run("check host").assert_finding("sysctl-persistence", "pass", &[]);
    assert!(
        rocemark("render os10 --port ethernet1/1/1")
            .ok()
            .out
            .starts_with("! Dell OS10. NOT VERIFIED")
    );
    rocemark("render sonic").refused(&["--port"]);
}
