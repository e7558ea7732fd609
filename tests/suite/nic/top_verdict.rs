//! `top` says what `why` says, of now.

use std::sync::Arc;
use std::time::Duration;

use ratatui::crossterm::event::KeyCode::Char;
use roce_linux::Root;
use roce_model::host::Port;
use roce_model::policy::{Policy, WantedRails};
use roce_model::{Span, Turn};
use rocemark::output::top::Screen;
use rocemark::pipeline::Pipeline;
use rocemark::sources::nic::{NicScope, Sampler};

use crate::support::busy::{BusyHosts, HostReading, in_bursts};
use crate::support::hosts::Tree;
use crate::support::made_node::{MadeNode, MadeRail, text};
use crate::support::*;

/// The verdict and the lines under it.
fn head(screen: &Screen) -> String {
    let text = text(screen, 120, 16);
    Vec::from_iter(text.lines().skip(1).take_while(|row| !row.contains('─'))).join("\n")
}

/// That after each reading.
fn heads(readings: &[HostReading]) -> Vec<String> {
    let mut pipeline = Pipeline::new(Policy::default());
    pipeline.follow_episodes(Duration::from_secs(10));
    let mut screen = Screen::new(&pipeline);
    let mut start = readings[0].time;
    let read = |HostReading { time, ports }: &HostReading| {
        let span = Span { start: std::mem::replace(&mut start, *time), end: *time };
        let ports = ports.iter().map(|port| (Arc::new(port.port()), port.raw()));
        pipeline.ledger.read_nic_ports(ports, Duration::from_secs_f64(span.seconds()));
        pipeline.ledger.replayed = Some(span);
        pipeline.poll(Turn::Look).unwrap();
        screen.update(&pipeline);
        head(&screen)
    };
    readings.iter().map(read).collect()
}

fn assert_quiet(name: &str, readings: &[HostReading]) {
    let heads = heads(readings);
    let is_alarm =
        |it: &&String| ["Fault", "FAIL", "WARN", "ENDED"].iter().any(|word| it.contains(word));
    let alarms = Vec::from_iter(heads.iter().filter(is_alarm));
    assert!(alarms.is_empty(), "{name}: {alarms:#?}");
    assert!(heads.last().unwrap().contains("no fault"), "{name}: {heads:#?}");
}

#[test]
fn the_hosts_of_healthy_clusters_never_show_a_fault() {
    let one = || vec![BusyHosts::named("healthy-rail-moe")];
    for cluster in if size(0, 1) == 0 { one() } else { BusyHosts::healthy() } {
        for (host, readings) in cluster.hosts.iter().take(size(1, 64) as usize) {
            let name = format!("{} {host}", cluster.name);
            assert_quiet(&name, readings);
            // The first verdicts have the least to go by.
            let seconds = in_bursts(readings);
            assert_quiet(&name, &seconds[..seconds.len().min(size(25, 300) as usize)]);
        }
    }
}

#[test]
fn a_fault_that_a_host_can_place_is_shown_there() {
    for name in ["two-faults", "slow-link-host"] {
        let cluster = BusyHosts::named(name);
        let [(id, host)] = cluster.faults_at_hosts()[..] else { panic!("{name}") };
        let last = heads(&cluster.hosts[host][..8]).pop().unwrap();
        let port = cluster.truth["causes"][0]["port"].as_str().unwrap();
        assert!(last.contains("Fault") && last.contains(&format!("{id} {port}/1")), "{last}");
    }
}

#[test]
fn a_cause_that_has_ended_leaves_the_verdict_and_is_remembered() {
    let mut node = MadeNode::new(2);
    node.run(20);
    node.rails[1].pausing = 0.7;
    node.run(20);
    assert!(head(&node.screen).contains("FAIL slow-receiver mlx5_1/1"), "{}", head(&node.screen));
    node.rails[1].pausing = 0.001;
    node.run(22);
    let said = head(&node.screen);
    assert!(said.starts_with(" Busy ") && said.contains("ENDED slow-receiver mlx5_1/1"), "{said}");
    node.rails.iter_mut().for_each(|rail| rail.peak = 0.0);
    node.run(35);
    assert!(head(&node.screen).contains("next to no traffic"), "{}", head(&node.screen));
}

#[test]
fn a_paused_screen_misses_nothing() {
    let mut node = MadeNode::new(2);
    node.run(10);
    node.press([Char('p')]);
    let frozen = node.text(80, 24);
    node.rails[1].pausing = 0.7;
    node.run(20);
    node.rails[1].pausing = 0.001;
    node.run(20);
    assert_eq!(node.text(80, 24), frozen);
    node.press([Char('p')]);
    node.run(1);
    assert!(head(&node.screen).contains("ENDED slow-receiver"), "{}", head(&node.screen));
}

