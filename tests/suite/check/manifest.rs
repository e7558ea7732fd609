//! `check manifest`, on the faults that published recipes have.

use crate::fixtures::check_manifest::*;
use crate::support::*;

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
        let roles = json!({"key": "machineconfiguration.openshift.io/role", "operator": "In", "values": ["worker", role]});
        json!({"kind": "MachineConfigPool", "spec": {"machineConfigSelector": {"matchExpressions": [roles]}}})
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

#[test]
fn scripts_are_read_as_a_shell_reads_them() {
    let tos = "cma_roce_tos -d mlx5_0 -t 106\n";
    let pfc = "dcb pfc set dev e1 prio-pfc all:off 3:on\n";
    #[rustfmt::skip]
    let cases: [(&str, &str, &[&str]); 35] = [
        (pfc, "echo 1 > $e/roce_rp/enable/3 && echo 106 > $cm/default_roce_tos", &[]),
        (pfc, "cat $cm/default_roce_tos; cma_roce_tos -d mlx5_0", &["tos-not-set"]),
        (pfc, "echo \"writing 26 to default_roce_tos\"", &["tos-not-set"]),
        (pfc, "echo -n 26 > $cm/default_roce_tos", &["wrong-tos"]),
        (pfc, "echo tclass=26 > $d/tc/1/traffic_class", &["wrong-tos"]),
        (pfc, "printf '%s\\n' 26 | sudo tee -a \"$cm/default_roce_tos\" > /dev/null", &["wrong-tos"]),
        (pfc, "sudo sh -c \"echo 26 > $cm/default_roce_tos\"", &["wrong-tos"]),
        (pfc, "F=/x/default_roce_tos\nfor d in a b; do\n echo 0x6a >\"$F\"\ndone", &[]),
        (pfc, "T=106\nif x; then T=26; fi\ncma_roce_tos -t $T", &["wrong-tos"]),
        (pfc, "echo NCCL_IB_TC=26 >> /etc/nccl.conf", &["wrong-tos"]),
        (pfc, "mpirun -x NCCL_IB_TC=26 train", &["wrong-tos"]),
        (tos, "ssh n1 \"mlnx_qos -i e1 --trust pcp\"", &["trust"]),
        (tos, "if x; then mlnx_qos -i e1 --pfc 0,0,0,0; fi", &["pfc-bitmap"]),
        (pfc, "export NCCL_IB_TC=26", &["wrong-tos"]),
        (tos, "dcb pfc show dev e1 prio-pfc; command -v mlnx_qos", &[]),
        (tos, "dcb pfc set dev e1 prio-pfc all:off\ndcb pfc set dev e1 prio-pfc 3:on", &[]),
        (tos, "dcb pfc set dev e1 prio-pfc 3:on\ndcb pfc set dev e1 prio-pfc all:off", &["pfc-bitmap"]),
        (tos, "dcb pfc set dev e1 prio-pfc all:on", &["pfc-bitmap"]),
        (tos, "mlnx_qos -ie1 -f 0,0,0,1\nstop() { mlnx_qos -i e1 --pfc 0,0,0,0,0,0,0,0; }", &[]),
        (tos, "cat <<END\nmlnx_qos --ecn 1\nEND", &[]),
        (tos, "chroot /host bash <<END\nmlnx_qos -i e1 \\\\\n --trust pcp\nEND", &["trust"]),
        (tos, "bash <<END\nfor d in \\$(ls); do echo \\$d; done\nEND", &[]),
        (tos, "bash ./install.sh <<END\nit's fine (really)\nEND", &[]),
        (pfc, "T=106\nbash <<'END'\nT=0\nEND\ncma_roce_tos -t $T", &[]),
        (pfc, "T=26\nbash <<END\ncma_roce_tos -t $T\nEND", &["wrong-tos"]),
        (tos, "mlnx_qos -i e1 --tru dscp --cable_len=5", &[]),
        (tos, "mlnx_qos -i e1 --trust-dscp", &["bad-option"]),
        (tos, "mlnx_qos --trust dscp", &["bad-option"]),
        (tos, "mlnx_qos -i e1 --tcbw 50,40", &["bad-option"]),
        (tos, "mlnx_qos -i e1 --pfc \"$(cat list)\"", &["pfc-bitmap"]),
        (tos, "dcb pfc set e1 prio-pfc 3:on", &["bad-option"]),
        (tos, "dcb pfc set dev e1 prio-pfc 3:1", &["bad-option"]),
        (tos, "dcb app add dev e1 dscp-prio AF31:4", &["dscp-priority"]),
        (tos, "if then fi ) mlnx_qos", &["not-judged"]),
        ("#!/usr/bin/python3\n", "run('mlnx_qos')", &["not-judged"]),
    ];
    for (start, rest, faults) in cases {
        assert_eq!(check(&[&script(&format!("{start}{rest}\n"))]).faults(), faults, "{rest}");
    }
    let unit = "[Service]\nEnvironment=\"T=26\" U=1\nExecStart=/bin/sh -c 'cma_roce_tos -t ${T}'\n\
                ExecStart=-/usr/bin/mlnx_qos -i e1 \\\n --trust dscp\n";
    assert_eq!(check(&[&script(unit)]).faults(), ["hidden-errors", "wrong-tos"]);
}

