//! The page of `why` in a real browser.

use crate::fixtures::why_fabrics::*;
use crate::support::cluster::Cluster;
use crate::support::*;

/// It gives the number of labels on the map that overlap or leave it, of the boxes and of the lanes.
const MEASURER: &str = "<script>
const boxes = [...document.querySelectorAll('.map g')].map(box => box.getBoundingClientRect());
const meet = (a, b) => a !== b && a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
const bad = boxes.filter(a => a.left < 0 || a.right > innerWidth || boxes.some(b => meet(a, b)));
document.title = [bad.length, boxes.length, document.querySelectorAll('.lanes rect').length > 5, document.querySelectorAll('b').length].join('|');
</script>";

#[test]
fn the_page_stays_legible_at_1024_nodes_and_names_stay_text() {
    need!("chromium");
    let mut cluster = Cluster::new(1024, 8, 16);
    cluster.plant_slow_receiver(8);
    // More than a row of the map holds.
    for host in 34..64 {
        cluster.pause(&format!("gpu{host}"), "leaf8", 0.2);
    }
    let dir = tables(&cluster, &[START, START + 10.0], (START, START + 10.0));
    for table in ["links.csv", "counters.csv"] {
        dir.write(table, dir.read(table).replace("gpu0,", "<b>gpu0</b>,"));
    }
    let out = Dir::new();
    rocemark(&format!("why {} --html {}", dir.path(""), out.path("page.html"))).ok();
    let page = out.read("page.html");
    assert!(page.len() < 100_000 && !page.contains("://") && !page.contains("<script"));
    let page = out.write("visited.html", page.replace("Content-Security-Policy", "") + MEASURER);
    let shown = chromium(&page, &out);
    assert_eq!(shown.split("<title>").nth(1).unwrap().split('<').next().unwrap(), "0|16|true|0");
}
