//! A queue pair of a NIC as one flow: its rate, whether it is stuck, and how that is shown.

use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::crossterm::event::KeyCode;
use roce_enforce::counter_sets::QpSelection;
use roce_model::flows::{LiveFlows, QueuePairFlows};
use roce_model::host::QueuePair;
use roce_model::policy::Policy;
use roce_model::{Turn, Window};
use rocemark::agent::Report;
use rocemark::output::top::Screen;
use rocemark::output::{Format, Look, Printer, Selection, ce_notes};
use rocemark::pipeline::Pipeline;

use crate::support::connectx::{Node, record};
use crate::support::hosts::Tree;
use crate::support::nldev::{Linux, Model};
use crate::support::*;

fn three() -> Model {
    Model { queue_pairs_each: 3, context_dscp: Some(26), ..Model::default() }
}

/// In thousands, as the clock runs on while a sample is taken.
fn rates(queue_pairs: &[QueuePair]) -> Vec<Option<u32>> {
    let thousands = |rate: f64| (rate / 1000.0).round() as u32;
    queue_pairs.iter().map(|qp| qp.activity.packets_per_second.map(thousands)).collect()
}

#[test]
fn the_rate_comes_from_the_psns_unless_they_may_have_wrapped() {
    let node = Node::new(three());
    node.change(|model| model.send(100, (1 << 24) - 5));
    let mut sampler = node.sampler(None);
    assert_eq!(rates(&node.after(0, &mut sampler)), [None; 3]);
    node.change(|model| {
        model.send(100, 3_000_000);
        model.receive(101, 1_000_000, 0);
    });
    assert_eq!(rates(&node.after(1000, &mut sampler)), [Some(3), Some(1), Some(0)]);
    // The port has carried more than 2^24, and the PSNs explain it.
    node.change(|model| (100..103).for_each(|qp| model.send(qp, 9_000_000)));
    assert_eq!(rates(&node.after(1000, &mut sampler)), [Some(9); 3]);
    // Either of the two may be the one that went round.
    node.change(|model| {
        model.send(100, 20_000_000);
        model.send(101, 1_000_000);
    });
    assert_eq!(rates(&node.after(1000, &mut sampler)), [None, None, Some(0)]);
    // NCCL's recovery connects one again, from PSN 0.
    node.change(|model| {
        model.lives.remove(&102);
        model.send(101, 1_000_000);
    });
    assert_eq!(rates(&node.after(1000, &mut sampler)), [Some(0), Some(1), None]);
    assert_eq!(node.kernel.model().changes, 0);
}

#[test]
fn a_set_that_was_unreadable_once_does_not_count_twice() {
    let node = Node::new(three());
    let mut sampler = node.sampler(Some(QpSelection { most: Some(1), pid: None }));
    node.after(0, &mut sampler);
    node.change(|model| model.receive(100, 900, 300));
    let listed = node.after(1, &mut sampler);
    let unreadable = [QueuePair { counters: None, ..listed[0].clone() }];
    let (mut follower, mut flows) = (QueuePairFlows::default(), LiveFlows::default());
    for queue_pairs in [&listed[..], &unreadable, &listed[..]] {
        follower.update(queue_pairs, &[], &mut flows);
    }
    assert_eq!(flows.flows().iter().map(|flow| flow.counts().ce()).sum::<u64>(), 300);
}

#[test]
fn psns_that_a_driver_only_repeats_give_no_rate() {
    let node = Node::on(Tree::with_driver("ice"), three());
    let mut sampler = node.sampler(None);
    node.after(0, &mut sampler);
    node.change(|model| model.packets += 1_000_000);
    let listed = node.after(1, &mut sampler);
    assert_eq!(rates(&listed), [None; 3]);
    assert_has(&record(&listed[0]), json!({"ce_counting": "unsupported", "src_port": null}));
}

fn stuck(queue_pairs: &[QueuePair]) -> Vec<String> {
    let window = Window { queue_pairs: queue_pairs.iter().collect(), ..Window::default() };
    let findings = roce_diagnose::findings(&window, &Policy::default()).into_iter();
    let stuck = findings.filter(|finding| finding.kind.id == "qp-stuck");
    stuck.map(|finding| format!("{}: {}", finding.subject, finding.message)).collect()
}