#[test]
fn the_operators_rules_are_followed() {
    let with = |key: &str, value: Value| {
        let mut manifest = config("99-a", "worker", "data:,a");
        manifest["spec"]["config"]["storage"][key] = value;
        check(&[&manifest]).faults().join(" ")
    };
    assert_eq!(with("directories", json!([{"path": "/a"}])), "irreconcilable");
    assert_eq!(
        with("files", json!([{"path": "/a", "append": [{"source": "data:,NCCL_IB_TC=26"}]}])),
        "irreconcilable wrong-tos"
    );
    assert_eq!(with("files", json!([{"path": "/a", "content": {}}])), "ignition");
    assert_eq!(
        with(
            "files",
            json!([{"path": "/a", "contents": {"source": "data:,a", "compression": "gzip"}}])
        ),
        "data-url"
    );
    assert_eq!(
        with("files", json!([{"path": "/a", "contents": {"source": "data:;base64,H4sIAA=="}}])),
        "data-url"
    );

    let selector = json!({"matchLabels": {"machineconfiguration.openshift.io/role": "gpu"}});
    let pool = json!({"kind": "MachineConfigPool", "spec": {"machineConfigSelector": selector}});
    assert_eq!(check(&[&pool]).faults(), ["pool-without-worker"]);
    let items = [
        config("01-worker-container-runtime", "worker", "data:,a"),
        config("99-ours", "worker", "data:,b"),
        config("rendered-worker-0123abcd", "none", "data:,b"),
    ];
    assert_eq!(check(&[&json!({"kind": "List", "items": items})]).faults(), [""; 0]);
    check(&[&items[0]]).assert_finding("manifest", "pass", &["the operator's own"]);
}

#[test]
fn other_kinds_are_judged_or_named() {
    let command =
        ["/bin/bash", "-ec", "mlnx_qos -i e1 --pfc 0,0,1\ncma_roce_tos -t $T; sleep infinity"];
    let container =
        json!({"name": "qos", "env": [{"name": "T", "value": "26"}], "command": command});
    let daemons = json!({"kind": "DaemonSet", "spec": {"template": {"spec": {"initContainers": [container]}}}});
    let records = check(&[&daemons]);
    assert_eq!(records.faults(), ["pfc-bitmap", "wrong-tos"]);
    records.assert_finding("wrong-tos", "fail", &["ToS 26"]);

    let template = |qos: Value| {
        let roce = json!({"enabled": true, "qos": qos});
        json!({"kind": "NicConfigurationTemplate", "spec": {"template": {"roceOptimized": roce}}})
    };
    assert_eq!(check(&[&template(json!({}))]).faults(), ["tos-not-set"]);
    assert_eq!(check(&[&template(json!({"tos": 106, "trust": "pcp"}))]).faults(), ["trust"]);
    let beside = check(&[&template(json!({"tos": 106})), &"kind: Service\nmetadata: {name: web}"]);
    beside.assert_finding("not-judged", "unknown", &["Service web"]);

    let bare = "mlnx_qos -i e1 --trust dscp --pfc 0,0,0,1,0,0,0,0\ncma_roce_tos -d mlx5_0 -t 106\n";
    let typed: String = bare.lines().map(|line| format!("[root@gpu1 ~]# {line}\r\n")).collect();
    let pasted = format!("```yaml\n$ oc get mc 99-roce -o json\n{}\n```", script(bare));
    for text in [format!("#!/bin/sh\n{bare}"), bare.into(), typed, pasted] {
        check(&[&text]).assert_finding("manifest", "pass", &[]);
        if text.contains("-t 106") {
            assert_eq!(check(&[&text.replace("-t 106", "-t 26")]).faults(), ["wrong-tos"]);
        }
    }
    check(&[&"kind: MachineConfig\nmetadata:\n\tname: x"]).assert_finding(
        "invalid-yaml",
        "fail",
        &["spaces"],
    );
}

