//! Pastes in which it is easy to take the wrong node, port or value.

use super::{NONE, causes, of_text, on, sample};
use crate::support::*;

const STORMED: &str = "Ethernet0:3 stormed 1/0 100/300 100/300 0/200 0/200\n";
const FREE: &str = "Ethernet0:3 operational 0/0 100/0 100/0 0/0 0/0\n";

fn counters(packets: u64, errors: u64) -> String {
    format!(
        "NIC statistics:\n rx_packets_phy: {packets}\n rx_crc_errors_phy: {errors}\n rx_prio3_pause: 0\n"
    )
}

fn fenced(title: &str, text: &str) -> String {
    format!("{title}\n```\n{text}```\n")
}

fn answer(command: &str, text: &str) -> String {
    let dir = Dir::new();
    rocemark(&format!("{command} {}", dir.write("ticket.txt", text))).out
}

#[test]
fn the_interfaces_of_one_command_come_in_its_order() {
    let (good, bad) = (counters(1_000_000, 0), counters(1_000_000, 90_000));
    let of = |output: &str| causes(&on("gpu1", "ethtool -S ens1; ethtool -S ens2", output));
    assert_eq!(of(&format!("{good}{bad}")), ["possible lossy-link gpu1 ens2/1"]);
    assert_eq!(of(&format!("{bad}{good}")), ["possible lossy-link gpu1 ens1/1"]);
    assert_eq!(of(&bad), ["possible lossy-link gpu1 pasted/1"]);
}

#[test]
fn a_second_node_does_not_hide_the_first() {
    let (good, bad) = (counters(1_000_000, 0), counters(1_000_000, 90_000));
    let (ibstat, prompt) = (sample("ibstat"), "admin@sonic:~$ show pfcwd stats\n");
    let host = |limit| format!("$ ibstat\n{ibstat}$ ulimit -l\n{limit}\n");
    for (text, cause) in [
        (on("gpu1", "ethtool -S ens1", &(bad + &good)), "possible lossy-link gpu1 ens1/1"),
        (fenced("leaf1:", STORMED) + &fenced("leaf2:", FREE), "likely pause-storm - Ethernet0"),
        (format!("{prompt}{STORMED}{prompt}{FREE}"), "likely pause-storm sonic Ethernet0"),
        (fenced("", &host("64")) + &fenced("", &host("unlimited")), "likely job-error - -"),
    ] {
        assert_eq!(causes(&text), [cause], "{text}");
    }
    let second = fenced("", &format!("$ ibstat\n{ibstat}")) + &fenced("", &host("64"));
    assert!(answer("why", &second).contains("ticket.txt (2) job"));
}

#[test]
fn a_host_in_doubt_is_unnamed() {
    let (up, down) = (sample("ibstat"), sample("ibstat").replace("Active", "Down"));
    let of_task: String = down.lines().map(|line| format!("1: {line}\n")).collect();
    let of_ansible = format!("gpu1 | CHANGED | rc=0 >>\n{down}gpu2 | CHANGED | rc=0 >>\n{up}");
    for (command, output, cause) in [
        ("ansible gpu -a ibstat", of_ansible, "likely link-down gpu1 -"),
        ("for h in a b; do ssh $h ibstat; done", format!("{down}{up}"), "likely link-down - -"),
        ("srun -l ibstat", of_task, "likely link-down - -"),
        (
            "ibstat",
            format!("{up}And on gpu2:\nlink mlx5_0/1 state DOWN\n"),
            "possible link-down - mlx5_0/1",
        ),
    ] {
        assert_eq!(causes(&on("head", command, &output)), [cause], "{command}");
    }
}

#[test]
fn ethtool_tells_the_traffic_and_each_host_its_time() {
    let twice = |errors| {
        format!("1790000000\n{}1790000010\n{}", counters(1, 0), counters(100_000_000, errors))
    };
    assert!(answer("why", &twice(0)).contains("for 10s."));
    let uncounted = twice(0).replace("rx_packets_phy", "other");
    assert!(answer("why", &uncounted).contains("does not show how much traffic"));
    let of_pdsh: String = twice(0).lines().map(|line| format!("gpu2: {line}\n")).collect();
    let command = "pdsh -a 'for i in 1 2; do date +%s; ethtool -S ens1; sleep 10; done'";
    assert!(answer("why", &on("head", command, &of_pdsh)).starts_with("Calm"));
    let of_bnxt = "rx_total_frames: 100000000\nrx_fcs_err_frames: 10000000\n";
    assert_eq!(
        causes(&on("gpu1", "ethtool -S ens1", of_bnxt)),
        ["possible lossy-link gpu1 ens1/1"]
    );
}

