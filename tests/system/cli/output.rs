//! The whole output of the commands that attach, and the names of the metrics.

use rocemark::synth::Scenario;

use crate::support::command::get;
use crate::support::hosts::Tree;
use crate::support::snapshots::{Transcript, assert_snapshot, metric_names};
use crate::support::*;

fn incast() -> Vec<Frame> {
    Scenario::Incast.frames().into_iter().map(|sent| sent.frame).collect()
}

/// Leaves out the clock and the kernel.
fn assert_matches(transcript: Transcript, name: &str) {
    transcript
        .redact(
            r#"("(\w*time|\w*seconds|\w+_per_second|\w+_seen|start|end|kernel)":)[^,}]+"#,
            "${1}_",
        )
        .redact(r"\d{4}-\d\d-\d\dT[0-9:]+Z", "TIME")
        .assert_matches(name);
}

#[test]
fn run() {
    need!(root);
    let lab = Lab::new();
    let arguments =
        format!("-i {TX} --mode rewrite --tc-attach clsact --interval 1h --fail-on fail");
    let run = Running::run(&arguments);
    lab.send(&incast());
    run.signal(rustix::process::Signal::TERM);
    let mut transcript = Transcript::default();
    transcript.add(&format!("run --format json {arguments}"), &run.wait());
    assert_matches(transcript, "attached/run");
}

#[test]
fn attach_status_flows_and_detach() {
    need!(root);
    for format in ["table", "json"] {
        let lab = Lab::new();
        let mut transcript = Transcript::default();
        let mut run = |arguments: &str| {
            transcript.run(&lab.dir.path(""), &format!("{arguments} --format {format}"));
        };
        run("status");
        run(&format!("attach -i {TX} --mode drop --tc-attach clsact"));
        lab.send(&incast());
        run("status");
        run("flows --strict");
        run("detach");
        assert_matches(transcript, &format!("attached/pinned-{format}"));
    }
}

#[test]
fn metrics() {
    need!(root);
    let lab = Lab::new();
    let tree = Tree::new(TX);
    let counters = ["np_cnp_sent", "rp_cnp_handled", "np_ecn_marked_roce_packets"];
    tree.counters("mlx5_0", &counters.map(|name| (name, 0)));
    let arguments = "--listen 9479 --sflow 6343 --interval 100ms --quiet";
    let _run = Running::run(&format!("-i {TX} {arguments} --root {}", tree.root()));
    let frames = incast();
    let page = wait_for("series of flows", || {
        lab.send(&frames);
        let (_, page) = get("127.0.0.1:9479", "/metrics")?;
        page.contains("rocemark_flow_cnp_received_per_second{").then_some(page)
    });
    assert_snapshot("attached/metrics", &metric_names(&page));
    assert_eq!(get("127.0.0.1:9479", "/healthz"), Some((200, "ok\n".into())));
}
