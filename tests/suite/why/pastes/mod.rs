//! The pasted output of a host's commands.

mod damaged;
mod misread;
mod switches;

use crate::support::*;

pub fn sample(name: &str) -> String {
    std::fs::read_to_string(project(&format!("tests/data/pastes/{name}.txt"))).unwrap()
}

/// The records of `command` for a file with `text`.
#[track_caller]
pub fn of_text(command: &str, text: &str) -> Records {
    let dir = Dir::new();
    let ran = rocemark(&format!("{command} {} --format json", dir.write("ticket.txt", text)));
    assert!(ran.code < Some(2), "{ran:?}");
    ran.records()
}

/// Each as "confidence id node port", with "-" for what is unknown or is called as the file is.
#[track_caller]
pub fn causes(text: &str) -> Vec<String> {
    let words = |cause: &Value| {
        let word = |key| cause[key].as_str().filter(|it| !it.contains("ticket.txt")).unwrap_or("-");
        ["confidence", "id", "node", "port"].map(word).join(" ")
    };
    of_text("why", text).all(json!({"type": "cause"})).into_iter().map(words).collect()
}

pub const NONE: [&str; 0] = [];

fn on(host: &str, command: &str, output: &str) -> String {
    format!("ann@{host}:~$ {command}\n{output}")
}

fn sound_host() -> String {
    let job = "NCCL_IB_GID_INDEX=3\nNCCL_IB_TC=106\nNCCL_IB_HCA=mlx5_0,mlx5_1\nNCCL_IB_DISABLE=0\n";
    let commands = [
        ("ibstat", "ibstat"),
        ("ibstatus", "ibstatus"),
        ("ibv_devinfo", "ibv_devinfo"),
        ("ibv_devinfo -v -d mlx5_0", "ibv_devinfo-v"),
        ("show_gids", "show_gids"),
        ("ibdev2netdev", "ibdev2netdev"),
        ("rdma link", "rdma-link"),
        ("sudo lspci -vvv", "lspci"),
        ("ulimit -a", "ulimit"),
        ("ethtool -S enp59s0np0", "ethtool"),
    ];
    let outputs = commands.map(|(command, name)| on("gpu1", command, &sample(name)));
    outputs.concat() + &on("gpu1", "env | grep NCCL", job)
}

#[test]
fn a_sound_and_busy_host_is_not_blamed_however_its_text_is_wrapped() {
    let text = sound_host();
    let each_line = |start: &str| text.lines().map(|line| format!("{start}{line}\n")).collect();
    let fenced = text.replace("ann@", "```\n\nAnd then:\n\n```console\nann@");
    for text in [text.clone(), each_line("> > "), each_line("    "), fenced] {
        let records = of_text("why", &text);
        assert_eq!(records.faults(), ["link-down"]);
        records.one(json!({"type": "coverage", "verdict": "undecided", "causes": 0}));
        records.one(json!({"type": "next", "node": "gpu1"}));
    }
    let records = of_text("check host", &text);
    assert_eq!(records.faults(), ["default-tos", "link-down", "netdev"]);
    for id in ["gid", "mtu", "pcie-link", "pcie-acs", "gid-index"] {
        records.one(json!({"id": id, "status": "pass", "subject": "mlx5_0/1"}));
    }
    assert!(records.all(json!({"id": "pfc"})).is_empty());
    records.one(json!({"id": "default-tos", "status": "unknown", "subject": "mlx5_0/1"}));
}

#[test]
fn each_fault_is_named_among_all_that_is_sound() {
    let (sound, link) = (sound_host(), "LnkSta:\tSpeed 16GT/s, Width x16");
    let (acs_off, acs_on) = ("ReqRedir- CmpltRedir-", "ReqRedir+ CmpltRedir+");
    for (right, wrong, cause) in [
        ("GID_INDEX=3", "GID_INDEX=5", "likely job-error gpu1 -"),
        ("GID_INDEX=3", "GID_INDEX=1", "possible job-error gpu1 -"),
        ("IB_DISABLE=0", "IB_DISABLE=1", "likely job-error gpu1 -"),
        ("mlx5_0,mlx5_1", "mlx4", "likely job-error gpu1 -"),
        ("mlx5_0,mlx5_1", "mlx5_0,mlx5_2", "likely job-error gpu1 -"),
        ("IB_TC=106", "IB_TC=26", "possible mismarked gpu1 -"),
        ("-l) unlimited", "-l) 64", "likely job-error gpu1 -"),
        (
            link,
            "LnkSta:\tSpeed 16GT/s, Width x4 (downgraded)",
            "likely slow-receiver gpu1 mlx5_0/1",
        ),
        (acs_off, acs_on, "possible job-error gpu1 mlx5_0/1"),
        ("errors_phy: 5200", "errors_phy: 520000000", "possible lossy-link gpu1 mlx5_0/1"),
        ("prio3_discards: 310", "prio3_discards: 310000000", "possible lossy-link gpu1 mlx5_0/1"),
    ] {
        assert_eq!(causes(&sound.replace(right, wrong)), [cause], "{wrong}");
    }
    let two = sound.replace("-l) unlimited", "-l) 64").replace("phy: 5200", "phy: 520000000");
    assert_eq!(causes(&two), ["likely job-error gpu1 -", "possible lossy-link gpu1 mlx5_0/1"]);
    // The site's class need not be the default policy's, and a small MTU works.
    let other =
        sound.replace("TC=106", "TC=162").replace("active_mtu:\t\t4096", "active_mtu:\t\t1024");
    let records = of_text("why", &other);
    records.one(json!({"type": "coverage", "causes": 0}));
    records.assert_finding("nccl-class", "fail", &["DSCP 40"]);
    records.one(json!({"id": "mtu", "status": "warn", "subject": "gpu1 mlx5_1/1"}));
}