#[test]
fn no_verdict_is_given_without_fresh_counters() {
    let mut node = MadeNode::new(2);
    node.run(2);
    assert!(head(&node.screen).starts_with(" Watching "));
    node.run(3);
    assert!(head(&node.screen).starts_with(" Busy "));
    node.hangs = true;
    node.run(16);
    let text = node.text(80, 24);
    assert!(text.contains(" Undecided ") && text.contains("RX ?  TX ?"), "{text}");

    let mut node = MadeNode::new(2);
    node.rails.iter_mut().for_each(|rail| rail.lacks = &["ens", "p_", "seq"]);
    node.run(5);
    assert!(head(&node.screen).starts_with(" Undecided "), "{}", head(&node.screen));
}

#[test]
fn a_slow_rail_is_marked_even_while_it_is_idle() {
    let mut node = MadeNode::new(8);
    node.rails[6].set_speed(200);
    node.rails[6].peak = 0.0;
    node.run(5);
    let text = node.text(80, 24);
    let first = text.lines().find(|row| row.starts_with('▸')).unwrap();
    assert!(first.contains("mlx5_6/1") && !first.contains(" up "), "{text}");
    assert!(head(&node.screen).starts_with(" Busy ") && text.contains("WARN"), "{text}");
}

fn unplug(rail: &mut MadeRail) {
    (rail.port.state, rail.port.gids) = (Some(Port::DOWN.into()), Some(Vec::new()));
    rail.port.links[0].neighbour = None;
}

/// Eight rails, and two slower ports of `model` for storage, and a smaller card with no cables.
fn with_storage(model: &str) -> MadeNode {
    let mut node = MadeNode::new(12);
    for rail in &mut node.rails[8..] {
        rail.set_speed(100);
        (rail.port.model, rail.peak) = (Some(model.into()), 60.0);
    }
    for rail in &mut node.rails[10..] {
        rail.port.model = Some("ConnectX-6 Dx".into());
        unplug(rail);
    }
    node
}

#[test]
fn ports_for_storage_and_those_with_no_cable_are_no_rails_and_no_fault() {
    for model in ["ConnectX-6 Dx", "ConnectX-7"] {
        let mut node = with_storage(model);
        node.run(22);
        let text = node.text(80, 24);
        for words in ["8 rails, 4 other ports", " Busy ", "up, no rail", "down, no rail"] {
            assert!(text.contains(words), "{text}");
        }
        for page in ['f', 'e'] {
            node.press([Char(page)]);
            let text = text.clone() + &node.text(80, 24);
            assert!(!text.contains("slow-link") && !text.contains("link-down"), "{text}");
        }
    }
}

#[test]
fn a_port_for_storage_that_slows_in_view_is_blamed_alone() {
    let mut node = with_storage("ConnectX-6 Dx");
    node.run(22);
    node.rails[8].set_speed(25);
    node.rails[8].peak = 20.0;
    node.run(12);
    let said = head(&node.screen);
    assert!(said.contains("slow-link mlx5_8/1") && !said.contains("mlx5_9"), "{said}");
}

#[test]
fn a_port_for_storage_that_is_down_with_its_address_is_a_warning() {
    let mut node = with_storage("ConnectX-6 Dx");
    node.rails[8].port.state = Some(Port::DOWN.into());
    node.run(5);
    let said = head(&node.screen);
    assert!(said.starts_with(" Busy ") && said.contains("WARN link-down mlx5_8/1"), "{said}");
}

#[test]
fn a_rail_that_was_down_or_gone_before_the_start_is_a_fault() {
    let mut node = with_storage("ConnectX-6 Dx");
    unplug(&mut node.rails[3]);
    node.run(5);
    let said = head(&node.screen);
    assert!(said.starts_with(" Fault ") && said.contains("FAIL link-down mlx5_3/1"), "{said}");
    assert!(!said.contains("gid") && !said.contains("mlx5_1"), "{said}");

    let mut node = with_storage("ConnectX-6 Dx");
    node.pipeline.policy.host.shape.rails = Some(WantedRails::Number(8));
    node.rails.remove(3);
    node.run(5);
    let said = head(&node.screen);
    assert!(said.starts_with(" Fault ") && said.contains("rails host: it has 7 of 8"), "{said}");
}

#[test]
fn rails_that_are_too_many_to_be_odd_are_slow_all_the_same() {
    let mut node = MadeNode::new(8);
    node.rails.iter_mut().for_each(|rail| rail.peak = 0.0);
    node.rails[..3].iter_mut().for_each(|rail| rail.set_speed(200));
    node.run(5);
    let said = head(&node.screen);
    assert!(said.starts_with(" Fault ") && said.contains("FAIL slow-link mlx5_0/1"), "{said}");
}

#[test]
fn a_link_that_changes_is_seen_at_the_next_reading() {
    let tree = Tree::with_card();
    let root = Root::new(tree.root().as_ref()).unwrap();
    let mut sampler =
        Sampler::new(root, NicScope { journals: None, ..NicScope::default().on_screen() });
    let settings = sampler.sample().settings;
    assert!(Arc::ptr_eq(&settings, &sampler.sample().settings));
    tree.port_file("mlx5_0", "rate", "200 Gb/sec (2X NDR)");
    assert_eq!(sampler.sample().settings.ports[0].megabits(), Some(200_000));
    tree.port_file("mlx5_0", "state", "1: DOWN");
    assert!(sampler.sample().settings.ports[0].is_down());
}
