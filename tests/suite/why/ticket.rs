//! The page of `why --html`.

use regex::Regex;

use crate::fixtures::why_fabrics::{START, tables};
use crate::fixtures::why_ticket::*;
use crate::support::cluster::Cluster;
use crate::support::history::MIDNIGHT;
use crate::support::*;

struct Page(String);

fn all(pattern: &str, text: &str) -> Vec<String> {
    let pattern = Regex::new(&format!("(?s){pattern}")).unwrap();
    pattern.captures_iter(text).map(|found| found[1].into()).collect()
}

/// Without its tags.
fn text(html: &str) -> String {
    let plain = Regex::new("<[^>]*>").unwrap().replace_all(html, " ").replace("&#x2f;", "/");
    plain.replace("&#x27;", "'").split_whitespace().collect::<Vec<_>>().join(" ")
}

impl Page {
    fn of(arguments: &str) -> Self {
        let dir = Dir::new();
        let mut command = tool(&format!("rocemark why {arguments} --html {}", dir.path("page")));
        Ran::of(command.env("TZ", "UTC")).ok();
        Self(dir.read("page"))
    }

    fn title(&self) -> String {
        text(&all("<h1>(.*?)</h1>", &self.0)[0])
    }

    fn section(&self, heading: &str) -> Option<&str> {
        self.0.split("<h2>").find(|it| it.starts_with(&format!("{heading}</h2>")))
    }

    #[track_caller]
    fn assert_says(&self, heading: &str, words: &[&str]) {
        let section = text(self.section(heading).unwrap_or_default());
        words
            .iter()
            .for_each(|it| assert!(section.contains(it), "no {it:?} in {heading}: {section}"));
    }

    fn mapped(&self) -> Vec<String> {
        let mut names = all("<title>(.*?)</title>", self.section("Where").unwrap_or_default());
        names.sort();
        names
    }

    fn chart_row(&self, name: &str) -> &str {
        let mut rows = self.section("Over time").unwrap().split("<tr>");
        rows.find(|row| text(row).starts_with(name)).unwrap_or_else(|| panic!("no chart of {name}"))
    }

