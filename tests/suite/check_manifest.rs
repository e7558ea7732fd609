//! `check manifest`, on the faults that published recipes have.

use base64::Engine;

use crate::support::*;

fn config(name: &str, role: &str, source: &str) -> Value {
    let files = json!([{"path": "/usr/local/bin/roce.sh", "contents": {"source": source}}]);
    let metadata =
        json!({"name": name, "labels": {"machineconfiguration.openshift.io/role": role}});
    json!({
        "kind": "MachineConfig", "metadata": metadata,
        "spec": {"config": {"ignition": {"version": "3.2.0"}, "storage": {"files": files}}},
    })
}

fn script(text: &str) -> Value {
    config(
        "99-roce",
        "worker",
        &format!("data:;base64,{}", base64::engine::general_purpose::STANDARD.encode(text)),
    )
}

fn check(documents: &[&dyn ToString]) -> Records {
    let dir = Dir::new();
    let text: Vec<String> = documents.iter().map(|document| document.to_string()).collect();
    rocemark(&format!(
        "check manifest {} --format json",
        dir.write("in.yaml", text.join("\n---\n"))
    ))
    .records()
}

#[test]
fn faults_in_scripts() {
    let sound = "mlnx_qos -i $dev --trust dscp --pfc 0,0,0,1,0,0,0,0\n\
                 cma_roce_tos -d mlx5_0 -t 106\n\
                 # mlnx_qos --ecn 1\n\
                 rm x || true\n";
    assert_eq!(check(&[&script(sound)]).faults(), [""; 0]);
    for (fault, id) in [
        ("mlnx_qos -i $dev \\\n --ecn 0,0,0,1,0,0,0,0", "mlnx-qos-ecn"),
        ("mlnx_qos -i $dev --trust dscp 2>/dev/null || true", "hidden-errors"),
        ("PFC=\"0,0,1,0,0,0,0,0\"\nmlnx_qos -i $dev --pfc ${PFC}", "pfc-bitmap"),
        ("dcb pfc set dev $dev prio-pfc 4:on", "pfc-bitmap"),
        ("echo 26 > $cm/default_roce_tos", "wrong-tos"),
        ("TOS=26; echo $TOS > $cm/default_roce_tos", "wrong-tos"),
        ("echo $UNSEEN > $cm/default_roce_tos", "wrong-tos"),
        ("mlnx_qos -i $dev --trust=pcp", "trust"),
        ("dcb app replace dev $dev dscp-prio 48:6 26:2", "dscp-priority"),
        ("mlnx_qos -i $dev --dscp2prio set,26,4", "dscp-priority"),
        ("echo 0 > $ecn/roce_rp/enable/3", "dcqcn"),
    ] {
        assert_eq!(check(&[&script(&format!("{sound}{fault}"))]).faults(), [id], "{fault}");
    }
    assert_eq!(
        check(&[&script("mlnx_qos -i $dev --pfc=0,0,0,1,0,0,0,0")]).faults(),
        ["tos-not-set"]
    );
}

#[test]
fn faults_in_the_objects() {
    let sound = || config("99-a", "worker", "data:,a%20b");
    let mut versionless = sound();
    versionless["spec"]["config"]["ignition"] = json!({});
    let pool = |role| {
        json!({
            "kind": "MachineConfigPool",
            "spec": {"machineConfigSelector": {"matchLabels": {"machineconfiguration.openshift.io/role": role}}},
        })
    };
    assert_eq!(
        check(&[
            &sound(),
            &config("99-b", "gpu", "data:,a%20b"),
            &pool("gpu"),
            &config("99-c", "master", "data:,c")
        ])
        .faults(),
        [""; 0]
    );
    assert_eq!(check(&[&versionless]).faults(), ["ignition-version"]);
    assert_eq!(
        check(&[&config("99-a", "worker", "data:;base64,a b=")]).faults(),
        ["invalid-base64"]
    );
    assert_eq!(
        check(&[&config("99-a", "worker", "data:,mlnx_qos --ecn 1")]).faults(),
        ["data-url", "mlnx-qos-ecn"]
    );
    assert_eq!(
        check(&[&sound(), &config("100-b", "worker", "data:,b")]).faults(),
        ["path-conflict"]
    );
    check(&[&config("99-a", "gpu", "data:,a"), &pool("gpu-worker")]).assert_finding(
        "role-without-pool",
        "fail",
        &["gpu"],
    );
    let records = check(&[&versionless, &"kind: MachineConfig\nsource: data:,echo Done: yes"]);
    assert_eq!(records.faults(), ["ignition-version", "invalid-yaml"]);
    records.assert_finding("invalid-yaml", "fail", &["in.yaml:4"]);
}

#[test]
fn data_urls_are_judged_as_ignition_judges_them() {
    need!("ignition-validate");
    let dir = Dir::new();
    for character in (' '..='~').filter(|character| !character.is_alphanumeric()) {
        let manifest = config("99-a", "worker", &format!("data:,x{character}y"));
        let is_valid = Ran::of(&mut tool(&format!(
            "ignition-validate {}",
            dir.write("in.ign", manifest["spec"]["config"].to_string())
        )))
        .code
            == Some(0);
        assert_eq!(check(&[&manifest]).faults().is_empty(), is_valid, "{character:?}");
    }
}

#[test]
fn a_unit_that_never_runs_and_a_file_with_nothing_to_check() {
    let rendered = rocemark("render openshift").ok().out;
    assert_eq!(
        check(&[&rendered.replace("enabled: true", "enabled: false")]).faults(),
        ["unit-disabled"]
    );
    let dir = Dir::new();
    rocemark(&format!("check manifest {}", dir.write("pod.yaml", "kind: Pod")))
        .refused(&["no MachineConfig"]);
}
