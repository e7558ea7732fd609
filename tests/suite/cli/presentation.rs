//! Tables, CSV, the HTML page, and outside text in each.

use crate::support::*;

#[test]
fn filters_and_orders() {
    let frames = [
        data(2, 0),
        data(3, 0).tos(CE),
        data(4, 0).tos(2),
        Frame::write(v6(1), v6(2), 5, 0, 1000),
        tcp(80, 0x10),
    ];
    let dir = Dir::new();
    let file = dir.write("in", pcap(frames.iter().map(Frame::build)));
    for (options, expected) in [
        ("", json!([3, 4, 5, 2, null])),
        ("--problems", json!([3, 4])),
        ("--qp 0x3 --qp 5 --sort bytes", json!([5, 3])),
        ("--address fd00::/64", json!([5])),
        ("--address 10.0.0.2 --protocol TCP", json!([null])),
        ("--sort address --limit 2", json!([2, 3])),
    ] {
        let records = Records::of(&format!("read {file} {options}"));
        assert_eq!(
            records.flows().iter().map(|flow| flow["dest_qp"].clone()).collect::<Value>(),
            expected,
            "{options}"
        );
        assert_has(records.summary(), json!({"packets": 5}));
    }
}

#[test]
fn csv_has_the_json_fields_and_nothing_else() {
    let ran = rocemark(&format!("read {} --format csv", capture("write_loss"))).ok();
    let mut reader = csv::Reader::from_reader(ran.out.as_bytes());
    let records = Records::of(&format!("read {}", capture("write_loss")));
    assert!(reader.headers().unwrap().iter().eq(records.0[0].as_object().unwrap().keys()));
    assert_eq!(reader.records().map(Result::unwrap).count(), 2);
    assert!(ran.err.contains("loss"));
}

#[test]
fn a_hostile_name_stays_text() {
    let (dir, name) = (Dir::new(), "=cmd\x1b[2J<img src=x onerror=alert(1)>\",.pcap");
    dir.write(name, pcap([data(9, 0).build()]));
    dir.write("other", pcap([data(8, 0).build()]));
    let read = |options: &str| {
        Ran::of(tool(&format!("rocemark read other {options}")).arg(name).current_dir(dir.path("")))
            .ok()
            .out
    };
    assert!(
        read("").contains(r"=cmd\u{1b}[2J") && read("--format csv").contains(r#","'=cmd\u{1b}"#)
    );
    read("--html page.html");
    assert!(!dir.read("page.html").contains("<img"));
    Ran::of(tool("rocemark read other --html other").current_dir(dir.path("")))
        .refused(&["overwrite"]);
}

#[test]
fn a_narrow_table_and_the_page_give_ce_as_a_share() {
    let marked = |psn| Frame::write(v6(1), v6(2), 5, psn, 100).tos(if psn < 1 { CE } else { 2 });
    let dir = Dir::new();
    let file = dir.write("in", pcap((0..8).map(|psn| marked(psn).build())));
    let table = sh(&format!("COLUMNS=50 rocemark read {file} --html {}", dir.path("page.html")));
    let mut rows = table.lines().skip_while(|row| !row.contains("CE%"));
    assert!(rows.nth(1).is_some_and(|row| row.contains("12.5%")), "{table}");
    let page = dir.read("page.html");
    assert!(page.contains("CE %") && page.contains(",1,12.5,"), "{page}");
}
