//! GPU nodes with several rails, as sysfs trees and as snapshots.

use super::hosts::Tree;
use super::{Value, json};

/// What sysfs says of a kind of NIC: its PCI id, its PSID and its firmware.
#[derive(Clone, Copy)]
pub struct Card(pub u16, pub &'static str, pub &'static str);

pub const CX7: Card = Card(0x1021, "MT_0000000838", "28.41.1000");
/// The same chip and firmware, on a card with two ports.
pub const CX7_DUAL: Card = Card(0x1021, "MT_0000000834", "28.41.1000");
pub const BLUEFIELD: Card = Card(0xa2dc, "MT_0000000884", "32.38.3056");

/// Device Control with relaxed ordering, extended tags and a MaxReadReq of 4096.
pub const USUAL_CONTROL: u16 = 0x5937;

impl Tree {
    /// With so many ConnectX-7 at 400 Gb/s, and the kernel's defaults for TCP.
    pub fn with_rails(rails: usize) -> Self {
        let tree = Self(super::Dir::new());
        tree.0.write("proc/sys/kernel/hostname", "gpu17\n");
        tree.0.write("proc/sys/kernel/osrelease", "6.8.0-49-generic\n");
        tree.0.write("proc/sys/net/ipv4/tcp_ecn", "2\n");
        tree.0.write("proc/sys/net/ipv4/tcp_ecn_fallback", "1\n");
        tree.0.write("etc/sysctl.conf", "");
        (0..rails).for_each(|rail| tree.add_nic(rail, CX7, 400));
        tree
    }

    /// mlx5_NUMBER on ensNUMBER, on a card of its own.
    pub fn add_nic(&self, number: usize, card: Card, gigabits: u32) {
        self.add_function(number, &format!("0000:{:02x}:00.0", 0x10 + number), card, gigabits);
    }

    pub fn add_function(&self, number: usize, address: &str, card: Card, gigabits: u32) {
        let (device, netdev, Card(id, board, firmware)) =
            (format!("mlx5_{number}"), format!("ens{number}"), card);
        self.add_port(&device, &netdev);
        self.plug(address, &netdev, Some(&device));
        self.set_speed(number, gigabits);
        for (file, value) in [
            ("hca_type", format!("MT{id}")),
            ("board_id", board.into()),
            ("fw_ver", firmware.into()),
            ("device/vendor", "0x15b3".into()),
            ("device/device", format!("{id:#06x}")),
            ("device/sriov_totalvfs", "16".into()),
            ("device/current_link_width", "16".into()),
            ("device/max_link_width", "16".into()),
            ("device/current_link_speed", "32.0 GT/s PCIe".into()),
            ("device/max_link_speed", "32.0 GT/s PCIe".into()),
        ] {
            self.device_file(number, file, value + "\n");
        }
        self.set_device_control(number, USUAL_CONTROL);
        self.0.write(
            &format!("sys/kernel/config/rdma_cm/{device}/ports/1/default_roce_mode"),
            "RoCE v2\n",
        );
    }

    pub fn device_file(&self, number: usize, file: &str, value: impl AsRef<[u8]>) -> String {
        self.0.write(&format!("sys/class/infiniband/mlx5_{number}/{file}"), value)
    }

    pub fn set_speed(&self, number: usize, gigabits: u32) {
        self.port_file(&format!("mlx5_{number}"), "rate", format!("{gigabits} Gb/sec (4X NDR)"));
    }

    /// Power management comes first in the list of capabilities, and then PCI Express.
    pub fn set_device_control(&self, number: usize, control: u16) {
        let mut config = [0; 4096];
        config[0x34] = 0x40;
        config[0x40..0x42].copy_from_slice(&[0x01, 0x60]);
        config[0x60..0x62].copy_from_slice(&[0x10, 0x00]);
        config[0x68..0x6a].copy_from_slice(&control.to_le_bytes());
        self.device_file(number, "device/config", config);
    }

    /// mlx5 then shows this rate.
    pub fn take_down(&self, number: usize) {
        self.port_file(&format!("mlx5_{number}"), "state", "1: DOWN");
        self.port_file(&format!("mlx5_{number}"), "rate", "40 Gb/sec (4X QDR)");
    }

    /// As a port is that has never had a cable.
    pub fn uncable(&self, number: usize) {
        self.take_down(number);
        self.gid(&format!("mlx5_{number}"), 3, "0000:0000:0000:0000:0000:0000:0000:0000", "");
        self.0.write(&format!("sys/class/net/ens{number}/mtu"), "1500\n");
    }

    pub fn remove(&self, number: usize) {
        std::fs::remove_dir_all(self.0.path(&format!("sys/class/infiniband/mlx5_{number}")))
            .unwrap();
    }

    pub fn set_policy(&self, text: &str) {
        self.0.write("etc/rocemark/policy.toml", text);
    }

    /// Its snapshot, with what only a real NIC's dcbnl and ethtool could have told.
    pub fn whole_snapshot(&self, host: &str) -> Value {
        let mut snapshot = self.run("snapshot").0.remove(0);
        let sound = super::hosts::snapshot(host, 1)["ports"][0]["links"][0].clone();
        snapshot["host"] = json!(host);
        for port in snapshot["ports"].as_array_mut().unwrap() {
            let link = &mut port["links"][0];
            (link["dcb"], link["link_pause"]) = (sound["dcb"].clone(), json!(false));
            link["fec"] = json!("reed_solomon");
        }
        snapshot
    }
}
