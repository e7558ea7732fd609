//! The parts of a job that make queue pairs, and where each takes its class from.

use roce_model::Kind;
use roce_model::job::CONTROL_VARIABLE;
use roce_model::job::numbers::Number;
use roce_model::job::{Job, TOS_VARIABLE, numbers};
use roce_model::policy::Tos;

use crate::kinds;

const NCCL_CLASS: &str = "NCCL_IB_TC";
const GIN_CLASS: &str = "NCCL_GIN_IB_TC";
/// `NCCL_GIN_TYPE` for queue pairs that the CPU drives, through verbs.
const GIN_PROXY: i64 = 2;
/// UCX 1.22, src/uct/ib/base/ib_device.c, `uct_ib_device_query_roce_tclass`.
const UCX_DEFAULT: Tos = Tos(106);
/// Each transport's variables, the strongest first, as `ucx_info -f` lists them.
const UCX_TRANSPORTS: [(&str, &[&str]); 6] = [
    ("rc_verbs", &["RC_VERBS", "RC"]),
    ("rc_mlx5", &["RC_MLX5", "RC"]),
    ("dc_mlx5", &["DC_MLX5", "DC", "RC"]),
    ("ud_verbs", &["UD_VERBS", "UD"]),
    ("ud_mlx5", &["UD_MLX5", "UD"]),
    ("gga_mlx5", &["GGA_MLX5", "GGA", "RC"]),
];

/// The interface through which a library makes its queue pairs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum QpInterface {
    /// Through the kernel, where the device-wide class and the verbs kprobe reach them.
    Verbs,
    /// Directly in the NIC, past both.
    Devx,
    Either,
}

/// A library that makes queue pairs, such as NCCL or UCX, and the variable that sets their class.
pub struct JobLibrary {
    pub kind: &'static Kind,
    pub name: String,
    pub variable: String,
    /// Without a value. `None` if it then needs no word of its own.
    pub default: Option<Tos>,
    pub way: QpInterface,
    /// Whether anything shows that the job has this part.
    pub is_in_use: bool,
}

fn is_set(job: &Job, variable: &str) -> bool {
    job.get(variable).is_some_and(|set| numbers::read(variable, &set.value) != Number::Automatic)
}

pub fn of_nccl(job: &Job) -> Vec<JobLibrary> {
    let sender = |name: &str, variable: &str, default, way| JobLibrary {
        kind: kinds::NCCL_CLASS,
        name: name.into(),
        variable: variable.into(),
        default,
        way,
        is_in_use: true,
    };
    // Mellanox/nccl-rdma-sharp-plugins 2f5ac02, src/ib_plugin.c, has 0 where NCCL has "as the data".
    let is_left_to_plugin = has_nvidias_plugin(job) && job.get(CONTROL_VARIABLE).is_none();
    let mut senders = vec![
        sender("NCCL", NCCL_CLASS, Some(Tos(0)), QpInterface::Verbs),
        sender(
            "NCCL's control traffic",
            CONTROL_VARIABLE,
            is_left_to_plugin.then_some(Tos(0)),
            QpInterface::Verbs,
        ),
    ];

    // NCCL 2.30, src/transport/net_ib/gin.cc and gdaki/gin_host_gdaki.cc.
    let number = |variable| job.get(variable).and_then(|set| numbers::strtoll(&set.value, 0));
    let asks_for_gin = job.mentions("NCCL_GIN_") || job.library("deep_ep").is_some();
    if asks_for_gin && number("NCCL_GIN_ENABLE") != Some(0) {
        let variable = if is_set(job, GIN_CLASS) { GIN_CLASS } else { NCCL_CLASS };
        let way = if number("NCCL_GIN_TYPE") == Some(GIN_PROXY) {
            QpInterface::Verbs
        } else {
            QpInterface::Devx
        };
        senders.push(sender("NCCL's GPU-initiated traffic", variable, Some(Tos(0)), way));
    }
    senders
}

/// It is the one that HPC-X brings.
fn has_nvidias_plugin(job: &Job) -> bool {
    let value = |variable| job.get(variable).map_or("", |set| set.value.as_str());
    let is_its_place =
        |path: &str| path.contains("nccl_rdma_sharp_plugin") || path.contains("nccl-rdma-sharp");
    if value("NCCL_NET_PLUGIN") == "none" || value("NCCL_NET").eq_ignore_ascii_case("ib") {
        return false;
    }
    value("NCCL_NET").to_lowercase().starts_with("ibext")
        || is_its_place(job.library("libnccl-net").unwrap_or(value("LD_LIBRARY_PATH")))
        || is_its_place(value("NCCL_NET_PLUGIN"))
}

pub fn of_others(job: &Job) -> Vec<JobLibrary> {
    let ucx = |name: String, prefix: &str, way| JobLibrary {
        kind: kinds::UCX_CLASS,
        name,
        variable: format!("UCX_{prefix}_TRAFFIC_CLASS"),
        default: Some(UCX_DEFAULT),
        way,
        is_in_use: job.mentions("UCX_"),
    };
    let mut senders = vec![ucx("UCX".into(), "IB", QpInterface::Either)];
    for (transport, prefixes) in UCX_TRANSPORTS {
        let way =
            if transport.ends_with("verbs") { QpInterface::Verbs } else { QpInterface::Either };
        let mut all = prefixes.iter().map(|prefix| ucx(format!("UCX's {transport}"), prefix, way));
        senders.extend(all.find(|sender| !job.all(&sender.variable).is_empty()));
    }
    senders.push(JobLibrary {
        kind: kinds::NVSHMEM_CLASS,
        name: "NVSHMEM".into(),
        variable: "NVSHMEM_IB_TRAFFIC_CLASS".into(),
        default: Some(Tos(0)),
        way: QpInterface::Either,
        is_in_use: job.mentions("NVSHMEM_") || job.library("libnvshmem").is_some(),
    });
    senders.push(JobLibrary {
        kind: kinds::CM_CLASS,
        name: "libfabric and other RDMA CM programs".into(),
        variable: TOS_VARIABLE.into(),
        default: None,
        way: QpInterface::Verbs,
        is_in_use: true,
    });
    senders
}
