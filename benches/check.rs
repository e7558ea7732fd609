//! `check`, which runs before each job, against reading every file of its tree.

use std::process::Stdio;

use crate::support::gpu_node::{CX7, Card};
use crate::support::hosts::Tree;
use crate::support::*;
use crate::{median, seconds};

/// What mlx5 has for each port. Every entry has a file, used or not.
const GIDS: u32 = 255;
const RAILS: usize = 8;

pub fn run() {
    println!("| 8 rails, and | `cat` of the tree | `check` | Ratio |\n|---|---|---|---|");
    for vfs in [0, 128] {
        let tree = Tree::with_rails(RAILS);
        for vf in 0..vfs {
            let pf = format!("0000:{:02x}:00.0", 0x10 + vf % RAILS);
            let address = format!("{}{:02x}.0", &pf[..8], 1 + vf / RAILS);
            tree.add_function(RAILS + vf, &address, Card(0x101e, CX7.1, CX7.2), 400);
            tree.link(&format!("sys/devices/{address}/physfn"), &format!("../{pf}"));
        }
        for device in (0..RAILS + vfs).map(|number| format!("mlx5_{number}")) {
            for index in 4..GIDS {
                tree.port_file(&device, &format!("gids/{index}"), ["0000"; 8].join(":"));
            }
        }
        let root = tree.root();
        let lines = [
            format!("find {root} -type f -exec cat {{}} +"),
            format!("rocemark check --root {root} --pin-dir {root}pins"),
        ];
        let time = |line: &String| {
            seconds(|| assert!(tool(line).stdout(Stdio::null()).status().unwrap().success()))
        };
        let rounds: Vec<[f64; 2]> = (0..11).map(|_| lines.each_ref().map(time)).collect();
        let [cat, check] = [0, 1].map(|at| 1e3 * median(rounds.iter().map(|it| it[at]).collect()));
        println!("| {vfs} VFs | {cat:.0} ms | {check:.0} ms | {:.2} |", check / cat);
    }
}
