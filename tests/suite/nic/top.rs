//! `top`'s screen: what it shows of a node at each size, and in what order.

use std::sync::Arc;

use ratatui::crossterm::event::KeyCode::{self, Char, Down, Enter, Esc, Tab};
use ratatui::style::Color;
use roce_model::host::{Netdev, Owner, Port, QpState};
use roce_model::policy::Tos;

use crate::support::made_node::{MadeNode, MadeRail};
use crate::support::snapshots::assert_snapshot;

/// Times of day depend on the zone.
fn assert_screen(name: &str, node: &MadeNode, (width, height): (u16, u16)) {
    let time = regex::Regex::new(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d").unwrap();
    let text = node.text(width, height);
    assert_snapshot(&format!("top/{name}"), &time.replace_all(&text, "[TIME]"));
}

/// Each rail's name and state, from the top.
fn rails(node: &MadeNode) -> Vec<String> {
    let text = node.text(80, 60);
    let rows = text.lines().skip_while(|row| !row.starts_with(" RAIL")).skip(1);
    let start = |row: &str| {
        Vec::from_iter(row.trim_start_matches('▸').split_whitespace().take(2)).join(" ")
    };
    rows.take_while(|row| !row.contains('─')).map(start).collect()
}

fn typed(text: &str) -> impl Iterator<Item = KeyCode> {
    text.chars().map(Char)
}

fn troubled() -> MadeNode {
    let mut node = MadeNode::new(8);
    node.slow_a_receiver(60, 38);
    node
}

#[test]
fn a_troubled_rail_and_its_flows_come_first_at_every_size() {
    let mut node = troubled();
    for size @ (width, height) in [(80, 24), (120, 40), (160, 50), (50, 12)] {
        assert_screen(&format!("slow-receiver-{width}x{height}"), &node, size);
    }
    node.press([Char('f')]);
    assert_screen("findings", &node, (80, 24));
    node.press([Char('?')]);
    assert_screen("help", &node, (80, 24));
    for page in ['n', 'e', 'f', '?'] {
        node.press([Char(page)]);
        let text = node.text(80, 24);
        assert!(text.contains(" Fault ") && text.contains("slow-receiver mlx5_5/1"), "{text}");
    }
}

#[test]
fn a_busy_node_has_no_word_or_colour_of_trouble() {
    let mut node = MadeNode::new(8);
    node.start_job("4711", 4);
    node.count_by_queue_pair();
    for _ in 0..33 {
        node.run(1);
        let cells = node.cells(80, 24, true);
        let alarms =
            cells.content.iter().any(|cell| [Color::Red, Color::Yellow].contains(&cell.fg));
        assert!(!alarms, "{}", node.text(80, 24));
    }
    assert_screen("busy", &node, (80, 24));
}

#[test]
fn a_large_window_is_filled_with_no_queue_pair() {
    let mut node = MadeNode::new(8);
    node.rails[6].set_speed(200);
    node.rails.iter_mut().for_each(|rail| rail.peak = 190.0);
    node.run(83);
    assert_screen("slow-link-160x50", &node, (160, 50));
    assert_screen("slow-link-80x24", &node, (80, 24));
    assert!(node.text(160, 50).lines().filter(|row| row.is_empty()).count() < 16);
}

#[test]
fn trouble_sorts_first_and_the_cursor_keeps_to_its_rail() {
    let mut node = MadeNode::new(12);
    node.rails.iter_mut().for_each(|rail| rail.peak = 190.0);
    node.run(8);
    assert_eq!(rails(&node), Vec::from_iter((0..12).map(|it| format!("mlx5_{it}/1 up"))));
    node.press([Down, Down]);
    node.rails[10].set_speed(200);
    node.rails[7].port.state = Some(Port::DOWN.into());
    node.rails.remove(4);
    node.run(1);
    let mut first = rails(&node)[..3].to_vec();
    first.sort();
    assert_eq!(first, ["mlx5_10/1 slow-link", "mlx5_4/1 gone", "mlx5_7/1 link-down"]);
    assert!(node.text(80, 40).contains("▸mlx5_2/1"));
    node.run(9);
    assert_screen("down-gone-and-slow", &node, (80, 24));
    node.press([Char('o')]);
    assert_eq!(rails(&node).len(), 3);
    node.rails[1].marks = 0.05;
    node.run(1);
    node.press(typed("ossss"));
    assert!(node.text(80, 24).contains("by ce"));
    assert_eq!(rails(&node)[0], "mlx5_1/1 up");
}

#[test]
fn what_is_not_counted_is_unknown() {
    let mut node = MadeNode::new(3);
    node.queue_pairs = None;
    node.rails.iter_mut().for_each(|rail| rail.lacks = &["ens"]);
    node.rails[1].lacks = &["ens", "ecn_marked", "_data"];
    node.rails[2].port.rate = None;
    node.run(8);
    assert_screen("unknown", &node, (80, 24));
}

#[test]
fn a_bond_is_one_rail_and_idle_vfs_are_only_counted() {
    let mut node = MadeNode::new(66);
    let bond = &mut node.rails[0].port;
    (bond.is_bond, bond.netdev) = (true, Some("bond0".into()));
    bond.links.push(Netdev { name: "ens99".into(), ..Netdev::default() });
    node.rails[1].lacks = &["duration"];
    for MadeRail { port, peak, .. } in &mut node.rails[2..] {
        (port.function, port.pf, *peak) = (Some("vf".into()), Some("mlx5_1".into()), 0.0);
    }
    node.rails[40].peak = 80.0;
    node.run(4);
    // A pod takes one away.
    node.rails.pop();
    node.run(4);
    assert_screen("bond-and-vfs", &node, (140, 24));
    node.press(typed("/mlx5_33").chain([Enter]));
    assert_eq!(rails(&node), ["mlx5_33/1 up"]);
}

#[test]
fn rails_that_do_not_fit_are_scrolled_to() {
    let mut node = MadeNode::new(24);
    node.start_job("4711", 1);
    node.run(5);
    let text = node.text(80, 24);
    assert!(text.contains("Rails 1-14 of 24") && text.contains("job 4711"), "{text}");
    node.press([Down; 30]);
    assert!(node.text(80, 24).contains("▸mlx5_23/1"));
}

#[test]
fn the_worst_of_thousands_of_queue_pairs_lead_their_jobs() {
    let mut node = MadeNode::new(8);
    for (job, each) in [("4711", 300), ("4712", 200), ("4713", 2)] {
        node.start_job(job, each);
    }
    let all = node.queue_pairs.as_mut().unwrap();
    all[3333].activity.is_stuck = Some(true);
    all[3000].state = QpState::Err;
    all[4010].requested_tos = Some(Tos(2));
    node.run(4);
    assert_screen("many-queue-pairs", &node, (100, 30));
    node.press([Tab, Down, Enter]);
    let text = node.text(80, 24);
    assert!(text.contains("▸job 4713") && !text.contains("job 4711"), "{text}");
    node.press([Esc].into_iter().chain(typed("/4711")));
    assert!(node.text(80, 24).contains("1 job, each"));
}

fn hostile() -> MadeNode {
    let mut node = MadeNode::new(2);
    node.name = "gpu\x1b]0;x\x07";
    node.rails[1].port.device = "a_rail_with_a_name_that_goes_on_and_on\n".into();
    node.rails[1].port.state = Some(Port::DOWN.into());
    node.start_job("\x1b[2J\u{202e}", 1);
    node.start_job("", 1);
    let name = Some("訓練-".repeat(60));
    let owner =
        Arc::new(Owner { pod_name: name.clone(), comm: name, pid: Some(7), ..Owner::default() });
    node.queue_pairs.as_mut().unwrap()[2..].iter_mut().for_each(|qp| qp.owner = owner.clone());
    node.count_by_queue_pair();
    node.run(5);
    node
}

#[test]
fn names_stay_text_and_push_no_number_off_the_screen() {
    let node = hostile();
    let text = node.text(80, 24);
    assert!(!text.contains(|c: char| c.is_control() && c != '\n' || c == '\u{202e}'), "{text}");
    assert_screen("hostile-names", &node, (80, 24));
}

#[test]
fn every_page_is_drawn_in_any_window_with_the_verdict_in_view() {
    let mut node = hostile();
    for key in [Esc, Enter, Tab, Enter, Char('n'), Char('f'), Char('e'), Char('?')] {
        node.press([key]);
        let small = [0, 1, 2, 9, 30].into_iter().flat_map(|it| (0..8).map(move |rows| (it, rows)));
        for (width, height) in small.chain([(400, 3), (400, 14), (12, 120)]) {
            let text = node.text(width, height);
            assert!(width < 9 || height == 0 || text.contains(" Fault"), "{text}");
        }
    }
}

#[test]
fn a_plain_terminal_gets_no_colour_and_only_ascii() {
    let mut node = MadeNode::new(8);
    node.slow_a_receiver(0, 13);
    let has_colour =
        |color| node.cells(80, 24, color).content.iter().any(|it| it.fg != Color::Reset);
    assert!(has_colour(true) && !has_colour(false));
    node.screen.is_ascii = true;
    assert!(node.text(160, 50).is_ascii());
    assert_screen("ascii", &node, (80, 24));
}
