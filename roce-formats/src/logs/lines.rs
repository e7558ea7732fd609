//! The lines that are read. Launchers put their own prefixes in front, so none is anchored.

use std::sync::LazyLock;

use jiff::ZonedDateTime;
use regex::Regex;

use crate::dates::moment;

macro_rules! lines {
    ($($(#[$doc:meta])* $name:ident $pattern:literal;)*) => {
        pub struct Lines {
            $($(#[$doc])* pub $name: Regex,)*
        }

        pub static LINES: LazyLock<Lines> = LazyLock::new(|| Lines {
            $($name: Regex::new($pattern).expect("the tests read a line of each kind"),)*
        });
    };
}

lines! {
    /// NCCL 2.30, src/debug.cc.
    nccl r"(?<host>[A-Za-z0-9][A-Za-z0-9._-]*):(?<pid>[0-9]+):[0-9]+ \[-?[0-9]+\] ";
    version r"NCCL version 2\.(?<minor>[0-9]+)";
    /// src/transport/net_ib.cc: "error 12" up to 2.19, "status=12" up to 2.27, and then
    /// "status=IBV_WC_RETRY_EXC_ERR(12)". HPC-X's plugin has "NET/IBP".
    completion r"NET/IBP? ?: Got completion (?:from peer (?<peer>[0-9a-fA-F.:]+)\S* )?with (?:error |status=(?:\w+\()?)(?<status>[0-9]+)";
    local_gid r"(?:localGid |local GID )(?<gid>[0-9a-f]*:[0-9a-f.:]+)";
    /// No space follows "remoteGids".
    remote_gid r"(?:remoteGids? ?|remote GID )(?<gid>[0-9a-f]*:[0-9a-f.:]+)";
    device r"(?: hca | on dev | on |NET/IB ?: |[0-9a-f]{2}\.[0-7] )(?<device>[A-Za-z][A-Za-z0-9_.-]*[0-9])(?::[0-9]|: Link|\s*$|,)";
    /// src/misc/ibvwrap.cc.
    connect r"Call to ibv_modify_qp failed with (?:error )?(?<why>[^,]+)";
    port_error r"NET/IB ?: (?:\S+ )?Got (?:non-fatal )?async (?:error )?event ?: port error";
    fatal r"NCCL WARN .*?(?<what>Call to ibv_\w+ failed[^,]{0,80}|async fatal event[^,]{0,80}|(?:local|device) (?:\w+ )*(?:catastrophic|fatal) error)";
    /// src/misc/ibvsymbols.cc up to 2.27, then in 2.30 with its typing error, and in 2.32; and
    /// src/transport/net_ib/init.cc.
    no_rdma r"NCCL (?:INFO|WARN) (?<why>Failed to (?:open|load) libibverbs.{0,120}|Cou(?:nt|ld) not open libibverbs\.so\.1|NET/IB ?: No device found|NCCL_IB_DISABLE set by environment to 1)";
    /// src/init.cc.
    rank r" rank (?<rank>[0-9]+) n[rR]anks (?<size>[0-9]+) ";
    setting r"NCCL_IB_(?<name>TIMEOUT|RETRY_CNT) set by environment to (?<value>[0-9]+)";
    listed_device r"\[(?<number>[0-9]+)\](?<device>[A-Za-z0-9_.-]+):(?<port>[0-9]+)/(?:RoCE|IB)";
    socket r"(?:OOB |Bootstrap ?: Using )[^\s:]+:(?<address>[0-9a-fA-F.:]+)";
    queue_pair r"Dev (?<number>[0-9]+) Port [0-9]+ (?:qpn|qp_num) .* GID [0-9]+ \((?<prefix>[0-9A-Fa-f]+)/(?<interface>[0-9A-Fa-f]+)\)";
    /// UCX 1.22, src/ucs/debug/log.c, and src/uct/ib/mlx5/ib_mlx5_log.c.
    ucx r"\[(?<host>[A-Za-z0-9][A-Za-z0-9._-]*):(?<pid>[0-9]+) *:";
    syndrome r"\(synd 0x(?<syndrome>[0-9a-f]+) vend";
    /// src/uct/ib/rc/verbs/rc_verbs_iface.c.
    ucx_timeout r"completion with error: transport retry counter exceeded";
    ucx_peer r"[rd]gid=(?<gid>[0-9a-f]*:[0-9a-f.:]+)";
    /// PyTorch 2, torch/csrc/distributed/c10d/ProcessGroupNCCL.cpp.
    watchdog r"Rank (?<rank>[0-9]+)\] Watchdog caught collective operation timeout: WorkNCCL\(SeqNum=(?<sequence>[0-9]+), OpType=(?<operation>\w+)(?:.*Timeout\(ms\)=(?<timeout>[0-9]+))?";
    torch_rank r"\[rank(?<rank>[0-9]+)\]";
    /// Linux 6.12, mlx5/core/en_main.c, `mlx5e_update_carrier`; and bnxt.c, `bnxt_report_link`.
    link_down r"(?<host>\S+) kernel: .*(?:mlx5_core|bnxt_en|ice|ionic) .*: (?:NIC )?Link (?:is )?[Dd]own";
    iso_time r"(?<day>[0-9]{4}-[0-9]{2}-[0-9]{2})[T ](?<time>[0-9]{2}:[0-9]{2}:[0-9]{2}(?:[.,][0-9]{1,9})?)(?<utc>Z| ?UTC| ?GMT)?(?: ?(?<offset>[+-][01][0-9]:?[0-9]{2})\b)?";
    epoch_time r"\[(?<seconds>[0-9]{10}\.[0-9]+)\]";
    /// glog's, which has no year.
    glog_time r"\[[EWIF](?<month>[0-9]{1,2})(?<day>[0-9]{2}) (?<time>[0-9]{2}:[0-9]{2}:[0-9]{2})";
}

pub fn time_in(line: &str) -> Option<f64> {
    if let Some(found) = LINES.epoch_time.captures(line) {
        return found["seconds"].parse().ok();
    }
    if let Some(found) = LINES.iso_time.captures(line) {
        let zone = found.name("offset").map(|offset| offset.as_str());
        let zone = zone.or(found.name("utc").map(|_| "Z")).unwrap_or_default();
        return moment(&format!("{}T{}{zone}", &found["day"], &found["time"]));
    }
    let found = LINES.glog_time.captures(line)?;
    let now = ZonedDateTime::now();
    let in_year = |year| {
        moment(&format!("{year}-{:0>2}-{}T{}", &found["month"], &found["day"], &found["time"]))
    };
    let tomorrow = now.timestamp().as_second() as f64 + 86_400.0;
    in_year(now.year()).filter(|time| *time < tomorrow).or_else(|| in_year(now.year() - 1))
}

/// The `enum ibv_wc_status` of mlx5's syndrome (rdma-core 65, providers/mlx5/cq.c).
pub fn status_of_syndrome(syndrome: u8) -> u8 {
    match syndrome {
        0x01 | 0x02 | 0x04..=0x06 => syndrome,
        0x10..=0x16 => syndrome - 0x10 + 7,
        0x22 => 16,
        _ => 21,
    }
}
