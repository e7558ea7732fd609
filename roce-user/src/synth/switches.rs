//! The switches around a scenario's hosts, as the two tables that `why` reads.
//!
//! Senders are under leaf0 and receivers under leaf1, with one spine between them.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::Scenario;

/// The hosts from this number on receive.
const FIRST_RECEIVER: u8 = 9;

impl Scenario {
    pub fn links(self) -> String {
        let mut table = "node,port,peer,peer_port,address\nleaf0,Ethernet64,spine0,Ethernet0,\nleaf1,Ethernet64,spine0,Ethernet4,\n".to_owned();
        let hosts: BTreeSet<IpAddr> = self.frames().iter().map(|sent| sent.frame.src).collect();
        for host in hosts {
            let IpAddr::V4(address) = host else { continue };
            let [.., number] = address.octets();
            let leaf = u8::from(number >= FIRST_RECEIVER);
            table += &format!("gpu{number},eth0,leaf{leaf},Ethernet{},{address}\n", 4 * number);
        }
        table
    }

    /// Two readings of the pause times, from `start` on. Only one scenario has any.
    pub fn counters(self, start: f64) -> Option<String> {
        const SECONDS: f64 = 0.002;
        if self != Self::SlowReceiver {
            return None;
        }
        let mut table = "time,node,port,rx_pause_us\n".to_owned();
        for (port, share) in [
            ("leaf1,Ethernet36", 0.64),
            ("spine0,Ethernet4", 0.5),
            ("leaf0,Ethernet64", 0.4),
            ("gpu1,eth0", 0.3),
            ("gpu2,eth0", 0.3),
            ("gpu4,eth0", 0.0),
        ] {
            table += &format!(
                "{start},{port},0\n{},{port},{}\n",
                start + SECONDS,
                (share * SECONDS * 1e6).round()
            );
        }
        Some(table)
    }
}
