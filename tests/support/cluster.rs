//! A generated cluster with rails, leaves and spines, in which faults can be planted.

use std::collections::BTreeMap;
use std::fmt::Write;

/// Of each rail, so many hosts share a leaf.
const HOSTS_ON_LEAF: usize = 32;
const SPEED_GBPS: f64 = 400.0;
const BYTES: f64 = 20e9;
/// An old count, which must not be taken for growth.
const OLD: f64 = 17.0;

pub const POLICY: &str = r#"
[[switch_metrics]]
node = "source"
port = "ifname"
neighbours = "site_lldp"
peer = "system"
peer_port = "remote"
speed_gbps = "site_speed"
tx_bytes = "site_tx_bytes"
rx_pause_us = 'site_rx_pause_us{queue="3"}'
ecn_marked = 'site_ecn_marked{queue="3"}'
crc_errors = "site_crc_errors"
"#;

const OF_HOSTS: [&str; 9] = [
    "tx_bytes",
    "rx_bytes",
    "ce_received",
    "cnp_handled",
    "out_of_sequence",
    "nak_received",
    "rx_pause_us",
    "tx_pause_us",
    "crc_errors",
];
const OF_SWITCHES: [&str; 4] = ["tx_bytes", "rx_pause_us", "ecn_marked", "crc_errors"];

pub type End = (String, String);

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// Slow receivers, whose pauses fill the fabric.
    Pauses,
    /// Links that damage frames.
    Damage,
}

pub struct Cluster {
    pub links: Vec<(End, End)>,
    /// What differs from a busy and sound port, for each second.
    rates: BTreeMap<End, BTreeMap<&'static str, f64>>,
}

fn is_host((node, _): &End) -> bool {
    node.starts_with("gpu")
}

impl Cluster {
    /// Each leaf has one link to each spine.
    pub fn new(hosts: usize, rails: usize, spines: usize) -> Self {
        let mut links = Vec::new();
        for (host, rail) in (0..hosts).flat_map(|host| (0..rails).map(move |rail| (host, rail))) {
            let leaf = format!("leaf{}", host / HOSTS_ON_LEAF * rails + rail);
            links.push((
                (format!("gpu{host}"), format!("mlx5_{rail}/1")),
                (leaf, format!("Ethernet{}", host % HOSTS_ON_LEAF)),
            ));
        }
        for (leaf, spine) in (0..hosts.div_ceil(HOSTS_ON_LEAF) * rails)
            .flat_map(|leaf| (0..spines).map(move |spine| (leaf, spine)))
        {
            links.push((
                (format!("leaf{leaf}"), format!("Ethernet{}", HOSTS_ON_LEAF + spine)),
                (format!("spine{spine}"), format!("Ethernet{leaf}")),
            ));
        }
        Self { links, rates: BTreeMap::new() }
    }

    /// The first port of `from` that leads to `to`.
    pub fn port(&self, from: &str, to: &str) -> End {
        self.ends().find(|(own, other)| own.0 == from && other.0 == to).unwrap().0.clone()
    }

    fn ends(&self) -> impl Iterator<Item = (&End, &End)> {
        self.links.iter().flat_map(|(one, other)| [(one, other), (other, one)])
    }

    pub fn set(&mut self, from: &str, to: &str, counter: &'static str, value: f64) -> &mut Self {
        let port = self.port(from, to);
        self.rates.entry(port).or_default().insert(counter, value);
        self
    }

    pub fn send(&mut self, from: &str, to: &str, load: f64) -> &mut Self {
        let bytes = load * SPEED_GBPS * 1e9 / 8.0;
        self.set(from, to, "tx_bytes", bytes).set(to, from, "rx_bytes", bytes)
    }

    /// `to` pauses `from` for this share of the time.
    pub fn pause(&mut self, from: &str, to: &str, share: f64) -> &mut Self {
        self.set(from, to, "rx_pause_us", share * 1e6).set(to, from, "tx_pause_us", share * 1e6)
    }

    /// gpu0 drains slowly, and its pauses reach gpu32 and gpu33.
    pub fn plant_slow_receiver(&mut self, rails: usize) {
        let far = format!("leaf{rails}");
        self.send("leaf0", "gpu0", 0.2)
            .pause("leaf0", "gpu0", 0.7)
            .pause("spine1", "leaf0", 0.5)
            .pause(&far, "spine1", 0.4);
        self.pause("gpu32", &far, 0.2).pause("gpu33", &far, 0.2).set(
            &far,
            "spine1",
            "ecn_marked",
            2e5,
        );
    }

    /// On each tenth link of a host, while other hosts suffer. Returns the number of faults.
    pub fn plant_on_every_tenth_host(&mut self, fault: Fault) -> usize {
        let mut faults = 0;
        for (at, (one, other)) in self.links.iter().enumerate() {
            let is_faulty = is_host(one) && at % 10 == 0;
            faults += usize::from(is_faulty);
            let rates = match fault {
                Fault::Pauses if is_faulty => {
                    vec![(other, "rx_pause_us", 7e5), (other, "tx_bytes", BYTES / 2.0)]
                }
                Fault::Pauses if !is_host(one) => {
                    vec![(one, "rx_pause_us", 3e5), (other, "rx_pause_us", 3e5)]
                }
                Fault::Pauses if at % 10 == 3 => vec![(one, "rx_pause_us", 2e5)],
                Fault::Damage if is_faulty => {
                    vec![(other, "crc_errors", 50.0), (one, "nak_received", 50.0)]
                }
                Fault::Damage if is_host(one) && at % 10 == 3 => vec![(one, "nak_received", 9.0)],
                _ => Vec::new(),
            };
            for (port, counter, rate) in rates {
                self.rates.entry(port.clone()).or_default().insert(counter, rate);
            }
        }
        faults
    }

