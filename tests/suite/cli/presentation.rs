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
fn a_table_fits_the_terminal_and_has_colour_only_there() {
    need!("script");
    let read = format!("rocemark read {}", capture("write_loss"));
    let narrow = sh(&format!("COLUMNS=80 {read}"));
    assert!(
        narrow.lines().all(|line| line.chars().count() <= 80)
            && narrow.contains("NAK")
            && !narrow.contains('\x1b'),
        "{narrow}"
    );
    assert!(sh(&format!("script -qec 'env -u NO_COLOR {read}' /dev/null")).contains('\x1b'));
    assert!(!sh(&format!("script -qec 'NO_COLOR=1 {read}' /dev/null")).contains('\x1b'));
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

/// Sorts by CE, turns the page and filters, and writes what it sees into the title.
const VISITOR: &str = r#"<script>
const first = () => document.querySelector('#rows tr').cells[1].textContent;
const seen = [document.querySelectorAll('#rows tr').length];
document.querySelectorAll('#flows th button')[5].click(); seen.push(first());
document.getElementById('next').click(); seen.push(document.getElementById('position').textContent);
const box = document.getElementById('filter'); box.value = '#0x1234f'; box.dispatchEvent(new Event('input')); seen.push(first());
document.title = seen.join('|');
</script>"#;

#[test]
fn the_page_works_in_chromium_with_100_000_flows() {
    need!("chromium");
    let dir = Dir::new();
    let frames = (0..100_000).map(|qp| {
        Frame::write(v4(1 + qp % 50), v4(100 + qp % 7), qp + 2, 0, if qp == 77 { 40 } else { 4 })
            .tos(2)
            .build()
    });
    rocemark(&format!("read {} --html {}", dir.write("in", pcap(frames)), dir.path("page.html")))
        .ok();
    let page = dir.read("page.html");
    assert!(
        !page.contains("http:")
            && !page.contains("https:")
            && page.find("mismarked") < page.find("<svg")
    );
    let shown = chromium(&dir.write("visited.html", page + VISITOR), &dir);
    assert_eq!(
        shown.split("<title>").nth(1).unwrap().split('<').next().unwrap(),
        "100|10.0.0.100#0x4f|101 to 200 of 100000|10.0.0.102#0x1234f"
    );
}