#[test]
fn ports_that_are_down_are_a_cause_only_if_all_are() {
    for (command, name) in
        [("ibstat", "ibstat"), ("rdma link", "rdma-link"), ("ibdev2netdev", "ibdev2netdev")]
    {
        let down = sample(name)
            .replace("Active", "Down")
            .replace("ACTIVE", "DOWN")
            .replace("(Up)", "(Down)");
        assert_eq!(causes(&sample(name)), NONE);
        assert_eq!(causes(&on("gpu1", command, &down)), ["likely link-down gpu1 -"]);
        assert_eq!(causes(&down), ["possible link-down - -"]);
    }
    let infiniband = sample("ibstat").replace("Ethernet", "InfiniBand");
    assert_eq!(causes(&on("gpu1", "ibstat", &infiniband)), NONE);
    assert_eq!(causes("$ ibv_devinfo\nNo IB devices found\n"), ["likely job-error - -"]);
    let empty = "DEV\tPORT\tINDEX\tGID\tIPv4\tVER\tDEV\nn_gids_found=0\n";
    assert_eq!(causes(&on("pod-1", "show_gids", empty)), ["likely job-error pod-1 -"]);
}

#[test]
fn what_was_left_out_is_unknown() {
    let (gids, job) =
        (sample("show_gids"), "export NCCL_IB_GID_INDEX=3 NCCL_IB_HCA=mlx5_0,mlx5_7\n");
    let of_v1: String = gids.split_inclusive('\n').filter(|line| line.contains("v1")).collect();
    let cut: String = gids.split_inclusive('\n').take(4).collect();
    for text in [on("gpu1", "show_gids | grep v1", &of_v1), of_v1, cut] {
        assert_eq!(of_text("why", &(text + job)).faults(), NONE);
    }
    // The unused port has no such index, and is down.
    assert_eq!(causes(&format!("{gids}export NCCL_IB_GID_INDEX=3")), NONE);
    assert_eq!(causes(&format!("{gids}export NCCL_IB_GID_INDEX=7")), ["likely job-error - -"]);
    let start: String =
        sample("ibstat").replace("Active", "Down").split_inclusive('\n').take(10).collect();
    assert_eq!(causes(&on("gpu1", "ibstat", &start)), ["possible link-down gpu1 mlx5_0/1"]);
    let as_user = sample("lspci").replace("\t\tLnk", "\t\t").replace("\t\tACS", "\t\t");
    let records = of_text("check host", &as_user);
    records.assert_finding("pcie-acs", "unknown", &[]);
    records.assert_finding("pcie-link", "unknown", &[]);
    let trust = format!("{}Priority trust state: dscp\n", sample("ibstat"));
    assert!(
        of_text("why", &trust).one(json!({"type": "coverage"})).to_string().contains("dscp2prio")
    );
}

