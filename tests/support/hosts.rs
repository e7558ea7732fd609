//! Synthetic hosts. No public sysfs tree has CNP counters, so these follow the drivers' sources.

use roce_linux::netlink::NetlinkMessage;
use serde_json::{Value, json};

use super::{Dir, Records, rocemark};

/// A tree for `--root`.
pub struct Tree(pub Dir);

impl Tree {
    /// With one healthy ConnectX port, mlx5_0/1 on `netdev`, under NVIDIA's driver.
    pub fn new(netdev: &str) -> Self {
        let tree = Self(Dir::new());
        tree.0.write("proc/sys/net/ipv4/tcp_ecn", "1\n");
        tree.0.write("proc/sys/net/ipv4/tcp_ecn_fallback", "1\n");
        tree.0.write("etc/sysctl.d/50-ecn.conf", "net.ipv4.tcp_ecn = 1\n");
        tree.add_port("mlx5_0", netdev);
        tree
    }

    pub fn add_port(&self, device: &str, netdev: &str) {
        for (file, value) in
            [("link_layer", "Ethernet"), ("state", "4: ACTIVE"), ("gid_attrs/ndevs/0", netdev)]
        {
            self.port_file(device, file, value);
        }
        self.gid(device, 0, "fe80:0000:0000:0000:0000:00ff:fe00:0001", "IB/RoCE v1");
        self.gid(device, 3, "0000:0000:0000:0000:0000:ffff:0a00:0001", "RoCE v2");
        self.0.write(&format!("sys/class/infiniband/{device}/tc/1/traffic_class"), "");
        self.0.write(
            &format!("sys/kernel/config/rdma_cm/{device}/ports/1/default_roce_tos"),
            "106\n",
        );
        let files = [
            ("mtu", 9000),
            ("ecn/roce_np/enable/3", 1),
            ("ecn/roce_rp/enable/3", 1),
            ("ecn/roce_np/cnp_dscp", 48),
            ("ecn/roce_np/cnp_802p_prio", 6),
        ];
        for (file, value) in files {
            self.0.write(&format!("sys/class/net/{netdev}/{file}"), format!("{value}\n"));
        }
    }

    pub fn port_file(&self, device: &str, file: &str, value: impl ToString) -> String {
        self.0.write(
            &format!("sys/class/infiniband/{device}/ports/1/{file}"),
            value.to_string() + "\n",
        )
    }

    pub fn gid(&self, device: &str, index: u32, address: &str, kind: &str) {
        self.port_file(device, &format!("gids/{index}"), address);
        self.port_file(device, &format!("gid_attrs/types/{index}"), kind);
    }

    pub fn counters(&self, device: &str, counters: &[(&str, u64)]) {
        counters.iter().for_each(|(name, value)| {
            drop(self.port_file(device, &format!("hw_counters/{name}"), value));
        });
    }

    /// Replaces a counter in one step, as a driver does.
    pub fn count(&self, device: &str, name: &str, value: u64) {
        let path =
            format!("{}sys/class/infiniband/{device}/ports/1/hw_counters/{name}", self.root());
        std::fs::rename(self.0.write("next", value.to_string()), path).unwrap();
    }

    pub fn link(&self, path: &str, target: &str) {
        let path = self.0.write(path, "");
        std::fs::remove_file(&path).unwrap();
        std::os::unix::fs::symlink(target, path).unwrap();
    }

    /// Puts an interface on a PCI function, with carrier, and with it the RDMA device if any.
    pub fn plug(&self, address: &str, netdev: &str, device: Option<&str>) {
        let function = format!("sys/devices/{address}");
        self.link(&format!("{function}/driver"), "../../bus/pci/drivers/mlx5_core");
        self.0.write(&format!("{function}/net/{netdev}/uevent"), "");
        self.0.write(&format!("sys/class/net/{netdev}/carrier"), "1\n");
        let target = format!("../../../devices/{address}");
        self.link(&format!("sys/class/net/{netdev}/device"), &target);
        if let Some(device) = device {
            self.0.write(&format!("{function}/infiniband/{device}/uevent"), "");
            self.link(&format!("sys/class/infiniband/{device}/device"), &target);
        }
    }

    pub fn bond(&self, bond: &str, members: &[&str]) {
        self.0.write(&format!("sys/class/net/{bond}/bonding/slaves"), members.join(" ") + "\n");
        for member in members {
            for name in ["master".into(), format!("upper_{bond}")] {
                self.link(&format!("sys/class/net/{member}/{name}"), &format!("../{bond}"));
            }
            self.0.write(&format!("sys/class/net/{member}/bonding_slave/mii_status"), "up\n");
        }
    }

    /// One card: mlx5_0 on ens1.
    pub fn with_card() -> Self {
        let tree = Self::new("ens1");
        tree.plug("0000:08:00.0", "ens1", Some("mlx5_0"));
        tree
    }

    /// The same card under another driver, which has none of OFED's files.
    pub fn with_driver(driver: &str) -> Self {
        let tree = Self::with_card();
        std::fs::remove_file(tree.0.path("sys/devices/0000:08:00.0/driver")).unwrap();
        tree.link("sys/devices/0000:08:00.0/driver", &format!("../../bus/pci/drivers/{driver}"));
        for ofeds in ["net/ens1/ecn", "infiniband/mlx5_0/tc"] {
            std::fs::remove_dir_all(tree.0.path(&format!("sys/class/{ofeds}"))).unwrap();
        }
        tree
    }

