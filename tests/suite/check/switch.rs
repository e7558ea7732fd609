//! `check switch`, on SONiC's own files and on ours with one link broken.

use crate::support::*;

fn check(file: &str, options: &str) -> Ran {
    rocemark(&format!("check switch {file} {options} --format json"))
}

/// What `render` writes, with the buffers that it leaves to the switch.
fn sound() -> Value {
    let tables = rocemark("render sonic --port Ethernet0,Ethernet8 --watchdog").ok().out;
    let mut switch: Value = serde_json::from_str(&tables).unwrap();
    switch["BUFFER_PG"] = json!({"Ethernet0,Ethernet8|3-4": {"profile": "lossless"}});
    switch["BUFFER_PROFILE"] = json!({"lossless": {"xoff": "165568"}});
    switch
}

#[test]
#[ignore = "needs the public samples"]
fn stock_sonic_fails_for_26_and_passes_for_3_in_every_style() {
    let base = public("sonic");
    let dir = Dir::new();
    let stock = [
        "bracket-refs-2021-qos-dell6100",
        "bracket-refs-2021-inventec-qos",
        "old-inventec-d7032-qos",
        "qos-arista7050",
        "qos-dell9332",
        "migrator-ref-format-3_0_1",
        "migrator-ref-format-3_0_3",
        "full-filter_fdb-config_db",
    ];
    for file in stock.map(|name| format!("{}/{name}.json", base.display())) {
        check(&file, "").exits(1).records().assert_finding(
            "switch-class",
            "fail",
            &["DSCP 26", "DSCP_TO_TC_MAP|AZURE"],
        );
        let records =
            check(&file, &format!("--policy {}", dir.write("policy.toml", "[roce]\ndscp = 3")))
                .ok()
                .records();
        records.assert_finding("switch-ecn", "pass", &["AZURE_LOSSLESS"]);
        assert_eq!(
            records.all(json!({"id": "switch-pfc"})).len(),
            1,
            "{file}: ports that agree are grouped"
        );
    }
    for file in files_in(&base) {
        assert_ne!(check(&file, "").records().finding("switch-class")[..4], *"pass", "{file}");
    }
    let chassis = format!("{}/qos-no-config.json", base.display());
    assert!(
        check(&chassis, "--port ethernet0 --dscp 3")
            .records()
            .finding("switch-class")
            .contains("|Ethernet0")
    );
    check(&chassis, "--port Ethernet9999").refused(&["Ethernet9999", "Ethernet0"]);
}

#[test]
fn each_broken_link_is_named() {
    let dir = Dir::new();
    let sound = sound();
    assert_eq!(
        check(&dir.write("sound.json", sound.to_string()), "").ok().records().faults(),
        [""; 0]
    );
    let cases = [
        ("/PORT_QOS_MAP/Ethernet8/pfc_enable", json!("4"), "switch-pfc", "fail", "Ethernet8: "),
        (
            "/MAP_PFC_PRIORITY_TO_QUEUE/ROCEMARK/3",
            json!("2"),
            "switch-pfc",
            "fail",
            "stops queue 2",
        ),
        (
            "/WRED_PROFILE/ROCEMARK/ecn",
            json!("ecn_none"),
            "switch-ecn",
            "fail",
            "Ethernet0, Ethernet8",
        ),
        (
            "/QUEUE/Ethernet0|3/wred_profile",
            json!("[WRED_PROFILE|GONE]"),
            "switch-ecn",
            "unknown",
            "WRED_PROFILE|GONE",
        ),
        ("/SCHEDULER/ROCEMARK_DATA/weight", json!(0), "switch-scheduler", "fail", "weight 0"),
        ("/SCHEDULER/ROCEMARK_DATA/type", json!("DWWR"), "switch-scheduler", "fail", "no type"),
        (
            "/WRED_PROFILE/ROCEMARK/green_max_threshold",
            json!("1"),
            "switch-ecn",
            "fail",
            "backwards",
        ),
        (
            "/WRED_PROFILE/ROCEMARK/green_drop_probability",
            json!("0"),
            "switch-ecn",
            "warn",
            "probability 0",
        ),
        ("/DSCP_TO_TC_MAP/ROCEMARK/48", json!("3"), "switch-cnp", "warn", "behind the data"),
    ];
    for (pointer, value, id, status, words) in cases {
        let mut broken = sound.clone();
        *broken.pointer_mut(pointer).unwrap() = value;
        let records = check(&dir.write("broken.json", broken.to_string()), "").records();
        assert_eq!(records.faults(), [id]);
        records.assert_finding(id, status, &[words]);
    }
    let mut wider = sound.clone();
    wider["PORT"] = json!({
        "Ethernet0": {"admin_status": "up"}, "Ethernet16": {"admin_status": "up"},
        "Ethernet24": {},
    });
    check(&dir.write("wider.json", wider.to_string()), "").records().assert_finding(
        "switch-class",
        "unknown",
        &[": Ethernet16: "],
    );
    check(&dir.write("other.json", "{\"a\": 1}"), "").refused(&["no QoS table"]);
    let lossy = json!({"DEVICE_METADATA": {"localhost": {"hostname": "leaf0"}}, "PORT": {"Ethernet0": {"admin_status": "up"}}});
    assert!(
        check(&dir.write("lossy.json", lossy.to_string()), "").exits(1).out.contains("Ethernet0")
    );
    check(&dir.write("cut.json", "{\"QUEUE\": {"), "").refused(&["cut.json", "line 1"]);
}

