//! What holds for every finding and every source.

use anyhow::{Result, ensure};
use roce_linux::Root;
use roce_model::policy::Policy;
use roce_model::{Ledger, Source, Status, Turn};
use rocemark::pipeline::Pipeline;
use rocemark::sources::nic::{Nic, NicRole, NicScope, Sampler};

use crate::support::hosts::Tree;
use crate::support::*;

#[test]
fn one_mistake_is_one_finding_in_a_table_and_all_of_them_in_json() {
    let file = capture("write_tclass26");
    let table = rocemark(&format!("read {file}")).ok().out;
    assert_eq!(table.matches("FAIL").count(), 1, "{table}");
    let records = Records::of(&format!("read {file}"));
    let failures = records.all(json!({"type": "finding", "status": "fail"}));
    assert!(failures.len() > 1 && failures[0]["folded_into"].is_null());
    assert!(failures[1..].iter().all(|finding| finding["folded_into"] == failures[0]["id"]));
}

#[test]
fn two_mistakes_stay_two() {
    let dir = Dir::new();
    let from = |host, tos| {
        (0..50).map(move |psn| Frame::write(v4(host), v4(9), host, psn, 64).tos(tos).build())
    };
    let file = dir.write("two", pcap(from(1, 2).chain(from(2, 42))));
    let table = rocemark(&format!("read {file}")).ok().out;
    assert_eq!(table.matches("FAIL").count(), 2, "{table}");
}

#[test]
fn a_healthy_capture_says_what_it_could_not_show() {
    let dir = Dir::new();
    let exchange = |psn| [data(0x21, psn).build(), ack(0x11, psn, 0).build()];
    let file = dir.write("calm", pcap((0..100).flat_map(exchange)));
    let table = rocemark(&format!("read {file}")).ok().out;
    assert!(table.contains("no congestion, no loss. Cannot be judged: pause storm"), "{table}");
}

#[test]
fn a_finding_has_its_time_and_its_counts() {
    let frame = |psn: u32| {
        let tos = if (1000..1100).contains(&psn) { CE } else { 106 };
        (1000 * u64::from(psn), data(0x21, psn).tos(tos).build())
    };
    let records = read_file(&timed_pcap((0..3000).map(frame)), "");
    let congestion = records.one(json!({"id": "congestion"}));
    let first_seen = records.flows()[0]["first_seen"].as_f64().unwrap();
    let [start, end] = ["start", "end"].map(|at| congestion[at].as_f64().unwrap() - first_seen);
    assert!((0.99..=1.001).contains(&start) && (1.098..1.11).contains(&end), "{congestion}");
    assert_eq!(congestion["evidence"]["ce_received"], 100);
}

/// It fails at its second poll only.
struct Flaky(u32);

impl Source for Flaky {
    fn name(&self) -> &'static str {
        "flaky"
    }

    fn poll(&mut self, _: Turn, _: &mut Ledger) -> Result<()> {
        self.0 += 1;
        ensure!(self.0 != 2, "out of order");
        Ok(())
    }
}

#[test]
fn a_source_that_fails_is_a_gap_and_the_others_are_still_read() {
    let tree = Tree::new("ens1");
    tree.counters("mlx5_0", &[("out_of_sequence", 0)]);
    let sampler = Sampler::new(Root::new(tree.root().as_ref()).unwrap(), NicScope::default());
    let mut pipeline = Pipeline::new(Policy::default());
    pipeline.add(Flaky(0));
    pipeline.sources.nic = Some(Nic::watch(sampler, NicRole::Main).unwrap());
    let status_of = |pipeline: &Pipeline, id: &str| {
        let findings = pipeline.verdict().findings;
        findings.iter().find(|finding| finding.kind.id == id).map(|finding| finding.status)
    };
    pipeline.poll(Turn::Look).unwrap();
    tree.count("mlx5_0", "out_of_sequence", 9);
    pipeline.poll(Turn::Look).unwrap_err();
    assert_eq!(status_of(&pipeline, "source-failed"), Some(Status::Unknown));
    assert_eq!(status_of(&pipeline, "loss"), Some(Status::Fail));
    pipeline.poll(Turn::Look).unwrap();
    assert_eq!(status_of(&pipeline, "source-failed"), None);
}
