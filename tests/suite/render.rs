//! What we render passes our own checks and the tools of the systems that it is for.

use crate::support::hosts::Tree;
use crate::support::*;

const POLICIES: [&str; 2] = [
    "",
    "[roce]\ndscp = 40\n[host]\ntrust = \"pcp\"\npfc = [4, 5]\nforce_class = true\nexclude = [\"mlx5_1*\", \"'$(reboot)%n\\n\\\\\"]",
];

fn objects(yaml: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(yaml).unwrap()
}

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
        let script = rocemark::config::manifest::decode_source(
            config["storage"]["files"][0]["contents"]["source"].as_str().unwrap(),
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
fn openshift_manifests_fit_the_published_schemas() {
    need!("jsonschema");
    let Some(base) = public("openshift") else { return };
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
        sh(&format!(
            ". {}; rocemark check job --root {} --policy {}",
            dir.path("env"),
            dir.path(""),
            dir.path("policy.toml")
        ));
        assert_eq!(
            Records::of(&format!(
                "check switch {} --policy {}",
                render("sonic --port Ethernet0", "qos.json"),
                dir.path("policy.toml")
            ))
            .faults(),
            [""; 0]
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

#[test]
fn the_units_script_sets_a_host_and_tells_of_failure() {
    let tree = Tree::new("ens1");
    tree.add_port("mlx5_10", "ens2");
    tree.0.write("sys/class/net/ens1/bonding/slaves", "ens3 ens4\n");
    let unit = rocemark(&format!(
        "render systemd --policy {}",
        tree.0.write("policy.toml", "[host]\nexclude = \"mlx5_1*\"")
    ))
    .ok()
    .out;
    let lines = unit.lines().filter_map(|line| line.strip_prefix("StandardInputText="));
    let script: String =
        lines.map(|line| line.replace("/sys/", &format!("{}sys/", tree.root())) + "\n").collect();
    let run =
        |dcb: &str| {
            Ran::of(tool("sh -c").arg(format!(
                "modprobe() {{ :; }}; rmdir() {{ :; }}; dcb() {{ {dcb}; }}\n{script}"
            )))
        };
    let calls = |member| {
        format!(
            "app replace dev {member} dscp-prio 26:3 48:6\npfc set dev {member} prio-pfc all:off 3:on\n"
        )
    };
    assert_eq!(run("echo \"$@\"").ok().out, calls("ens3") + &calls("ens4"));
    run("false").exits(1);
}