#[test]
fn a_stuck_queue_pair_is_named_and_a_busy_or_idle_one_is_not() {
    let node = Node::new(three());
    let mut sampler = node.sampler(None);
    let waits_for = |model: &mut Model, qp, packets| {
        model.lives.entry(qp).or_default().unacknowledged = packets;
    };
    let mut look = |change: &dyn Fn(&mut Model)| {
        node.change(|model| {
            // It always has its whole window in flight, on a marked port.
            model.send(101, 50_000);
            waits_for(model, 101, 4096);
            model.receive(101, 50_000, 20_000);
            change(model);
        });
        node.after(1, &mut sampler)
    };
    for _ in 0..4 {
        assert_eq!(stuck(&look(&|model| model.send(100, 900))), [""; 0]);
    }
    // Each look catches it with another message under way.
    for _ in 0..4 {
        let sends_one = |model: &mut Model| {
            model.send(100, 1);
            waits_for(model, 100, 1);
        };
        assert_eq!(stuck(&look(&sends_one)), [""; 0]);
    }
    look(&|_| ());
    let listed = look(&|_| ());
    let [finding] = &stuck(&listed)[..] else { panic!("{listed:?}") };
    assert!(finding.contains("job 811") && finding.contains("0x64 to 10.0.0.2 from port 49252"));
    assert_has(&record(&listed[0]), json!({"stuck": true, "src_port": 49252}));
    assert_has(&record(&listed[2]), json!({"stuck": false}));

    let listed = look(&|model| waits_for(model, 100, 0));
    assert_eq!(stuck(&listed), [""; 0]);
    let asked = node.kernel.model().contexts_asked;
    look(&|_| ());
    assert_eq!(node.kernel.model().contexts_asked, asked);
}

#[test]
fn a_missing_share_of_ce_is_explained() {
    for (linux, words) in [
        (Linux::V5_15, "takes the mlx5 of Linux 6.15 or of OFED 25.04"),
        (Linux::V6_12, "takes the mlx5 of Linux 6.15 or of OFED 25.04"),
        (Linux::V6_15, "THAT counts it"),
    ] {
        let node = Node::new(Model { linux, ..three() });
        let listed = node.after(0, &mut node.sampler(None));
        let [note] = &ce_notes(&Vec::from_iter(&listed), Some("THAT"))[..] else { panic!() };
        assert!(note.contains("mlx5_0") && note.contains(words), "{note}");
    }
}

#[test]
fn a_queue_pairs_own_counters_are_judged_like_a_flow_of_packets() {
    let node = Node::new(three());
    let mut pipeline = node.pipeline(Some(QpSelection { most: Some(8), pid: None }));
    pipeline.poll(Turn::Look).unwrap();
    node.change(|model| {
        model.receive(100, 20_000, 5000);
        model.receive(101, 900_000, 1);
    });
    pipeline.poll(Turn::Last).unwrap();
    let flow = pipeline.ledger.flows().find(|flow| flow.dest_qp() == Some(100)).unwrap();
    let counts = flow.counts();
    assert_eq!((counts.packets(), counts.ce(), counts.bytes()), (20_000, 5000, 20_000 * 4170));
    let findings = pipeline.verdict().findings;
    let congested = findings.iter().filter(|finding| finding.kind.id == "congestion");
    let told: String = congested.map(|finding| format!("{finding:?}")).collect();
    assert!(told.contains("0x64 of job 811") && !told.contains("0x65"), "{told}");

    let out = Printer::new(Vec::new(), Format::Table, Look { color: false, width: Some(80) });
    let report = Report::new(out, Selection::default(), false).end(&pipeline, &pipeline.verdict());
    let report = String::from_utf8(report.unwrap()).unwrap();
    let worst = report.lines().skip_while(|row| !row.contains("DESTINATION")).nth(1).unwrap();
    assert!(worst.contains(" 811 ") && worst.contains("25.0%"), "{report}");
}

fn drawn(screen: &mut Screen, pipeline: &mut Pipeline) -> String {
    pipeline.poll(Turn::Look).unwrap();
    screen.update(pipeline);
    let mut terminal = Terminal::new(TestBackend::new(120, 30)).unwrap();
    terminal.draw(|frame| screen.draw(frame, Look::default())).unwrap();
    terminal.backend().to_string()
}

#[test]
fn a_key_of_top_counts_ce_until_it_is_pressed_again() {
    let node = Node::new(three());
    let mut pipeline = node.pipeline(None);
    let mut screen = Screen::new(&pipeline);
    let mut look = |screen: &mut Screen| {
        node.change(|model| model.receive(101, 4000, 1000));
        drawn(screen, &mut pipeline)
    };
    look(&mut screen);
    assert!(look(&mut screen).contains("the key c counts it"));
    assert_eq!(node.kernel.model().changes, 0);

    screen.press(KeyCode::Char('c').into());
    let row = wait_for("a share of CE", || {
        look(&mut screen)
            .lines()
            .find(|row| row.contains("25.0%") && row.contains('#'))
            .map(String::from)
    });
    for words in ["0x65", "10.0.0.2#0x13ed", "812", " 7 "] {
        assert!(row.contains(words), "{row}");
    }
    screen.press(KeyCode::Char('c').into());
    wait_until("the sets are gone", || {
        look(&mut screen);
        node.kernel.model().sets.is_empty()
    });
}

#[test]
fn congestion_prints_the_command_where_it_can_help() {
    let tree = Tree::with_card();
    tree.counters("mlx5_0", &[("rp_cnp_handled", 90_000)]);
    tree.port_file("mlx5_0", "counters/port_xmit_packets", 100_000);
    tree.run("nic --once").assert_finding(
        "congestion",
        "warn",
        &["rocemark qps", "--qp-counters auto"],
    );
    tree.run("qps --once --qp-counters auto");
    rocemark("qps --qp-counters many").refused(&["auto"]);
}
