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

#[test]
fn openshift_restarts_the_unit_for_each_new_device() {
    let manifests = objects(&rocemark("render openshift").ok().out);
    let config = &manifests[2]["spec"]["config"];
    let file = &config["storage"]["files"][1];
    assert_eq!(file["path"], "/etc/udev/rules.d/99-roce-lossless.rules");
    let source = file["contents"]["source"].as_str().unwrap();
    let rules = roce_audit::config::manifest::decode_source(source, false).unwrap();
    let unit = config["systemd"]["units"][0]["name"].as_str().unwrap();
    assert!(rules.starts_with(r#"ACTION=="add", SUBSYSTEM=="infiniband", RUN+="#), "{rules}");
    assert!(rules.lines().all(|rule| rule.ends_with(&format!("--no-block restart {unit}\""))));
}

fn render(target: &str, policy: &str) -> Ran {
    let dir = Dir::new();
    rocemark(&format!("render {target} --policy {}", dir.write("policy.toml", policy))).ok()
}

#[test]
fn env_sets_the_receivers_class_unless_the_user_has() {
    let file = render("env", "").out;
    let class_after = |before: &str| sh(&format!("{before}\n{file}printenv NCCL_IB_FIFO_TC"));
    assert_eq!(class_after("unset NCCL_IB_FIFO_TC"), "106\n");
    assert_eq!(class_after("NCCL_IB_FIFO_TC="), "106\n");
    assert_eq!(class_after("NCCL_IB_FIFO_TC=192"), "192\n");
}

#[test]
fn os10_defines_the_wred_profile_that_it_uses() {
    let commands = render("os10 --port ethernet1/1/1", "").out;
    let (before, queues) = commands.split_once("policy-map type queuing").unwrap();
    let used = queues.lines().find_map(|line| line.strip_prefix("  random-detect ")).unwrap();
    let mut blocks = before.split("!\n");
    let profile = blocks.find(|block| block.starts_with(&format!("wred {used}\n"))).unwrap();
    assert!(profile.contains("\n random-detect color green minimum-threshold 256 maximum-"));
    assert!(profile.ends_with("\n random-detect ecn\n"));
}

#[test]
fn os10_pauses_the_policys_priorities_and_no_others() {
    let with_pfc = |list: &str| render("os10 --port e1", &format!("[host]\npfc = {list}")).out;
    for (list, wanted) in [("[3]", &["3"][..]), ("[3, 5]", &["3", "5"])] {
        let commands = with_pfc(list);
        let paused = commands.lines().filter_map(|line| line.strip_prefix("  pfc-cos "));
        assert_eq!(paused.collect::<Vec<_>>(), wanted);
        assert!(commands.contains("priority-flow-control mode on"));
    }
    let lossy = with_pfc("[]");
    for word in ["pause", "PFC", "pfc", "flow-control", "flowcontrol"] {
        assert!(!lossy.contains(word), "{word} in {lossy}");
    }
    assert!(lossy.contains("random-detect ecn"));
}

#[test]
fn sonic_says_what_it_takes_away() {
    let warnings = |policy: &str| render("sonic --port Ethernet0", policy).err;
    let usual = warnings("");
    for words in [
        "replaces the DSCP, queue and priority group maps and the PFC priorities of Ethernet0",
        "DSCP 3 goes from lossless to the lossy class 0",
        "DSCP 4 goes from lossless to the lossy class 0",
        "PFC goes off for priority 4",
        "starts no PFC watchdog",
    ] {
        assert!(usual.contains(words), "no {words:?} in {usual}");
    }
    assert!(!usual.contains("off for priority 3") && !usual.contains("headroom"), "{usual}");
    let stock = warnings("[roce]\ndscp = 3\npriority = 3\n[host]\npfc = [3, 4]");
    assert!(!stock.contains("DSCP 3 goes") && !stock.contains("PFC goes off"), "{stock}");
    assert!(warnings("[roce]\ndscp = 40").contains("give 5 headroom"));
}

#[test]
fn sonic_starts_the_watchdog_when_asked_and_only_with_pfc() {
    let rows = |options: &str, policy: &str| {
        let tables = render(&format!("sonic --port Ethernet0 {options}"), policy).out;
        serde_json::from_str::<Value>(&tables).unwrap()["PFC_WD"].clone()
    };
    let row = json!({"action": "drop", "detection_time": "400", "restoration_time": "400"});
    assert_eq!(rows("--watchdog", ""), json!({"Ethernet0": row}));
    assert_eq!(rows("", ""), Value::Null);
    assert_eq!(rows("--watchdog", "[host]\npfc = []"), Value::Null);
}

#[test]
fn a_policy_is_written_from_a_host_or_from_most_of_a_fleet() {
    let dir = Dir::new();
    let tree = Tree::new("ens1");
    let default_tos = "sys/kernel/config/rdma_cm/mlx5_0/ports/1/default_roce_tos";
    for (name, tos) in [("a", "162"), ("b", "162"), ("c", "98")] {
        tree.0.write(default_tos, tos);
        let snapshot = rocemark(&format!("snapshot --name {name} --root {}", tree.root())).ok().out;
        dir.write(&format!("fleet/{name}.json"), snapshot);
    }
    let own = rocemark(&format!("render policy --root {}", tree.root())).ok().out;
    assert!(own.contains("dscp = 24\n") && own.contains("mtu = 9000\n"), "{own}");
    assert!(own.contains("# pfc was not seen"), "{own}");
    let policy = dir.write("policy.toml", own);
    tree.run(&format!("check host --policy {policy}")).assert_finding("default-tos", "pass", &[]);

    let most = rocemark(&format!("render policy {}", dir.path("fleet"))).ok().out;
    assert!(most.contains("dscp = 40  # on 2 of 3 ports"), "{most}");
    tree.0.write(default_tos, "0");
    rocemark(&format!("render policy --root {}", tree.root())).refused(&["no policy in force"]);
    rocemark(&format!("render env {policy}")).refused(&["--policy"]);
}