#[test]
fn a_script_that_cannot_run_as_it_was_saved_fails() {
    let sound = "#!/bin/bash\n# RoCE\nmlnx_qos -i eth0 --pfc 0,0,0,1,0,0,0,0\ncma_roce_tos -d mlx5_0 -t 106\n";
    let dir = Dir::new();
    let bare = |bytes: &[u8]| {
        rocemark(&format!("check manifest {} --format json", dir.write("roce.sh", bytes)))
    };
    for (text, words) in [
        (sound.replace('\n', "\r\n"), Some("`#!` line")),
        (sound.replace("106\n", "106\r\n"), Some("line 4")),
        (sound.replace("#!/bin/bash\n", "").replace('\n', "\r\n"), Some("line 2")),
        (format!("\u{feff}{sound}"), Some("byte order mark")),
        (sound.replace("RoCE\n", "RoCE\r\n"), None),
    ] {
        let map =
            json!({"kind": "ConfigMap", "metadata": {"name": "roce"}, "data": {"roce.sh": text}});
        let of_file = bare(text.as_bytes()).exits(i32::from(words.is_some())).records();
        for records in [of_file, check(&[&script(&text)]), check(&[&map])] {
            assert_eq!(records.faults(), Vec::from_iter(words.map(|_| "cannot-run")), "{text:?}");
            assert!(words.is_none_or(|words| records.finding("cannot-run").contains(words)));
        }
    }
    let nameless = |text: &str| {
        rocemark(&format!("check manifest {}", dir.write("roce", text.replace('\n', "\r\n"))))
    };
    assert!(nameless(&sound.replace("#!/bin/bash\n", "")).exits(1).out.contains("cannot-run"));
    nameless("[Service]\nExecStart=/usr/sbin/cma_roce_tos -d mlx5_0 -t 106\n").ok();
    let wide: Vec<u8> = sound.encode_utf16().flat_map(u16::to_le_bytes).collect();
    bare(&wide).refused(&["not text", "UTF-8"]);
    bare(&[&[0xff, 0xfe], &wide[..]].concat()).exits(1).records().assert_finding(
        "cannot-run",
        "fail",
        &["UTF-16"],
    );
    // Its commands are still judged.
    let wrong = bare(sound.replace("106", "26").replace('\n', "\r\n").as_bytes());
    assert_eq!(wrong.records().faults(), ["cannot-run", "wrong-tos"]);
}

#[test]
fn a_named_file_that_holds_no_manifest_gives_2_after_the_answer() {
    let dir = Dir::new();
    let good = dir.write("in/roce.yaml", rocemark("render openshift").ok().out);
    for content in [&b""[..], b"404: Not Found", &pcap([data(9, 0).build()])] {
        let ran = rocemark(&format!("check manifest {good} {}", dir.write("other", content)));
        assert!(ran.out.contains("no fault found"), "{ran:?}");
        ran.refused(&["other"]);
    }
    dir.write("in/README", "Ask Ann.");
    rocemark(&format!("check manifest {}", dir.path("in"))).ok();
}