#[test]
fn a_variable_counts_in_a_command_and_not_in_a_sentence() {
    for text in [
        "export NCCL_IB_DISABLE=1 # for now",
        "declare -x NCCL_IB_DISABLE=\"1\"",
        "$ NCCL_DEBUG=INFO NCCL_IB_DISABLE=1 torchrun train.py",
        "I run `mpirun -np 2 -x NCCL_NET=Socket ./all_reduce_perf` and it is slow",
        "docker run \\\n  -e NCCL_IB_DISABLE=1 \\\n  image",
        "env:\n- name: NCCL_IB_DISABLE\n  value: \"1\"",
    ] {
        assert_eq!(causes(text), ["likely job-error - -"], "{text}");
    }
    for text in [
        "With NCCL_IB_DISABLE=1 it works.",
        "`NCCL_IB_DISABLE=1` makes it work",
        "I got round it with `-x NCCL_IB_DISABLE=1`",
        "# export NCCL_IB_DISABLE=1",
        "export NCCL_IB_DISABLE=$OFF",
        "export NCCL_IB_DISABLE=0\nexport NCCL_IB_DISABLE=1",
    ] {
        assert_eq!(causes(&format!("export NCCL_DEBUG=INFO\n{text}")), NONE, "{text}");
    }
    let records = of_text("check job", "export NCCL_IB_GID_INDEX=3\nexport HF_TOKEN=sesame\n");
    records.assert_finding("nccl-class", "unknown", &["where the text does not show"]);
    assert!(!format!("{records:?}").contains("sesame"));
}

#[test]
fn several_hosts_are_kept_apart() {
    let (up, down) = (sample("ibstat"), sample("ibstat").replace("Active", "Down"));
    let alternating = up.lines().zip(down.lines()).map(|(a, b)| format!("gpu1: {a}\ngpu2: {b}\n"));
    let rule = "-".repeat(15);
    for (text, cause) in [
        (
            on("gpu1", "ibstat", &up) + &format!("[root@gpu2 ~]# ibstat\n{down}"),
            "likely link-down gpu2 -",
        ),
        (on("head", "ssh gpu2 ibstat", &down), "likely link-down gpu2 -"),
        (alternating.collect(), "possible link-down gpu2 -"),
        (
            format!(
                "$ clush -ba ibstat\n{rule}\ngpu[1,3] (2)\n{rule}\n{up}{rule}\ngpu2\n{rule}\n{down}"
            ),
            "likely link-down gpu2 -",
        ),
        (format!("The bad one:\n{down}The good one:\n{up}"), "possible link-down - -"),
        ("$ pdsh -a ulimit -l\ngpu1: unlimited\ngpu2: 64\n".into(), "likely job-error gpu2 -"),
    ] {
        assert_eq!(causes(&text), [cause], "{text}");
    }
}

#[test]
fn acs_on_some_bridge_matters_only_beside_the_error_that_it_gives() {
    let acs = "# lspci -vvv | grep ACSCtl\n\
        ACSCtl: SrcValid+ TransBlk- ReqRedir+ CmpltRedir+ UpstreamFwd+ EgressCtrl- DirectTrans-\n\
        ACSCtl: SrcValid- TransBlk- ReqRedir- CmpltRedir- UpstreamFwd- EgressCtrl- DirectTrans-\n";
    let records = of_text("why", acs);
    records.assert_finding("pcie-acs", "warn", &["1 of the 2 bridges"]);
    records.one(json!({"type": "next", "command": "sudo lspci -vvv"}));
    let log = "gpu1:9:9 [0] transport/net_ib.cc:839 NCCL WARN NET/IB : Got completion with error 4, opcode 0, len 0, vendor err 81\n";
    let records = of_text("why", &format!("{log}{acs}export NCCL_IB_DISABLE=1\n"));
    records.one(json!({"type": "cause", "confidence": "possible", "symptoms": ["pcie-acs"]}));
    records.one(json!({"type": "coverage", "causes": 2}));
}

#[test]
fn the_command_that_the_answer_ends_with_decides() {
    let reading = |errors: u64| sample("ethtool").replace("phy: 5200", &format!("phy: {errors}"));
    let dir = Dir::new();
    let once = dir.write("once", on("gpu1", "ethtool -S ens1", &reading(520_000_000)));
    let records = Records::of(&format!("why {once}"));
    let command = records.one(json!({"type": "next", "node": "gpu1"}))["command"].as_str().unwrap();
    assert!(rocemark(&format!("why {once}")).ok().out.lines().last().unwrap().contains(command));
    let twice =
        |later| format!("1790000000\n{}1790000010\n{}", reading(520_000_000), reading(later));
    assert_eq!(causes(&on("gpu1", command, &twice(520_000_000))), NONE);
    assert_eq!(causes(&twice(520_090_000)).len(), 1);
    assert!(of_text("why", &twice(520_090_000)).all(json!({"type": "next"})).is_empty());
}

#[test]
fn other_text_is_refused_in_plain_words() {
    let dir = Dir::new();
    let file = dir.write("notes", "Ask Ann about the cables.\n");
    for command in ["check host", "check job"] {
        rocemark(&format!("{command} {file}")).refused(&["shows no setting", "show_gids"]);
    }
    let tables = dir.write("tables", sample("sonic"));
    rocemark(&format!("check host {tables}")).refused(&["a switch's tables"]);
}