#[test]
fn infiniband_is_not_told_to_be_ethernet() {
    let link = |state| {
        on("gpu1", "rdma link", &format!("link mlx5_7/1 subnet_prefix fe80:0:0:0 state {state}\n"))
    };
    let sound = answer("why", &link("ACTIVE"));
    assert!(sound.contains("shows InfiniBand") && !sound.contains("Ethernet"), "{sound}");
    of_text("why", &link("INIT")).assert_finding("link-down", "warn", &["mlx5_7/1", "INIT"]);
    let flapping = link("DOWN") + &link("ACTIVE");
    of_text("why", &flapping).assert_finding("link-down", "warn", &["later active"]);
}

#[test]
fn only_what_holds_for_the_job_is_blamed() {
    let limits = on("login1", "ulimit -l", "64\n") + &on("login1", "srun ulimit -l", "unlimited\n");
    assert_eq!(causes(&limits), NONE);
    assert_eq!(causes(&on("login1", "ibv_devinfo", "No IB devices found\n")), NONE);
    let off = "export NCCL_IB_DISABLE=1\n";
    for text in [
        format!("if [ $N = 1 ]; then\n{off}fi\n"),
        format!("[ $N = 1 ] && {off}"),
        fenced("As a workaround this works:", off),
    ] {
        assert_eq!(causes(&text), NONE, "{text}");
    }
    for text in [
        format!("if [ $N = 1 ]; then echo one; fi\n{off}"),
        "cd /job && export NCCL_IB_DISABLE=1 && torchrun x.py".into(),
        "srun --export=ALL,NCCL_IB_DISABLE=1 python x.py".into(),
        "Failed to get IB devices list: Function not implemented".into(),
    ] {
        assert_eq!(causes(&text), ["likely job-error - -"], "{text}");
    }
}

#[test]
fn half_of_a_link_and_drops_of_no_known_class_are_named() {
    let link = "LnkSta: Speed 2.5GT/s (downgraded), Width x4 (downgraded)\n";
    of_text("why", link).assert_finding("pcie-link", "warn", &["x4 at 2.5"]);
    let nic = "3b:00.0 Ethernet controller: Mellanox Technologies MT2910\n";
    assert_eq!(causes(&format!("{nic}{link}")), ["possible slow-receiver - -"]);
    for text in [
        "rx_packets_phy: 100000000\nrx_discards_phy: 30000000\n",
        "rx_packets_phy: 100000000\nrx_prio0_discards: 30000000\n",
        "IFACE STATE RX_OK RX_DRP\nEthernet0 U 10,000,000 4,000,000\n",
    ] {
        assert!(
            answer("why", text).contains("not known whether it is RoCE that these drop"),
            "{text}"
        );
    }
}

#[test]
fn advice_fits_what_is_shown() {
    assert!(answer("why", STORMED).contains("on that switch"));
    let job = answer("check job", "export NCCL_IB_GID_INDEX=3\n");
    assert!(job.contains("no GID table is shown") && !job.contains("unset"), "{job}");
}

#[test]
fn one_node_is_not_taken_for_two() {
    let show = |row| on("leaf1", "show pfcwd stats", row);
    assert_eq!(causes(&(show(STORMED) + &on("leaf1", "sonic-clear", "") + &show(FREE))), NONE);
    let lspci = "3b:00.0 Ethernet controller: Mellanox\nL1SubCtl2:\nLnkSta: Speed 8GT/s, Width x4 (downgraded)\n";
    assert_eq!(causes(&on("gpu1", "lspci -vv", lspci)), ["possible slow-receiver gpu1 -"]);
    let script = "export NCCL_DEBUG=INFO\nif [ $N = 1 ]; then\n# on the one node:\nexport NCCL_IB_DISABLE=1\nfi\n";
    assert_eq!(causes(script), NONE);
    // The second host has one more port, which is up.
    let links =
        "link mlx5_0/1 state ACTIVE\nlink mlx5_0/1 state DOWN\nlink mlx5_1/1 state ACTIVE\n";
    assert_eq!(causes(&on("head", "srun -N2 rdma link", links)), NONE);
}
