//! What a new user meets first: closing lines, folders, odd names and too much of something.

use crate::support::hosts::Tree;
use crate::support::*;

#[test]
fn nic_ends_with_the_whole_time_and_names_a_lagging_rail() {
    let tree = Tree::new("ens0");
    let devices = ["mlx5_0", "mlx5_1", "mlx5_2", "mlx5_3"];
    let count = |words: [u64; 4]| {
        for (device, words) in devices.iter().zip(words) {
            tree.port_file(device, "counters/port_rcv_data", words);
        }
    };
    devices[1..].iter().for_each(|device| tree.add_port(device, &format!("of_{device}")));
    for (words, is_named) in [([9, 9, 3, 9], true), ([9, 8, 7, 9], false)] {
        count([0; 4]);
        let nic = Running::start(&mut tool(&format!(
            "rocemark nic --root {} --interval 100ms",
            tree.root()
        )));
        let tables = || nic.so_far().out.matches("Z  Each second:").count();
        wait_until("a table with its time", || tables() > 0);
        count(words.map(|words| words * 100_000_000_000));
        let before = tables();
        wait_until("two more", || tables() > before + 1);
        nic.signal(rustix::process::Signal::INT);
        let out = nic.wait().ok().out;
        assert!(out.contains("as a mean of all"), "{out}");
        // An amount is in bytes, and a rate in bits a second.
        let (amounts, rates) = out.split_once("Each second").unwrap();
        assert!(amounts.contains("B  ") && !amounts.contains("b/s"), "{out}");
        assert!(rates.contains("b/s  ") && !rates.contains("b  "), "{out}");
        assert_eq!(out.contains("Under half of that: mlx5_2/1 ("), is_named, "{out}");
    }
}

#[test]
fn read_takes_a_folder_and_its_matrix_shows_loss_among_many_hosts() {
    let dir = Dir::new();
    rocemark(&format!("read {}", dir.path(""))).refused(&["no .pcap"]);
    let calm = (3..60).map(|host| Frame::write(v4(host), v4(99), 5, 0, 4096).build());
    dir.write("a/calm.PCAP", pcap(calm));
    dir.write("lossy.pcap1", pcap([0, 1, 2, 1, 2].map(|psn| data(7, psn).build())));
    dir.write("lossy.pcap1.sha256", "no capture");
    sh(&format!("cd {}; ln -s lossy.pcap1 latest.pcap; ln -s gone notes.txt", dir.path("")));
    let records = Records::of(&format!("read {} --html {}", dir.path(""), dir.path("page.html")));
    assert_has(records.summary(), json!({"packets": 62}));
    let page = dir.read("page.html");
    let cell = page.split(r#"title="10.0.0.1 to 10.0.0.2">"#).nth(1).unwrap();
    assert!(cell.split("</td>").next().unwrap().contains("2 lost or resent"));
}

#[test]
fn pause_frames_of_too_many_senders_are_reported_in_a_short_table() {
    let from = |sender: u32| {
        let mut frame = pfc(3, 100);
        frame[8..12].copy_from_slice(&sender.to_be_bytes());
        frame
    };
    let dir = Dir::new();
    let out =
        rocemark(&format!("read {}", dir.write("many", pcap((0..66_000).map(from))))).ok().out;
    assert!(out.contains("464 pause frames came from more senders") && out.lines().count() < 90);
}

#[test]
fn exec_overrides_the_class_of_each_ucx_transport() {
    let mut command = tool("rocemark exec --dscp 26 -- printenv UCX_RC_TRAFFIC_CLASS");
    assert_eq!(Ran::of(command.env("UCX_RC_TRAFFIC_CLASS", "0")).ok().out, "106\n");
}

#[test]
fn the_matrix_shows_naks_that_were_traced_to_no_flow() {
    let dir = Dir::new();
    let naks = (0..10).map(|_| ack(9, 700_000, 0x60).port(1111));
    let frames = [data(7, 0), data(8, 0)].into_iter().chain(naks);
    let file = dir.write("in", pcap(frames.map(|frame| frame.build())));
    rocemark(&format!("read {file} --html {}", dir.path("page.html"))).ok();
    assert!(dir.read("page.html").contains("10 lost or resent"));
}