    /// The card has bonded its ports ens1 and ens2, and mlx5_0 spans them.
    pub fn with_bonded_card() -> Self {
        let tree = Self::with_card();
        tree.plug("0000:08:00.1", "ens2", None);
        tree.bond("bond0", &["ens1", "ens2"]);
        tree
    }

    /// Hosts on which it takes care to tell whose an interface is, each with the RDMA links.
    pub fn layouts() -> Vec<(&'static str, Self, Vec<&'static str>)> {
        let naming = |tree: Self, netdev: &str| {
            tree.port_file("mlx5_0", "gid_attrs/ndevs/0", netdev);
            tree
        };
        let in_a_pod = || {
            let tree = Self::new("ens1");
            tree.link("sys/class/infiniband/mlx5_0/device", "../../../devices/0000:08:00.0");
            tree.plug("0000:01:00.0", "ens1", None);
            tree
        };
        let beside_a_bond = naming(in_a_pod(), "bond0");
        beside_a_bond.bond("bond0", &["ens1"]);
        let mixed = || {
            let tree = Self::with_card();
            tree.plug("0000:01:00.0", "eno1", None);
            tree.bond("bond0", &["eno1", "ens1"]);
            tree
        };
        let shared = Self::with_card();
        shared.plug("0000:08:00.1", "ens2", Some("mlx5_1"));
        shared.bond("bond0", &["ens1", "ens2"]);
        let unnamed = Self::with_card();
        std::fs::remove_file(unnamed.port_file("mlx5_0", "gid_attrs/ndevs/0", "")).unwrap();
        vec![
            ("plain", Self::with_card(), vec!["ens1"]),
            ("no GID names it", unnamed, vec!["ens1"]),
            ("in a pod, named as another card is here", in_a_pod(), vec![]),
            ("in a pod, named as a bond is here", beside_a_bond, vec![]),
            ("bonded card, by its member", Self::with_bonded_card(), vec!["ens1", "ens2"]),
            ("bonded card", naming(Self::with_bonded_card(), "bond0"), vec!["ens1", "ens2"]),
            ("bonded with another card, by its member", mixed(), vec!["ens1"]),
            ("bonded with another card", naming(mixed(), "bond0"), vec!["ens1"]),
            ("bonded with another RDMA device", shared, vec!["ens1"]),
        ]
    }

    pub fn root(&self) -> String {
        self.0.path("")
    }

    pub fn run(&self, arguments: &str) -> Records {
        rocemark(&format!("{arguments} --root {} --format json", self.root())).records()
    }
}

/// A snapshot of a node with `ports` rails, on which everything agrees with the default policy.
pub fn snapshot(host: &str, ports: usize) -> Value {
    let counters: serde_json::Map<String, Value> =
        (0..40).map(|at| (format!("some_hardware_counter_{at}"), json!(at * 1000))).collect();
    let port = |rail: usize| {
        let entry = |dscp, priority| json!({"selector": 5, "protocol": dscp, "priority": priority});
        let ets = json!({
            "classes": [0, 0, 0, 1, 0, 0, 2, 0], "bandwidth": [20, 80, 0, 0, 0, 0, 0, 0],
            "algorithms": [2, 2, 0, 0, 0, 0, 0, 0],
        });
        let dcb = json!({
            "dcbx": 9, "pfc": 8, "ets": ets, "applications": [entry(26, 3), entry(48, 6)],
            "peer_pfc": {"willing": false, "enabled": 8},
        });
        let link = json!({
            "name": format!("ens{rail}"), "mtu": 9000, "dcb": dcb, "link_pause": false, "dcqcn": {"notifies": 255, "reacts": 255},
            "cnp_dscp": 48, "cnp_priority": 6, "cnp_files": ["cnp_dscp", "cnp_802p_prio"],
        });
        json!({
            "device": format!("mlx5_{rail}"), "port": 1, "link_layer": "Ethernet", "state": "ACTIVE", "firmware": "28.41.1000", "function": "pf",
            "netdev": format!("ens{rail}"), "mtu": 9000, "links": [link], "vlans": [], "default_roce_tos": 106, "counters": counters,
            "gids": [{"index": 3, "address": "10.0.0.1", "roce_version": 2, "netdev": null}],
        })
    };
    let tcp = json!({"ecn": 1, "ecn_fallback": 1, "at_boot": {"tcp_ecn": [1, "/etc/sysctl.conf"]}});
    json!({
        "type": "snapshot", "version": 1, "host": host, "time": 1000,
        "kernel": {"runs_datapath": true}, "tcp": tcp,
        "ports": (0..ports).map(port).collect::<Vec<_>>(),
    })
}

/// Asserts that `command` sends `request`, but for its sequence number.
#[track_caller]
pub fn assert_sends(command: &str, request: &NetlinkMessage) {
    let trace =
        super::Ran::of(&mut super::tool(&format!("strace -e trace=sendto -e write=all {command}")))
            .err;
    let dumped = |call: &str| {
        let lines = call.lines().filter_map(|line| line.strip_prefix(" | ")?.get(7..56));
        let mut bytes: Vec<u8> = lines
            .flat_map(str::split_whitespace)
            .map(|byte| u8::from_str_radix(byte, 16).unwrap())
            .collect();
        bytes.iter_mut().skip(8).take(4).for_each(|byte| *byte = 0);
        bytes
    };
    let sent: Vec<Vec<u8>> = trace.split("sendto(").map(dumped).collect();
    assert!(
        sent.contains(&request.encode(0)),
        "{command}\nours: {:02x?}\ntheirs: {sent:02x?}",
        request.encode(0)
    );
}