    fn rate(&self, port: &End, counter: &str) -> f64 {
        let usual = match counter {
            "tx_bytes" | "rx_bytes" => BYTES,
            "speed_gbps" => SPEED_GBPS,
            _ => 0.0,
        };
        self.rates.get(port).and_then(|rates| rates.get(counter)).copied().unwrap_or(usual)
    }

    pub fn links_table(&self) -> String {
        let mut table = String::from("node,port,peer,peer_port,address\n");
        for (at, (one, other)) in self.links.iter().enumerate() {
            let address = if is_host(one) { address(at) } else { String::new() };
            writeln!(table, "{},{},{},{},{address}", one.0, one.1, other.0, other.1).unwrap();
        }
        table
    }

    /// A reading at each of `times`. The faults last for `during`, and before that all is sound.
    pub fn counters_table(&self, times: &[f64], during: (f64, f64)) -> String {
        let sound = Self { links: Vec::new(), rates: BTreeMap::new() };
        let columns: Vec<&str> = OF_HOSTS.into_iter().chain(["ecn_marked", "link_downs"]).collect();
        let mut table = format!("time,node,port,speed_gbps,{}\n", columns.join(","));
        for (&time, (port, _)) in
            times.iter().flat_map(|time| self.ends().map(move |ends| (time, ends)))
        {
            let faulty = time.clamp(during.0, during.1) - during.0;
            let speed = if faulty > 0.0 { self } else { &sound }.rate(port, "speed_gbps");
            write!(table, "{time},{},{},{speed}", port.0, port.1).unwrap();
            for column in &columns {
                let count = OLD
                    + self.rate(port, column) * faulty
                    + sound.rate(port, column) * (time - times[0] - faulty);
                let has_it = *column == "link_downs"
                    || if is_host(port) { &OF_HOSTS[..] } else { &OF_SWITCHES }.contains(column);
                table +=
                    &if has_it && !count.is_nan() { format!(",{count:.0}") } else { ",".into() };
            }
            table.push('\n');
        }
        table
    }

    /// Calls `each` with the name, labels, first value and growth in a second of every series of the
    /// agents, and of an exporter that [`POLICY`] describes. Those of one name come together. A
    /// counter that is set to NaN has no series.
    pub fn series(&self, mut each: impl FnMut(&str, &str, f64, f64)) {
        let own = |(node, port): &End| {
            format!(
                "instance=\"{node}:9479\",device=\"{}\",port=\"1\"",
                port.trim_end_matches("/1")
            )
        };
        let hosts = || self.links.iter().enumerate().filter(|(_, (one, _))| is_host(one));
        for (at, (host, (switch, port))) in hosts() {
            let labels = format!(
                "{},hostname=\"{}\",address=\"{}\",switch=\"{switch}\",switch_port=\"{port}\"",
                own(host),
                host.0,
                address(at)
            );
            each("rocemark_link_info", &labels, 1.0, 0.0);
        }
        hosts().for_each(|(_, (host, _))| {
            each(
                "rocemark_port_speed_bytes_per_second",
                &own(host),
                self.rate(host, "speed_gbps") * 1e9 / 8.0,
                0.0,
            );
        });
        for counter in OF_HOSTS {
            let name = format!("rocemark_port_{}_total", counter.replace("_us", "_seconds"));
            let (more, unit) =
                if counter.ends_with("_us") { (",priority=\"3\"", 1e-6) } else { ("", 1.0) };
            let exported = hosts().filter(|(_, (host, _))| !self.rate(host, counter).is_nan());
            exported.for_each(|(_, (host, _))| {
                each(&name, &(own(host) + more), OLD, self.rate(host, counter) * unit);
            });
        }
        let own = |(node, port): &End| format!("source=\"{node}\",ifname=\"{port}\"");
        let switches = || self.ends().filter(|(port, _)| !is_host(port));
        switches().for_each(|(port, peer)| {
            each(
                "site_lldp",
                &format!("{},system=\"{}\",remote=\"{}\"", own(port), peer.0, peer.1),
                1.0,
                0.0,
            );
        });
        switches().for_each(|(port, _)| {
            each("site_speed", &own(port), self.rate(port, "speed_gbps"), 0.0);
        });
        for counter in OF_SWITCHES {
            let name = format!("site_{counter}");
            let is_exported = |port: &End| !self.rate(port, counter).is_nan();
            switches().filter(|(port, _)| is_exported(port)).for_each(|(port, _)| {
                each(&name, &(own(port) + ",queue=\"3\""), OLD, self.rate(port, counter));
            });
        }
    }
}

fn address(link: usize) -> String {
    std::net::Ipv4Addr::from(0x0a00_0001 + link as u32).to_string()
}
