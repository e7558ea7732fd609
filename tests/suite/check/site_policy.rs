//! Without `--policy`, commands use the site's file, and their fixes act on the same policy.

use crate::fixtures::check_site_policy::*;
use crate::support::hosts::Tree;
use crate::support::*;

#[test]
fn commands_use_the_sites_file_and_say_so() {
    let tree = Tree::new("ens1f0");
    let run = |arguments: &str| rocemark(&format!("--root {} {arguments}", tree.root()));
    assert!(run("check host").err.contains("policy: the built-in default"));
    tree.0.write("sys/kernel/config/rdma_cm/mlx5_0/ports/1/default_roce_tos", "98\n");
    run("check host").exits(1);

    let site = tree.0.write("etc/rocemark/policy.toml", DSCP_24);
    let file = tree.0.write("in.pcap", pcap([data(9, 0).tos(98).build()]));
    for (command, shown) in [
        ("check host", "0 fail"),
        ("apply --dry-run", "0 would change"),
        ("render env", "NCCL_IB_TC=98"),
        ("exec -- printenv NCCL_IB_TC", "98"),
        (&format!("read {file}"), "0 mismarked"),
    ] {
        let ran = run(command).ok();
        assert!(ran.out.contains(shown) && ran.err.contains(&format!("policy: {site}")), "{ran:?}");
    }
    assert!(run("render env --policy /dev/null").ok().out.contains("NCCL_IB_TC=106"));

    tree.0.write("etc/rocemark/policy.toml", "[roce]\ndscp =");
    run("apply").refused(&["policy.toml:2", "--policy"]);
    tree.link("etc/rocemark/policy.toml", "gone.toml");
    run("apply").refused(&["cannot open"]);
}

#[test]
fn a_pasted_fix_mends_what_was_found_and_nothing_else() {
    let tree = Tree::new("ens1f0");
    tree.add_port("mlx5_1", "ens2f0");
    let policy = tree.0.write("it's $(mine).toml", DSCP_24);
    let mut check = tool(&format!("rocemark check host --exclude mlx5_1 --root {}", tree.root()));
    let shown = Ran::of(check.arg("--policy").arg(policy).env("COLUMNS", "40")).exits(1).out;
    let line = shown.lines().find(|line| line.contains("rocemark apply")).unwrap();
    let fix =
        line[line.find("rocemark").unwrap()..].split(", or:").next().unwrap().trim_end_matches(',');
    sh(fix);
    let tos = |device| {
        tree.0.read(&format!("sys/kernel/config/rdma_cm/{device}/ports/1/default_roce_tos"))
    };
    assert_eq!((tos("mlx5_0").trim(), tos("mlx5_1").trim()), ("98", "106"));
}
