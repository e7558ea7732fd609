//! `check manifest` against Ignition's validator and the real `dcb`.

use crate::fixtures::check_manifest::*;
use crate::support::*;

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
fn dcbs_arguments_are_judged_as_dcb_judges_them() {
    need!("dcb");
    // These it parses before it asks the kernel, which knows no such interface.
    for arguments in [
        "app add dev none0 dscp-prio 26:3 CS6:6",
        "a r dev none0 dscp 0x1a:3 port-prio 4791:3",
        "app add dev none0 dscp-prio 64:3",
        "app add dev none0 dscp-prio 26:8",
        "app add dev none0 dscp-prio 26",
        "app add dev none0 dscp2prio 26:3",
        "app add none0 dscp-prio 26:3",
        "app set dev none0 dscp-prio 26:3",
        "dcbx set dev none0 host ieee",
        "dcbx set dev none0 os",
        "qos set dev none0",
    ] {
        let is_taken = Ran::of(&mut tool(&format!("dcb {arguments}"))).err.contains("Attribute");
        let records = check(&[&script(&format!("dcb {arguments}\n"))]);
        assert_eq!(records.faults().is_empty(), is_taken, "{arguments}");
    }
}

#[test]
fn files_and_units_are_judged_as_ignition_judges_them() {
    need!("ignition-validate");
    let dir = Dir::new();
    let sources = [
        "data:text/plain; charset=utf-8,a",
        "data:text;base64,YQ==",
        "data:text/plain;charset=utf-8;base64,YQ==",
        "data:;charset=utf-8,a",
        "data:application/octet-stream;base64,YQ==",
        "data:base64,YQ==",
        "data:shell/script,a",
        "data:text/plain;utf-8,a",
        "data:;base64,YQ",
    ];
    let files = sources
        .map(|source| json!({"path": "/a", "contents": {"source": source}}))
        .into_iter()
        .chain([
            json!({"path": "etc/a"}),
            json!({"path": "/a", "mode": 420}),
            json!({"path": "/a", "mode": "0644"}),
            json!({"path": "/a", "mode": 99999}),
            json!({"path": "/a", "overwrite": true}),
            json!({"path": "/a", "contents": {"source": "data:,a", "compression": "xz"}}),
        ]);
    let units = [
        json!({"name": "roce"}),
        json!({"name": "roce.timer"}),
        json!({"name": "roce.service", "dropins": [{"name": "10-a"}]}),
        json!({"name": "roce.service", "dropins": [{"name": "10-a.conf"}]}),
    ];
    let parts = files.map(|file| ("storage", json!({"files": [file]})));
    for (key, part) in parts.chain(units.map(|unit| ("systemd", json!({"units": [unit]})))) {
        let mut manifest = config("99-a", "worker", "data:,a");
        manifest["spec"]["config"][key] = part.clone();
        let file = dir.write("in.ign", manifest["spec"]["config"].to_string());
        let is_valid = Ran::of(&mut tool(&format!("ignition-validate {file}"))).code == Some(0);
        assert_eq!(check(&[&manifest]).faults().is_empty(), is_valid, "{part}");
    }
}