    /// The commands that draw it, on a grid of 1000 by 100.
    fn line(&self, name: &str, class: &str) -> String {
        all(&format!(r#"<path class="line-{class}" d="(.*?)""#), self.chart_row(name)).concat()
    }
}

#[test]
fn it_has_what_a_vendor_asks_for_and_draws_only_what_is_involved() {
    let dir = Bundles::with(&[Fault::Marks]).write();
    let page = Page::of(&format!("{} --since {MIDNIGHT}", dir.path("")));
    assert_eq!(page.title(), "congestion at gpu3 mlx5_1/1");
    page.assert_says("Hardware", &[
        "gpu3 mlx5_1/1 (ens1) place of cause 1 400 Gb/s leaf1 Ethernet3 ConnectX-7 MT_0000000838 28.39.2048 mlx5_core 24.10-1.1.4 6.8.0-51-generic",
        "gpu2 mlx5_1/1 (ens1) sender, cause 1",
        "gpu0, gpu1, gpu2 and 4 more 21 ConnectX-7 MT_0000000838 28.41.1000",
    ]);
    page.assert_says(
        "Settings",
        &["PCIe link x16 at 32 GT/s", "RDMA CM's default ToS 106 (DSCP 26)"],
    );
    // The snapshots tell of three seconds that the history has too.
    page.assert_says(
        "Counters",
        &["Counter gpu3 mlx5_1/1 gpu2 mlx5_1/1", "ce_received 26880000 0"],
    );
    page.assert_says(
        "Raw counters",
        &[
            "2026-12-01 00:03:57 UTC 2026-12-01 00:04:00 UTC",
            "np_ecn_marked_roce_packets 26208000 26880000 672000",
            "only_the_vendor_knows 7003 7003 0",
        ],
    );
    assert_eq!(page.mapped(), ["gpu2", "gpu3", "leaf1"]);

    // 266 Gb/s and then 186 of 300, with nothing from second 40 to 60 of 240.
    for name in ["The median port", "gpu3 mlx5_1/1"] {
        assert_eq!(page.line(name, "sent"), "M0 11H167M250 11H500V38H1000", "{name}");
    }
    assert_eq!(page.line("gpu3 mlx5_1/1", "marks"), "M0 100H167M250 100H500V0H1000");
    assert_eq!(page.line("gpu3 mlx5_1/1", "paused"), "M0 100H167M250 100H1000");
    assert!(page.chart_row("gpu2 mlx5_1/1").contains(r#"class="moment" d="M500 0"#));
    page.assert_says("Over time", &["A 00:02:00: at gpu3 mlx5_1/1, the share of marked packets"]);

    assert_eq!(page.0.matches("history-incomplete").count(), 1);
    page.assert_says("Not visible", &["history-incomplete"]);
    let when = page.section("When").unwrap();
    assert!(when.contains(r#"<rect class="lasting""#) && text(when).contains("a cause lasts"));
    assert!(!page.0.contains("://") && !page.0.contains("<script") && page.0.len() < 40_000);
}

#[test]
fn each_of_two_faults_has_its_ports_and_outside_text_stays_text() {
    let bundles =
        Bundles { suffix: "<b>\"'\u{202e}", ..Bundles::with(&[Fault::Marks, Fault::Damage]) };
    let dir = Bundles { nodes: 5, ..bundles }.write();
    let page = Page::of(&dir.path(""));
    assert!(page.title().ends_with("and 1 more cause"), "{}", page.title());
    for heading in ["Hardware", "Over time", "Where", "Settings", "Counters", "Raw counters"] {
        page.assert_says(heading, &["gpu3&lt;b&gt;", "gpu4&lt;b&gt;"]);
    }
    assert!(page.line("gpu4", "damage").ends_with("H750V0H1000"));
    assert!(!page.0.contains("<b>") && !page.0.contains('\u{202e}'));
}

#[test]
fn a_healthy_cluster_gets_its_inventory_and_its_pace_and_nothing_is_drawn_as_involved() {
    let dir = Bundles { nodes: 6, ..Bundles::with(&[]) }.write();
    let page = Page::of(&dir.path(""));
    assert_eq!(page.title(), "Calm: gpu0, gpu1 and 7 more");
    page.assert_says("Hardware", &["gpu3 3 ConnectX-7 MT_0000000838 28.39.2048"]);
    assert_eq!(page.line("The median port", "sent"), "M0 11H167M250 11H1000");
    assert_eq!(page.0.matches("<svg").count(), 3);
    assert!(["Where", "When", "Who"].iter().all(|it| page.section(it).is_none()));
}

#[test]
fn one_snapshot_gives_its_ports_and_each_finding_once() {
    let dir = Dir::new();
    let mut host = Bundles::with(&[]).snapshot(0, 10);
    for port in &mut host.ports[1..] {
        (port.state, port.gids, port.links[0].neighbour) = (Some("DOWN".into()), None, None);
    }
    host.ports[0].links[0].link_pause = Some(true);
    host.ports[0].model = None;
    let page = Page::of(&dir.write("gpu0.json", serde_json::to_string(&host).unwrap()));
    page.assert_says("Hardware", &["leaf0 Ethernet0 ? MT_0000000838", "down ? ConnectX-7"]);
    page.assert_says("Over time", &["Unknown", "rocemark run --history"]);
    page.assert_says(
        "Raw counters",
        &["port_xmit_packets 80000000", "At 0: ens0/rx_crc_errors_phy"],
    );
    // The ports that are down have their settings too.
    page.assert_says("Settings", &["DOWN warn", "every priority off on warn, wanted: off"]);
    let findings = text(page.section("Other findings").unwrap());
    assert_eq!(findings.matches("link-pause").count(), 1, "{findings}");
    assert_eq!(findings.matches("gpu0 mlx5_1/1").count(), 1, "{findings}");
}

#[test]
fn tables_have_no_inventory_and_the_page_says_how_to_get_it() {
    let mut cluster = Cluster::new(64, 2, 2);
    cluster.plant_slow_receiver(2);
    let dir = tables(&cluster, &[START, START + 10.0], (START, START + 10.0));
    let page = Page::of(&dir.path(""));
    page.assert_says("Hardware", &["are unknown", "rocemark bundle", "show version"]);
    page.assert_says("Settings", &["Unknown"]);
    page.assert_says("Raw counters", &["rocemark's names", "tx_pause_us[3] 17 7000017 7000000"]);
    assert_eq!(page.mapped(), ["gpu0", "gpu32", "gpu33", "leaf0", "leaf2", "spine1"]);
    // The switch's table has no column for the bytes that it receives.
    assert_eq!(page.line("leaf0 Ethernet0", "received"), "");
}

#[test]
fn a_cause_with_no_place_goes_by_where_it_shows() {
    let row = |(host, at): (u64, u64)| {
        format!("{},gpu{host},mlx5_0,{}\n", 1_790_000_000 + 10 * at, at * (7 - host) * 1_000_000)
    };
    let rows = [(1, 0), (1, 1), (2, 0), (2, 1)].map(row).concat();
    let dir = Dir::new();
    let file = dir.write("counters.csv", format!("time,node,port,rx_pause_us\n{rows}"));
    Records::of(&format!("why {file}")).one(json!({"type": "cause", "node": null, "peer": null}));
    let page = Page::of(&file);
    assert!(
        page.title() == "pause-storm, seen at gpu1" && !page.0.contains("place unknown"),
        "{}",
        page.title()
    );
    page.assert_says("Over time", &["gpu1 mlx5_0 shows cause 1", "gpu2 mlx5_0"]);
}

#[test]
fn a_capture_is_charted_by_its_packets() {
    let page = Page::of(&capture("write_ce_red"));
    assert!(page.line("The captures", "markrate").contains('V'));
    assert!(text(page.chart_row("The captures")).contains("not counted"));
}

#[test]
fn times_from_an_inputs_own_start_are_not_put_in_1970() {
    let dir = table_from(0);
    let page = Page::of(&dir.path(""));
    page.assert_says("Over time", &["From +0s for 60s"]);
    page.assert_says("Not visible", &["no wall clock"]);
    assert!(
        !page.0.contains("1970")
            && !rocemark(&format!("why {}", dir.path(""))).out.contains("1970")
    );

    let bundles = Bundles { nodes: 2, ..Bundles::with(&[]) }.write();
    let both = Page::of(&format!("{} {}", dir.path(""), bundles.path("")));
    both.assert_says("Over time", &["for 60s", "Only some inputs have a wall clock"]);
}

#[test]
fn of_a_long_time_it_charts_what_lies_around_the_fault() {
    // Six hours, with the link down for a minute after the third.
    let down = 1080..1086;
    let row = |at: u64| {
        let (speed, busy) = (
            if down.contains(&at) { 0 } else { 400 },
            at - (at.clamp(down.start, down.end) - down.start),
        );
        format!("{},gpu0,mlx5_0,{speed},{}\n", START as u64 + 10 * at, 100_000_000_000 * busy)
    };
    let (rows, dir): (String, _) = ((0..2160).map(row).collect(), Dir::new());
    let page =
        Page::of(&dir.write("counters.csv", format!("time,node,port,speed_gbps,rx_bytes\n{rows}")));
    page.assert_says(
        "Over time",
        &["for 31m, which is the time around what happened", "Link speed"],
    );
    let levels = all(r"[ V](\d+)H", &page.line("gpu0", "speed"));
    assert_eq!(levels, ["0", "100", "0"]);
}
