//! A whole send through a veth pair, with nothing, with nftables and with rocemark on its way out.

use roce_enforce::datapath::HookPoint;
use roce_model::policy::Mode;
use rocemark::synth::Injector;

use crate::support::*;
use crate::{added, seconds};

const PACKETS: u32 = 4000;
const PAIR: &str = "ip link add $name up type veth peer name $name-peer; ip link set $name-peer up";
const ROUNDS: usize = 301;

pub fn run() {
    let lab = Lab::new();
    lab::pin_to_cpu(0);
    // Three pairs that are made alike, so that they differ in nothing else.
    sh(&format!("ip link del {TX}; for name in bare nft {TX}; do {PAIR}; done"));
    // The cheapest place that nftables has, and like tc it is just before the queue.
    let rules = r#"table netdev marking {
        set flows { typeof ip saddr . ip daddr . @th,96,32; flags dynamic; size 65536; }
        chain out {
            type filter hook egress device "nft" priority 0;
            udp dport 4791 ip dscp set 26 update @flows { ip saddr . ip daddr . @th,96,32 counter }
        }
    }
    "#;
    sh(&format!("nft -f {}", lab.dir.write("rules", rules)));
    let ours =
        Loaded::new(HookPoint::Egress, "", Mode::Rewrite, roce_enforce::datapath::DEFAULT_FLOWS);
    let injectors = ["bare", "nft", TX].map(|name| Injector::on(name).unwrap());
    println!("| Packets | nftables adds, ns | rocemark adds, ns | Ratio |\n|---|---|---|---|");
    // Only here do both the same work: nftables writes the DSCP even where it is right.
    let mut next_psn = [0; 3];
    let [_, nftables, own] = added(ROUNDS, |at| {
        let psns = next_psn[at]..next_psn[at] + PACKETS;
        next_psn[at] = psns.end;
        let frames: Vec<Vec<u8>> = psns.map(|psn| data(2, psn).tos(2).build()).collect();
        seconds(|| frames.iter().for_each(|frame| injectors[at].send(frame).unwrap())) * 1e9
            / f64::from(PACKETS)
    });
    println!("| all to be rewritten | {nftables:.0} | {own:.0} | {:.2} |", own / nftables);
    let sent = ROUNDS as u64 * u64::from(PACKETS);
    assert!(
        ours.read().1.roce_packets == sent
            && sh("nft list ruleset").contains(&format!("packets {sent} "))
    );
    rustix::thread::sched_setaffinity(None, &lab::all_cpus()).unwrap();
}
