//! Every command in the manual runs, and prints what the manual shows.

use std::time::UNIX_EPOCH;

use roce_formats::history::DEFAULT_BYTES;

use crate::fixtures::cli_docs::*;
use crate::support::history::{Recording, calm};
use crate::support::hosts::Tree;
use crate::support::*;

#[test]
fn every_command_runs() {
    need!(root, "ip", "jq", "script", "tcpdump", "zstd");
    // With this root, not even `apply` can reach the machine's own devices.
    let (lab, tree) = (Lab::new(), Tree::new("ens1f0"));
    let prelude = format!(
        r#"set -o pipefail; cd {dir}
        sudo() {{ "$@"; }}
        rocemark() {{
            case $1 in
                top) (sleep 2; echo q) | script -qec "rocemark --root {root} $*" /dev/null ;;
                *) command rocemark --root {root} "${{@/#10s/200ms}}" ;;
            esac
        }}"#,
        dir = lab.dir.path(""),
        root = tree.root()
    );
    sh(&format!(
        "{prelude}
        ip link add ens1f0 up type veth peer name other
        ip link add mlx5_0 up type veth peer name sniffed
        mkdir snapshots; touch policy.toml; ln -s /bin/true checkpoint
        rocemark demo --save node1.pcap; zstd node1.pcap -o node2.pcap.zst
        rocemark render sonic --port Ethernet0 > config_db.json
        rocemark render openshift > roce.yaml"
    ));
    let mut night = Recording::new(&tree.0.path("var/lib/rocemark/history.db"), DEFAULT_BYTES, 1);
    night.now.wall = UNIX_EPOCH.elapsed().unwrap().as_secs_f64() - 60.0;
    night.second(|_| calm(1000));
    night.close();
    let scripts = blocks("sh").concat();
    let is_ours = |line: &&str| {
        line.split(' ').find(|word| *word != "sudo" && !word.contains('=')) == Some("rocemark")
    };
    let commands: Vec<&str> = scripts.lines().filter(is_ours).collect();
    assert!(commands.len() > 30);
    for command in commands {
        let ran = Ran::of(tool("bash -c").arg(format!("{prelude}\n{command}")));
        let is_a_verdict = ran.code == Some(1) && command.contains("rocemark check");
        // The guest runs those, as it has the module.
        let lacks_module =
            command.contains("rocemark attach") && ran.err.contains("ib_uverbs is not");
        assert!(ran.code == Some(0) || is_a_verdict || lacks_module, "{command}: {ran:?}");
    }
}

/// A page's examples share a directory, which stands for the checkout. Those without `sudo` get no
/// capability but that to read files. A prompt that names a host stands for a GPU node.
#[test]
fn every_example_prints_what_it_shows() {
    need!(root, "setpriv");
    let (node, mut count, mut wrong) = (Tree::with_rails(8), 0, String::new());
    node.set_speed(5, 200);
    for (path, page) in pages() {
        let dir = Dir::new();
        std::os::unix::fs::symlink(project("tests"), dir.path("tests")).unwrap();
        for example in Example::all_of(&page) {
            let (shell, command) = match example.command.strip_prefix("sudo ") {
                Some(command) => ("bash -c", command),
                None => ("setpriv --bounding-set=-all,+dac_read_search bash -c", &*example.command),
            };
            let root = if example.host.is_empty() { dir.path("") } else { node.root() };
            let script = format!(
                r#"exec 2>&1; rocemark() {{ command rocemark --root {root} "$@"; }}; {command}"#
            );
            let mut shell = tool(shell);
            shell.arg(script).current_dir(dir.path("")).envs([("TZ", "UTC"), ("COLUMNS", "100")]);
            let output = Ran::of(&mut shell).out;
            if !example.shows(&output) {
                wrong += &format!("\n{path}: $ {}\n{output}", example.command);
            }
            count += 1;
        }
    }
    assert!(wrong.is_empty(), "these print something else:\n{wrong}");
    assert!(count >= 10, "{count}");
}
