//! How long `probe` takes with its defaults. Its pacing decides that, so a model of the NIC will do.

use crate::seconds;
use crate::support::timed_nic::TimedNics;
use crate::support::*;

pub fn run() {
    let _lab = Lab::new();
    let nics = TimedNics::new(65);
    let listen = TimedNics::addresses(2..=65);
    let responders = Running::start(&mut nics.rocemark(&format!("probe serve --listen {listen}")));
    responders.wait_for_log("answering probes", 64);
    let sent_bytes = || {
        let links: Value = serde_json::from_str(&sh("ip -j -s link show lo")).unwrap();
        links[0]["stats64"]["tx"]["bytes"].as_f64().unwrap()
    };
    println!("| Peers | Seconds | Times one peer's | Mb/s, each way |\n|---|---|---|---|");
    let mut first = None;
    for peers in [1, 8, 64] {
        let probe = format!("probe {} --from 127.1.0.1", TimedNics::addresses(2..2 + peers));
        let before = sent_bytes();
        let time = seconds(|| drop(Ran::of(&mut nics.rocemark(&probe)).ok()));
        let megabits = (sent_bytes() - before) * 8.0 / 2.0 / 1e6;
        let growth = time / *first.get_or_insert(time);
        println!("| {peers} | {time:.1} | {growth:.1} | {:.0} |", megabits / time);
    }
}
