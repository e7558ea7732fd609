//! Words of `why` that could be taken for something else.

use crate::fixtures::why_ticket::table_from;
use crate::support::hosts::snapshot;
use crate::support::*;

#[test]
fn a_port_that_was_seen_down_is_not_called_possible() {
    let dir = Dir::new();
    let mut node = snapshot("gpu0", 1);
    node["ports"][0]["state"] = json!("DOWN");
    let logged = "Dec 25 03:10:00 gpu1 kernel: mlx5_core 0000:08:00.0 ens1: Link down\n";
    for (text, confidence, words) in [
        ("link mlx5_0/1 state DOWN\n".into(), "possible", "(seen down; harm to a job unknown"),
        (logged.into(), "possible", "(seen down; harm to a job unknown"),
        (node.to_string(), "likely", "(seen down; likely to harm a job"),
    ] {
        let why = format!("why {}", dir.write("input", text));
        let out = rocemark(&format!("{why} --html {}", dir.path("page"))).ok().out;
        assert!(out.contains(words) && !out.contains("possible"), "{out}");
        assert!(dir.read("page").contains(&words[1..]));
        Records::of(&why)
            .one(json!({"id": "link-down", "type": "cause", "confidence": confidence}));
    }
}

#[test]
fn a_sender_to_a_slow_host_is_no_culprit() {
    let (dir, fabric) = (Dir::new(), project("tests/data/fabrics/slow-receiver-a"));
    let reports = format!("--html {} --trace {}", dir.path("page"), dir.path("trace"));
    let out = rocemark(&format!("why {} --all {reports}", fabric.display())).ok().out;
    let page = dir.read("page");
    let page = page.split_once("</style>").unwrap().1;
    for text in [&out, page, &dir.read("trace")] {
        assert!(text.contains("senders") && !text.contains("culprit"), "{text}");
    }
    assert!(page.contains(r#"<td class="sender""#) && page.contains("sender, not to blame"));
}

#[test]
fn what_is_not_visible_does_not_read_as_found() {
    let (table, dir) = (table_from(0), Dir::new());
    let file =
        dir.write("counters.csv", table.read("counters.csv").replace("tx_pause_us", "ce_received"));
    let records = Records::of(&format!("why {file}"));
    let gaps = &records.one(json!({"type": "coverage"}))["not_visible"];
    assert!(gaps.to_string().contains("Nothing counts pauses at gpu0."), "{gaps}");
}
