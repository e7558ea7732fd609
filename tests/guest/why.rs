//! Real RDMA through a bad queue, recorded by an agent at each end, and explained by `why`.

use crate::fabric::*;
use crate::support::scenarios::causes_of;
use crate::support::*;

/// The first cause, from the two histories and the cabling.
fn explained(disciplines: &[&str], options: &str) -> Value {
    set_up();
    let dir = Dir::new();
    let agents = ["a", "b"]
        .map(|host| Running::run(&format!("-i {host}0 --no-probe --history {}", dir.path(host))));
    behind(disciplines, || {
        drop(
            Job::perftest("ib_write_bw", &format!("-x 1 --tclass=106 -t 16 -Q 1 {options}")).run(),
        );
    });
    drop(agents.map(Running::stop));
    let node = sh("cat /proc/sys/kernel/hostname");
    let link =
        |host, number| format!("{},rxe_{host}/1,bridge,to-{host}0,10.0.0.{number}\n", node.trim());
    dir.write(
        "links.csv",
        format!("node,port,peer,peer_port,address\n{}{}", link("a", 1), link("b", 2)),
    );
    causes_of(&dir.path("")).remove(0)
}

#[track_caller]
fn assert_names_the_flow_and_the_port(cause: &Value, part: &str) {
    assert_has(&cause[part][0], json!({"src": "10.0.0.1", "dst": "10.0.0.2"}));
    assert!(cause["candidates"].to_string().contains("to-b0"), "{cause:#}");
}

#[test]
fn marks_from_red_lead_to_its_port() {
    let cause = explained(&RED, "-s 1024 -n 300 -q 2 -u 20");
    assert_eq!(cause["id"], "congestion", "{cause:#}");
    assert_names_the_flow_and_the_port(&cause, "culprits");
}

#[test]
fn loss_from_netem_leads_to_its_link() {
    let cause = explained(&["root netem loss 5%"], "-n 300 -u 17");
    assert_eq!(cause["id"], "lossy-link", "{cause:#}");
    assert_names_the_flow_and_the_port(&cause, "victims");
}
