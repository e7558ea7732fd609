//! Tables in a real terminal, and the HTML page in a real browser.

use crate::support::*;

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