#[test]
fn the_tables_are_read_as_orchagent_reads_them() {
    let dir = Dir::new();
    let judge = |change: &dyn Fn(&mut Value)| {
        let mut switch = sound();
        change(&mut switch);
        check(&dir.write("in.json", switch.to_string()), "--port Ethernet0").records()
    };
    let set = |table: &str, key: &str, field: &str, value: Value| {
        judge(&|switch| switch[table][key][field] = value.clone())
    };
    #[rustfmt::skip]
    let cases = [
        ("PORT_QOS_MAP", "Ethernet0", "pfc_enable", json!("2-4"), "switch-pfc", "first number"),
        ("PORT_QOS_MAP", "Ethernet0", "pfc_to_pg_map", json!("GONE"), "switch-class", "nothing is applied"),
        ("WRED_PROFILE", "ROCEMARK", "ecn", json!("ECN_ALL"), "switch-ecn", "ECN_ALL"),
        ("WRED_PROFILE", "ROCEMARK", "wred_green_enable", json!(""), "switch-ecn", "false"),
        ("WRED_PROFILE", "ROCEMARK", "green_min_threshold", json!(""), "switch-ecn", "full buffer"),
        ("SCHEDULER", "ROCEMARK_DATA", "type", json!("dwrr"), "switch-scheduler", "no type"),
        ("BUFFER_PROFILE", "lossless", "xoff", json!("0"), "switch-buffer", "no xoff"),
        ("BUFFER_QUEUE", "Ethernet0|3", "profile", json!("egress_lossy_profile"), "switch-buffer", "egress"),
        ("PORT_QOS_MAP", "Ethernet0", "pfcwd_sw_enable", json!("4"), "switch-watchdog", "is 4"),
    ];
    for (table, key, field, value, id, words) in cases {
        let records = set(table, key, field, value);
        assert!(records.faults().contains(&id) && records.finding(id).contains(words), "{field}");
    }

    let without_profile = |model: &str, cable: &str, row: Value| {
        let records = judge(&|switch| {
            switch["DEVICE_METADATA"] = json!({"localhost": {"buffer_model": model}});
            switch["CABLE_LENGTH"] = json!({"AZURE": {"Ethernet0": cable}});
            switch["BUFFER_PG"] = row.clone();
        });
        records.one(json!({"id": "switch-buffer"}))["status"].clone()
    };
    let (computed, lossy) =
        (json!({"Ethernet0|3-4": {"profile": "NULL"}}), json!({"Ethernet0|0": {}}));
    assert_eq!(without_profile("dynamic", "5m", computed.clone()), "pass");
    assert_eq!(without_profile("dynamic", "0m", computed), "fail");
    assert_eq!(without_profile("dynamic", "5m", lossy.clone()), "fail");
    assert_eq!(without_profile("traditional", "0m", lossy.clone()), "fail");
    assert_eq!(without_profile("traditional", "5m", lossy), "unknown");
    assert_eq!(without_profile("traditional", "5m", Value::Null), "unknown");

    let other_group = judge(&|switch| {
        switch["TC_TO_PRIORITY_GROUP_MAP"]["ROCEMARK"]["3"] = json!("4");
        switch["PFC_PRIORITY_TO_PRIORITY_GROUP_MAP"] = json!({"P": {"3": "4"}});
        switch["PORT_QOS_MAP"]["Ethernet0"]["pfc_to_pg_map"] = json!("P");
    });
    assert_eq!(other_group.faults(), [""; 0]);
    let chassis = judge(&|switch| {
        let queues = switch["QUEUE"].as_object().unwrap().iter();
        switch["QUEUE"] =
            queues.map(|(key, row)| (format!("lc1|Asic0|{key}"), row.clone())).collect();
    });
    assert_eq!(chassis.faults(), [""; 0]);
    let only_global = judge(&|switch| {
        switch["PORT_QOS_MAP"] = json!({"global": switch["PORT_QOS_MAP"]["Ethernet0"]});
    });
    only_global.assert_finding("switch-pfc", "fail", &["none"]);

    let asics = json!({"localhost": {}, "asic0": sound(), "asic1": sound()});
    check(&dir.write("in.json", asics.to_string()), "").records().assert_finding(
        "switch-class",
        "unknown",
        &["asic1"],
    );
}

#[test]
fn references_in_brackets_read_as_plain_ones() {
    let mut old = sound();
    for (table, field, target) in [
        ("QUEUE", "wred_profile", "WRED_PROFILE"),
        ("QUEUE", "scheduler", "SCHEDULER"),
        ("PORT_QOS_MAP", "dscp_to_tc_map", "DSCP_TO_TC_MAP"),
        ("PORT_QOS_MAP", "tc_to_queue_map", "TC_TO_QUEUE_MAP"),
        ("BUFFER_PG", "profile", "BUFFER_PROFILE"),
    ] {
        let rows = old[table].as_object_mut().unwrap().values_mut();
        for name in rows.filter_map(|row| row.get_mut(field)) {
            *name = json!(format!("[{target}|{}]", name.as_str().unwrap()));
        }
    }
    assert!(old.to_string().contains("[WRED_PROFILE|ROCEMARK]"));
    let dir = Dir::new();
    check(&dir.write("old.json", old.to_string()), "--fail-on unknown").ok();
}
